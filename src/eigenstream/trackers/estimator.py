"""What the models take from scikit-learn, which is over half of a command's time to start.

In a program they are always scikit-learn's own classes. A process that only runs a command hands
no model to scikit-learn, so it clears ``trackers.uses_sklearn`` and gets these few methods.
"""

from inspect import signature
from typing import TYPE_CHECKING, Any

from eigenstream import trackers

__all__ = ["BaseEstimator", "NotFittedError", "Transformer", "available_if"]

if TYPE_CHECKING or trackers.uses_sklearn:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.metaestimators import available_if

    class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
        """A transformer whose outputs are named after its class."""

else:

    class Transformer:
        """Commands need nothing of a transformer but ``transform``."""

    class NotFittedError(ValueError, AttributeError):
        """A model was read before it had learnt anything."""

    def available_if(check: Any) -> Any:
        """Leave a method as it is: commands do not ask what a model offers."""
        return lambda method: method

    class BaseEstimator:
        """An object whose constructor's keywords are its attributes."""

        def get_params(self, deep: bool = True) -> dict[str, Any]:
            """The constructor's keywords. Those of nested models are never included."""
            return {name: getattr(self, name) for name in sorted(self._defaults())}

        def set_params(self, **parameters: Any) -> Any:
            """Change some of the constructor's keywords."""
            if unknown := parameters.keys() - self._defaults().keys():
                raise ValueError(f"Invalid parameter {min(unknown)!r} for estimator {self!r}.")
            for name, value in parameters.items():
                setattr(self, name, value)
            return self

        def _defaults(self) -> dict[str, str]:
            keywords = signature(self.__init__).parameters
            return {name: repr(keyword.default) for name, keyword in keywords.items()}

        def __repr__(self) -> str:
            defaults = self._defaults()
            shown = {name: repr(value) for name, value in self.get_params().items()}
            changed = [f"{name}={text}" for name, text in shown.items() if text != defaults[name]]
            return f"{type(self).__name__}({', '.join(changed)})"

        def __setstate__(self, values: dict[str, Any]) -> None:
            vars(self).update(values)
