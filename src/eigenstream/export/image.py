"""The bytes that ``NAME_save`` writes. ``templates/image.c.jinja`` is the device's side.

An image is a row of little-endian 32-bit words: ``FORMAT``, the layout's hash, a tag and the values
of each field, and a CRC. The tags let a reader find the fields without knowing which of them the C
keeps, or in what order.
"""

import json
import struct
from collections.abc import Iterable, Mapping
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from eigenstream.modelfile import SavedModel
from eigenstream.windows import Windower

VERSION = 2
#: The model format whose fields each version of the image holds.
MODEL_FORMATS = {1: 2, 2: 3}
MAGIC = b"EIG"
FORMAT = int.from_bytes(MAGIC + bytes([VERSION]), "little")
_WORD = 4
_HEAD = 2 * _WORD
_NO_EFFECT = ("dtype", "init", "random_state")  # on what a learnt state means
# A firmware update may change these numbers. Both lists are part of the format: add only new names.
_TUNING = {"forgetting_factor", "learning_rate", "decay", "alpha", "eta", "delta"}
_TUNING |= {"threshold", "smoothing", "memory", "relearn_after"}


def identity_of(saved: SavedModel, defaults: Mapping[str, Any], windower: Windower) -> str:
    """What gives a state its meaning. Defaults are left out, so new parameters change nothing."""

    def meaning(key: str, value: Any) -> Any:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, list | tuple):
            return list(map(str, value))
        return "a number" if key in _TUNING else float(value)

    chosen = {
        key: meaning(key, value)
        for key, value in saved.parameters.items()
        if key not in _NO_EFFECT and meaning(key, value) != meaning(key, defaults[key])
    }
    names = [str(name) for name in saved.details["feature_names"] or ()]
    if windower.bands:
        chosen |= {"window": windower.window, "bands": windower.bands}
    return json.dumps([saved.kind, chosen, names], sort_keys=True)


def layout_hash(identity: str, fields: Mapping[str, NDArray[Any]]) -> int:
    shapes = [[name, values.shape] for name, values in fields.items()]
    return crc32((identity + json.dumps(shapes)).encode())


def tag(name: str) -> int:
    return crc32(name.encode())


def _stored_type(values: NDArray[Any]) -> np.dtype[Any]:
    return np.dtype("<f4" if values.dtype.kind == "f" else "<i8")


def _room(values: NDArray[Any]) -> int:
    return _WORD + values.size * _stored_type(values).itemsize


def size_of(fields: Iterable[NDArray[Any]]) -> int:
    return _HEAD + sum(map(_room, fields)) + _WORD


def model_format(data: bytes) -> int:
    """The format of the model whose fields an image holds."""
    if len(data) < _HEAD + _WORD or not data.startswith(MAGIC):
        raise ValueError(
            "These bytes are no saved state: they may be erased flash. Give what NAME_save wrote."
        )
    if (version := data[len(MAGIC)]) not in MODEL_FORMATS:
        raise ValueError(
            f"The saved state has format {version}, and this release reads formats up to "
            f"{VERSION}. Upgrade eigenstream."
        )
    return MODEL_FORMATS[version]


def read(data: bytes, identity: str, like: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The fields in an image, in the shapes and types of the arrays of a model of its format."""

    def word(place: int) -> int | None:
        return struct.unpack_from("<I", data, place)[0] if place + _WORD <= len(data) else None

    names, fields, place = {tag(name): name for name in like}, {}, _HEAD
    while (name := names.pop(word(place) or 0, None)) and place + _room(like[name]) <= len(data):
        wanted = like[name]
        values = np.frombuffer(data, _stored_type(wanted), wanted.size, place + _WORD)
        fields[name] = values.reshape(wanted.shape)
        place += _room(wanted)
    is_own = word(_WORD) == layout_hash(identity, fields)
    is_whole = word(place) == crc32(data[:place])
    if is_own and is_whole:
        return {name: values.astype(like[name].dtype) for name, values in fields.items()}
    if is_own:
        raise ValueError(
            "The saved state is damaged: its CRC is wrong. Read it from the device again."
        )
    raise ValueError(
        f"The saved state is {'' if is_whole else 'cut short, damaged or '}of another model. Give "
        "the model and the options that it was exported with."
    )
