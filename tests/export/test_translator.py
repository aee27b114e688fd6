"""Small kernels give the same answers as Python and as C, or are refused with their line."""

import importlib.util
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.export import image
from eigenstream.export.library import Library, SelfTest
from eigenstream.export.targets.host import HostProgram
from eigenstream.export.translator.source import TranslationError
from eigenstream.export.translator.terms import float_text
from eigenstream.export.translator.unit import Entry
from eigenstream.kernels import language
from tests.programs import needs

HEAD = """\
from eigenstream.kernels.language import *
from eigenstream.kernels.passes import project, scale
from eigenstream.kernels.state import State, scratch, setting, stored

class Cell(State):
    total: Real = stored()
    last: Vector = stored("n")

@kernel
def feed(cell: Cell, x: Vector) -> Real:
    return scale(0.5, x, cell.last)

@kernel
def partial_energy(x: Vector) -> Lanes:
    energy = 0.0
    for i in lanes(x):
        energy += abs2(x[i])
    return energy

class Toy(State):
    cells: list[Cell] = stored("3")
    on: bool = setting()
    gain: Real = setting()
    count: int = stored()
    seen: Counter = stored()
    level: Real = stored()
    idle: Real = stored()
    spare: Real = scratch()
    note: Real = scratch()
    rows: Matrix = stored("n", "n")
    work: Vector = scratch("n")

@kernel
def bump(state: Toy) -> Real:
    state.level += 1
    return state.level

@kernel
def update(state: Toy, x: Vector) -> Real:
"""
FIRST_LINE = HEAD.count("\n") + 1


@pytest.fixture
def translate(tmp_path):
    def translate(body):
        path = tmp_path / "toy.py"
        path.write_text(HEAD + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n")
        spec = importlib.util.spec_from_file_location("toy", path)
        module = importlib.util.module_from_spec(spec)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "toy", module)
            spec.loader.exec_module(module)
            state = module.Toy(np.float32, n=4, gain=-0.5)
            state.rows, state.seen = np.arange(16).reshape(4, 4), 2**40
            state.cells[1].total, state.cells[2].last = 7, 3
            nothing = SelfTest(np.ones((1, 4)), [0], [0], ["const float found = sample[0];"])
            entry = Entry("update", module.update, {"x": ("n",)})
            library = Library("toy", ["Toy."], state, [entry], {"n": "N_FEATURES"}, nothing)
            assert library.files
        return library, module.update, state

    known = len(language.KERNELS)
    yield translate
    del language.KERNELS[known:]


SAME = {
    "precedence": "return x[0] - (x[1] - x[2]) / -(x[3] * -state.gain) - -x[0] * (1 - (-2))",
    "true division": "state.count += 1\nreturn x[0] + state.count / 2 + len(x) / 8",
    "floor division": """
        state.count -= 1
        state.seen += 1
        return x[0] + state.count // 3 + 10 * (state.count % 3) + state.seen % 7 + abs(state.count)
    """,
    "logic": """
        odd = not (x[0] > 0 or x[1] > 0 and x[2] > 0) or (x[0] < x[1]) == (x[2] < x[3])
        return x[0] if odd and -1 < x[3] <= 1 else min(x[1], x[2], 0) + where(odd, 1, x[3])
    """,
    "widening": "total = 0\nfor i in range(len(x)):\n    total += x[i]\nreturn total",
    "a bound is read once": """
        state.count = 3
        last = 2
        for i in range(state.count):
            state.count -= 1
            for j in range(last):
                last = 1
                state.level += x[i] * (j + 1)
        return state.level
    """,
    "branches": """
        for i in range(len(x) - 1, -1, -2):
            if x[i] > 1:
                continue
            elif x[i] > 0:
                default = x[i]
            else:
                default = 2 * x[i]
                unused = bump(state)
            state.level += default
        return state.level
    """,
    "views": """
        row = state.rows[0]
        if x[0] > 0:
            row = state.rows[2]
        scale(0.5, x, row)
        state.count = state.count % 4 + 1
        return project(first_rows(state.rows, state.count), x, state.work)
    """,
    "bits": """
        whole = int(100 * abs(x[0]))
        return x[1] + ((whole ^ 5) & 60 | 1 << whole % 20) + (whole >> 2) - int(3 * x[2])
    """,
    "overwritten values": """
        y = x[0]
        z = bump(state)
        for i in range(len(x) - 1 - 1):
            y = x[i]
            if y > 0:
                break
            y = x[i + 1]
        z = y
        z += state.level
        return z
    """,
    "lists of states": """
        state.count = (state.count + 1) % 3
        cell = state.cells[state.count]
        if x[0] > 1:
            cell = state.cells[0]
        cell.total += state.cells[2].last[1]
        for j in range(2):
            state.cells[j].total -= x[j]
        energy = feed(state.cells[state.count], x)
        return cell.total + energy
    """,
    "lanes": """
        total = 0.0
        for i in lanes(x):
            value = 2 - x[i] * state.gain
            state.work[i] = -value
            state.work[i] *= x[i] + 1
            total += x[i] * rounded(state.work[i])
        total = total
        return across(total) + project(state.rows, x, state.cells[0].last)
    """,
    "lanes that stay scalar": """
        total = partial_energy(x)
        for i in lanes(x):
            total += max(x[i], 0) / (i + 1)
        return across(total)
    """,
    "functions": "return log(exp(x[0]) + power(abs2(x[1]), 0.3)) + sqrt(abs(rounded(x[2])))",
}


@needs("cc", "gcc")
@pytest.mark.parametrize("body", SAME.values(), ids=SAME)
def test_c_means_what_python_means(translate, body):
    library, update, state = translate(body)
    X = np.random.default_rng(0).standard_normal((100, 4)).astype(np.float32)
    with HostProgram(library, ["-O1", "-DEIGENSTREAM_VECTORS=1"]) as c:
        np.testing.assert_allclose(c.call("update", X), [update(state, x) for x in X], 1e-4, 1e-4)


@needs("cc", "gcc")
def test_a_list_of_states_is_saved(translate):
    library, _, state = translate(SAME["lists of states"])
    with HostProgram(library) as c:
        found = image.read(c.call("save")[1].tobytes(), "", state.arrays())
    assert (found["cells.1.total"], found["cells.2.last"][3]) == (7, 3)


def test_what_is_never_reached_is_left_out(translate):
    library, *_ = translate("""
        spare = state.idle * 2
        if state.on and spare > 0:  # only with a bump
            return bump(state)
        else:
            return x[0]  # as it came
    """)
    text = library.files["src/toy.h"] + library.files["src/toy.c"]
    assert not any(word in text for word in ("spare", "idle", "bump", "level", "rows"))
    assert "return x[0]; /* as it came */" in text


def test_stores_that_nothing_reads_are_left_out(translate):
    library, *_ = translate("""
        y = x[3]
        state.spare = x[2]
        state.note = state.spare
        y = x[0]
        return y
    """)
    text = library.files["src/toy.h"] + library.files["src/toy.c"]
    assert not any(word in text for word in ("spare", "note", "x[2]", "x[3]"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("while x[0] > 0: pass", "no bound"),
        ("y = update(state, x)", "recursion"),
        ("y = [1, 2]", "outside the kernel language"),
        ("y, z = 1, 2", "outside the kernel language"),
        ("y = x[1:]", "outside the kernel language"),
        ("y = x[0] ** 2", "Pow"),
        ("y = x.sum()", "neither a kernel"),
        ("print(x)", "neither a kernel"),
        ("y = x + x", "not a number"),
        ("y = 'text'", "not a real number"),
        ("y = 1e39", "outside float32's range"),
        ("y = x[-1]", "outside an array of 4"),
        ("y = state.cells", "only be indexed"),
        ("y = state.cells[3].total", "a list of 3"),
        ("y = x[4]", "outside an array of 4"),
        ("y = x[state.level]", "index must be an int"),
        ("y = sqrt(x[0], 2)", "too many"),
        ("y = sqrt(value=2)", "keyword"),
        ("y = scale(1, x)", "takes 3 arguments"),
        ("y = scale(1, state.rows, x)", "not a Vector"),
        ("y = state.count % state.count", "positive constant"),
        ("y = state.level + bump(state)", "name its result first"),
        ("y = where(x[0] > 0, bump(state), 0)", "only one side"),
        ("state.count = x[0]", "a Real stands where int is needed"),
        ("state.gain = 1", "setting"),
        ("if x[0]: pass", "where bool is needed"),
        ("if x[0] > 0: y = 1\nz = y", "may not have been assigned"),
        ("for i in x: pass", "range"),
        ("for i in range(3): i += 1", "counts a loop"),
        ("raise ValueError", "outside the kernel language"),
    ],
)
def test_anything_else_is_refused_with_its_file_and_line(translate, lines, message):
    line = FIRST_LINE + lines.count("\n")
    with pytest.raises(TranslationError, match=rf"toy\.py, line {line}: .*{message}"):
        translate(lines + "\nreturn x[0]")


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_literal_reads_back_exactly(value):
    text = float_text(value)
    assert "." in text or "e" in text
    assert np.float32(text.removesuffix("f")).tobytes() == np.float32(value).tobytes()
