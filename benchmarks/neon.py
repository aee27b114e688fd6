"""Count an exported tracker's instructions on AArch64, which needs Debian's clang and lld."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm64_const as arm

from eigenstream.export import Library

# There is no C library for this target. Newlib lends its headers, and these stand in for the rest.
CLANG = (
    "clang --target=aarch64-linux-gnu -nostdlib -static -fuse-ld=lld -fno-math-errno -w "
    "-isystem /usr/lib/arm-none-eabi/include -Wl,--entry=tracker_init"
)
STAND_INS = """
void *memset(void *p, int c, unsigned long n) { while (n--) ((volatile char *)p)[n] = c; return p; }
void *memcpy(void *p, const void *from, unsigned long n)
{ while (n--) ((volatile char *)p)[n] = ((const char *)from)[n]; return p; }
"""
RETURN, STATE, SAMPLE, TOP = 0x1000, 0x80_0000, 0xE0_0000, 0x100_0000


def mean_instructions(library: Library, samples: Any, *flags: str) -> int:
    machine, blocks = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM), []
    machine.mem_map(0, TOP)
    machine.reg_write(arm.UC_ARM64_REG_CPACR_EL1, 3 << 20)  # turns NEON on
    machine.hook_add(unicorn.UC_HOOK_BLOCK, lambda _, __, size, ___: blocks.append(size))
    with TemporaryDirectory() as folder:
        library.write(folder)
        Path(folder, "rest.c").write_text(STAND_INS)
        subprocess.run([*CLANG.split(), *flags, "rest.c", "src/tracker.c"], cwd=folder, check=True)
        with Path(folder, "a.out").open("rb") as file:
            elf = ELFFile(file)
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            addresses = {symbol.name: symbol["st_value"] for symbol in symbols}
            for segment in elf.iter_segments("PT_LOAD"):
                machine.mem_write(segment["p_vaddr"], segment.data())

    def call(name: str) -> int:
        blocks.clear()
        for register, value in {"X0": STATE, "X1": SAMPLE, "SP": TOP, "LR": RETURN}.items():
            machine.reg_write(getattr(arm, f"UC_ARM64_REG_{register}"), value)
        machine.emu_start(addresses[name], RETURN)
        return sum(blocks) // 4

    call("tracker_init")
    total = 0
    for sample in samples:
        machine.mem_write(SAMPLE, sample.tobytes())
        total += call("tracker_update")
    return round(total / len(samples))
