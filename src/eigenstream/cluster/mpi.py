"""Track samples whose channels are spread over MPI ranks."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from eigenstream.checks import check_count
from eigenstream.cluster.pipeline import Learner, Pipeline, Share
from eigenstream.cluster.ranks import Ranks
from eigenstream.cluster.sketch import Sketch, eigenpairs
from eigenstream.cluster.tiles import Tiles
from eigenstream.io.options import ReadOptions
from eigenstream.kernels.language import MIN_ENERGY
from eigenstream.network import checks
from eigenstream.network.node import Array, adjoint
from eigenstream.trackers.parameters import MAX_COMPONENTS, check_flags, check_forgetting

if TYPE_CHECKING:
    from eigenstream.trackers.streaming_pca import StreamingPCA

BLOCK_SIZE = 32
MAX_BLOCK_SIZE = 10_000
#: The random start is drawn in strips of this many columns, whichever ranks hold them.
STRIP = 4096
VALUES_PER_READ = 1 << 22


class MPITracker:
    """Streaming PCA in which each MPI rank holds its own columns of every sample.

    Each rank runs the wireless simulation's step-free rule, orthonormalised PAST, on its columns.
    For a block of b samples and m = n_components + n_spare, the ranks sum (b + m)·m numbers while
    the next block arrives, however wide the samples are. A sample costs a rank O(m·n_local), on
    one thread.

    Make the tracker and call its methods on all ranks. If one fails, the others raise a
    ``ValueError`` with its message; inside a ``with`` block that covers your own errors too.

    Parameters
    ----------
    n_components : int
    forgetting_factor, center, standardize
        As for the other trackers. The samples of one block weigh the same.
    n_spare : int
        Further directions to track and leave out of the model. They keep the last components
        right when their variances are close to the next ones.
    block_size : int or None
        Samples in a block. None means 32, or fewer if the memory is shorter than 16 blocks.
    init : array of shape (n_components, n_local) or None
        This rank's columns of the starting basis.
    random_state : int
        Seeds the start, which does not depend on how the columns are shared out.
    comm : mpi4py communicator or None
        None means all ranks. Columns are in the order of its ranks.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        forgetting_factor: float = 1.0,
        center: bool = True,
        standardize: bool = False,
        n_spare: int = 5,
        block_size: int | None = None,
        init: ArrayLike | None = None,
        random_state: int = 0,
        comm: Any = None,
    ) -> None:
        self.n_components = n_components
        self.forgetting_factor = forgetting_factor
        self.center = center
        self.standardize = standardize
        self.n_spare = n_spare
        self.block_size = block_size
        self.init = init
        self.random_state = random_state
        self._ranks = Ranks(comm)
        self._threads = ThreadpoolController()
        self._stream: Pipeline | None = None

    def __enter__(self) -> "MPITracker":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._ranks.close()
        else:
            self._ranks.abandon(error)

    def partial_fit(self, X: ArrayLike) -> "MPITracker":
        """Learn this rank's columns of some samples, shape (n_samples, n_local).

        Ranks may hold different numbers of columns, and may cut the stream differently.
        """
        with self._together():
            if self._stream is None:
                self._stream = self._start(checks.as_rows(X, "X"))
            self._stream.push(self._rows(X))
        return self

    def gather(self, replay: Iterable[ArrayLike] | None = None) -> "StreamingPCA | None":
        """The whole model on rank 0, and None on the others. Tracking can go on afterwards.

        Parameters
        ----------
        replay : iterable of arrays of shape (rows, n_local), or None
            The same samples again, such as ``[X]``. The rule lets early samples fade, since it
            met them with a poor basis. A second pass gives them their proper weight, and brings
            components and variances close to those of batch PCA.
        """
        with self._together():
            if self._stream is None or not self._stream.n_rows:
                raise ValueError("There is no model yet. Call partial_fit with some samples first.")
            learner, channels = self._stream.snapshot()
            means = np.array([[c.centring.mean] for c in channels])
            spreads = np.array([[c.scatter, c.scale] for c in channels])
            pieces = [learner.basis, means, spreads]
            if replay is not None:
                pieces.append(self._replay(self._stream, replay, learner.basis, spreads[:, 1:]))
            energy = sum(self._ranks.share(learner.energy))
            join = self._stream.share.tiles.join
            whole = [self._ranks.gather_columns(join(piece), self._widths) for piece in pieces]
        if self._ranks.rank:
            return None

        # Slow to import, and only rank 0 needs it.
        from eigenstream.trackers.streaming_pca import StreamingPCA

        basis, (mean,), (scatter, scale), *sketches = whole
        if sketches:
            components, energies = eigenpairs(basis, sketches[0])
        else:
            sketch = basis @ adjoint(basis) @ learner.scatter @ basis
            components, energies = eigenpairs(basis, sketch)
            energies *= (scatter / scale**2).sum() / max(energy, energies.sum(), MIN_ENERGY)
        k = self.n_components
        model = StreamingPCA(
            k,
            forgetting_factor=self.forgetting_factor,
            center=self.center,
            standardize=self.standardize,
        )
        return model.adopt(
            components[:k], energies[:k], mean, scatter, channels[0].weight, self._stream.n_rows
        )

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            # Ranks take the place of threads: a pool in each would fight for the same cores.
            with self._threads.limit(limits=1):
                yield
        except BaseException as error:
            self._ranks.abandon(error)
            raise

    def _start(self, rows: Array) -> Pipeline:
        k, width = self.n_components, rows.shape[1]
        check_count("n_components", k, 1, MAX_COMPONENTS)
        check_count("n_spare", self.n_spare, 0, MAX_COMPONENTS)
        check_forgetting(self.forgetting_factor)
        check_flags(center=self.center, standardize=self.standardize)
        block_size = self.block_size
        if block_size is None:
            memory = 1 / max(1 - self.forgetting_factor, 1e-9)
            block_size = min(BLOCK_SIZE, math.ceil(memory / 16))
        check_count("block_size", block_size, 1, MAX_BLOCK_SIZE)
        init = None if self.init is None else checks.as_basis(self.init, "init", k, width)

        names = "n_components", "forgetting_factor", "center", "standardize", "block_size"
        settings = {name: getattr(self, name) for name in (*names, "n_spare", "random_state")}
        dtype = checks.working_type(rows, *([] if init is None else [init]))
        widths, dtypes, everyones = zip(*self._ranks.share((width, dtype, settings)), strict=True)
        self._widths, self._dtype = list(widths), np.result_type(*dtypes)
        for name in settings:
            if len(set(values := [theirs[name] for theirs in everyones])) > 1:
                raise ValueError(f"{name} must be the same on every rank, and is {values}.")
        check_count("n_components", k, 1, sum(widths), ", the number of channels")

        tracked = min(k + self.n_spare, sum(widths))
        self._ranks.reserve((block_size + tracked) * tracked * self._dtype.itemsize // 8)
        first = sum(widths[: self._ranks.rank])
        start = _random_columns(tracked, first, width, self.random_state).astype(self._dtype)
        if init is not None:
            start[:k] = init
        gram = sum(self._ranks.share(start[:k] @ adjoint(start[:k])))
        if np.linalg.matrix_rank(gram) < k:
            raise ValueError(f"init does not span {k} dimensions. Give rows that are independent.")
        tiles = Tiles(width, block_size)
        share = Share(first, tiles, self._dtype, block_size, self.forgetting_factor, self.center)
        learner = Learner(tiles.split(start))
        return Pipeline(self._ranks, learner, share, self.standardize)

    def _rows(self, X: ArrayLike) -> Array:
        rows = checks.as_rows(X, "X", self._widths[self._ranks.rank])
        if not np.can_cast(rows.dtype, self._dtype, "same_kind"):
            raise ValueError(
                "X is complex and the model is real. Give complex samples from the first."
            )
        return rows

    def _replay(
        self, first: Pipeline, replay: Iterable[ArrayLike], basis: Array, scale: Array
    ) -> Array:
        again = Pipeline(self._ranks, Sketch(basis, scale), first.share, standardize=False)
        for rows in replay:
            again.push(self._rows(rows))
        if again.n_rows != first.n_rows:
            raise ValueError(
                f"replay has {again.n_rows} samples and the tracker learnt {first.n_rows}. "
                "Give the same samples again."
            )
        return again.snapshot()[0].unscaled / scale


def track_file(
    path: str | PathLike[str], options: ReadOptions | None = None, **parameters: Any
) -> "tuple[StreamingPCA, list[str]] | None":
    """Fit an NPY file in two passes, each rank reading an equal share of its columns.

    Rank 0 returns the model and the columns' names, or raises whichever rank's error there was.
    The others return None, so that a job speaks once. ``parameters`` go to ``MPITracker``.
    """
    from eigenstream.io import open_npy, open_source

    tracker = MPITracker(**parameters)
    rank, size = tracker._ranks.rank, tracker._ranks.size
    try:
        with tracker:
            if not str(path).lower().endswith(".npy"):
                raise ValueError(
                    f"The MPI engine reads NPY files, whose columns can be read apart, and {path} "
                    "is not one. Save the samples with numpy.save."
                )
            n_rows, width = open_npy(path).shape
            columns: Any = range(width)
            if options and (options.columns or options.exclude or options.time):
                with open_source(path, options) as source:
                    columns = [int(name) - 1 for name in source.columns]
            mine = columns[len(columns) * rank // size : len(columns) * (rank + 1) // size]
            share = slice(mine.start, mine.stop) if isinstance(mine, range) else np.array(mine, int)
            step = BLOCK_SIZE * max(1, VALUES_PER_READ // (BLOCK_SIZE * width))

            def read() -> Iterator[Array]:
                # Pages stay resident while they are mapped, so each piece has its own map.
                return (open_npy(path)[at : at + step, share] for at in range(0, n_rows, step))

            for rows in read():
                tracker.partial_fit(rows)
            model = tracker.gather(replay=read())
    except (ValueError, OSError):
        if rank == 0:
            raise
        return None
    return None if model is None else (model, [str(column + 1) for column in columns])


def _random_columns(k: int, first: int, width: int, seed: int) -> Array:
    strips = range(first // STRIP, (first + width) // STRIP + 1)
    drawn = [np.random.default_rng([seed, strip]).standard_normal((k, STRIP)) for strip in strips]
    return np.hstack(drawn)[:, first % STRIP :][:, :width]
