"""Boot the example firmware, with an exported tracker in it, on QEMU's MPS2 AN500 board."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenstream.export.library import Library
from eigenstream.export.targets import toolchain
from eigenstream.export.targets.child import Child


class Board(Child):
    """The running firmware, which has passed its self-test. Use it in ``with``."""

    def __init__(self, library: Library) -> None:
        if "basis" not in library.unit.public:
            raise ValueError("The example firmware returns a basis, so it needs a tracker.")
        self._library = library
        self._shape = library.unit.public["basis"].arguments[0].shape
        super().__init__()

    def _build(self, folder: Path) -> list[str | Path]:
        emulator, name = toolchain.locate(toolchain.EMULATOR), self._library.name
        self._library.write(folder)
        names = {"tracker": name, "TRACKER": name.upper()}
        for file in toolchain.FIRMWARE.iterdir():
            text = re.sub(
                r"\b(tracker|TRACKER)(?=[_.])", lambda old: names[old[0]], file.read_text()
            )
            (folder / file.name).write_text(text)
        flags = [*toolchain.PROCESSORS["cortex-m7"].flags, "-Ofast"]
        sources = ["main.c", "startup.c", f"src/{name}.c", f"src/{name}_self_test.c"]
        image = toolchain.compile_c(
            toolchain.ARM_COMPILER, folder, [*flags, "-Tan500.ld", *sources]
        )
        return [emulator, "-M", "mps2-an500", *toolchain.SEMIHOSTED.split(), "-kernel", image]

    def _greet(self) -> None:
        if failure := int.from_bytes(self._ask(1), signed=True):
            raise ChildProcessError(f"The firmware's self-test returned {failure}.")

    def update(self, X: ArrayLike) -> NDArray[Any]:
        """Send rows to be learnt, and return each one's status: 0 if it was accepted."""
        rows = np.asarray(X, "<f4")
        if rows.shape[1:] != self._shape[1:]:
            raise ValueError(f"X has shape {rows.shape}. Give rows of {self._shape[1]} channels.")
        return np.frombuffer(self._ask(len(rows), *(b"U" + row.tobytes() for row in rows)), np.int8)

    def basis(self) -> NDArray[Any]:
        """The rows that the firmware holds."""
        size = 4 * self._shape[0] * self._shape[1]
        return np.frombuffer(self._ask(size, b"B"), "<f4").reshape(self._shape)

    def packets(self, X: ArrayLike) -> list[bytes]:
        """Send readings to the firmware of a ``link.Encoder``, and return what it transmits."""
        rows, n_signals = np.asarray(X, "<f4"), self._library.inputs.n_signals
        if "packet" not in self._library.functions or rows.shape[1:] != (n_signals,):
            raise ValueError(f"This takes the library of a link, and rows of {n_signals} signals.")
        packets = []
        with self._sending(b"R" + row.tobytes() for row in rows):
            for _ in rows:
                while size := int.from_bytes(self._read(2), "little"):
                    packets.append(self._read(size))
        return packets
