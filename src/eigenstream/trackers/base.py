"""The scikit-learn interface that every tracker shares."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.checks import check_choice
from eigenstream.trackers import parameters, validation
from eigenstream.trackers.estimator import Transformer, available_if
from eigenstream.trackers.lifecycle import Model, exclusive
from eigenstream.trackers.projection import Projection
from eigenstream.trackers.validation import Table

Compute = Callable[[np.ndarray], np.ndarray]


class Steps(NamedTuple):
    """What the model made of each of m rows before it learnt that row."""

    #: (m, n): the rows, with their gaps filled when ``missing="fill"``.
    filled: np.ndarray
    #: (m, k), or None if they were not asked for.
    scores: np.ndarray | None
    #: (m,)
    residual_energy: np.ndarray


class Tracker(Transformer, Model):
    """A subspace learnt from a stream. A call that is refused leaves it as it was."""

    n_components: Any
    forgetting_factor: float
    center: bool
    standardize: bool
    missing: str

    _fixed_parameters: tuple[str, ...] = ("n_components", "center", "standardize", "dtype")

    if TYPE_CHECKING:

        @property
        def components_(self) -> np.ndarray: ...
        @property
        def basis_(self) -> np.ndarray: ...
        @property
        def mean_(self) -> np.ndarray: ...
        @property
        def scale_(self) -> np.ndarray: ...
        @property
        def n_samples_seen_(self) -> int: ...

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Forget everything and learn ``X``, of shape (n_samples, n_features).

        An array that is not in memory, or an iterable of blocks of rows, is read a part at a time.
        """
        return self._fit(X, None)

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn any number of further rows. How the stream is cut changes only rounding."""
        with self._lock:
            if (
                self.is_started
                and type(X) is np.ndarray
                and X.ndim == 2
                and self._is_plain(X, None)
            ):
                self._learn(X)
            elif (blocks := validation.blocks(X)) is not None:
                with self._undone_by(Exception):
                    self._learn_blocks(blocks, self.admit, None)
            elif not isinstance(X, list) or X:  # an empty list has no width to check
                self._check_and_learn(*validation.as_table(X), self.admit)
        return self

    @exclusive
    def update(self, x: ArrayLike) -> float:
        """Learn one sample of shape (n_features,); return its residual energy before learning.

        A sample that is passed over for its gaps gives NaN.
        """
        rows, names = validation.sample_as_table(x)
        if not (self.is_started and self._is_plain(rows, names)):
            has_gaps = self.admit(rows, names)
            (rows,) = validation.pieces(rows, self.dtype_)
            if has_gaps and not self._usable(rows)[0]:
                return float("nan")
        return self._update(rows[0])

    @exclusive
    def fill_and_learn(self, X: ArrayLike, scores: bool = True) -> Steps:
        """Learn ``X`` as ``partial_fit`` does, and report on each row from the rows before it.

        Returns the filled rows, their scores and their residual energy, which are NaN for a
        row that is passed over. ``scores=False`` saves the work of ordering the components.
        """
        if scores and not isinstance(self.n_components, int | np.integer):
            raise ValueError(
                f"With n_components={self.n_components!r} the number of scores changes along "
                "the stream. Choose a whole number of components, or ask for no scores."
            )
        table, names = validation.as_table(X)
        self.admit(table, names)
        n_rows = table.shape[0]
        steps = Steps(
            np.empty(table.shape, self.dtype_),
            np.full((n_rows, self.n_components), np.nan, self.dtype_) if scores else None,
            np.full(n_rows, np.nan, self._real_dtype),
        )
        start = 0
        for piece in validation.pieces(table, self.dtype_):
            steps.filled[start : start + len(piece)] = piece
            usable = self._usable(piece)
            for first, stop in _runs(usable):
                rows, place = piece[first:stop], slice(start + first, start + stop)
                if usable[first]:
                    for whole, part in zip(steps, self._fill_and_learn(rows, scores), strict=True):
                        if whole is not None:
                            whole[place] = part
                elif self.missing == "fill":
                    steps.filled[place] = self._forecast(None)
            start += len(piece)
        return steps

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The scores ``((X - mean_) / scale_) @ components_.conj().T``, of shape (m, k).

        Gaps follow ``missing``: they are refused, filled, or make the row's scores NaN.
        """
        with self._lock:
            self._check_fitted()
            projection = self._projection()
            return self._applied(
                projection.scores, *validation.as_table(X), projection.sparse_scores
            )

    @exclusive
    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """The samples, of shape (m, n_features), that scores of shape (m, k) stand for."""
        self._check_fitted()
        return self._reconstructed(self._projection(), X, "transform")

    def project(self, x: ArrayLike) -> np.ndarray:
        """Scores on ``basis_``, of one sample or of rows, as exported C's ``NAME_project`` gives.

        Unlike ``components_``, that basis is not reordered by variance. Nothing is whitened.
        """
        is_one = (x.ndim if type(x) is np.ndarray else np.ndim(x)) == 1
        table, names = validation.sample_as_table(x) if is_one else validation.as_table(x)
        with self._lock:
            _ = self.state
            scores = self._applied(self._raw_projection().scores, table, names)
        return scores[0] if is_one else scores

    @exclusive
    def reconstruct(self, scores: ArrayLike) -> np.ndarray:
        """The sample, or the rows, that the scores of ``project`` or of exported C stand for."""
        _ = self.state
        raw = self._raw_projection()
        rows = self._reconstructed(raw, np.atleast_2d(np.asarray(scores)), "project")
        return rows[0] if np.ndim(scores) == 1 else rows

    @exclusive
    def residual_energy(self, X: ArrayLike) -> np.ndarray:
        """Each row's energy outside a principal subspace, or inside a minor one: shape (m,).

        It is measured after centring and scaling. Gaps are treated as in ``transform``.
        """
        _ = self.state
        return self._applied(self._projection().residual_energy, *validation.as_table(X))

    @available_if(lambda self: not self.is_minor)
    @exclusive
    def impute(self, X: ArrayLike) -> np.ndarray:
        """A copy of ``X`` with each NaN filled from the current model, which learns nothing.

        Rows are filled one by one from their other entries. Where a row has none, a StreamingPCA
        with ``missing="fill"`` takes ``X`` for its stream's continuation, and forecasts that row.
        """
        self._check_fitted()
        table, names = validation.as_table(X)
        self._check_columns(table, names)
        has_gaps = validation.check_values(table, self.dtype_, allow_gaps=True)
        filled = self._gather(lambda rows: rows, table)
        if has_gaps:
            start = 0
            for rows in validation.pieces(filled, self.dtype_):
                blank = start + np.flatnonzero(np.isnan(rows).all(axis=1))
                rows[:] = self.filled(rows)
                for index in blank:
                    filled[index] = self._forecast(filled[index - 1] if index else None)
                start += len(rows)
        return filled

    @exclusive
    def projection(self) -> Projection:
        """The model as it stands, which applies to arrays without checks and learns no more."""
        return deepcopy(self._projection())

    @exclusive
    def filled(self, rows: np.ndarray) -> np.ndarray:
        """Checked rows of ``dtype_``, with their gaps filled as ``transform`` fills them."""
        has_gap = np.isnan(rows).any(axis=1)
        if has_gap.any():
            rows = rows.copy()
            rows[has_gap] = self._fill(rows[has_gap])
        return rows

    @property
    def is_minor(self) -> bool:
        """Whether the subspace is that of least variance."""
        return False

    @property
    def n_components_(self) -> int:
        """The number of rows of ``components_``."""
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _real_dtype(self) -> np.dtype:
        return np.finfo(self.dtype_).dtype

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "raise"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    # What a subclass supplies, besides `_new_state` and the learnt attributes.

    def _learn(self, rows: np.ndarray) -> None:
        """Learn a checked, non-empty piece. It holds NaN only when ``missing="fill"``."""
        raise NotImplementedError

    def _learn_weighted(self, table: Table, has_gaps: bool, weights: np.ndarray) -> None:
        """Learn a checked table, in a tracker whose ``fit`` takes ``sample_weight``."""
        raise NotImplementedError

    def _fill(self, rows: np.ndarray) -> np.ndarray:
        """A copy of ``rows`` with NaN filled from the current model."""
        raise NotImplementedError

    def _projection(self) -> Projection:
        """``projection()``, which may be kept between calls and so must not reach the user."""
        raise NotImplementedError

    def _raw_projection(self) -> Projection:
        return Projection(self.basis_, self.mean_, self.scale_)

    def _update(self, row: np.ndarray) -> float:
        """Learn one checked sample and return its residual energy from before."""
        raise NotImplementedError

    def _fill_and_learn(self, rows: np.ndarray, with_scores: bool) -> Steps:
        """``fill_and_learn`` for a piece that ``_learn`` would take."""
        raise NotImplementedError

    def _forecast(self, previous: np.ndarray | None) -> np.ndarray:
        """The fill for a row with no readings that follows ``previous``, or the last row learnt."""
        raise NotImplementedError

    def _check_n_components(self, n_features: int) -> None:
        parameters.check_n_components(self.n_components, n_features)

    # Checks.

    def __sklearn_is_fitted__(self) -> bool:
        """Whether the subspace comes from samples or from ``init``, and not from chance."""
        has_init = getattr(self, "init", None) is not None
        return self.is_started and (has_init or self._n_seen > 0)

    def _is_plain(self, table: Table, names: list[str] | None) -> bool:
        """Check the columns, and tell whether the table is one clear piece, to use as it is."""
        self._check_columns(table, names)
        return validation.is_piece(table, self.dtype_) and validation.is_clear(table)

    @property
    def _n_seen(self) -> int:
        """``n_samples_seen_``, for callers that hold the lock."""
        raise NotImplementedError

    def _check_fitted(self) -> None:
        _ = self.state
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()

    def _check_parameters(self, n_features: int) -> None:
        super()._check_parameters(n_features)
        self._check_n_components(n_features)
        parameters.check_forgetting(self.forgetting_factor)
        parameters.check_flags(center=self.center, standardize=self.standardize)
        check_choice("missing", self.missing, ("raise", "skip", "fill"))

    def _check_values(self, table: Table, dtype: np.dtype) -> bool:
        return validation.check_values(table, dtype, allow_gaps=self.missing != "raise")

    # Learning.

    def _usable(self, rows: np.ndarray) -> np.ndarray:
        gaps = np.isnan(rows)
        return ~(gaps.all(axis=1) if self.missing == "fill" else gaps.any(axis=1))

    @exclusive
    def _fit(self, X: Any, weights: np.ndarray | None) -> Self:
        blocks = validation.blocks(X)
        with self._undone_by(BaseException, is_state_replaced=True):
            n_rows = self._learn_blocks([X] if blocks is None else blocks, self._start, weights)
            if n_rows == 0 or self.n_samples_seen_ == 0:
                raise ValueError(
                    f"X has 0 sample(s) to learn ({n_rows} rows, missing={self.missing!r}) while a "
                    "minimum of 1 is required. Rows with gaps need missing='fill', and rows of "
                    "weight zero are left out."
                )
        return self

    @contextmanager
    def _undone_by(
        self, kind: type[BaseException], is_state_replaced: bool = False
    ) -> Iterator[None]:
        """Put the model back as it was, if the body raises an error of this kind."""
        before = dict(vars(self))
        if self.is_started and not is_state_replaced:
            before["_state"] = copy(self._state)
        try:
            yield
        except kind:
            self.__dict__ = before
            self._parameters_changed()
            raise

    def _learn_blocks(
        self, blocks: Iterable[Any], admit: Callable[..., bool], weights: np.ndarray | None
    ) -> int:
        """Check and learn tables one by one, and count their rows. ``admit`` takes the first."""
        start = 0
        for block in blocks:
            table, names = validation.as_table(block)
            stop = start + table.shape[0]
            try:
                if weights is None:
                    self._check_and_learn(table, names, admit)
                elif stop <= len(weights):
                    self._learn_weighted(table, admit(table, names), weights[start:stop])
            except validation.SampleError as error:
                raise error.after(start) from None
            start, admit = stop, self.admit
        if weights is not None and len(weights) != start:
            raise ValueError(
                f"sample_weight has {len(weights):,} numbers for {start:,} rows. Give one for each."
            )
        return start

    def _check_and_learn(
        self, table: Table, names: list[str] | None, admit: Callable[..., bool]
    ) -> None:
        self._learn_table(table, admit(table, names))

    def _learn_table(self, table: Table, has_gaps: bool) -> None:
        for rows in validation.pieces(table, self.dtype_):
            if has_gaps and not (usable := self._usable(rows)).all():
                rows = rows[usable]
            if len(rows):
                self._learn(rows)

    # Applying the model.

    def _reconstructed(self, projection: Projection, X: ArrayLike, source: str) -> np.ndarray:
        table, _ = validation.as_table(X)
        if table.shape[1] != len(projection.components):
            raise ValueError(
                f"X has {table.shape[1]} columns but the model has {len(projection.components)} "
                f"components. Pass scores, as {source} returns them."
            )
        self._check_values(table, self.dtype_)
        return self._gather(projection.reconstruct, table)

    def _applied(
        self, compute: Compute, table: Table, names: list[str] | None, if_sparse: Any = None
    ) -> np.ndarray:
        """Check a table, and compute on its rows with their gaps treated as ``missing`` says."""
        if self._is_plain(table, names):
            return compute(table)
        has_gaps = self._check_values(table, self.dtype_)
        if has_gaps and self.missing == "fill":
            return self._gather(lambda rows: compute(self.filled(rows)), table)
        if if_sparse and not isinstance(table, np.ndarray):
            return if_sparse(table)
        return self._gather(compute, table)

    def _gather(self, compute: Compute, table: Table) -> np.ndarray:
        """Compute on a checked table, piece by piece."""
        pieces = validation.pieces(table, self.dtype_)
        first = compute(next(pieces, np.empty((0, table.shape[1]), self.dtype_)))
        result = np.empty((table.shape[0], *first.shape[1:]), first.dtype)
        result[: (start := len(first))] = first
        for rows in pieces:
            result[start : start + len(rows)] = compute(rows)
            start += len(rows)
        return result


def _runs(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of equal flags."""
    return pairwise([0, *(np.flatnonzero(np.diff(flags)) + 1).tolist(), len(flags)])
