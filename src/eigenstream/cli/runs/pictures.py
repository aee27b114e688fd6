"""The file that --plot names, checked before any work is done."""

from pathlib import Path

from eigenstream.io import check_output

FORMATS = (".png", ".svg", ".pdf")


def check_plot(path: Path, inputs: list[str]) -> None:
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"--plot {path} must end in {', '.join(FORMATS)}.")
    check_output(path, inputs=inputs)
