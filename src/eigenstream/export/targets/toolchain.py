"""The compilers, and what they are told."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror")
HOST_COMPILER = "cc"
ARM_COMPILER = "arm-none-eabi-gcc"
EMULATOR = "qemu-system-arm"
PROCESSORS = {
    "cortex-m7": ("-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=hard", "-mthumb"),
    "cortex-m4f": ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-mthumb"),
}
BARE_METAL = ("-nostartfiles", "--specs=nano.specs", "-ffunction-sections", "-Wl,--gc-sections")

_PACKAGES = {
    HOST_COMPILER: "gcc",
    ARM_COMPILER: "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    EMULATOR: "qemu-system-arm",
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


def processor_flags(processor: str) -> tuple[str, ...]:
    if processor not in PROCESSORS:
        raise ValueError(
            f"There is no processor {processor!r}. Choose from: {', '.join(PROCESSORS)}."
        )
    return PROCESSORS[processor]
