"""A built wheel works outside the checkout, and writes nothing where it is installed."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

EXTRAS = "dask distributed elftools mpi4py paho pandas river soundfile unicorn".split()  # noqa: SIM905


def test_the_demo_runs_from_a_read_only_wheel_with_no_extras(tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    work.mkdir()
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, Path(__file__).parent.parent], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for module in EXTRAS:
        (site / f"{module}.py").write_text(f"raise ModuleNotFoundError(name={module!r})")
    installed = sorted(site.rglob("*"))
    for path in installed:
        path.chmod(0o555)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=work, env=environment, text=True)

    assert python("-c", "import eigenstream; print(eigenstream.__file__)").startswith(str(site))
    python("-m", "eigenstream", "demo")
    assert {".html", ".png"} <= {path.suffix for path in work.rglob("*")}
    python(
        "-m",
        "eigenstream",
        "export",
        "--method",
        "past",
        "-n",
        "8",
        "-k",
        "2",
        "--name",
        "pump",
        "--to",
        "pump",
    )
    assert (work / "pump/src/pump.c").exists()
    plant = site / "eigenstream/datasets/data/plant.csv.gz"
    for command in ("track", "monitor"):
        python("-m", "eigenstream", command, plant, "--output", f"{command}.csv")
    python("-m", "eigenstream", "network", "--nodes", "16")
    assert sorted(site.rglob("*")) == installed
