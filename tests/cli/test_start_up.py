"""Commands load only what they use, and their models behave as scikit-learn's do."""

import subprocess
import sys

import numpy as np
import pytest

COMMAND = """
import sys
from eigenstream.cli import main
assert main() == 0
sys.exit(sorted({unused} & set(sys.modules)) or 0)
"""
MODELS = """
import pickle
import eigenstream
from eigenstream import Fleet, Monitor, StreamingPCA
models = [getattr(eigenstream, name)() for name in eigenstream.METHODS.values()]
models += [StreamingPCA(3, whiten=True).set_params(center=False), Monitor(), Fleet(Monitor())]
text = str([(repr(pickle.loads(pickle.dumps(m))), m.get_params(deep=False)) for m in models])
"""


def python(*arguments):
    done = subprocess.run([sys.executable, "-c", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(("command", "unused"), [("track", {"numba"}), ("monitor", set())])
def test_a_command_loads_only_what_it_uses(command, unused, tmp_path):
    path, X = tmp_path / "readings.csv", np.random.default_rng(0).normal(size=(1000, 8))
    np.savetxt(path, X, delimiter=",", header=",".join("abcdefgh"), comments="")
    script = COMMAND.format(unused={"sklearn", "pandas", "matplotlib", *unused})
    assert "1,000" in python(script, command, str(path))
    # Once the kernels are cached, Numba's library and the BLAS that it brings are not loaded.
    assert "1,000" in python(COMMAND.format(unused={"scipy.linalg"}), command, str(path))


def test_models_have_the_same_parameters_without_scikit_learn():
    exec(MODELS, found := {})
    plain = "from eigenstream import trackers; trackers.uses_sklearn = False"
    assert python(f"{plain}\n{MODELS}\nprint(text)").strip() == found["text"]
