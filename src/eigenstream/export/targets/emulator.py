"""Run an exported library on an emulated Cortex-M, and count what it costs."""

from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenstream.export.library import Library
from eigenstream.export.targets import toolchain
from eigenstream.extras import require

# The STM32H743 of Marchioni et al. The ratios are of their cycles to their C's instructions.
CYCLES_PER_INSTRUCTION = (1.06, 1.35)
CLOCK_HZ = 480e6
WATTS = (0.198, 0.396)  # with no peripherals, and with all

_ARGUMENTS = 0x2000_0000
_STACK, _STACK_BYTES = 0x3000_0000, 0x1_0000
_PAINT = b"\xa5"  # shows how deep the stack went
_RETURN = 0x1000  # below the program
_PAGE = 0x1000
_ENABLE_FPU = 1 << 30


@dataclass(frozen=True)
class DeviceCost:
    """Counted instructions and bytes, and the time and energy that they suggest."""

    processor: str
    n_samples: int
    mean_instructions: int
    worst_instructions: int  # among those samples: not a bound
    state_bytes: int
    stack_bytes: int
    ram_bytes: int  # the state, the stack and the C library's own data
    flash_bytes: int  # every public function, the model, and what they need of the C library

    @property
    def is_estimated(self) -> bool:
        """Whether the estimates apply: the STM32H743 is a Cortex-M7."""
        return self.processor == "cortex-m7"

    @property
    def seconds(self) -> tuple[float, ...]:
        """The estimated mean time of an update on an STM32H743 at 480 MHz: low and high."""
        return tuple(self.mean_instructions * ratio / CLOCK_HZ for ratio in CYCLES_PER_INSTRUCTION)

    @property
    def joules(self) -> tuple[float, ...]:
        """The estimated energy of an update there, with no peripherals: low and high."""
        return tuple(WATTS[0] * time for time in self.seconds)

    @property
    def joules_with_peripherals(self) -> tuple[float, ...]:
        """The same with all peripherals on."""
        return tuple(WATTS[1] * time for time in self.seconds)

    def as_dict(self) -> dict[str, Any]:
        estimates = ("seconds", "joules", "joules_with_peripherals") if self.is_estimated else ()
        return asdict(self) | {f"estimated_{name}": getattr(self, name) for name in estimates}


class Emulator:
    """A library, cross-compiled and loaded into Unicorn, with its state initialised."""

    def __init__(
        self, library: Library, processor: str = "cortex-m7", optimisation: str = "-Ofast"
    ) -> None:
        flags = toolchain.processor_flags(processor)
        unicorn = require("unicorn", "mcu")
        self._arm = unicorn.arm_const
        self._functions = library.unit.public
        self._machine = _machine(unicorn, processor)
        with TemporaryDirectory() as folder:
            self._load(_link(library, Path(folder), [*flags, optimisation]))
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
            sections = [section for section in elf.iter_sections() if section["sh_flags"] & 2]
            self._machine.mem_map(
                0, _whole_pages(max(s["sh_addr"] + s.data_size for s in sections))
            )
            stored = [section for section in sections if section["sh_type"] != "SHT_NOBITS"]
            for section in stored:
                self._machine.mem_write(section["sh_addr"], section.data())
            self.flash_bytes: int = sum(section.data_size for section in stored)
            self.data_bytes: int = sum(s.data_size for s in sections if s["sh_flags"] & 1)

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
                values = np.asarray(next(given), "<f4").reshape(array.shape)
                self._machine.mem_write(place, values.tobytes())
        self._run(function.name, [place for _, place in arrays])
        outputs = [self._read(place, array.shape) for array, place in arrays if array.is_output]
        return (*self._result(function.result), *outputs)

    def _read(self, place: int, shape: tuple[int, ...]) -> NDArray[Any]:
        data = self._machine.mem_read(place, 4 * int(np.prod(shape)))
        return np.frombuffer(data, "<f4").reshape(shape)

    def _result(self, kind: str) -> list[Any]:
        names = {"Real": ["S0"], "Counter": ["R0", "R1"], "None": []}.get(kind, ["R0"])
        words = [self._machine.reg_read(getattr(self._arm, f"UC_ARM_REG_{n}")) for n in names]
        return list(np.array(words, "<u4").view({"Real": "<f4", "Counter": "<i8"}.get(kind, "<i4")))

    def _run(self, symbol: str, pointers: list[int]) -> None:
        machine, arm = self._machine, self._arm
        registers = (arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2, arm.UC_ARM_REG_R3)
        pointers = [self._addresses["measured"], *pointers]
        for register, pointer in zip(registers[: len(pointers)], pointers, strict=True):
            machine.reg_write(register, pointer)
        machine.reg_write(arm.UC_ARM_REG_SP, _STACK + _STACK_BYTES)
        machine.reg_write(arm.UC_ARM_REG_LR, _RETURN | 1)
        self.instructions = 0
        machine.emu_start(self._addresses[symbol] | 1, _RETURN)

    def _count(self, machine: Any, address: int, size: int, _: Any) -> None:
        length = self._block_lengths.get((address, size))
        if length is None:
            code, length, place = machine.mem_read(address, size), 0, 0
            while place < size:  # the top bits of a Thumb instruction say if it takes four bytes
                place += 4 if code[place + 1] >= 0xE8 else 2
                length += 1
            self._block_lengths[address, size] = length
        self.instructions += length


def measure(
    library: Library,
    samples: ArrayLike | None = None,
    processor: str = "cortex-m7",
    optimisation: str = "-Ofast",
) -> DeviceCost:
    """Count an update's instructions, RAM and flash in Unicorn.

    ``samples`` are rows to learn; by default they are drawn to resemble the model's data.
    ``processor`` is ``"cortex-m7"`` or ``"cortex-m4f"``. This needs ``arm-none-eabi-gcc`` and the
    ``mcu`` extra.
    """
    rows = np.asarray(library.typical_samples if samples is None else samples, np.float32)
    width = library.unit.public["update"].arguments[0].size
    if rows.ndim != 2 or not len(rows) or rows.shape[1] != width:
        raise ValueError(f"The samples have shape {rows.shape}. Give rows of {width} channels.")
    emulator = Emulator(library, processor, optimisation)
    counts = []
    for number, row in enumerate(rows):
        if min(emulator.call("update", row)[0], 0):
            raise ValueError(f"Sample {number} is not finite, or too large. Leave it out.")
        counts.append(emulator.instructions)
    for name, function in library.unit.public.items():  # any of them may need the most stack
        inputs = [np.resize(rows[0], a.shape) for a in function.arguments if not a.is_output]
        emulator.call(name, *inputs)
    return DeviceCost(
        processor=processor,
        n_samples=len(rows),
        mean_instructions=round(sum(counts) / len(counts)),
        worst_instructions=max(counts),
        state_bytes=emulator.state_bytes,
        stack_bytes=emulator.stack_bytes,
        ram_bytes=emulator.data_bytes + emulator.stack_bytes,
        flash_bytes=emulator.flash_bytes,
    )


def _machine(unicorn: Any, processor: str) -> Any:
    arm = unicorn.arm_const
    if processor == "cortex-m4f":
        machine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        machine.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        return machine
    # Unicorn's Cortex-M7 lacks the 64-bit registers that GCC and newlib use on a real one.
    machine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    machine.ctl_set_cpu_model(arm.UC_CPU_ARM_MAX)
    machine.reg_write(arm.UC_ARM_REG_FPEXC, _ENABLE_FPU)
    return machine


def _link(library: Library, folder: Path, flags: list[str]) -> Path:
    name = library.name
    library.write(folder)
    (folder / "state.c").write_text(f'#include "{name}.h"\n{name}_state measured;\n')
    kept = ["measured", *(function.name for function in library.unit.public.values())]
    roots = [f"-Wl,--entry={name}_init", *(f"-Wl,--undefined={symbol}" for symbol in kept)]
    arguments = [*flags, *toolchain.BARE_METAL, *roots, "state.c", f"src/{name}.c"]
    return toolchain.compile_c(toolchain.ARM_COMPILER, folder, arguments)


def _whole_pages(size: int) -> int:
    return (size // _PAGE + 1) * _PAGE
