"""Text in bounded chunks of whole lines, from a file or a pipe."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import select
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from eigenstream.io.context import Context
from eigenstream.io.options import MAX_LINE_BYTES, InputError
from eigenstream.io.schema.head import FURTHER_ROWS
from eigenstream.io.source import IDLE_SECONDS

CHUNK_BYTES = 1 << 20
_SMALL_CHUNK_BYTES = 1 << 16
_HEAD_BYTES = 2 * MAX_LINE_BYTES
#: How long a pipe is given to show whether a word in its first row was a sensor's state.
_PATIENCE_SECONDS, _PATIENCE_LINES = 2.5, 10
_POLL_SECONDS = 0.005
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NEXT_LINE = re.compile(rb"(?:^|[\r\n])([^\r\n]+)")
#: What a power cut leaves where the file had grown, but its lines were not yet written.
_NULS = re.compile(rb"\0{4,}")
COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


class Chunk(NamedTuple):
    """Lines in UTF-8. Only a stream's last line can lack its line end."""

    text: bytes
    first_line: int
    line_count: int
    progress: float | None


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ``.csv`` for ``plant.CSV.gz``."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSIONS else name).suffix


class Lines:
    """The lines of a file, or of standard input if ``path`` is "-".

    A pipe yields lines as they arrive, and an empty chunk now and then while none do.
    """

    def __init__(self, path: str, context: Context) -> None:
        self._path, self._context, self._stop = path, context, context.stop
        self.name, self.live, self.chunk_bytes = context.name, context.live, CHUNK_BYTES
        #: Whether quotes may hold a line end, so that a chunk must not end within them.
        self.has_quoted_cells = not self.live
        self._encoding = codecs.lookup(context.options.encoding).name
        self._chunks, self._seen = self._read(), list[Chunk]()
        context.resources.callback(lambda: self._chunks.close())

    def start(self) -> bytes:
        """The first chunk that is not blank."""
        return next((chunk.text for chunk in self.head() if not chunk.text.isspace()), b"")

    def head(self) -> Iterator[Chunk]:
        """The first chunks that are not empty, up to a bound. Iteration yields them again."""
        yield from self._seen[:]
        for chunk in self._chunks:
            if chunk.text:
                self._seen.append(chunk)
                yield chunk
                if len(self._seen) >= 200 or sum(len(c.text) for c in self._seen) > _HEAD_BYTES:
                    return
        if self._stop.is_set():
            raise KeyboardInterrupt

    def further(self, skipped: int) -> Iterator[bytes]:
        """Past the first lines, some from all over a file's head, or those a pipe sends soon."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.live and time.monotonic() < deadline:
            is_enough = sum(chunk.line_count for chunk in self._seen) >= _PATIENCE_LINES
            if is_enough or (chunk := next(self._chunks, None)) is None:
                break
            self._seen += [chunk] * bool(chunk.text)
        chunks = self._seen if self.live else list(self.head())
        step = sum(len(chunk.text) for chunk in chunks) // FURTHER_ROWS
        for text, first_line, *_ in chunks:
            if first_line <= skipped:
                text = b"".join(text.splitlines(keepends=True)[skipped + 1 - first_line :])
            place = 0
            while line := _NEXT_LINE.search(text, place):
                yield line[1]
                place = line.end() + step

    def __iter__(self) -> Iterator[Chunk]:
        seen, chunks = self._seen, self._chunks
        if not self.live:  # for the next pass
            self._seen, self._chunks = [], self._read()
        while seen:
            yield seen.pop(0)
        yield from chunks

    def decode(self, chunk: Chunk) -> str:
        """A chunk as a string. In a pipe, bad bytes spoil only their own cell."""
        try:
            return chunk.text.decode(errors="replace" if self.live else "strict")
        except UnicodeError as error:
            line = chunk.first_line + chunk.text.count(b"\n", 0, getattr(error, "start", 0))
            raise self._wrong_encoding(f"{self.name}, line {line:,},") from None

    def check_is_text(self, start: bytes) -> None:
        """Refuse a start that is full of control characters. A stray one only spoils its cell."""
        start = start[:2000]
        if len(_CONTROL.findall(start)) > max(len(start) // 25, 3):
            raise InputError(
                f"{self.name} is not text, unless it is Excel's Unicode text, which needs "
                "`encoding='utf-16'`. Give a Parquet, NPY, xlsx, WAV or compressed file its "
                "suffix, and export any other format as CSV."
            )

    def _wrong_encoding(self, place: str) -> InputError:
        return InputError(
            f"{place} is not {self._encoding} text. Save it as UTF-8, or name its encoding, such "
            "as `encoding='cp1252'` (Windows) or `encoding='utf-16'` (Excel's Unicode text)."
        )

    def _too_long(self, line: int) -> None:
        place = f"line {line:,}, which is over {MAX_LINE_BYTES >> 20} MiB long"
        if not self.live or line == 1:
            raise InputError(f"{self.name}: cannot read {place}. Give each sample its own line.")
        self._context.skip(place)

    def _read(self) -> Any:
        line, pending, discarding = 1, b"", False
        for data, progress in self._pieces():
            if line == 1 and not pending:
                data = data.removeprefix(codecs.BOM_UTF8)
            # A carriage return at the very end may be half of a Windows line end.
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
            if self.has_quoted_cells and data.find(b'"', 0, end) >= 0:
                end = _outside_quotes(data, end, pending.count(b'"'))
            if not end:
                pending = b"" if discarding else pending + data
                if len(pending) > MAX_LINE_BYTES:
                    self._too_long(line)
                    pending, discarding = b"", True
                yield Chunk(b"", line, 0, progress)
                continue
            text, pending = b"".join([pending, memoryview(data)[:end]]), data[end:]
            if discarding:
                text, discarding = b"\n" + text.partition(b"\n")[2], False
            text = self._without_nuls(text)
            count = _count_lines(text)
            yield Chunk(text, line, count, progress)
            line += count
        if (pending := self._without_nuls(pending)) and not (self.live and self._stop.is_set()):
            yield Chunk(pending, line, len(pending.splitlines()), None if self.live else 1.0)

    def _without_nuls(self, text: bytes) -> bytes:
        """A run of NULs ends the line that it cuts. In a binary file, they stay to show it."""
        if b"\0" not in text or _CONTROL.search(text[:2000].replace(b"\0", b"")):
            return text
        return _NULS.sub(b"\n", re.sub(rb"(?m)^\0{4,}", b"", text))

    def _pieces(self) -> Iterator[tuple[bytes, float | None]]:
        decoder = codecs.getincrementaldecoder(self._encoding)()
        is_stdin = self._path == "-"
        read = self._from_pipe if self.live else self._from_file
        try:
            with open(
                sys.stdin.fileno() if is_stdin else self._path, "rb", closefd=not is_stdin
            ) as file:
                for data, progress in read(file):
                    is_utf8 = self._encoding == "utf-8"
                    yield (data if is_utf8 else decoder.decode(data).encode()), progress
        except UnicodeError:
            raise self._wrong_encoding(self.name) from None
        except READ_ERRORS as error:
            raise InputError(
                f"{self.name} cannot be read: {error}. Check that it is whole and what its "
                "suffix says."
            ) from None

    def _from_file(self, file: IO[bytes]) -> Iterator[tuple[bytes, float]]:
        size = os.fstat(file.fileno()).st_size
        compression = COMPRESSIONS.get(Path(self._path).suffix.lower())
        stream = compression.open(file) if compression else file
        while data := stream.read(self.chunk_bytes):
            yield data, min(file.tell() / max(size, 1), 1.0)

    def _from_pipe(self, file: IO[bytes]) -> Iterator[tuple[bytes, None]]:
        ended = False
        while not ended and not self._stop.is_set():
            data = bytearray()
            while len(data) < self.chunk_bytes and _is_ready(file, 0 if data else IDLE_SECONDS):
                piece = os.read(file.fileno(), self.chunk_bytes)
                data += piece
                if ended := not piece:
                    break
            yield bytes(data), None


def _is_ready(pipe: IO[bytes], seconds: float) -> bool:
    """Whether a read would return at once, after a wait of up to ``seconds``."""
    if sys.platform == "win32":  # where select takes only sockets
        import _winapi
        import msvcrt

        deadline = time.monotonic() + seconds
        try:
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe.fileno()))[0]:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_SECONDS)
        except OSError:  # the pipe has ended, or it is a file or a console: the read will tell
            return seconds > 0
        return True
    return bool(select.select([pipe], [], [], seconds)[0])


def _count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == 10)) or text.count(b"\r")


def split_chunk(chunk: Chunk) -> list[Chunk]:
    """A large chunk as about sixteen, or a small one as it is."""
    text, line, parts = chunk.text, chunk.first_line, []
    step = max(len(text) // 16, _SMALL_CHUNK_BYTES)
    start = 0
    while start < len(text):
        end = text.find(b"\n", start + step) + 1 or len(text)
        part = text[start:end]
        if end < len(text):
            part = part[: _outside_quotes(part, len(part), 0)]
        parts.append(Chunk(part, line, len(part.splitlines()), chunk.progress))
        start, line = start + len(part), line + parts[-1].line_count
    return parts


def _outside_quotes(data: bytes, end: int, earlier_quotes: int) -> int:
    """Move a cut back to before a quoted cell that spans lines, if it falls inside one."""
    cut, quotes = end, earlier_quotes + data.count(b'"', 0, end)
    for _ in range(100):
        if quotes % 2 == 0:
            return cut or end
        previous = data.rfind(b"\n", 0, max(cut - 1, 0)) + 1
        cut, quotes = previous, quotes - data.count(b'"', previous, cut)
    return end  # a stray quote, such as an inch mark
