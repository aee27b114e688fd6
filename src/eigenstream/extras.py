"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, from eigenstream's '{extra}' extra ({error}). "
            f'In a clone of eigenstream, run: pip install ".[{extra}]"'
        ) from error
