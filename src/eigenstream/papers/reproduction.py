"""Run the chosen experiments, and put their results on one page."""

import math
import platform
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

from eigenstream.io import check_output
from eigenstream.papers import comparison, convergence, microcontroller, network, speed
from eigenstream.papers.pages import comparison as comparison_page
from eigenstream.papers.pages import reproduction as page
from eigenstream.report.page import Section


def write_reproduction(
    output: Path, parts: Sequence[str], trials: int, note: Callable[[str], None]
) -> None:
    """Write the page for these ``parts``, and report progress through ``note``."""
    check_output(output)
    runs, sections = _runs(trials, note), []
    with threadpool_limits(1):  # the matrices are small, and the timings are for one thread
        for part in parts:
            start = time.perf_counter()
            sections.append(runs[part]())
            note(f"{part}: {time.perf_counter() - start:.0f} s")
    computer = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    page.write(output, sections, f"Made by eigenstream {version('eigenstream')} on {computer}.")


def _runs(trials: int, note: Callable[[str], None]) -> dict[str, Callable[[], Section]]:
    figure_3 = cache(partial(convergence.figure_3, trials))

    def emulate() -> Section:
        if reason := microcontroller.missing_tool():
            note(f"Leaving out the microcontroller. {reason}")
            return page.not_emulated(reason)
        return page.microcontroller(microcontroller.emulate(), figure_3())

    return {
        "convergence": lambda: page.convergence(figure_3(), convergence.sweep(trials), trials),
        "speed": lambda: page.speed(speed.figure_4()),
        "network": lambda: page.second_paper(
            network.theorem_1(), network.theorem_2(), network.figure_2()
        ),
        "comparison": lambda: comparison_page.section(comparison.compare(math.ceil(trials / 10))),
        "microcontroller": emulate,
    }
