"""Model files: their format, and the migrations that open those of earlier releases."""

from eigenstream.modelfile.archive import (
    FilePath,
    ModelFileError,
    blaming,
    read,
    read_from,
    read_metadata,
    write,
)
from eigenstream.modelfile.migrations import FORMAT_VERSION
from eigenstream.modelfile.saved import SavedModel

__all__ = [
    "FORMAT_VERSION",
    "FilePath",
    "ModelFileError",
    "SavedModel",
    "blaming",
    "read",
    "read_from",
    "read_metadata",
    "write",
]
