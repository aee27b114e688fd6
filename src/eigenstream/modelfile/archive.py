"""The file: an uncompressed ``.npz`` of numeric arrays and one JSON header, without pickle."""

import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import numpy as np

from eigenstream.atomic import replacing
from eigenstream.modelfile.migrations import FORMAT_VERSION, migrate
from eigenstream.modelfile.saved import SavedModel, with_prefix
from eigenstream.modelfile.values import decode, encode

MAX_FILE_BYTES = 32 * 2**30
MAX_HEADER_BYTES = 256 * 2**20

_HEADER = "eigenstream"
_STATE = "state."


FilePath = str | os.PathLike[str]


class ModelFileError(ValueError):
    """A file cannot be opened as a model."""


def write(path: FilePath | IO[bytes], saved: SavedModel) -> None:
    """Replace ``path`` in one step, so that a crash leaves the old file or the new one.

    An open file is written as it stands.
    """
    try:
        with replacing(path) if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
            _write(file, saved)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The model cannot be saved to {path}: {error}.") from error
    except MemoryError as error:
        raise MemoryError(f"{path} could not be saved, and is left as it was") from error


def _write(file: IO[bytes], saved: SavedModel) -> None:
    """An array may be anything that NumPy can make one of: only one is made at a time."""
    entries: dict[str, Any] = {_STATE + name: array for name, array in saved.arrays.items()}
    header = {
        "format": FORMAT_VERSION,
        "kind": saved.kind,
        "parameters": saved.parameters,
        "details": saved.details,
        "metadata": saved.metadata,
    }
    text = json.dumps(header, default=lambda value: encode(value, entries)).encode()
    entries[_HEADER] = np.frombuffer(text, np.uint8)
    # Never replace a good file with one that would be refused.
    _check_sizes(len(text), sum(array.nbytes for array in entries.values()))
    with zipfile.ZipFile(file, "w") as archive:
        for name, entry in entries.items():
            _check_numbers(name, array := np.asarray(entry))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def read(path: FilePath) -> SavedModel:
    """Read a model file of any format as the current one, or raise ``ModelFileError``."""
    with open(path, "rb") as file:
        return read_from(file, path)


def read_from(file: IO[bytes], path: FilePath) -> SavedModel:
    with _opened(file, path) as (archive, header):
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        entries = {name: _read_array(archive, name) for name in names if name != _HEADER}
        saved = SavedModel(
            header["kind"],
            decode(header["parameters"], entries),
            decode(header["details"], entries),
            with_prefix(entries, _STATE),
            header["metadata"],
        )
        return migrate(saved, header["format"])


def read_metadata(path: FilePath) -> dict[str, Any]:
    """The ``metadata`` given to ``save``. The state is read only if it needs migrating."""
    with open(path, "rb") as file, _opened(file, path) as (_, header):
        if header["format"] == FORMAT_VERSION:
            return dict(header["metadata"])
    return read(path).metadata


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Turn whatever a file's contents provoke into an error that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelFileError(f"{path} cannot be opened as a model: {cause}.") from error


@contextmanager
def _opened(file: IO[bytes], path: FilePath) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    foreign = "it is not an eigenstream model file. Give a file that eigenstream saved"
    with blaming(path):
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(foreign)
        try:
            with zipfile.ZipFile(file) as archive:
                if f"{_HEADER}.npy" not in archive.namelist():
                    raise ValueError(foreign)
                unpacked = sum(entry.file_size for entry in archive.infolist())
                _check_sizes(archive.getinfo(f"{_HEADER}.npy").file_size, unpacked)
                if unpacked > file.seek(0, os.SEEK_END):
                    raise ValueError(
                        f"it would unpack to {unpacked:,} bytes, more than its size, and model "
                        "files are never compressed. Give the file as it was saved"
                    )
                header = json.loads(_read_array(archive, _HEADER).tobytes())
                if header["format"] not in range(1, FORMAT_VERSION + 1):
                    raise ValueError(
                        f"it has format {header['format']}, from a newer release, and this one "
                        f"reads formats up to {FORMAT_VERSION}. Upgrade eigenstream"
                    )
                yield archive, header
        except (zipfile.BadZipFile, EOFError) as error:
            raise ValueError(f"it is truncated or damaged ({error}). Restore a copy") from error


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        # NumPy allocates what the shape claims before it reads.
        if not dtype.hasobject and stream.tell() + math.prod(shape) * dtype.itemsize != (
            entry.file_size
        ):
            raise zipfile.BadZipFile(f"{name!r} does not hold the shape {shape} that it claims")
        stream.seek(0)
        array = np.lib.format.read_array(stream, allow_pickle=False)
    _check_numbers(name, array)
    return array


def _check_sizes(header_bytes: int, total_bytes: int) -> None:
    for part, size, limit in (
        ("header", header_bytes, MAX_HEADER_BYTES),
        ("state", total_bytes, MAX_FILE_BYTES),
    ):
        if size > limit:
            raise ValueError(f"its {part} is too large: {size:,} bytes, and the limit is {limit:,}")


def _check_numbers(name: str, array: np.ndarray) -> None:
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name!r} holds {array.dtype}, not numbers")
    if not np.isfinite(array).all():
        raise ValueError(f"{name!r} holds NaN or infinity")
