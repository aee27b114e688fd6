"""The base of every model: its state from start to model file, and the checks on its input."""

import pickle
from collections.abc import Callable
from functools import cached_property, wraps
from threading import RLock
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from eigenstream import modelfile
from eigenstream.trackers import parameters, validation
from eigenstream.trackers.estimator import BaseEstimator, NotFittedError
from eigenstream.trackers.validation import Table

Method = TypeVar("Method", bound=Callable[..., Any])


def exclusive(method: Method) -> Method:
    """Make a method of a ``Model`` wait until no other thread is in such a method."""

    @wraps(method)
    def guarded(self: "Model", *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast(Method, guarded)


if TYPE_CHECKING:
    learnt = property
else:

    def learnt(method):
        """A property whose array is read-only, since writing to it would not reach the model."""

        @wraps(method)
        def read(self):
            array = method(self).view()
            array.flags.writeable = False
            return array

        return property(read)


class Model(BaseEstimator):
    """Makes a state at the first input, rebuilds it when parameters change, and saves it.

    The state is any object with ``arrays()`` and ``restore(arrays)``. Every public method that
    reads or changes it is marked ``@exclusive``, so threads may share a model.
    """

    dtype: Any
    _lock: RLock

    #: Parameters that give the state its meaning, so that only a fresh start can change them.
    _fixed_parameters: tuple[str, ...] = ("dtype",)
    _has_new_parameters = False

    # What a subclass supplies.

    def _check_parameters(self, n_features: int) -> None:
        """Refuse parameters that cannot work on samples of this width."""
        parameters.check_width(n_features)

    def _new_state(self, n_features: int, dtype: np.dtype) -> Any:
        """A fresh state for checked parameters. The model itself is left alone."""
        raise NotImplementedError

    def _check_values(self, table: Table, dtype: np.dtype) -> bool:
        """Refuse samples that cannot be learnt, and return whether they have gaps."""
        raise NotImplementedError

    def _model_dtype(self, data: np.dtype) -> np.dtype:
        """The type to work in, when the first input has this one."""
        return parameters.model_dtype(self.dtype, data)

    def _carry_over(self, state: Any) -> None:
        """Put what has been learnt into a fresh state that was built for new parameters."""
        state.restore(self._state.arrays())

    def _restored(self, n_features: int, dtype: np.dtype, arrays: dict[str, np.ndarray]) -> Any:
        """The state that a model file's arrays describe."""
        state = self._new_state(n_features, dtype)
        state.restore(arrays)
        return state

    def _parameters_changed(self) -> None:
        """Drop whatever was derived from the parameters or from the state object."""

    # The protocol for code that builds on models.

    @property
    def is_started(self) -> bool:
        """Whether the model has a state, and so a width and a dtype. It may have learnt nothing."""
        return "_state" in self.__dict__

    @property
    def state(self) -> Any:
        """The live state, under the parameters as they are now. It is not guarded from threads."""
        if self._has_new_parameters:
            self._apply_new_parameters()
        return self._state

    @exclusive
    def start(self, n_features: int, names: list[str] | None = None, dtype: Any = float) -> Self:
        """Forget everything, and make a state for samples of this width, names and dtype."""
        self._start(np.empty((0, n_features), dtype), names)
        return self

    @exclusive
    def admit(self, table: Table, names: list[str] | None = None) -> bool:
        """Check a 2-D array as learning would, starting if need be; return whether it has gaps."""
        if not self.is_started:
            return self._start(table, names)
        self._check_columns(table, names)
        return self._check_values(table, self.dtype_)

    @exclusive
    def to_saved(self) -> modelfile.SavedModel:
        """All that the model is, as plain data that does not share its memory."""
        saved = modelfile.SavedModel(type(self).__name__, self.get_params(deep=False), {}, {})
        if self.is_started:
            saved.arrays = self.state.arrays()
            saved.details = {
                "n_features": self.n_features_in_,
                "dtype": self.dtype_.name,
                "feature_names": self._feature_names,
            }
        return saved

    @classmethod
    def from_saved(cls, saved: modelfile.SavedModel) -> Self:
        """The inverse of ``to_saved``."""
        model = cls(**saved.parameters)
        if not saved.details and not saved.arrays:
            return model
        n_features, names = saved.details["n_features"], saved.details["feature_names"]
        widest = max((max(array.shape, default=0) for array in saved.arrays.values()), default=0)
        if n_features > widest or (names is not None and len(names) != n_features):
            raise ValueError(f"it claims {n_features} features, which its contents do not have")
        dtype = parameters.model_dtype(saved.details["dtype"], np.dtype(float))
        model._check_parameters(n_features)
        model._install(model._restored(n_features, dtype, saved.arrays), n_features, dtype, names)
        return model

    def save(self, path: modelfile.FilePath, metadata: dict[str, Any] | None = None) -> None:
        """Write the model atomically to one ``.npz`` file, for ``eigenstream.load``.

        ``metadata`` is any JSON object; ``modelfile.read_metadata`` gives it back.
        """
        saved = self.to_saved()
        saved.metadata = metadata or {}
        modelfile.write(path, saved)

    # The state and the parameters.

    @cached_property
    def _state(self) -> Any:
        # Reached only until `_install` stores a state under this name.
        raise self._not_fitted()

    def _not_fitted(self) -> NotFittedError:
        return NotFittedError(
            f"This {type(self).__name__} has seen no data. Give it samples to learn first."
        )

    @property
    def _feature_names(self) -> list[str] | None:
        names = getattr(self, "feature_names_in_", None)
        return None if names is None else np.asarray(names).tolist()

    def _start(self, table: Table, names: list[str] | None) -> bool:
        n_features = table.shape[1]
        self._check_parameters(n_features)
        dtype = self._model_dtype(table.dtype)
        has_gaps = self._check_values(table, dtype)
        self._install(self._new_state(n_features, dtype), n_features, dtype, names)
        return has_gaps

    def _install(self, state: Any, n_features: int, dtype: np.dtype, names: Any) -> None:
        self._fixed_values = {name: getattr(self, name) for name in self._fixed_parameters}
        self.n_features_in_ = n_features
        self.dtype_ = np.dtype(dtype.name)  # NumPy's one shared instance
        if names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = np.array(names, dtype=object)
        self._state = state
        self._has_new_parameters = False
        self._parameters_changed()

    def _check_columns(self, table: Table, names: list[str] | None) -> None:
        """Refuse columns other than the model's, after taking up any new parameters."""
        if self._has_new_parameters:
            self._apply_new_parameters()
        if names is not None:
            validation.check_names(names, self._feature_names)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the same columns as before, "
                "or call fit to start afresh."
            )

    @exclusive
    def _set_parameter(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        self._has_new_parameters = True
        self._parameters_changed()

    @exclusive
    def _apply_new_parameters(self) -> None:
        """Move what was learnt into a state built for the parameters as they are now."""
        self._check_parameters(self.n_features_in_)
        remedy = "Set it back, or call fit to start afresh."
        for name, old in self._fixed_values.items():
            new = getattr(self, name)
            if name == "dtype":
                old, new = self.dtype_, self._model_dtype(self.dtype_)
            if new != old:
                raise ValueError(
                    f"{name} cannot change from {old} to {new} in mid-stream. {remedy}"
                )
        # A state may work in more precision than the model's input and results have.
        state = self._new_state(self.n_features_in_, getattr(self._state, "dtype", self.dtype_))
        try:
            self._carry_over(state)
        except ValueError as error:
            cause = str(error).rstrip(".")
            raise ValueError(
                f"The new parameters of {self!r} do not fit what it learnt: {cause}. {remedy}"
            ) from error
        self._install(state, self.n_features_in_, self.dtype_, self._feature_names)

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        # scikit-learn's constructors only store, and unpickling calls none.
        model = super().__new__(cls)
        model._lock = RLock()
        return model

    def __setattr__(self, name: str, value: object) -> None:
        if name[0] != "_" and name[-1] != "_" and self.is_started:
            self._set_parameter(name, value)
        else:
            super().__setattr__(name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_started

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        values = {key: value for key, value in super().__getstate__().items() if key != "_lock"}
        # The state is pickled now, while no other thread can be changing it.
        return values | ({"_state": pickle.dumps(self._state)} if self.is_started else {})

    def __setstate__(self, values: dict[str, Any]) -> None:
        state = {"_state": pickle.loads(values["_state"])} if "_state" in values else {}
        if "dtype_" in values:
            state["dtype_"] = np.dtype(values["dtype_"].name)
        super().__setstate__(values | state | {"_lock": RLock()})
