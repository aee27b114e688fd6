"""The compilers, and what they are told."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror")
HOST_COMPILER = "cc"
ARM_COMPILER = "arm-none-eabi-gcc"
RISCV_COMPILER = "riscv64-unknown-elf-gcc"
EMULATOR = "qemu-system-arm"
FIRMWARE = Path(__file__).parent / "firmware"
# Firmware talks through QEMU's standard input and output, and a fault ends the run.
SEMIHOSTED = "-display none -monitor none -serial none -semihosting -no-reboot"

_PACKAGES = {
    HOST_COMPILER: "gcc",
    ARM_COMPILER: "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    RISCV_COMPILER: "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
    EMULATOR: "qemu-system-arm",
}
# Fused multiply-adds are GCC's default, which STRICT's -std=c99 would turn off.
_BARE_METAL = "-nostartfiles -ffunction-sections -Wl,--gc-sections -ffp-contract=fast"


@dataclass(frozen=True)
class Processor:
    """How to compile for a microcontroller. ``core`` is Unicorn's name for it, if it has one."""

    compiler: str
    flags: Sequence[str]
    core: str
    has_fpu: bool


def _arm(cpu: str, fpu: str | None, core: str) -> Processor:
    floats = f"-mfpu={fpu} -mfloat-abi=hard" if fpu else "-mfloat-abi=soft"
    flags = f"-mcpu={cpu} -mthumb {floats} --specs=nano.specs {_BARE_METAL}"
    return Processor(ARM_COMPILER, flags.split(), core, bool(fpu))


def _riscv(isa: str, abi: str) -> Processor:
    memory = "-Wl,--defsym=__flash_size=64M,--defsym=__ram_size=64M"
    flags = f"-march={isa} -mabi={abi} -mno-relax {memory} --specs=picolibc.specs {_BARE_METAL}"
    return Processor(RISCV_COMPILER, flags.split(), "ANY", abi.endswith("f"))


PROCESSORS = {
    "cortex-m0+": _arm("cortex-m0plus", None, "CORTEX_M0"),
    "cortex-m4f": _arm("cortex-m4", "fpv4-sp-d16", "CORTEX_M4"),
    # Unicorn's Cortex-M7 lacks the 64-bit registers that GCC and newlib use on a real one.
    "cortex-m7": _arm("cortex-m7", "fpv5-d16", "MAX"),
    "cortex-m33": _arm("cortex-m33", "fpv5-sp-d16", "CORTEX_M33"),
    "cortex-m55": _arm("cortex-m55", "auto", ""),
    "rv32imac": _riscv("rv32imac", "ilp32"),
    "rv32imafc": _riscv("rv32imafc", "ilp32f"),
}


def locate(program: str) -> str:
    """A program's path, or an error that names its package."""
    path = shutil.which(program)
    if path is None:
        raise FileNotFoundError(
            f"This needs {program}. On Debian or Ubuntu, run: apt install {_PACKAGES[program]}"
        )
    return path


def compile_c(compiler: str, folder: Path, arguments: Sequence[str]) -> Path:
    """Build a program in a library's folder, with warnings as errors, and return its path."""
    command = [locate(compiler), *STRICT, "-Isrc", *arguments, "-lm", "-o", "program"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if run.returncode:
        raise ChildProcessError(f"{compiler} failed:\n{run.stderr.strip()}")
    return folder / "program"


def find_processor(processor: str) -> Processor:
    if processor not in PROCESSORS:
        raise ValueError(
            f"There is no processor {processor!r}. Choose from: {', '.join(PROCESSORS)}."
        )
    return PROCESSORS[processor]
