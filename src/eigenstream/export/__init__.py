"""Export a model as a C library that keeps learning on a microcontroller."""

import sys
from os import PathLike
from typing import Any

from eigenstream.export.library import Library
from eigenstream.export.monitor import monitor_library
from eigenstream.export.targets import board, emulator, host
from eigenstream.export.tracker import tracker_library
from eigenstream.monitoring import Monitor

__all__ = ["Library", "board", "build", "emulator", "host", "to_c"]

# The targets' public names are `eigenstream.export.host` and the like.
for _target in (board, emulator, host):
    sys.modules[_target.__name__.replace(".targets", "")] = _target


def build(
    model: Any, name: str = "tracker", *, method: str | None = None, n_features: int | None = None
) -> Library:
    """Generate the library that ``to_c`` writes, in memory."""
    if isinstance(model, Monitor):
        return monitor_library(model, name, method, n_features)
    return tracker_library(model, name, method, n_features)


def to_c(
    model: Any,
    directory: str | PathLike[str],
    name: str = "tracker",
    *,
    method: str | None = None,
    n_features: int | None = None,
) -> Library:
    """Write a self-contained C99 library, in float32, that goes on from where ``model`` is.

    The folder gets ``src/NAME.h`` and ``src/NAME.c``, a self-test, and the files that CMake,
    Arduino and PlatformIO look for. The model is not changed, nor is any file that an export did
    not write.

    Parameters
    ----------
    model : a per-sample tracker, a ``StreamingPCA`` or a ``Monitor``, for real data
    directory : path
        Made if it does not exist.
    name : str
        The prefix of every C name: letters, digits and single underscores.
    method : str or None
        The tracker that a ``StreamingPCA`` warm-starts, such as ``"isvd"``. None means PAST.
    n_features : int or None
        The number of channels, for a tracker that has seen no data.
    """
    library = build(model, name, method=method, n_features=n_features)
    library.write(directory)
    return library
