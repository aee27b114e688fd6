"""Export a model as a C library that keeps learning on a microcontroller."""

import sys
import warnings
from dataclasses import replace
from os import PathLike
from typing import Any

from numpy.typing import ArrayLike

from eigenstream.export import image
from eigenstream.export.inputs import Inputs
from eigenstream.export.library import Library
from eigenstream.export.link import link_library
from eigenstream.export.monitor import monitor_library, started
from eigenstream.export.targets import board, emulator, host
from eigenstream.export.tracker import per_sample, tracker_library
from eigenstream.link import Encoder
from eigenstream.modelfile import migrations
from eigenstream.monitoring import Monitor
from eigenstream.windows import Windower

__all__ = ["Library", "board", "build", "emulator", "host", "restore", "to_c"]

# The targets' public names are `eigenstream.export.host` and the like.
for _target in (board, emulator, host):
    sys.modules[_target.__name__.replace(".targets", "")] = _target


def build(
    model: Any,
    name: str = "tracker",
    *,
    method: str | None = None,
    n_features: int | None = None,
    window: int = 1,
    hop: int | None = None,
    bands: int | None = None,
    gain: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    covariance: bool = True,
) -> Library:
    """Generate the library that ``to_c`` writes, in memory.

    Parameters
    ----------
    model : a per-sample tracker, ``StreamingPCA``, ``Monitor`` or ``link.Encoder``, for real data
    name : str
        The prefix of every C name: letters, digits and single underscores.
    method : str or None
        The tracker that a ``StreamingPCA`` warm-starts, such as ``"isvd"``. None means PAST.
    n_features : int or None
        The number of channels, for a model that has seen no data. By default, one signal's
        ``bands``. Such a monitor warms up on the device.
    window, hop, bands : int
        As for the ``Windower`` that made the model's samples. They add ``NAME_push``. An
        encoder has its own. With ``bands``, the window's length is a power of 2.
    gain, offset : a number, or one for each signal
        What an ADC's count stands for. Either adds a function that takes ``int16_t``.
    covariance : bool
        False saves a tracker the work and RAM of its scores' covariance, if it can do without.
        ``restore`` then gives the right subspace, but not the components and variances within it.
    """
    windower, n_features = Windower(window, hop, bands), _width(model, n_features, bands)
    if isinstance(model, Monitor):
        model = started(model, method, n_features)
        library = monitor_library(model, name, has_bands=bool(bands))
    elif isinstance(model, Encoder):
        if bands:
            raise ValueError("A link sends whole windows. Leave `bands` out.")
        library, windower = link_library(model, name), Windower(model.window, model.hop)
        model = model.tracker
    else:
        model = per_sample(model, method, n_features)
        library = tracker_library(model, name, covariance)
    inputs = Inputs.checked(library.n_features, windower, gain, offset)
    identity = image.identity_of(model.to_saved(), type(model)().get_params(), windower)
    library = replace(library, identity=identity, inputs=inputs)
    _ = library.files  # any error is raised now
    return library


def restore(
    model: Any,
    saved_bytes: bytes,
    *,
    method: str | None = None,
    n_features: int | None = None,
    window: int = 1,
    bands: int | None = None,
) -> Any:
    """A copy of the exported model, with what the device had learnt when ``NAME_save`` ran.

    The other arguments are as they were for the export, so a ``StreamingPCA`` gives the tracker
    that it started. Bytes after the image, as in a page of flash, are ignored. A damaged image, or
    one of another model, raises ``ValueError``. One that an earlier release's C wrote is migrated,
    as a model file is.
    """
    if isinstance(model, Encoder):
        model = model.tracker
    else:
        start = started if isinstance(model, Monitor) else per_sample
        model = start(model, method, _width(model, n_features, bands))
    data = bytes(saved_bytes)
    version = image.model_format(data)
    saved, defaults = model.to_saved(), type(model)().get_params()
    # A device keeps no audit, and the old one knows nothing of what it has learnt.
    arrays = model.state.arrays()  # with the zeros that a monitor's file leaves out
    saved.arrays = {key: x for key, x in arrays.items() if not key.startswith("audit.")}
    migrations.describe(saved, defaults, version)
    identity = image.identity_of(saved, defaults, Windower(window, bands=bands))
    saved.arrays |= image.read(data, identity, saved.arrays)
    return type(model).from_saved(migrations.migrate(saved, version))


def to_c(
    model: Any, directory: str | PathLike[str], name: str = "tracker", **options: Any
) -> Library:
    """Write a self-contained C99 library, in float32, that goes on from where ``model`` is.

    The folder gets ``src/NAME.h`` and ``src/NAME.c``, a self-test, and the files that CMake,
    ESP-IDF, Arduino and PlatformIO look for. It is made if it does not exist. The model is not
    changed, nor is any file that an export did not write. The options are those of ``build``.
    The result's ``footprint`` estimates RAM and flash, and a warning tells if they are large.
    """
    library = build(model, name, **options)
    library.write(directory)
    if library.advice:
        warnings.warn(f"{library.footprint} {library.advice}", stacklevel=2)
    return library


def _width(model: Any, n_features: int | None, bands: int | None) -> int | None:
    return bands if n_features is None and not hasattr(model, "n_features_in_") else n_features
