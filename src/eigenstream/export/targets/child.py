"""A program in a process of its own, spoken to through its standard input and output."""

import subprocess
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self


class Child:
    """Owns a temporary folder and a process. Use it in ``with``."""

    def __init__(self) -> None:
        with ExitStack() as owned:
            folder = Path(owned.enter_context(TemporaryDirectory()))
            self._sender = owned.enter_context(ThreadPoolExecutor(1))  # or both pipes could fill
            pipe = subprocess.PIPE
            self._process: Any = subprocess.Popen(self._build(folder), stdin=pipe, stdout=pipe)
            owned.callback(_stop, self._process)
            self._greet()
            self._owned = owned.pop_all()

    def _build(self, folder: Path) -> Sequence[str | Path]:
        """Build the program, and give the command that runs it."""
        raise NotImplementedError

    def _greet(self) -> None:
        """Read what the program says as it starts, if anything."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._owned.close()

    def _ask(self, answer_size: int, *request: Any) -> bytes:
        with self._sending(request):
            return self._read(answer_size)

    @contextmanager
    def _sending(self, request: Iterable[Any]) -> Iterator[None]:
        """Send a request while the answer is being read."""
        pipe = self._process.stdin

        def send() -> None:
            pipe.writelines(request)
            pipe.flush()

        sending = self._sender.submit(send)
        yield
        sending.result()

    def _read(self, size: int) -> bytes:
        answer: bytes = self._process.stdout.read(size)
        if len(answer) < size:
            raise ChildProcessError(f"The exported C stopped with status {self._process.wait()}.")
        return answer


def _stop(process: Any) -> None:
    process.kill()
    process.wait()
    process.stdout.close()
    with suppress(BrokenPipeError):
        process.stdin.close()
