"""A library cross-compiled and loaded into Unicorn, which counts the instructions of each call."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.export.library import Library
from eigenstream.export.targets import toolchain
from eigenstream.extras import require

_ARGUMENTS = 0x6000_0000
_STACK, _STACK_BYTES = 0x3000_0000, 0x1_0000
_PAINT = b"\xa5"  # shows how deep the stack went
_RETURN = 0x1000  # below the program
_PAGE = 0x1000
_ALLOCATED, _WRITABLE = 2, 1  # among an ELF section's flags


class _Arm:
    """A Cortex-M and its calling convention."""

    thumb_bit = 1

    def __init__(self, unicorn: Any, processor: toolchain.Processor) -> None:
        arm, is_m = unicorn.arm_const, processor.core != "MAX"
        mode = unicorn.UC_MODE_THUMB | (unicorn.UC_MODE_MCLASS if is_m else 0)
        self.machine = unicorn.Uc(unicorn.UC_ARCH_ARM, mode)
        self.machine.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_{processor.core}"))
        if not is_m:
            self.machine.reg_write(arm.UC_ARM_REG_FPEXC, 1 << 30)  # turns the FPU on
        self.arguments = [arm.UC_ARM_REG_R0 + i for i in range(4)]
        self.stack, self.link, self.real = arm.UC_ARM_REG_SP, arm.UC_ARM_REG_LR, arm.UC_ARM_REG_S0

    @staticmethod
    def is_long(code: bytes) -> bool:
        return code[1] >= 0xE8


class _RiscV:
    """An RV32 core and its calling convention."""

    thumb_bit = 0

    def __init__(self, unicorn: Any, processor: toolchain.Processor) -> None:
        riscv = unicorn.riscv_const
        self.machine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        self.machine.reg_write(riscv.UC_RISCV_REG_MSTATUS, 3 << 13)  # turns the FPU on
        self.arguments = [riscv.UC_RISCV_REG_A0 + i for i in range(4)]
        self.stack, self.link = riscv.UC_RISCV_REG_SP, riscv.UC_RISCV_REG_RA
        self.real = riscv.UC_RISCV_REG_FA0

    @staticmethod
    def is_long(code: bytes) -> bool:
        return code[0] & 3 == 3


class Emulator:
    """A running library, with its state initialised."""

    def __init__(
        self, library: Library, processor: str = "cortex-m7", optimisation: str = "-Ofast"
    ) -> None:
        self._processor = toolchain.find_processor(processor)
        unicorn = require("unicorn", "mcu")
        is_arm = self._processor.compiler == toolchain.ARM_COMPILER
        self._core = (_Arm if is_arm else _RiscV)(unicorn, self._processor)
        self._machine, self._functions = self._core.machine, library.functions
        with TemporaryDirectory() as folder:
            self._load(_link(library, Path(folder), self._processor, optimisation))
        room = max(sum(4 * a.size for a in f.arguments) for f in self._functions.values())
        self._machine.mem_map(_ARGUMENTS, _whole_pages(room))
        self._machine.mem_map(_STACK, _STACK_BYTES)
        self._machine.mem_write(_STACK, _PAINT * _STACK_BYTES)
        self.instructions = 0  # of the last call
        self._block_lengths: dict[tuple[int, int], int] = {}
        self._machine.hook_add(unicorn.UC_HOOK_BLOCK, self._count)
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
            # Flash and RAM each lie within their own sixteenth of the address space.
            ends = sorted([_RETURN, *(s["sh_addr"] + s.data_size for s in sections)])
            for start, end in {end & 0xF000_0000: end for end in ends}.items():
                self._machine.mem_map(start, _whole_pages(end - start))
            stored = [section for section in sections if section["sh_type"] != "SHT_NOBITS"]
            for section in stored:
                self._machine.mem_write(section["sh_addr"], section.data())
            self.flash_bytes: int = sum(section.data_size for section in stored)
            self.data_bytes: int = sum(s.data_size for s in sections if s["sh_flags"] & _WRITABLE)

    @property
    def stack_bytes(self) -> int:
        """The deepest that any call so far has gone."""
        return len(self._machine.mem_read(_STACK, _STACK_BYTES).lstrip(_PAINT))

    def call(self, name: str, *inputs: ArrayLike) -> tuple[Any, ...]:
        """Call ``NAME_name`` once. Gives its result, if any, and the arrays that it writes."""
        function, given = self._functions[name], iter(inputs)
        places = _ARGUMENTS + 4 * np.cumsum([0] + [array.size for array in function.arguments])
        arrays = list(zip(function.arguments, places.tolist(), strict=False))
        for array, place in arrays:
            if not array.is_output:
                values = np.asarray(next(given), array.dtype).reshape(array.shape)
                self._machine.mem_write(place, values.tobytes())
        self._run(function.name, [place for _, place in arrays])
        outputs = [
            np.ndarray(array.shape, array.dtype, self._machine.mem_read(place, 4 * array.size))
            for array, place in arrays
            if array.is_output
        ]
        return (*self._result(function.result), *outputs)

    def _result(self, kind: str) -> list[Any]:
        registers = self._core.arguments[: {"Counter": 2, "None": 0}.get(kind, 1)]
        if kind == "Real" and self._processor.has_fpu:
            registers = [self._core.real]
        words = [self._machine.reg_read(register) & 0xFFFF_FFFF for register in registers]
        return list(np.array(words, "<u4").view({"Real": "<f4", "Counter": "<i8"}.get(kind, "<i4")))

    def _run(self, symbol: str, pointers: list[int]) -> None:
        machine, core = self._machine, self._core
        pointers = [self._addresses["measured"], *pointers]
        for register, pointer in zip(core.arguments[: len(pointers)], pointers, strict=True):
            machine.reg_write(register, pointer)
        machine.reg_write(core.stack, _STACK + _STACK_BYTES)
        machine.reg_write(core.link, _RETURN | core.thumb_bit)
        self.instructions = 0
        machine.emu_start(self._addresses[symbol] | core.thumb_bit, _RETURN)

    def _count(self, machine: Any, address: int, size: int, _: Any) -> None:
        length = self._block_lengths.get((address, size))
        if length is None:
            code, length, place = machine.mem_read(address, size), 0, 0
            while place < size:  # an instruction's first two bytes say if it takes four
                place += 4 if self._core.is_long(code[place : place + 2]) else 2
                length += 1
            self._block_lengths[address, size] = length
        self.instructions += length


def _link(library: Library, folder: Path, processor: toolchain.Processor, level: str) -> Path:
    name = library.name
    library.write(folder)
    (folder / "state.c").write_text(f'#include "{name}.h"\n{name}_state measured;\n')
    kept = ["measured", *(function.name for function in library.functions.values())]
    roots = [f"-Wl,--entry={name}_init", *(f"-Wl,--undefined={symbol}" for symbol in kept)]
    arguments = [*processor.flags, level, *roots, "state.c", f"src/{name}.c"]
    return toolchain.compile_c(processor.compiler, folder, arguments)


def _whole_pages(size: int) -> int:
    return (size // _PAGE + 1) * _PAGE
