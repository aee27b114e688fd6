import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import eigenstream
from eigenstream import StreamingPCA
from eigenstream.cli import COMMANDS, build_app
from eigenstream.cli.messages import FLAGS, with_flags
from eigenstream.io.sinks import plain
from eigenstream.kernels import on_compile
from tests.cli.streams import command, readings, write_csv


def test_help_loads_no_heavy_library():
    names = [name.rstrip("_") for name in COMMANDS]
    script = (
        "import sys; from eigenstream.cli import main\n"
        f"assert not any(main([*name, '--help']) for name in [[], *zip({names})])\n"
        "sys.exit(sorted({'numpy', 'pyarrow', 'numba', 'rich'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"Usage: eigenstream {name}" in done.stdout for name in names)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("track absent.csv", "absent.csv does not exist"),
        ("track a.csv absent.csv", "absent.csv: No such file"),
        ("track *.parquet", "No file matches"),
        ("track a.csv -", "only source"),
        ("track a.csv -k 7", "7 components exceed the 6 channels"),
        ("track a.csv -k 1.5", "-k 1.5"),
        ("track a.csv -k nan", "-k nan"),
        ("track a.csv --method svd", "Choose from: streamingpca"),
        ("track a.csv --minor --method past", "streamingpca, oja, krasulina"),
        ("track a.csv --half-life 0", "--half-life 0"),
        ("track a.csv --set alpha=1", "keyword of StreamingPCA"),
        ("track a.csv --hop 2", "needs --window"),
        ("track a.csv --window 21", "only 20 rows"),
        ("track a.csv --window 2 --filled f.csv", "--filled needs"),
        ("track a.csv --columns flw", "flw"),
        ("track a.csv --output a.csv", "a.csv"),
        ("track a.csv --model a.csv --overwrite", "a.csv"),
        ("track a.csv --output x.csv --filled ./x.csv", "both write"),
        ("track a.csv --output - --json", "both write"),
        ("track a.csv --output m.npz", "--model?"),
        ("track a.csv --output s.xlsx --model m.npz", "not written in this format"),
        ("track a.csv --report no/r.html", "no"),
        ("track a.csv --resume", "needs --model"),
        ("track a.csv --scheduler tcp://127.0.0.1:1", "--engine dask"),
        ("track a.csv --engine dask --method past", "--method does not go"),
        ("monitor a.csv --threshold -1", "threshold"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(run, tmp_path, arguments, cause):
    write_csv("a.csv", readings(20))
    before = (tmp_path / "a.csv").read_bytes()
    status, out, err = run(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.csv": before}


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    np.save(tmp_path / "a.npy", readings(20_000))
    with command("track", tmp_path / "a.npy", "--output", "-") as process:
        assert process.stdout.readline().startswith("pc1,")
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    with open(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stderr)
        assert run("track", write_csv("a.csv", readings(1234)), "--json").json
        shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert "100%" in shown
    assert "1,234 rows" in shown


def test_a_run_that_compiles_says_so_once(run, monkeypatch):
    learn = StreamingPCA.partial_fit

    def compile_and_learn(self, X):
        for callback in on_compile:
            callback("kernel")
        return learn(self, X)

    assert "Compiling" not in run("track", write_csv("a.csv", readings(20))).err
    monkeypatch.setattr(StreamingPCA, "partial_fit", compile_and_learn)
    assert run("track", "a.csv").err.count("Compiling") == 1


def test_only_real_options_are_respelled():
    build_app()
    told = "Give `header=False`, `missing='skip'`, `decimal=','` or the model's `sample_rate`."
    assert with_flags(told) == (
        "Give --no-header, --missing skip, --decimal ',' or the model's --sample-rate."
    )
    for own in ("`flow` and `resume=False`", "Left out 'a `time` b', \"it's `sheet`\": text."):
        assert with_flags(own) == own


def test_no_string_outside_the_commands_names_a_flag():
    build_app()
    package, found = Path(eigenstream.__file__).parent, []
    for path in set(package.rglob("*.py")) - set(package.glob("cli/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                flags = set(re.findall(r"(?<![\w,-])--[a-z][a-z-]*", node.value)) & FLAGS
                found += [f"{path.name}:{node.lineno} {flag}" for flag in flags - {"--help"}]
    assert found == []


def test_a_reports_notes_name_flags(run):
    write_csv("a.csv", readings(200) * [1, 1, 1000, 1, 1, 1])
    run("track", "a.csv", "--report", "r.html")
    assert "add --standardize." in Path("r.html").read_text()


def test_json_has_only_what_every_parser_reads():
    values = {"a": np.array([1 + 2j]), "b": (np.float32(0.5), np.nan, -np.inf), "c": np.int64(3)}
    assert plain(values) == {"a": [[1, 2]], "b": [0.5, None, None], "c": 3}


@pytest.mark.parametrize("line", ["track --output", "track --filled", "monitor --report"])
def test_a_forgotten_file_name_does_not_cost_a_file_of_readings(run, line):
    before = write_csv(Path("a.csv"), readings(20)).read_text()
    write_csv("b.csv", readings(20))
    result = run(*line.split(), "a.csv", "b.csv")  # what a shell makes of *.csv
    assert (result.status, Path("a.csv").read_text()) == (2, before)
    assert "a.csv exists" in result.err
    assert run(*line.split(), "a.csv", "b.csv", "--overwrite").status == 0


@pytest.mark.parametrize("name", ["s.csv", "s.csv.gz", "s.jsonl", "s.parquet"])
def test_earlier_results_are_replaced_except_by_a_live_run(run, pipe, name):
    source = write_csv(Path("a.csv"), readings(20))
    Path(name).write_text("something else")
    assert run("track", source, "--output", name).status == 2
    Path(name).write_text("")
    for kind in ("track", "monitor", "track"):
        assert run(kind, source, "--output", name).status == 0
    before = Path(name).read_bytes()
    assert "--resume" in pipe(source.read_text(), "monitor", "-", "--output", name).err
    assert Path(name).read_bytes() == before
