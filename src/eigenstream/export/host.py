"""Run an exported library on this computer, over streams of any length."""

import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenstream.export import toolchain
from eigenstream.export.library import Library

_STATE, _SELF_TEST = -1, -2
_RESULTS = {"bool": bool, "int": np.int32, "Counter": np.int64, "Real": np.float32}


class HostProgram:
    """A library compiled with the host's compiler, in a process of its own. Use it in ``with``."""

    def __init__(self, library: Library, flags: Sequence[str] = ("-O2",)) -> None:
        self._functions = library.unit.public
        self._folder = TemporaryDirectory()
        folder = Path(self._folder.name)
        library.write(folder)
        (folder / "server.c").write_text(library.render("server.c"), encoding="utf-8")
        sources = ["server.c", f"src/{library.name}.c", f"src/{library.name}_self_test.c"]
        program = toolchain.compile_c(toolchain.HOST_COMPILER, folder, [*flags, *sources])
        self._process: Any = subprocess.Popen(
            program, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._sender = ThreadPoolExecutor(1)  # or both pipes could fill
        self._state_size = int(np.frombuffer(self._read(8))[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._sender.shutdown()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()
        self._folder.cleanup()

    def call(self, name: str, *inputs: ArrayLike) -> Any:
        """Call ``NAME_name`` for each row of the inputs, or once if it takes none.

        Gives the result, if there is one, and the arrays that it writes: alone, or as a tuple.
        """
        function = self._functions[name]
        shapes = [array.shape for array in function.arguments if not array.is_output]
        tables = [np.asarray(table, np.float32) for table in inputs]
        if [table.shape[1:] for table in tables] != shapes:
            raise ValueError(f"{function.name} takes rows of shape {', '.join(map(str, shapes))}.")
        count = len(tables[0]) if tables else 1
        sent = (
            np.hstack(tables)
            if len(tables) > 1
            else np.ascontiguousarray(tables[0] if tables else [])
        )
        outputs = [(a.name + "_", "f4", a.shape) for a in function.arguments if a.is_output]
        record = np.dtype([("result", "f8"), *outputs])
        command = list(self._functions).index(name)
        answers = np.frombuffer(self._ask(command, count, sent, count * record.itemsize), record)
        found = [answers[output[0]].copy() for output in outputs]
        if function.result != "None":
            found.insert(0, answers["result"].astype(_RESULTS[function.result]))
        found = found if tables else [values[0] for values in found]
        return found[0] if len(found) == 1 else tuple(found)

    def state_bytes(self) -> bytes:
        """The whole C struct."""
        return self._ask(_STATE, 1, np.empty(0), self._state_size)

    def self_test(self) -> int:
        """Run ``NAME_self_test``, which gives 0 for a pass, and reset the state."""
        return int(np.frombuffer(self._ask(_SELF_TEST, 1, np.empty(0), 8))[0])

    def _ask(self, command: int, count: int, inputs: NDArray[Any], answer_size: int) -> bytes:
        def send() -> None:
            self._process.stdin.write(np.array([command, count], np.int32).tobytes())
            self._process.stdin.write(inputs.ravel().data)
            self._process.stdin.flush()

        sending = self._sender.submit(send)
        answer = self._read(answer_size)
        sending.result()
        return answer

    def _read(self, size: int) -> bytes:
        answer: bytes = self._process.stdout.read(size)
        if len(answer) < size:
            raise ChildProcessError(f"The library stopped with status {self._process.wait()}.")
        return answer
