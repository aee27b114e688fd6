"""Run an exported library on this computer, over streams of any length."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.export.library import Library
from eigenstream.export.targets import toolchain
from eigenstream.export.targets.child import Child

_STATE, _SELF_TEST = -1, -2
_RESULTS = {"bool": bool, "int": np.int32, "Counter": np.int64, "Real": np.float32}


class HostProgram(Child):
    """A library compiled with the host's compiler, and running. Use it in ``with``."""

    def __init__(self, library: Library, flags: Sequence[str] = ("-O2",)) -> None:
        self._library, self._flags = library, flags
        super().__init__()

    def _build(self, folder: Path) -> list[Path]:
        library = self._library
        library.write(folder)
        (folder / "server.c").write_text(library.render("server.c"), encoding="utf-8")
        sources = ["server.c", f"src/{library.name}.c", f"src/{library.name}_self_test.c"]
        return [toolchain.compile_c(toolchain.HOST_COMPILER, folder, [*self._flags, *sources])]

    def _greet(self) -> None:
        self._state_size = int(np.frombuffer(self._ask(8))[0])

    def call(self, name: str, *inputs: ArrayLike) -> Any:
        """Call ``NAME_name`` for each row of the inputs, or once if it takes none.

        Gives the result, if there is one, and the arrays that it writes: alone, or as a tuple.
        """
        functions = self._library.functions
        function = functions[name]
        wanted = [array for array in function.arguments if not array.is_output]
        shapes = [array.shape for array in wanted]
        if [np.shape(table)[1:] for table in inputs] != shapes:
            raise ValueError(f"{function.name} takes rows of shape {', '.join(map(str, shapes))}.")
        tables = [np.ascontiguousarray(x, a.dtype) for x, a in zip(inputs, wanted, strict=True)]
        count = len(tables[0]) if tables else 1
        sent = [np.hstack([table.view(np.uint8) for table in tables]).tobytes()] if tables else []
        outputs = [(a.name + "_", a.dtype, a.shape) for a in function.arguments if a.is_output]
        record = np.dtype([("result", "f8"), *outputs])
        request = _request(list(functions).index(name), count)
        answers = np.frombuffer(self._ask(count * record.itemsize, request, *sent), record)
        found = [answers[output[0]].copy() for output in outputs]
        if function.result != "None":
            found.insert(0, answers["result"].astype(_RESULTS[function.result]))
        found = found if tables else [values[0] for values in found]
        return found[0] if len(found) == 1 else tuple(found)

    def state_bytes(self) -> bytes:
        """The whole C struct."""
        return self._ask(self._state_size, _request(_STATE))

    def self_test(self) -> int:
        """Run ``NAME_self_test``, which gives 0 for a pass, and reset the state."""
        return int(np.frombuffer(self._ask(8, _request(_SELF_TEST)))[0])


def _request(command: int, count: int = 1) -> bytes:
    return np.array([command, count], np.int32).tobytes()
