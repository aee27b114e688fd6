"""The cache never gives stale or broken code, and the kernels suit other processors."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest

from eigenstream.kernels import compiling, driver
from eigenstream.kernels.rules.isvd import Isvd
from eigenstream.kernels.rules.oja import OjaRule

PROGRAM = """
import pathlib, sys
import numpy as np
from callee import factor
from eigenstream.kernels import on_compile
from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.language import Real, kernel
from eigenstream.kernels.state import State, stored

class Box(State):
    value: Real = stored()

@kernel
def times(box: Box, by: Real) -> Real:
    return factor(by)

if len(sys.argv) > 1:  # an upgrade arrives while this process runs
    pathlib.Path(sys.modules["callee"].__file__).write_text(sys.argv[1])
on_compile.append(lambda name: print("compiling", end=" "))
box = Box(np.float32)
print(compiled(times, Box, box.dtype)(box.address, 2.0))
"""
CALLEE = """
from eigenstream.kernels.language import Real, kernel

@kernel
def factor(by: Real) -> Real:
    return {} * by
"""


def test_the_cache_survives_edits_damage_and_having_no_folder(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(factor, *upgrade, cache="cache", **variables):
        (tmp_path / "callee.py").write_text(CALLEE.format(factor))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)} | variables
        command = [sys.executable, "-B", tmp_path / "program.py", *upgrade]
        return subprocess.check_output(command, env=environment, text=True).strip()

    assert [run(3), run(3), run(4)] == ["compiling 6.0", "6.0", "compiling 8.0"]
    assert [run(5, CALLEE.format(6)), run(6)] == ["compiling 10.0", "compiling 12.0"]
    for damage in (lambda code: code[:40], lambda code: code[:1024] + bytes(1024) + code[2048:]):
        for file in tmp_path.rglob("*.kernel"):
            file.write_bytes(damage(file.read_bytes()))
        assert [run(4), run(4)] == ["compiling 8.0", "8.0"]
    assert run(4, NUMBA_CPU_NAME="generic") == "compiling 8.0"
    assert run(4, cache="program.py/not a folder") == "compiling 8.0"


def test_the_cache_tells_processors_apart_by_itself(monkeypatch):
    before = compiling._fingerprint("", driver.learn_one, Isvd)
    codegen = type(compiling.cpu_target.target_context.codegen())
    monkeypatch.setattr(codegen, "_get_host_cpu_name", lambda self: "another")
    assert compiling._fingerprint("", driver.learn_one, Isvd) != before


def test_a_misspelt_setting_or_field_is_an_error():
    with pytest.raises(TypeError, match="no setting centre"):
        Isvd(float, n=3, k=1, centre=True)
    with pytest.raises(AttributeError, match="no field means"):
        Isvd(float, n=3, k=1).moments.means = 0


@pytest.fixture(scope="module", params=[OjaRule, Isvd])
def portable_code(request, tmp_path_factory):
    """A float32 rule's LLVM code, as it is made for a processor other than x86."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, "CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(platform, "machine", lambda: "aarch64")
        entry = compiling.compiled.__wrapped__(driver.learn_rows, request.param, np.dtype("f4"), 1)
    return entry.inspect_llvm(entry.signatures[0])


def test_single_precision_kernels_hold_no_double(portable_code):
    assert "<16 x float>" in portable_code
    assert not re.search(r"\bdouble\b", portable_code)


def test_the_vector_code_compiles_for_aarch64(portable_code):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
    machine = target.create_target_machine(cpu="cortex-a72")
    module = llvm.parse_assembly(portable_code)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    assert re.search(r"fmla\s+v\d+\.4s", machine.emit_assembly(module))


def has_avx512():
    """Without it, every other test runs the code for AVX2 already."""
    return llvm.get_host_cpu_features().get("avx512f", False)


@pytest.mark.parametrize(
    ("name", "features"),
    [("generic", ""), *([("haswell", "+avx2,+fma,-avx512f")] if has_avx512() else [])],
)
def test_kernels_on_other_processors(name, features):
    tests = Path(__file__).parent.parent
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [tests / "kernels/test_passes.py", tests / "trackers/test_iterates.py"]
    command += ["-k", "(test_passes and float32) or (37-11-float64 and (oja or isvd or petrels))"]
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
