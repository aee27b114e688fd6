"""The folder: what is in it, what it builds with, and what it leaves alone."""

import json
import re
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream import GROUSE, export
from eigenstream.export.names import comment_text
from eigenstream.export.targets.toolchain import STRICT
from tests.programs import needs
from tests.variants import VARIANTS


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def code_of(text):
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_the_source_is_plain_c(variant, data):
    files = export.build(variant.make(3, standardize=True).fit(data)).files
    code = code_of(files["src/tracker.h"] + files["src/tracker.c"])
    assert not re.search(r"\b(double|malloc|stdio|while|goto|variances|observed)\b", code)
    assert not re.search(r"^static (?!const|inline|\w+ \w+\()", code, flags=re.MULTILINE)
    assert code.isascii()
    assert max(map(len, files["src/tracker.c"].splitlines())) <= 100


def test_the_kernels_names_and_comments_survive(tracker):
    source = export.build(tracker).files["src/tracker.c"]
    assert "static float weigh_scores(tracker_state *state)" in source
    assert "/* Return ‖vector‖². */" in source
    assert "/* PAST: with h = Py" in source
    assert "/* an energy up to this counts as zero */" in source


@needs("g++", "g++")
def test_two_exports_link_into_one_cpp_program(tracker, data, tmp_path):
    export.to_c(tracker, tmp_path / "pump", "pump")
    export.to_c(GROUSE(2).fit(data[:, :5]), tmp_path / "fan", "Fan_2")
    (tmp_path / "main.cpp").write_text(
        '#include "pump_self_test.h"\n#include "Fan_2_self_test.h"\n'
        "static_assert(PUMP_N_FEATURES == 8 && FAN_2_N_FEATURES == 5);\n"
        "int main() { pump_state a; Fan_2_state b;\n"
        "return pump_self_test(&a) | Fan_2_self_test(&b); }"
    )
    run(tmp_path, "cc", *STRICT, "-c", *tmp_path.glob("*/src/*.c"))
    objects = list(tmp_path.glob("*.o"))
    run(tmp_path, "g++", "-Wall", "-Werror", "-Ipump/src", "-Ifan/src", "main.cpp", *objects)
    run(tmp_path, "./a.out")
    symbols = [line.split()[-2:] for line in run(tmp_path, "nm", "pump.o").splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtrU")  # no data that can be written
    assert all(name.startswith("pump_") for kind, name in symbols if kind == "T")


@needs("cmake", "cmake")
def test_it_is_a_cmake_project_and_a_cmake_target(tracker, tmp_path):
    export.to_c(tracker, tmp_path / "pump", "pump")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory(pump)\n"
        "add_executable(app pump/test/pump_test.c)\ntarget_link_libraries(app PRIVATE pump)\n"
    )
    for folder in (tmp_path, tmp_path / "pump"):
        run(folder, "cmake", "-S", ".", "-B", "build")
        run(folder, "cmake", "--build", "build")
    run(tmp_path, "build/app")
    run(tmp_path / "pump", "ctest", "--test-dir", "build", "--no-tests=error")


@needs("g++", "g++")
def test_the_arduino_sketch_runs(tracker, tmp_path):
    export.to_c(tracker, tmp_path, "pump")
    assert json.loads((tmp_path / "library.json").read_text())["name"] == "pump"
    lines = (tmp_path / "library.properties").read_text().splitlines()
    required = {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"}
    assert required <= {line.partition("=")[0] for line in lines}
    (tmp_path / "board.cpp").write_text(
        "#include <iostream>\n"
        "const int A0 = 0; int analogRead(int) { return 3; } void delay(int) {}\n"
        "struct { void begin(int) {} template <class T> void println(T x, int = 0)\n"
        "{ std::cout << x << '\\n'; } } Serial;\n"
        '#include "examples/pump_demo/pump_demo.ino"\nint main() { setup(); loop(); }\n'
    )
    run(tmp_path, "cc", "-c", *tmp_path.glob("src/*.c"))
    run(tmp_path, "g++", "-Wall", "-Werror", "-Isrc", "board.cpp", *tmp_path.glob("*.o"))
    verdict, energy = run(tmp_path, "./a.out").splitlines()
    assert verdict == "self-test passed"
    assert float(energy) == pytest.approx(tracker.residual_energy(np.full((1, 8), 3.0))[0], 1e-4)


@pytest.mark.parametrize(
    "name",
    ["", "2x", "a-b", "a b", "../up", "_x", "x_", "a__b", "pümp", "x\n", "x" * 33, "Math", "m"],
)
def test_a_bad_name_is_refused(tracker, tmp_path, name):
    with pytest.raises(ValueError, match="The name"):
        export.to_c(tracker, tmp_path / "out", name)
    assert not list(tmp_path.iterdir())


@needs("cc", "gcc")
@pytest.mark.parametrize("name", ["load", "energy", "int", "initial", "N", "combine_rows"])
def test_a_name_may_resemble_the_librarys_own(tracker, tmp_path, name):
    export.to_c(tracker, tmp_path, name)
    run(tmp_path, "cc", *STRICT, "-fsyntax-only", *tmp_path.glob("src/*.c"))


@needs("cc", "gcc")
def test_column_names_stay_in_their_comment(tracker, tmp_path):
    names = [
        "*/ int x; /*",
        "a\n#error",
        "end\\",
        "??/",
        "*\\\n/",
        "\u202eabc",
        "°C /*/",
        "{{ x }}",
    ]
    plain = export.build(tracker).files["src/tracker.h"]
    tracker.feature_names_in_ = np.array(names, dtype=object)
    header = export.to_c(tracker, tmp_path).files["src/tracker.h"]
    assert code_of(header) == code_of(plain)
    assert "°C" in header
    run(tmp_path, "cc", *STRICT, "-fsyntax-only", "src/tracker.c")


@given(st.text("*/\\?\n\r a"))
def test_no_text_can_end_a_comment(text):
    assert not re.search(r"\*/|/\*|\?\?|[\\\n\r]", comment_text(text))


def test_exporting_again_replaces_the_sources_and_keeps_the_rest(tracker, data, tmp_path):
    export.to_c(tracker, tmp_path, "pump")
    export.to_c(tracker, tmp_path, "pump")
    mine = ["README.md", "notes.txt", "src/main.c", "examples/pump_demo/pump_demo.ino"]
    for path in mine:
        (tmp_path / path).write_text("mine")
    with pytest.warns(UserWarning, match="Kept .*pump_demo.ino, README.md"):
        export.to_c(tracker.partial_fit(data), tmp_path, "pump")
    assert "after 900 samples" in (tmp_path / "src/pump.h").read_text(encoding="utf-8")
    assert {(tmp_path / path).read_text() for path in mine} == {"mine"}


def test_a_source_of_the_users_own_stops_the_export(tracker, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/pump.c").write_text("mine")
    with pytest.raises(ValueError, match=r"pump\.c exists"):
        export.to_c(tracker, tmp_path, "pump")
    assert [path.name for path in tmp_path.rglob("*")] == ["src", "pump.c"]
    assert (tmp_path / "src/pump.c").read_text() == "mine"
