"""A library cross-compiled and loaded into an emulator, which counts each call's instructions."""

import struct
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.export.library import Library
from eigenstream.export.targets import toolchain
from eigenstream.export.targets.cores import QemuCore, UnicornCore
from eigenstream.extras import require

_STACK, _STACK_BYTES = 0x6000_0000, 0x1_0000
_ARGUMENTS = _STACK + _STACK_BYTES
_PAINT = b"\xa5"  # shows how deep the stack went
_ALLOCATED, _WRITABLE = 2, 1  # among an ELF section's flags
_RESULTS = {"Real": "<f", "Counter": "<q", "None": ""}  # the others are ints


class Emulator:
    """A running library, with its state initialised."""

    def __init__(
        self, library: Library, processor: str = "cortex-m7", optimisation: str = "-Ofast"
    ) -> None:
        self._processor = toolchain.find_processor(processor)
        self._core = (UnicornCore if self._processor.core else QemuCore)(self._processor)
        self._functions = library.functions
        with TemporaryDirectory() as folder:
            self._load(_link(library, Path(folder), self._processor, optimisation))
        self._core.write(_STACK, _PAINT * _STACK_BYTES)
        self.instructions = 0  # of the last call
        self._run(f"{library.name}_init", [])

    def _load(self, program: Path) -> None:
        with program.open("rb") as file:
            elf = require("elftools.elf.elffile", "mcu").ELFFile(file)
            symbols = {s.name: s for s in elf.get_section_by_name(".symtab").iter_symbols()}
            self._addresses = {name: symbol["st_value"] for name, symbol in symbols.items()}
            self.state_bytes: int = symbols["measured"]["st_size"]
            sections = [
                section
                for section in elf.iter_sections()
                if section["sh_flags"] & _ALLOCATED and section.name not in (".stack", ".heap")
            ]
            room = max(sum(4 * a.size for a in f.arguments) for f in self._functions.values())
            ends = [section["sh_addr"] + section.data_size for section in sections]
            self._core.make_room([*ends, _ARGUMENTS + room])
            stored = [section for section in sections if section["sh_type"] != "SHT_NOBITS"]
            for section in stored:
                self._core.write(section["sh_addr"], section.data())
            self.flash_bytes: int = sum(section.data_size for section in stored)
            self.data_bytes: int = sum(s.data_size for s in sections if s["sh_flags"] & _WRITABLE)

    @property
    def stack_bytes(self) -> int:
        """The deepest that any call so far has gone."""
        return len(self._core.read(_STACK, _STACK_BYTES).lstrip(_PAINT))

    def call(self, name: str, *inputs: ArrayLike) -> tuple[Any, ...]:
        """Call ``NAME_name`` once. Gives its result, if any, and the arrays that it writes."""
        function, given = self._functions[name], iter(inputs)
        places = _ARGUMENTS + 4 * np.cumsum([0] + [array.size for array in function.arguments])
        arrays = list(zip(function.arguments, places.tolist(), strict=False))
        for array, place in arrays:
            if not array.is_output:
                values = np.asarray(next(given), array.dtype).reshape(array.shape)
                self._core.write(place, values.tobytes())
        low, high, real = self._run(function.name, [place for _, place in arrays])
        if function.result == "Real" and self._processor.has_fpu:
            low = real
        layout = _RESULTS.get(function.result, "<i")
        outputs = [
            np.ndarray(array.shape, array.dtype, self._core.read(place, 4 * array.size))
            for array, place in arrays
            if array.is_output
        ]
        return (*struct.unpack_from(layout, struct.pack("<2I", low, high)), *outputs)

    def _run(self, symbol: str, pointers: list[int]) -> list[int]:
        function, state = self._addresses[symbol], self._addresses["measured"]
        *results, self.instructions = self._core.run(function, _ARGUMENTS, [state, *pointers])
        return results


def _link(library: Library, folder: Path, processor: toolchain.Processor, level: str) -> Path:
    name = library.name
    library.write(folder)
    (folder / "state.c").write_text(f'#include "{name}.h"\n{name}_state measured;\n')
    kept = ["measured", *(function.name for function in library.functions.values())]
    roots = [f"-Wl,--entry={name}_init", *(f"-Wl,--undefined={symbol}" for symbol in kept)]
    if not processor.core:  # in the board's large memory, clear of its firmware
        roots.append("-Wl,-Ttext-segment=0x70000000")
    arguments = [*processor.flags, level, *roots, "state.c", f"src/{name}.c"]
    return toolchain.compile_c(processor.compiler, folder, arguments)
