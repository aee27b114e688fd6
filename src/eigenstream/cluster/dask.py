"""StreamingPCA on Dask: fit each partition or file, and merge the models in a tree.

Only models need to travel. Tasks never change their inputs, so
Dask can run them again after losing a worker.
"""

import copy
import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenstream.extras import require
from eigenstream.trackers.streaming_pca import StreamingPCA
from eigenstream.trackers.validation import SampleError, as_table, pieces

#: Models merged by one task.
_FAN_IN = 4
#: Rows for each channel, under which a part is too short to fill its own gaps well.
_SHORT_PART = 1000
#: Each is a step of expectation maximisation, and takes away most of the bias that is left.
_GUIDED_PASSES = 2
_CONNECT_SECONDS = 10
# Dask has glibc hand back memory at once, and each block's temporaries then fault in afresh.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}

#: Yields a file's rows in blocks, and may return a summary of the file.
Reader = Callable[[Any], Generator[Any, None, Any]]


class _Result(NamedTuple):
    """A model of consecutive parts of the stream, and those parts' summaries."""

    model: StreamingPCA
    summaries: list[Any]
    has_gaps: bool


def fit(model: StreamingPCA, data: Any, client: Any = None) -> StreamingPCA:
    """Return a clone of ``model`` fitted to a Dask array or DataFrame.

    The partitions count as one stream, in order, so means and forgetting come out as in a
    serial fit. With the exact covariance the result equals the serial one to rounding. With
    ``missing="fill"`` it agrees to within the statistical error. Partitions that have gaps and
    fewer than 1,000 rows for each channel are read three times for that.

    Parameters
    ----------
    model : StreamingPCA
        Gives the parameters, and is left as it is.
    data : Dask array or DataFrame of shape (n_samples, n_features)
    client : distributed.Client, optional
        Where to run. By default, wherever Dask computes by default.
    """
    require("dask", "dask")
    _check_model(model)
    if not hasattr(data, "to_delayed") or getattr(data, "ndim", None) != 2:
        raise ValueError(
            f"data must be a 2-D Dask array or DataFrame, not {type(data).__name__} with "
            f"ndim={getattr(data, 'ndim', None)}. For data in memory, call model.fit."
        )
    if hasattr(data, "rechunk"):
        partitions = data.rechunk({1: -1}).to_delayed().ravel()
    else:
        partitions = data.to_delayed()
    parts = [(rows, index) for index, rows in enumerate(partitions)]
    return _fit_parts(partial(_fit_partition, _untrained(model)), parts, client).model


def fit_files(
    model: StreamingPCA, paths: Sequence[Any], read: Reader, scheduler: str | None = None
) -> tuple[StreamingPCA, list[Any]]:
    """Return a clone of ``model`` fitted to files, in order, and what ``read`` said of each.

    ``read(path)`` runs on a worker. It is a generator of blocks of rows, so a file of any size
    takes fixed memory, and its return value is the file's summary. ``scheduler`` is the address
    of a cluster whose workers can open the paths. Without one, a cluster runs on loopback for
    the length of the call.
    """
    _check_model(model)
    if not paths:
        raise ValueError("There are no files to fit. Give at least one path.")
    with connect(scheduler, max_workers=len(paths)) as client:
        task = partial(_fit_file, _untrained(model), read)
        return _fit_parts(task, [(path,) for path in paths], client)[:2]


@contextmanager
def connect(scheduler: str | None = None, max_workers: int | None = None) -> Iterator[Any]:
    """A client of ``scheduler``, or of a new cluster on loopback with one process a core."""
    distributed = require("distributed", "dask")
    with ExitStack() as stack:
        target = scheduler
        if target is None:
            cores = require("dask.system", "dask").CPU_COUNT
            environment = {
                "distributed.nanny.pre-spawn-environ." + name: value
                for name, value in _MALLOC.items()
            }
            stack.enter_context(require("dask", "dask").config.set(environment))
            cluster = distributed.LocalCluster(
                n_workers=min(cores, max_workers or cores),
                threads_per_worker=1,
                host="127.0.0.1",
                # Dask serves HTTP even without a dashboard, by default on every interface.
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                # A task's error reaches the caller; the workers need not print it too.
                silence_logs=logging.CRITICAL,
            )
            target = stack.enter_context(cluster)
        try:
            client = distributed.Client(target, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"No Dask scheduler answers at {scheduler!r} ({error}). Give the address that "
                "`dask scheduler` printed, or none for a cluster on this machine."
            ) from error
        yield stack.enter_context(client)


def _untrained(model: StreamingPCA) -> StreamingPCA:
    """scikit-learn's ``clone``, whose import would take a fleet's run most of a second."""
    return type(model)(**copy.deepcopy(model.get_params(deep=False)))


def _check_model(model: object) -> None:
    if not isinstance(model, StreamingPCA):
        raise ValueError(f"{type(model).__name__} models cannot be merged. Use StreamingPCA.")


def _fit_parts(task: Callable[..., _Result], parts: list[Any], client: Any) -> _Result:
    """Fit and merge. Short parts with gaps are then filled from that model, and fitted again."""

    def one_pass(guide: StreamingPCA | None) -> _Result:
        # As a shared input, a model would draw every task to the worker that holds it.
        leaf = require("dask", "dask").delayed(partial(task, guide))
        return _merge_in_tree([leaf(*part) for part in parts], client)

    result = one_pass(None)
    model = result.model
    is_short = model.n_samples_seen_ < _SHORT_PART * model.n_features_in_ * len(parts)
    if result.has_gaps and is_short and len(parts) > 1:
        for _ in range(_GUIDED_PASSES):
            result = one_pass(result.model)
    return result


def _merge_in_tree(level: list[Any], client: Any) -> _Result:
    task = require("dask", "dask").delayed(_merge)
    while len(level) > 1:
        level = [task(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
    result: _Result = level[0].compute(scheduler=client)
    model = result.model
    if not getattr(model, "n_samples_seen_", 0):
        raise ValueError(
            f"There is no sample to learn with missing={model.missing!r}. "
            "Give at least one row; rows with gaps need missing='fill'."
        )
    return result


def _fit_partition(untrained: StreamingPCA, guide: Any, rows: Any, index: int) -> _Result:
    model = _untrained(untrained)
    has_gaps = _learn(model, guide, rows, f"Partition {index}")
    return _Result(_without_buffer(model), [], has_gaps)


def _fit_file(untrained: StreamingPCA, read: Reader, guide: Any, path: Any) -> _Result:
    model, blocks, n_rows, has_gaps = _untrained(untrained), read(path), 0, False
    while True:
        try:
            rows = next(blocks)
        except StopIteration as end:
            return _Result(_without_buffer(model), [end.value], has_gaps)
        place = f"{path}, in the block after row {n_rows}" if n_rows else str(path)
        has_gaps |= _learn(model, guide, rows, place)
        n_rows += rows.shape[0]


def _learn(model: StreamingPCA, guide: StreamingPCA | None, rows: Any, place: str) -> bool:
    """Learn rows, whose gaps ``guide`` fills if there is one. Return whether any were to fill."""
    try:
        table, names = as_table(rows)
        has_gaps = model.missing == "fill" and model.admit(table, names)
        if guide is None or not has_gaps:
            model.partial_fit(rows)
            return has_gaps
    except SampleError as error:
        raise ValueError(f"{place}: {error}") from error
    for piece in pieces(table, model.dtype_):
        gaps = np.isnan(piece)
        filled = guide.filled(piece[~gaps.all(axis=1)])
        filled[:, gaps.all(axis=0)] = np.nan  # merging gives an absent channel its full variance
        model.partial_fit(filled)
    return True


def _without_buffer(model: StreamingPCA) -> StreamingPCA:
    """Merging takes in the buffered rows, so that no samples travel."""
    return _untrained(model).merge(model)


def _merge(first: _Result, *others: _Result) -> _Result:
    model, summaries = copy.deepcopy(first.model), list(first.summaries)
    for other in others:
        model.merge(other.model)
        summaries += other.summaries
    return _Result(model, summaries, any(part.has_gaps for part in (first, *others)))
