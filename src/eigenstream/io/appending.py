"""Files that grow in place, and stay readable through a full disk or a crash."""

import bz2
import io
import lzma
import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from eigenstream.io.options import MAX_LINE_BYTES

_DECOMPRESSORS: dict[str, Any] = {
    ".gz": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    ".bz2": bz2.BZ2Decompressor,
    ".xz": lzma.LZMADecompressor,
}


class Appender(io.RawIOBase):
    """A file cut to ``size`` bytes. Each flush adds all that was written since, or none of it.

    Given a ``draft``, it grows there until `publish`, and leaves ``path`` as it was.
    """

    def __init__(self, path: Path, size: int, draft: Path | None = None) -> None:
        self.name, self.size, self.draft = str(path), size, draft
        self.unwritten = bytearray()
        self._file = open(draft or path, "ab", buffering=0)  # noqa: SIM115
        self.is_regular = (draft or path).is_file()  # and not a pipe or a device
        self._cut()

    def publish(self) -> None:
        if (draft := self.draft) is not None:
            self.draft, path = None, Path(self.name).resolve()
            self._file.close()  # Windows will not move an open file
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            draft.replace(path)
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.unwritten += memoryview(data)
        return len(data)

    def tell(self) -> int:
        return self.size + len(self.unwritten)

    def flush(self) -> None:
        done = 0
        try:
            while done < len(self.unwritten):
                done += self._file.write(self.unwritten[done:])
        except OSError as error:
            self._cut()
            raise OSError(error.errno, error.strerror, self.name) from error
        self.size += done
        self.unwritten.clear()

    def sync(self) -> None:
        """Make what was flushed survive a power cut."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        if hasattr(self, "_file"):
            try:
                with self._file:
                    super().close()
            finally:
                if self.draft is not None:
                    self.draft.unlink(missing_ok=True)

    def _cut(self) -> None:
        if self.is_regular:
            self._file.truncate(self.size)


def whole_length(path: Path, start: int) -> int:
    """Where the last whole line, or compressed block, ends. The file is whole up to ``start``."""
    with open(path, "rb") as file:
        if (make := _DECOMPRESSORS.get(path.suffix.lower())) is None:
            begin = file.seek(max(start, path.stat().st_size - MAX_LINE_BYTES))
            return begin + file.read().rfind(b"\n") + 1
        end, rest, decompressor = file.seek(start), b"", make()
        with suppress(OSError, zlib.error, lzma.LZMAError):
            while data := rest or file.read(1 << 14):
                decompressor.decompress(data)
                rest = decompressor.unused_data
                if decompressor.eof:
                    end, decompressor = file.tell() - len(rest), make()
        return end
