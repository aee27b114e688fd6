"""A tracker's state from start to model file, and the checks that keep input true to it."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from eigenstream import modelfile
from eigenstream.trackers import parameters, validation
from eigenstream.trackers.validation import Table


class Lifecycle(BaseEstimator):
    """Makes a state at the first input, rebuilds it when parameters change, and saves it.

    The state is any object with ``arrays()`` and ``restore(arrays)``.
    """

    n_components: Any
    forgetting_factor: float
    center: bool
    standardize: bool
    missing: str
    dtype: Any

    #: Parameters that give the state its meaning, so that only ``fit`` can change them.
    _fixed_parameters: tuple[str, ...] = ("n_components", "center", "standardize", "dtype")
    _has_new_parameters = False

    # What a subclass supplies.

    def _new_state(self, n_features: int, dtype: np.dtype) -> Any:
        """Check the subclass's own parameters and return a fresh state, leaving self alone."""
        raise NotImplementedError

    def _check_n_components(self, n_features: int) -> None:
        parameters.check_n_components(self.n_components, n_features)

    def _carry_over(self, state: Any) -> None:
        """Put what has been learnt into a fresh state that was built for new parameters."""
        state.restore(self._state.arrays())

    def _parameters_changed(self) -> None:
        """Drop whatever was derived from the parameters or from the state object."""

    # The state and the parameters.

    @cached_property
    def _state(self) -> Any:
        # Reached only until fitting stores a state under this name.
        raise NotFittedError(
            f"This {type(self).__name__} has seen no data. Call fit, partial_fit or update first."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name[0] != "_" and name[-1] != "_" and self.__sklearn_is_fitted__():
            self._has_new_parameters = True
            self._parameters_changed()

    def _check_parameters(self, n_features: int) -> None:
        parameters.check_width(n_features)
        self._check_n_components(n_features)
        parameters.check_forgetting(self.forgetting_factor)
        parameters.check_flags(center=self.center, standardize=self.standardize)
        parameters.check_choice("missing", self.missing, ("raise", "skip", "fill"))

    def _install(self, state: Any, n_features: int, dtype: np.dtype, names: Any) -> None:
        self._state = state
        self._fixed_values = {name: getattr(self, name) for name in self._fixed_parameters}
        self._has_new_parameters = False
        self.n_features_in_ = n_features
        self.dtype_ = dtype
        if names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = np.array(names, dtype=object)
        self._parameters_changed()

    def _apply_new_parameters(self) -> None:
        """Move what was learnt into a state built for the parameters as they are now."""
        _ = self._state  # raises until fitted
        if not self._has_new_parameters:
            return
        self._check_parameters(self.n_features_in_)
        remedy = "Set it back, or call fit to start afresh."
        for name, old in self._fixed_values.items():
            new = getattr(self, name)
            if name == "dtype":
                old, new = self.dtype_, parameters.model_dtype(new, self.dtype_)
            if new != old:
                raise ValueError(
                    f"{name} cannot change from {old} to {new} in mid-stream. {remedy}"
                )
        state = self._new_state(self.n_features_in_, self.dtype_)
        try:
            self._carry_over(state)
        except ValueError as error:
            cause = str(error).rstrip(".")
            raise ValueError(
                f"The new parameters of {self!r} do not fit what it learnt: {cause}. {remedy}"
            ) from error
        self._install(state, self.n_features_in_, self.dtype_, self._feature_names)

    def _to_saved(self) -> modelfile.SavedModel:
        self._apply_new_parameters()
        details = {
            "n_features": self.n_features_in_,
            "dtype": self.dtype_.name,
            "feature_names": self._feature_names,
        }
        keywords = self.get_params(deep=False)
        return modelfile.SavedModel(type(self).__name__, keywords, details, self._state.arrays())

    @classmethod
    def _from_saved(cls, saved: modelfile.SavedModel) -> Self:
        tracker = cls(**saved.parameters)
        n_features, names = saved.details["n_features"], saved.details["feature_names"]
        largest = max((array.size for array in saved.arrays.values()), default=0)
        if n_features > largest or (names is not None and len(names) != n_features):
            raise ValueError(f"it claims {n_features} features, which its contents do not have")
        dtype = parameters.model_dtype(saved.details["dtype"], np.dtype(float))
        tracker._check_parameters(n_features)
        state = tracker._new_state(n_features, dtype)
        state.restore(saved.arrays)
        tracker._install(state, n_features, dtype, names)
        return tracker

    @property
    def _feature_names(self) -> list[str] | None:
        names = getattr(self, "feature_names_in_", None)
        return None if names is None else np.asarray(names).tolist()

    # Input. Each check returns whether the table has gaps.

    def _admit(self, table: Table, names: list[str] | None) -> bool:
        if "_state" in self.__dict__:
            return self._check_more(table, names, self.missing != "raise")
        return self._start(table, names)

    def _start(self, table: Table, names: list[str] | None) -> bool:
        n_features = table.shape[1]
        self._check_parameters(n_features)
        dtype = parameters.model_dtype(self.dtype, table.dtype)
        has_gaps = validation.check_values(table, dtype, self.missing != "raise")
        self._install(self._new_state(n_features, dtype), n_features, dtype, names)
        return has_gaps

    def _check_more(self, table: Table, names: list[str] | None, allow_gaps: bool) -> bool:
        self._apply_new_parameters()
        if names is not None:
            validation.check_names(names, self._feature_names)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the same columns as before, "
                "or call fit to start afresh."
            )
        return validation.check_values(table, self.dtype_, allow_gaps)
