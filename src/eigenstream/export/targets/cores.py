"""Emulated processors: each has memory, and counts the instructions of a call."""

import struct
import weakref
from pathlib import Path
from typing import Any

from eigenstream.export.targets import toolchain
from eigenstream.export.targets.child import Child
from eigenstream.extras import require

_RETURN = 0x1000  # below the program
_PAGE = 0x1000


class UnicornCore:
    """A Cortex-M or an RV32, which Unicorn runs."""

    def __init__(self, processor: toolchain.Processor) -> None:
        unicorn = require("unicorn", "mcu")
        self._is_arm = processor.compiler == toolchain.ARM_COMPILER
        if self._is_arm:
            arm, is_m = unicorn.arm_const, processor.core != "MAX"
            mode = unicorn.UC_MODE_THUMB | (unicorn.UC_MODE_MCLASS if is_m else 0)
            self._machine = unicorn.Uc(unicorn.UC_ARCH_ARM, mode)
            self._machine.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_{processor.core}"))
            if not is_m:
                self._machine.reg_write(arm.UC_ARM_REG_FPEXC, 1 << 30)  # turns the FPU on
            self._first, self._real = arm.UC_ARM_REG_R0, arm.UC_ARM_REG_S0
            self._stack, self._link = arm.UC_ARM_REG_SP, arm.UC_ARM_REG_LR
        else:
            riscv = unicorn.riscv_const
            self._machine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            self._machine.reg_write(riscv.UC_RISCV_REG_MSTATUS, 3 << 13)  # turns the FPU on
            self._first, self._real = riscv.UC_RISCV_REG_A0, riscv.UC_RISCV_REG_FA0
            self._stack, self._link = riscv.UC_RISCV_REG_SP, riscv.UC_RISCV_REG_RA
        self._instructions = 0
        self._block_lengths: dict[tuple[int, int], int] = {}
        self._machine.hook_add(unicorn.UC_HOOK_BLOCK, self._count)

    def make_room(self, ends: list[int]) -> None:
        """Give memory up to each address, from the start of its sixteenth of the address space."""
        for start, end in {end & 0xF000_0000: end for end in sorted([_RETURN, *ends])}.items():
            self._machine.mem_map(start, ((end - start) // _PAGE + 1) * _PAGE)

    def write(self, address: int, data: bytes) -> None:
        self._machine.mem_write(address, data)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._machine.mem_read(address, size))

    def run(self, function: int, stack: int, arguments: list[int]) -> list[int]:
        """Call a function. Gives the two integer results, the real one, and the instructions."""
        machine = self._machine
        for place, argument in enumerate(arguments):
            machine.reg_write(self._first + place, argument)
        machine.reg_write(self._stack, stack)
        machine.reg_write(self._link, _RETURN | self._is_arm)  # an odd address means Thumb code
        self._instructions = 0
        machine.emu_start(function, _RETURN)
        results = (self._first, self._first + 1, self._real)
        return [*(machine.reg_read(result) & 0xFFFF_FFFF for result in results), self._instructions]

    def _count(self, machine: Any, address: int, size: int, _: Any) -> None:
        length = self._block_lengths.get((address, size))
        if length is None:
            code, length, place = machine.mem_read(address, size), 0, 0
            while place < size:  # an instruction's first two bytes say if it takes four
                is_long = code[place + 1] >= 0xE8 if self._is_arm else code[place] & 3 == 3
                place += 4 if is_long else 2
                length += 1
            self._block_lengths[address, size] = length
        self._instructions += length


class QemuCore(Child):
    """A Cortex-M55, whose Helium Unicorn lacks. It runs ``firmware/counter.c`` on QEMU."""

    _BOARD = "-M mps3-an547 -icount shift=8,sleep=off"
    _COUNTDOWN = bytes.fromhex("0138 fdd1 7047")  # subs r0, #1; bne back; bx lr
    _FREE, _TURNS = 0x1_0000, 1_000_000  # an address for that, and how long it runs
    _OWN_INSTRUCTIONS = 2  # the call, and one reading of the clock
    _CALL, _SEND, _FILL = 0, 5, 6

    def __init__(self, processor: toolchain.Processor) -> None:
        self._flags = processor.flags
        super().__init__()
        weakref.finalize(self, self._owned.close)

    def _build(self, folder: Path) -> list[str | Path]:
        emulator, own = toolchain.locate(toolchain.EMULATOR), toolchain.FIRMWARE
        # It fits the start of the AN500's memories, which this board has too.
        memory = [f"-T{own / 'an500.ld'}", "-Wl,--defsym=stack_top=0x20001000"]
        arguments = [*self._flags, "-O1", *memory, str(own / "counter.c"), str(own / "startup.c")]
        image = toolchain.compile_c(toolchain.ARM_COMPILER, folder, arguments)
        return [emulator, *f"{self._BOARD} {toolchain.SEMIHOSTED}".split(), "-kernel", image]

    def _greet(self) -> None:
        """Time a known number of instructions, to find the rate of the board's clock."""
        self.write(self._FREE, self._COUNTDOWN)
        ticks = self._time(self._FREE + 1, 0, self._TURNS)[-1]
        self._tick = (2 * self._TURNS + 1 + self._OWN_INSTRUCTIONS) / ticks

    def make_room(self, ends: list[int]) -> None:
        """The board has memory wherever it is needed."""

    def write(self, address: int, data: bytes) -> None:
        self._ask(0, _request(self._FILL, address, len(data)), data)

    def read(self, address: int, size: int) -> bytes:
        return self._ask(size, _request(self._SEND, address, size))

    def run(self, function: int, stack: int, arguments: list[int]) -> list[int]:
        *results, ticks = self._time(function, stack, *arguments)
        return [*results, round(ticks * self._tick) - self._OWN_INSTRUCTIONS]

    def _time(self, *call: int) -> tuple[int, ...]:
        return struct.unpack("<4I", self._ask(16, _request(self._CALL, *call)))


def _request(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words).ljust(28, b"\0")
