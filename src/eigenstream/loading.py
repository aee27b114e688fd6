"""Opening a saved model as the class that saved it."""

from typing import Any

import eigenstream
from eigenstream import modelfile


def load(path: modelfile.FilePath) -> Any:
    """Resume the tracker, monitor or fleet that ``save`` wrote to ``path``.

    It continues as the saved model would have, to rounding. Nothing in the file is
    executed. A damaged, foreign, newer or oversized file raises
    ``modelfile.ModelFileError``, a ``ValueError`` that names the file and the cause.
    """
    saved = modelfile.read(path)
    with modelfile.blaming(path):
        return build(saved)


def build(saved: modelfile.SavedModel) -> Any:
    """The model that ``saved`` describes."""
    kind: Any = getattr(eigenstream, saved.kind) if saved.kind in eigenstream.__all__ else None
    if not hasattr(kind, "from_saved"):
        raise ValueError(f"this release has no model called {saved.kind!r}")
    return kind.from_saved(saved)
