"""Replacing a file in one step, so that a crash or a full disk leaves the old one or the new."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Give a draft, which takes the place of ``path`` if the block ends without an error.

    A link is followed, and a pipe or a device is written to directly.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(_draft_name(target.name, secrets.token_hex(4)))
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        try:
            with open(draft, "xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    _sync_folder(target.parent)


def remove_drafts(target: Path) -> None:
    """Remove what killed writers of ``target`` left behind. No writer may be at work."""
    for draft in target.parent.glob(_draft_name(target.name, "*")):
        draft.unlink(missing_ok=True)


def _draft_name(name: str, token: str) -> str:
    """Of one length, because the name itself may be as long as a name can be."""
    return f".{zlib.crc32(os.fsencode(name)):08x}.{token}.partial"


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
