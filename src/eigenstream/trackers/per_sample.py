"""The base of the trackers that run a compiled rule on each sample."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from eigenstream.checks import check_choice
from eigenstream.kernels import compiled, driver, readout
from eigenstream.kernels.gaps import GUESSED_RANGE
from eigenstream.kernels.language import EPSILON, MIN_ENERGY
from eigenstream.kernels.robust import FIRST_READINGS
from eigenstream.trackers import audit, frames, validation
from eigenstream.trackers.base import Steps, Tracker
from eigenstream.trackers.lifecycle import exclusive, learnt
from eigenstream.trackers.projection import Projection
from eigenstream.trackers.validation import Table

#: Samples that a young basis needs for each dimension, before its scores count in full.
RAMP_SAMPLES = 20
#: After this many samples without forgetting, a step is too small to change a float32 basis.
SINGLE_PRECISION_SAMPLES = 2**22


@dataclass
class _Reading:
    """What is worked out from the state when it is read."""

    projection: Projection
    claimed: audit.Shares
    #: Found only when they are asked for, since scores do not need them.
    audited: audit.Shares | None = None


def _guess_ranges(state: Any, mean: ndarray, spread: ndarray) -> None:
    """Mark every channel as read, in a state that did not see the readings."""
    gaps = state.gaps
    gaps.unread = gaps.n_unread = 0
    if state.fills_gaps:
        gaps.centre, gaps.radius = mean, GUESSED_RANGE * spread


def _converted(x: Any, dtype: np.dtype) -> ndarray | None:
    """A plain sample in the layout that a kernel takes, or None if it needs the full checks."""
    if type(x) not in (ndarray, list):
        return None
    row = np.asarray(x)
    if row.dtype is dtype:
        return np.asarray(row, order="C")
    if not np.can_cast(row.dtype, dtype, "same_kind"):
        return None
    with np.errstate(over="ignore"):  # the kernel refuses what overflows
        return row.astype(dtype)


@dataclass(eq=False, repr=False)
class _Size:
    n_components: int = 2


@dataclass(eq=False, repr=False, kw_only=True)
class PerSampleTracker(_Size, Tracker):
    """A tracker whose rule is a kernel, and which can therefore be exported as C.

    Parameters
    ----------
    n_components : int
        k, the size of the subspace sought, be it a principal or a minor one.
    forgetting_factor : float in (0, 1]
        The weight left to the past at each sample. It governs the mean, the scale, the variances
        and every ``"auto"`` step: 1 converges, and less follows drift.
    center, standardize : bool
        Subtract each channel's running mean; divide by its running standard deviation.
    missing : {"raise", "skip", "fill"}
        What to do with a row that holds NaN.
    robust : bool
        For a principal subspace: keep wild cells out of the mean and the basis. The first 15
        samples only set each channel's range.
    dtype : data type or None
        The model's precision. None follows the first input, and integers become float64.
    init : array of shape (k, n), or None
        Rows that span the subspace to start from, such as any PCA's ``components_``.
    random_state : int, generator or None
        Seeds the start when there is no ``init``.
    """

    forgetting_factor: float = 1.0
    center: bool = True
    standardize: bool = False
    missing: str = "raise"
    robust: bool = False
    dtype: Any = None
    init: ArrayLike | None = None
    random_state: Any = None

    _rule: ClassVar[Any]  # the rule's state class
    # Kernels that check and take one sample, each with its dtype and the state's address. They are
    # set by the first fully checked call, and dropped when the parameters or the state change.
    _learner = _scorer = None

    def update(self, x: ArrayLike) -> float:
        """Learn one sample of shape (n_features,); return its residual energy before learning.

        This is fastest with a contiguous array of the model's dtype. A sample that is passed
        over for its gaps gives NaN.
        """
        lock = self._lock
        try:
            lock.acquire()  # `with` would add a sixth to the call
            if self._learner:
                learn, dtype, address = self._learner
                is_alike = type(x) is ndarray and x.dtype is dtype and x.flags.c_contiguous
                row = x if is_alike else _converted(x, dtype)
                try:
                    if row is not None and (energy := learn(address, row)) >= 0:
                        return energy
                except TypeError:  # the full checks will name the cause
                    pass
            return Tracker.update(self, x)
        finally:
            lock.release()

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn any number of further rows. How the stream is cut changes only rounding."""
        if type(X) is ndarray and X.ndim == 2 and len(X) == 1:
            self.update(X[0])
            return self
        return super().partial_fit(X)

    def project(self, x: ArrayLike) -> ndarray:
        """Scores on ``basis_``, of one sample or of rows, as exported C's ``NAME_project`` gives.

        Unlike ``components_``, that basis is not reordered by variance. Nothing is whitened.
        """
        lock = self._lock
        try:
            lock.acquire()  # as in `update`
            if self._scorer and type(x) is ndarray:
                score, dtype, address = self._scorer
                scores = np.empty(self.n_components, dtype)
                try:
                    if x.dtype is dtype and score(address, x, scores) == driver.ACCEPTED:
                        return scores
                except TypeError:
                    pass
            scores, state = Tracker.project(self, x), self._state
            is_reported = state.dtype == self.dtype_ and not state.settings.get("complement")
            if scores.ndim == 1 and is_reported:
                self._scorer = self._compiled(readout.project_one), self.dtype_, state.address
            return scores
        finally:
            lock.release()

    @exclusive
    def start_from(self, model: Any) -> Self:
        """Start afresh from all that a fitted ``StreamingPCA`` has learnt.

        Unlike ``init``, this also takes over the mean, the scale, the variances and the weight
        of the past. A minor subspace is what the model's first n − k components leave.
        """
        if not hasattr(model, "weight_"):
            raise ValueError(
                f"start_from takes a fitted StreamingPCA, not {model!r}. Fit one, or give another "
                "PCA's components_ as init."
            )
        model, n = model.principal(), model.n_features_in_
        self._check_parameters(n)
        for name in ("center", "standardize"):
            if getattr(self, name) != getattr(model, name):
                raise ValueError(f"The model has {name}={getattr(model, name)}. Choose the same.")
        size = n - self.n_components if self.is_minor else self.n_components
        if size > model.n_components_:
            raise ValueError(
                f"n_components={self.n_components} needs {size} principal components, but the "
                f"model has {model.n_components_}. Fit it with more."
            )
        dtype = np.dtype(self.dtype or model.dtype_)
        if dtype.kind != model.dtype_.kind:
            raise ValueError(f"A {dtype} tracker cannot start from a {model.dtype_} model.")
        state = self._new_state(n, dtype)
        signal = model.components_[:size]
        self._set_basis(state, frames.complement(signal) if state.gaps.spans_noise else signal)
        _guess_ranges(state, model.mean_, np.sqrt(model.var_))
        variances = model.explained_variance_.astype(float)
        rest = variances[size:].sum() + model.noise_variance_ * (n - len(variances))
        state.seen = model.n_samples_seen_
        self._seed_statistics(state, model, variances[:size], rest)
        self._seed_rule(state, model.weight_, variances[:size], rest)
        self._install(state, n, dtype, getattr(model, "feature_names_in_", None))
        return self

    @exclusive
    def wild_part(self, X: ArrayLike) -> ndarray:
        """With ``robust``, what each row's wild cells add to its fit; zero in the other cells.

        In a video this is the foreground. Nothing is learnt.
        """
        self._check_fitted()
        if not self.robust:
            raise ValueError("Only a tracker with `robust=True` tells wild cells from others.")
        table, names = validation.as_table(X)
        self.admit(table, names)

        def wild(rows: ndarray) -> ndarray:
            tamed = np.nan_to_num(rows) if self.missing == "skip" else rows
            tamed = tamed.astype(self._state.dtype)
            self._apply(driver.tame_rows, tamed)
            has_begun = self._state.screen.counts >= FIRST_READINGS
            return np.where(has_begun & ~np.isnan(rows), rows - tamed, 0)

        return self._gather(wild, table).astype(self.dtype_, copy=False)

    @property
    @exclusive
    def n_samples_seen_(self) -> int:
        """The number of samples learnt."""
        return int(self._state.seen)

    @learnt
    @exclusive
    def basis_(self) -> ndarray:
        """The raw iterate, of shape (k, n): row j is column j of the paper's U."""
        return self._rows().astype(self.dtype_)

    @learnt
    @exclusive
    def components_(self) -> ndarray:
        """Orthonormal rows, of shape (k, n), with the span of ``basis_``."""
        return self._projection().components.copy()

    @learnt
    def explained_variance_(self) -> ndarray:
        """The variance along each principal component, descending."""
        variances = self._shares().variances
        if variances is None:
            raise AttributeError("A minor subspace has only a noise_variance_.")
        return variances.astype(self._real_dtype)

    @learnt
    @exclusive
    def explained_variance_ratio_(self) -> ndarray:
        """Each principal component's share of the total variance, that of wild cells included."""
        variances = self.explained_variance_.astype(float)
        # The margin keeps rounding from carrying the sum past 1.
        explained = variances.sum() * (1 + len(variances) * EPSILON.of(self.dtype_))
        total = max(self._shares().total, explained)
        if self.robust:
            total += np.sum(self._state.screen.wild_variances / self.scale_**2)
        return (variances / (total or 1)).astype(self._real_dtype)

    @property
    @exclusive
    def noise_variance_(self) -> float:
        """The mean variance in the directions outside a principal subspace, or in a minor one."""
        size = self._noise_size(self.n_features_in_)
        return max(self._shares().residual, 0.0) / size if size else 0.0

    @learnt
    @exclusive
    def mean_(self) -> ndarray:
        """Each channel's mean, in double precision; zero without ``center``."""
        moments = self._state.moments
        mean = np.zeros(self.n_features_in_, np.promote_types(self.dtype_, float))
        return mean + moments.mean + moments.mean_carry if moments.center else mean

    @learnt
    @exclusive
    def scale_(self) -> ndarray:
        """Each channel's standard deviation; 1 if it is constant, or without ``standardize``."""
        scale = np.ones(self.n_features_in_, np.finfo(self._state.dtype).dtype)
        if self._state.moments.standardize:
            self._apply(driver.write_scale, scale)
        return scale.astype(float)

    # What a method supplies, besides `_rule`.

    def _settings(self, n_features: int) -> dict[str, float]:
        """Check the method's own parameters, and give the settings that they stand for."""
        return {}

    def _begin(self, state: Any) -> None:
        """Set those parts of a new state that do not start at zero."""

    def _seed_rule(self, state: Any, weight: float, variances: ndarray, rest: float) -> None:
        """Make the rule act as after ``weight`` samples with these variances, and ``rest`` more."""
        raise NotImplementedError

    def _rows(self) -> ndarray:
        """``basis_``, in the state's precision."""
        state = self._state
        return (
            state.rotation[: state.n_components] @ state.basis if state.is_factored else state.basis
        )

    def _set_basis(self, state: Any, rows: ndarray) -> None:
        """Start a state from orthonormal rows."""
        state.basis = frames.padded(rows, len(state.basis))

    def _frame(self) -> ndarray:
        """The rows to which the rule's scores refer."""
        return self._state.basis

    def _find_axes(self) -> tuple[ndarray, ndarray | None]:
        """The components and their variances."""
        if self.is_minor:
            return frames.orthonormal(self.basis_), None
        tracked = self._state.variances
        weight = tracked.weight.value or 1.0
        covariance = max(1 - tracked.recent_weight / weight, 0) * frames.double(tracked.settled)
        covariance += frames.double(tracked.recent) / weight
        return frames.principal_axes(self._rows(), self._frame(), covariance.T, tracked.axes)

    def _residual_variance(self) -> float:
        return float(self._state.variances.residual.value)

    # The state.

    @property
    def _starts_as_printed(self) -> bool:
        """Whether a rule with no parameter to say so should begin as its paper does."""
        return self.init is not None and not self.center

    def _start(self, table: Table, names: list[str] | None) -> bool:
        dtype = self._model_dtype(table.dtype)
        if isinstance(table, ndarray) and table.size and table.dtype.kind in "fc":
            largest = float(np.fmax.reduce(abs(table[: 1 + 10**6 // table.shape[1]]), axis=None))
            if 0 < largest < MIN_ENERGY.of(dtype) ** 0.5:
                raise ValueError(
                    f"The first samples reach only {largest:.3g}, which is silence to a {dtype} "
                    "model. Give them in smaller units, or choose a dtype of double precision."
                )
        return super()._start(table, names)

    def _noise_size(self, n_features: int) -> int:
        return int(self.n_components if self.is_minor else n_features - self.n_components)

    def state_settings(self, n_features: int) -> dict[str, float]:
        """The sizes and settings of the kernel's state, for samples of this width."""
        self._check_parameters(n_features)
        check_choice("robust", self.robust, (True, False))
        if self.robust and self.is_minor:
            raise ValueError(
                "`robust=True` needs a principal subspace, to fit the other cells with. Track the "
                "n − k principal directions: their residual energy is the same."
            )
        noise_size = self._noise_size(n_features)
        settings = {
            "n": n_features,
            "k": int(self.n_components),
            "n_components": int(self.n_components),
            "robust": self.robust,
            "first_readings": FIRST_READINGS,
            "one_minus_beta": 1 - self.forgetting_factor,
            "center": self.center,
            "standardize": self.standardize,
            "normalises": self.center or self.standardize,
            "fills_gaps": self.missing == "fill",
            "spans_noise": self.is_minor,
            "signal_size": max(n_features - noise_size, 1),
            "noise_size": max(noise_size, 1),
            "knows_scores": not self.is_minor,
            "tracks_variances": True,
            "keeps_covariance": not self.is_minor,
            "ramp": RAMP_SAMPLES * min(noise_size, n_features - noise_size),
        }
        settings |= self._settings(n_features)
        return audit.settings(settings) | settings

    def _new_state(self, n_features: int, dtype: np.dtype) -> Any:
        settings = self.state_settings(n_features)
        if dtype.char in "fF" and settings["one_minus_beta"] * SINGLE_PRECISION_SAMPLES < 1:
            settings["most_samples"] = SINGLE_PRECISION_SAMPLES
        state = self._rule(dtype, **settings)
        if self.init is None:
            rows = frames.random(state.basis.shape, dtype, self.random_state)
        else:
            rows = frames.checked(self.init, (self.n_components, n_features), dtype)
            rows = frames.complement(rows) if settings.get("complement") else rows
        self._set_basis(state, rows)
        state.gaps.unread, state.gaps.n_unread = 1, n_features
        np.fill_diagonal(state.variances.axes, 1)
        np.fill_diagonal(state.rotation, 1)
        self._begin(state)
        return state

    def _restored(self, n_features: int, dtype: np.dtype, arrays: dict[str, ndarray]) -> Any:
        is_widened = arrays["basis"].dtype == np.promote_types(dtype, float)
        state = self._new_state(n_features, arrays["basis"].dtype if is_widened else dtype)
        # A device keeps no audit, so a state that comes from one starts it.
        empty = {name: array for name, array in state.arrays().items() if name.startswith("audit.")}
        state.restore(empty | arrays)
        return state

    def _carry_over(self, state: Any) -> None:
        self._take_over(state, self._state.arrays())

    def _take_over(self, state: Any, learnt: dict[str, ndarray]) -> None:
        """Fill a fresh state. The parts that only its parameters have start from the rest."""
        self._set_basis(state, frames.orthonormal(learnt["basis"]))
        state.moments.weights = self._state.moments.weight.value
        if self._state.seen:
            energy = self._state.variances.energy.value  # which no one channel's can exceed
            _guess_ranges(state, self.mean_, self.scale_ * np.sqrt(energy))
        arrays = state.arrays().items()
        state.restore({name: learnt.get(name, new).astype(new.dtype) for name, new in arrays})

    def _widen_if_due(self) -> None:
        """Go on in double precision, once single precision would stop the model improving."""
        if 0 < self._state.most_samples <= self._state.seen:
            self.widen()

    def widen(self) -> Self:
        """Go on in double precision, as a float32 tracker does by itself on a long stream."""
        state = self._new_state(self.n_features_in_, np.promote_types(self.dtype_, float))
        self._carry_over(state)
        self._install(state, self.n_features_in_, self.dtype_, self._feature_names)
        return self

    def _seed_statistics(self, state: Any, model: Any, variances: ndarray, rest: float) -> None:
        moments, tracked = state.moments, state.variances
        moments.weight.value = moments.weights = model.weight_
        if state.normalises:
            moments.mean = model.mean_
            moments.mean_carry = model.mean_ - moments.mean
        if self.standardize:
            moments.variance = model.var_
        tracked.weight.value = max(model.weight_ - self.center, 0)
        tracked.energy.value = variances.sum() + rest
        tracked.residual.value = rest
        if tracked.keeps_covariance:
            tracked.settled = np.diag(np.pad(variances, (0, len(tracked.settled) - len(variances))))

    @property
    def _n_seen(self) -> int:
        return int(self._state.values["seen"])

    def _reading(self) -> _Reading:
        state, seen = self._state, self._n_seen
        if state.derived is None or state.derived[0] != seen:
            components, variances = self._find_axes()
            rows = components.astype(self.dtype_)
            projection = Projection(rows, self.mean_, self.scale_, self.is_minor)
            claimed = audit.Shares(
                variances, self._residual_variance(), state.variances.energy.value
            )
            state.derived = seen, _Reading(projection, claimed)
        return state.derived[1]

    def _projection(self) -> Projection:
        return self._reading().projection

    @exclusive
    def _shares(self) -> audit.Shares:
        reading = self._reading()
        reading.audited = reading.audited or audit.corrected(
            self._state, reading.projection, reading.claimed
        )
        return reading.audited

    # Calls to the kernels.

    def _apply(self, function: Any, array: ndarray) -> None:
        """Call a kernel that does not run the rule, and so is compiled once for all rules."""
        compiled(function, driver.Subspace, self._state.dtype)(self._state.address, array)

    def _compiled(self, function: Any) -> Any:
        state = self._state
        unused = [flag for flag in ("robust", "averages") if not state.settings.get(flag)]
        return compiled(function, self._rule.without(*unused), state.dtype, read_only=1)

    def _learn(self, rows: ndarray) -> None:
        if len(rows) == 1:
            self._update(rows[0])
        else:
            self._run(rows, reports=False)

    def _run(self, rows: ndarray, reports: bool) -> Steps:
        self._widen_if_due()
        dtype = self._state.dtype
        rows = rows.astype(dtype, copy=False)
        filled = rows.copy() if reports else np.empty((0, 0), dtype)
        energies = np.full(len(filled), np.nan, np.finfo(dtype).dtype)
        self._compiled(driver.learn_rows)(self._state.address, rows, filled, energies)
        return Steps(filled, None, energies)

    def _update(self, row: ndarray) -> float:
        self._widen_if_due()
        learn, address = self._compiled(driver.learn_one), self._state.address
        dtype = np.dtype(self._state.dtype.name)  # NumPy's one shared instance
        self._learner = learn, dtype, address
        energy: float = learn(address, row.astype(dtype, copy=False))
        return energy if energy >= 0 else float("nan")

    def _fill_and_learn(self, rows: ndarray, with_scores: bool) -> Steps:
        if not with_scores:
            return self._run(rows, reports=True)
        scores = np.zeros((len(rows), self.n_components), rows.dtype)
        filled, energy = rows.copy(), np.empty(len(rows))
        for index, has_gap in enumerate(np.isnan(rows).any(axis=1).tolist()):
            if has_gap:
                filled[index] = self._fill(rows[index, None])[0]
            if self._n_seen or not self.center:
                scores[index] = self._projection().scores(filled[index])
            energy[index] = self._update(rows[index])
        return Steps(filled, scores, energy)

    def _fill(self, rows: ndarray) -> ndarray:
        mean, scale = self.mean_, self.scale_
        normalised = ((rows - mean) / scale).astype(self._state.dtype, order="C")
        self._apply(driver.fill_rows, normalised)
        return np.where(np.isnan(rows), normalised * scale + mean, rows).astype(self.dtype_)

    def _forecast(self, previous: ndarray | None) -> ndarray:
        gaps, mean = self._state.gaps, self.mean_
        if gaps.squared.value <= 0:
            return mean
        deviation = gaps.last * self.scale_ if previous is None else previous - mean
        return mean + min(max(gaps.lagged.value / gaps.squared.value, 0), 1) * deviation

    def _parameters_changed(self) -> None:
        self._learner = self._scorer = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_learner": None, "_scorer": None}
