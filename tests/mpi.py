import os
import subprocess
import sys
from pathlib import Path


def mpiexec(n_ranks, *arguments, timeout=120, cwd=None):
    """Run Python on several ranks, with a launcher and transports that open no network port."""
    launcher = Path(sys.executable).with_name("mpiexec.gforker")
    return subprocess.run(
        [launcher, "-n", str(n_ranks), sys.executable, *map(str, arguments)],
        env={**os.environ, "UCX_TLS": "self,sm", "MPIEXEC_TIMEOUT": str(timeout)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout + 10,
        cwd=cwd,
    )
