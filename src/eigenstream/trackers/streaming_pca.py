"""The estimator to pick when unsure."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.checks import check_choice, check_count
from eigenstream.modelfile import SavedModel
from eigenstream.trackers import parameters, validation
from eigenstream.trackers.base import Steps, Tracker
from eigenstream.trackers.covariance.moments import BlockMoments, CovarianceSettings
from eigenstream.trackers.covariance.precision import integers_pay
from eigenstream.trackers.covariance.sketch import SketchedScatter, rank_for
from eigenstream.trackers.covariance.snapshot import Snapshot
from eigenstream.trackers.covariance.stream import CovarianceStream
from eigenstream.trackers.lifecycle import exclusive, learnt
from eigenstream.trackers.projection import Projection

#: The rows from which copying the state, to undo a refused call, costs less than a second reading.
_LONG_TABLE = 4096
#: Rows of whole weights up to this are learnt as copies, so that even signs and fills are theirs.
_MOST_COPIES = 10


class StreamingPCA(Tracker):
    """Principal components of a stream in fixed memory: a replacement for IncrementalPCA.

    Up to 2,048 features, or 8 per component kept, it holds the exact weighted covariance and
    equals batch PCA, at O(n²) a sample. Wider streams get a blocked incremental SVD with a few
    spare components, at O(nk) a sample. Rows are buffered, so there is no batch size to choose.
    The state is in double precision, and only large float32 jobs compile anything.

    Reading an attribute after new rows costs an eigendecomposition, and after wide sparse rows
    the solving of their batch. For results row by row use ``update`` or ``fill_and_learn``, whose
    model lags by at most 512 samples, and by less while it remembers few.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        How many components; or, between 0 and 1, the share of the variance to explain; or "mle"
        for the number that Minka's test finds; or None for as many as there are features or
        samples. Past 10,000 features, all but a whole number limit the samples to 10,000 or fewer.
    subspace : {"principal", "minor"}
        Give the directions of most variance, or those of least, with the least first. A minor
        subspace needs the exact covariance.
    whiten : bool
        Give scores unit variance. A component with no variance is left unscaled.
    forgetting_factor : float in (0, 1]
        The weight left to the past at each sample.
    center, standardize : bool
        Subtract each channel's mean; divide by its standard deviation.
    missing : "raise", "skip" or "fill"
        What to do with rows that hold NaN. "fill" gives each gap its expected value from the
        rest of its row and the covariance so far.
    dtype : None, float32, float64, complex64 or complex128
        The type of the input and of the results. None follows the first input.
    batch_size, copy
        Accepted as by IncrementalPCA. Neither changes the result, and input is never overwritten.

    Examples
    --------
    >>> pca = StreamingPCA(n_components=1).partial_fit([[0, 0], [3, 4]]).partial_fit([[6, 8]])
    >>> pca.components_, pca.explained_variance_
    (array([[0.6, 0.8]]), array([25.]))
    """

    _fixed_parameters = ("center", "dtype")

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        subspace: str = "principal",
        whiten: bool = False,
        forgetting_factor: float = 1.0,
        center: bool = True,
        standardize: bool = False,
        missing: str = "raise",
        dtype: Any = None,
        batch_size: int | None = None,
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.subspace = subspace
        self.whiten = whiten
        self.forgetting_factor = forgetting_factor
        self.center = center
        self.standardize = standardize
        self.missing = missing
        self.dtype = dtype
        self.batch_size = batch_size
        self.copy = copy

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Forget everything and learn ``X``, of shape (n_samples, n_features).

        An array that is not in memory, or an iterable of blocks of rows, is read a part at a time.
        A ``sample_weight`` of 2 is the row twice, and one of 0 leaves it out.
        """
        return self._fit(X, None if sample_weight is None else validation.as_weights(sample_weight))

    def partial_fit(
        self,
        X: ArrayLike,
        y: object = None,
        check_input: bool = True,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn any number of further rows. They are checked whatever ``check_input`` says."""
        if sample_weight is None:
            return super().partial_fit(X)
        weights, blocks = validation.as_weights(sample_weight), validation.blocks(X)
        with self._lock, self._undone_by(Exception):
            self._learn_blocks([X] if blocks is None else blocks, self.admit, weights)
        return self

    @exclusive
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Each row's log-likelihood under probabilistic PCA: shape (m,).

        Directions with no variance are left out, as in ``get_precision``.
        """
        self._check_fitted()
        model = self.principal()
        projection, k = model._raw_projection(), model.n_components_
        variances = np.append(model.explained_variance_, model.noise_variance_)
        sizes = np.append(np.ones(k), self.n_features_in_ - k) * (variances > 0)
        variances = np.where(variances > 0, variances, 1)
        parts = 2 if self.dtype_.kind == "c" else 1  # real numbers in an entry
        volume = sizes @ np.log(2 * np.pi * variances / parts) + 2 * np.log(model.scale_).sum()
        precisions = (sizes > 0) / variances

        def likelihood(rows: np.ndarray) -> np.ndarray:
            distance = np.abs(projection.scores(rows)) ** 2 @ precisions[:k]
            distance += projection.residual_energy(rows) * precisions[k]
            return (-parts / 2 * (distance + volume)).astype(self._real_dtype)

        return self._applied(likelihood, *validation.as_table(X))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean of ``score_samples``, over the rows that are not passed over for their gaps."""
        return float(np.nanmean(self.score_samples(X), dtype=float))

    @property
    def is_minor(self) -> bool:
        """Whether the subspace is that of least variance."""
        return self.subspace == "minor"

    @learnt
    def components_(self) -> np.ndarray:
        """Orthonormal rows in order of variance: shape (k, n)."""
        return self._projection_of(self._now).components.copy()

    @learnt
    def basis_(self) -> np.ndarray:
        """The same as ``components_``, from which an exported tracker starts."""
        return self.components_

    @property
    def n_components_(self) -> int:
        """The number of components, k."""
        return self._count(self._now)

    @learnt
    def explained_variance_(self) -> np.ndarray:
        """The unbiased variance along each component: shape (k,)."""
        return self._variances(self._now)

    @learnt
    def explained_variance_ratio_(self) -> np.ndarray:
        """Each component's share of the total variance: shape (k,)."""
        now = self._now
        # The margin keeps rounding from lifting the sum of all the shares above 1.
        total = max(now.total, now.eigen[0].sum()) * (1 + 2e-15)
        return now.eigen[0][self._chosen(now)] / (total or 1)

    @learnt
    def singular_values_(self) -> np.ndarray:
        """The singular values of the centred, scaled and weighted samples: shape (k,)."""
        now = self._now
        return np.sqrt(now.eigen[0][self._chosen(now)])

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the n − k other directions, if any; or that in a minor subspace."""
        now = self._now
        if self.is_minor:
            return float(self._variances(now).mean())
        count = self._count(now)
        others = self.n_features_in_ - count
        return now.unexplained(count) / now.moments.degrees_of_freedom / others if others else 0.0

    @learnt
    def mean_(self) -> np.ndarray:
        """Each channel's weighted mean, or zeros without ``center``: shape (n,)."""
        return self._now.moments.mean.copy()

    @learnt
    def var_(self) -> np.ndarray:
        """Each channel's weighted mean squared deviation from ``mean_``, unscaled: shape (n,)."""
        return self._now.moments.variance

    @learnt
    def scale_(self) -> np.ndarray:
        """The root of ``var_``; 1 without ``standardize`` and for a constant channel."""
        return self._now.scale.copy()

    @property
    def weight_(self) -> float:
        """The sum of the samples' weights, which is their number without forgetting."""
        return self._now.moments.weight

    @property
    @exclusive
    def n_samples_seen_(self) -> int:
        """The number of samples learnt."""
        return self._state.count

    @property
    def batch_size_(self) -> int:
        """``batch_size``, or else the number of rows that are buffered and learnt together."""
        return self.batch_size or self._state.block_size

    def principal(self) -> "StreamingPCA":
        """This model; or for a minor subspace, a copy that gives the n − k directions it leaves."""
        if not self.is_minor:
            return self
        others = max(self.n_features_in_ - self.n_components_, 1)
        return copy.copy(self).set_params(subspace="principal", n_components=others)

    @exclusive
    def to_saved(self) -> SavedModel:
        """All that the model is, as plain data. It holds statistics in place of waiting rows."""
        saved = super().to_saved()
        if self.is_started and self.missing != "fill":
            saved.arrays["last"][:] = 0  # only the forecast of an empty row needs it
        return saved

    @exclusive
    def get_covariance(self) -> np.ndarray:
        """The covariance of the scaled samples under probabilistic PCA: shape (n, n)."""
        model = self.principal()
        return model._spectral_matrix(model.explained_variance_, model.noise_variance_)

    @exclusive
    def get_precision(self) -> np.ndarray:
        """The pseudo-inverse of ``get_covariance()``: shape (n, n)."""
        model = self.principal()
        variances = np.append(model.explained_variance_, model.noise_variance_)
        inverses = 1 / np.where(variances > 0, variances, np.inf)
        return model._spectral_matrix(inverses[:-1], inverses[-1])

    def merge(self, other: "StreamingPCA") -> Self:
        """Learn what ``other`` learnt, as if its samples had followed this model's.

        With the exact covariance the result equals one model's of both streams, means and
        forgetting included. ``other`` is left as it was.
        """
        if not isinstance(other, StreamingPCA):
            raise ValueError(f"merge takes another StreamingPCA, not a {type(other).__name__}.")
        if not other.is_started:
            return self
        # A copy, so that two threads that merge in opposite directions hold one lock each.
        return self._merge(copy.copy(other))

    @exclusive
    def _merge(self, other: "StreamingPCA") -> Self:
        later = other.state
        for name in ("n_components", "subspace", "forgetting_factor", "center", "standardize"):
            if getattr(self, name) != getattr(other, name):
                raise ValueError(
                    f"Models with {name}={getattr(self, name)} and {name}={getattr(other, name)} "
                    "cannot merge. Fit both with the same parameters."
                )
        self.admit(np.empty((0, other.n_features_in_), other.dtype_), other._feature_names)
        self._state.merge(later)
        return self

    @exclusive
    def adopt(
        self,
        components: ArrayLike,
        scatter: ArrayLike,
        mean: ArrayLike,
        channel_scatter: ArrayLike,
        weight: float,
        n_samples: int,
        names: list[str] | None = None,
    ) -> Self:
        """Start afresh from a summary computed elsewhere, without forming an n×n matrix.

        ``components`` (k×n) are orthonormal rows, in standardized units with ``standardize``,
        and ``scatter`` (k) the weighted sums of their squared scores. ``channel_scatter`` (n)
        holds the weighted sums of squared deviations from ``mean`` (n), and ``weight`` is the
        sum of the weights of the ``n_samples`` samples.
        """
        check_choice("subspace", self.subspace, ("principal",))
        rows, _ = validation.as_table(components)
        count, n_features = rows.shape
        shapes = np.shape(scatter), np.shape(mean), np.shape(channel_scatter)
        if count != self.n_components or shapes != ((count,), (n_features,), (n_features,)):
            raise ValueError(
                f"A summary with components of shape {rows.shape} and vectors of shapes {shapes} "
                f"does not fit n_components={self.n_components}. Give (k, n), (k,), (n,), (n,)."
            )
        self._start(rows[:0], names)
        settings = self._state.settings
        rows = rows.astype(settings.dtype)
        factor = np.zeros((min(rank_for(count), n_features), n_features), settings.dtype)
        forgetting = settings.forgetting_factor
        moments = BlockMoments(
            settings,
            int(n_samples),
            float(weight),
            weight * (1 + forgetting**n_samples) / (1 + forgetting),
            np.array(mean, settings.dtype),
            SketchedScatter(factor, np.array(channel_scatter, float), count),
        )
        factor[:count] = np.sqrt(np.maximum(scatter, 0))[:, None] * rows * moments.scale
        self._state.adopt(moments, rows)
        return self

    def _check_n_components(self, n_features: int) -> None:
        wanted = self.n_components
        is_share = isinstance(wanted, Real) and 0 < float(wanted) < 1
        if self.is_minor and n_features > parameters.MAX_COMPONENTS:
            raise ValueError(
                f"subspace='minor' needs the whole covariance, which is limited to "
                f"{parameters.MAX_COMPONENTS:,} features, and X has {n_features:,}. "
                "Choose a whole number of principal components."
            )
        if isinstance(wanted, Integral) or (self.is_minor and wanted is not None):
            parameters.check_n_components(wanted, n_features)
        elif not (wanted is None or is_share or (isinstance(wanted, str) and wanted == "mle")):
            raise ValueError(
                f"n_components={wanted!r} is not valid. Choose a whole number, a share of the "
                "variance between 0 and 1, 'mle', or None for all."
            )

    def _new_state(self, n_features: int, dtype: np.dtype) -> CovarianceStream:
        parameters.check_flags(whiten=self.whiten, copy=self.copy)
        check_choice("subspace", self.subspace, ("principal", "minor"))
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        is_fixed = isinstance(self.n_components, Integral)
        count = int(self.n_components) if is_fixed and not self.is_minor else n_features
        settings = CovarianceSettings(
            n_features,
            count,
            float(self.forgetting_factor),
            center=bool(self.center),
            standardize=bool(self.standardize),
            is_complex=dtype.kind == "c",
            has_fixed_size=is_fixed,
            share=float(wanted)
            if isinstance(wanted := self.n_components, Real) and not is_fixed
            else 0.0,
            is_single=dtype == np.float32,
            fills_gaps=self.missing == "fill",
        )
        return CovarianceStream(settings)

    def _check_and_learn(
        self, table: validation.Table, names: list[str] | None, admit: Callable[..., bool]
    ) -> None:
        """Check a long array piece by piece as it is learnt, so that it is read only once."""
        is_long = table.shape[0] > _LONG_TABLE and table.size > validation.PIECE_SIZE
        if not (is_long and isinstance(table, np.ndarray)):
            super()._check_and_learn(table, names, admit)
            return
        with self._undone_by(ValueError):
            admit(table[:0], names)
            self._state.expect(len(table))
            rest = table
            while len(rest):
                rows = rest[: self._state.best_length()]
                if rows.dtype == np.float16 and integers_pay(len(rows), rows.shape[1], len(table)):
                    from eigenstream.kernels.native.halves import widened

                    rows = widened(rows)
                rows = validation.as_piece(rows, self.dtype_)
                if not validation.is_clear(rows):
                    self._learn_table(rest, self._check_values(table, self.dtype_))
                    return
                self._learn(rows)
                rest = rest[len(rows) :]

    def _learn_table(self, table: validation.Table, has_gaps: bool) -> None:
        self._state.expect(table.shape[0])
        if isinstance(table, np.ndarray) or not self._state.takes_sparse:
            super()._learn_table(table, has_gaps)
            return
        if has_gaps:
            table = table[~np.isnan(table @ np.zeros(table.shape[1]))]
        self._state.learn_sparse(table, self.dtype_)

    def _learn_weighted(self, table: validation.Table, has_gaps: bool, weights: np.ndarray) -> None:
        self._state.expect(np.ceil(weights).sum())
        is_whole = (weights % 1 == 0).all()
        needs_copies = has_gaps and self.missing == "fill"
        if needs_copies and not (is_whole and weights.max() <= _MOST_COPIES):
            raise ValueError(
                f"Rows with gaps are filled only under whole weights of up to {_MOST_COPIES}. "
                "Fill them first with impute, or set missing='skip'."
            )
        for rows in validation.pieces(table, self.dtype_):
            own, weights = weights[: len(rows)] * self._usable(rows), weights[len(rows) :]
            if is_whole and own.max() <= _MOST_COPIES:
                self._learn_table(rows.repeat(own.astype(int), axis=0), False)
            elif own.any():
                self._state.learn_weighted(rows[own > 0], own[own > 0])

    def _learn(self, rows: np.ndarray) -> None:
        if self.missing == "fill":
            self._state.learn_with_gaps(rows)
        else:
            self._state.learn(rows)

    def _update(self, row: np.ndarray) -> float:
        if self._n_seen == 0 and self.center:  # the first sample is its own mean
            self._learn(row[None])
            return 0.0
        if self.missing == "fill":
            return float(self._fill_and_learn(row[None], False).residual_energy[0])
        energy = self._projection_of(self._state.recent()).residual_energy(row)
        self._state.learn(row[None])
        return float(energy)

    def _fill_and_learn(self, rows: np.ndarray, with_scores: bool) -> Steps:
        filled, scores, energies = [], [], []
        for part, before in self._state.fill_and_learn(rows):
            projection = self._projection_of(before)
            filled.append(part)
            energies.append(projection.residual_energy(part))
            if with_scores:
                scores.append(projection.scores(part))
        all_scores = np.concatenate(scores) if with_scores else None
        return Steps(np.concatenate(filled), all_scores, np.concatenate(energies))

    def _fill(self, rows: np.ndarray) -> np.ndarray:
        return self._state.fill(rows)

    def _forecast(self, previous: np.ndarray | None) -> np.ndarray:
        return self._state.forecast(previous)

    @property
    @exclusive
    def _now(self) -> Snapshot:
        return self.state.now()

    def _count(self, snapshot: Snapshot) -> int:
        if isinstance(self.n_components, Integral):
            return int(self.n_components)
        most = max(1, min(self.n_features_in_, snapshot.moments.count))
        if self.n_components is None:
            return most
        if self.n_components == "mle":
            return snapshot.likely_rank
        explained = np.cumsum(snapshot.eigen[0])
        return min(most, int(np.searchsorted(explained, self.n_components * snapshot.total)) + 1)

    def _chosen(self, snapshot: Snapshot) -> slice:
        """The components' places among the eigenpairs."""
        count = self._count(snapshot)
        return slice(None, -count - 1, -1) if self.is_minor else slice(count)

    def _variances(self, snapshot: Snapshot) -> np.ndarray:
        return snapshot.eigen[0][self._chosen(snapshot)] / snapshot.moments.degrees_of_freedom

    @property
    def _n_seen(self) -> int:
        return self._state.count

    def _projection(self) -> Projection:
        return self._projection_of(self.state.now())

    def _raw_projection(self) -> Projection:
        projection = self._projection()
        return replace(projection, score_scale=None) if self.whiten else projection

    def _projection_of(self, snapshot: Snapshot) -> Projection:
        if snapshot.projection is None:
            snapshot.projection = self._new_projection(snapshot)
        return snapshot.projection

    def _new_projection(self, snapshot: Snapshot) -> Projection:
        components = snapshot.eigen[1][self._chosen(snapshot)].astype(self.dtype_)
        score_scale = None
        if self.whiten:
            variances = self._variances(snapshot)
            score_scale = np.sqrt(np.where(variances > 0, variances, 1))
        return Projection(
            components, snapshot.moments.mean, snapshot.scale, self.is_minor, score_scale
        )

    def _spectral_matrix(self, along: np.ndarray, elsewhere: float) -> np.ndarray:
        rows = self._now.eigen[1][: len(along)]
        return (rows.conj().T * (along - elsewhere)) @ rows + elsewhere * np.eye(rows.shape[1])
