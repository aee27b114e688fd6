"""Run every benchmark, or those named, one after the other and each in a process of its own."""

import argparse
import pkgutil
import subprocess
import sys

import benchmarks

NAMES = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name not in ("__main__", "labelled", "neon", "publish")
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--data", help="a folder with the public data sets; see CONTRIBUTING.md")
arguments = parser.parse_args()
options = ["--data", arguments.data] if arguments.data else []
failed = [
    name
    for name in arguments.names or NAMES
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *options])
]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
