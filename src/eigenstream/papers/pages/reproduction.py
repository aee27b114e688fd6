"""The sections of the page that sets our results beside those that the two papers print."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eigenstream.export.targets.emulator import CLOCK_HZ, CYCLES_PER_INSTRUCTION, WATTS
from eigenstream.papers.convergence import BATCH, TUNINGS, Spread
from eigenstream.papers.microcontroller import Emulation
from eigenstream.papers.network import Convergence, Resources
from eigenstream.papers.pages import network
from eigenstream.papers.settings import CASES
from eigenstream.papers.speed import PRINTED_MICROSECONDS, Timing
from eigenstream.report.page import Plot, Section, Table, svg, write_page
from eigenstream.report.style import BLUE, COLOURS, GREY, ORANGE, figure, log_axis

_PRINTED_WIDTH = 100  # the n of all the first paper's tables
_COLOURS = dict(zip(CASES, [*COLOURS[:5], *COLOURS[:3]], strict=True)) | {BATCH: GREY}
_KEY = Section(
    "How to read this page",
    "Every result here was made by this run. We have the papers' text and not their plots, so what "
    "stands beside ours is the numbers that they print and what they say of their figures.",
    notes=[
        "Measured: run on this computer. Emulated: exported C, run on an emulated Cortex-M7. "
        "Estimated: calculated from emulated counts. Printed: copied from a paper.",
        "First paper: Marchioni, Prono, Mangia, Pareschi, Rovatti and Setti, Streaming Algorithms "
        "for Subspace Analysis, IEEE Internet of Things Journal 10(14), 2023.",
        "Second paper: Nokleby and Bajwa, Resource Tradeoffs in Distributed Subspace Tracking over "
        "the Wireless Medium.",
    ],
)


def write(path: Path, sections: Sequence[Section], footer: str) -> None:
    write_page(path, "Two papers, reproduced", [_KEY, *sections], footer)


def plot(
    title: str, draw: Callable[[Figure, Any], None], result: Any, caption: str, height: float = 3.8
) -> Plot:
    with figure(11, height) as drawing:
        draw(drawing, result)
        return Plot(title, svg(drawing), caption)


def _log_log(axes: Axes) -> None:
    axes.set(xscale="log", yscale="log")
    log_axis(axes.xaxis)
    log_axis(axes.yaxis)


def convergence(
    curves: Mapping[str, Spread], sweeps: Mapping[str, Mapping[int, Spread]], trials: int
) -> Section:
    """Figure 3, and the parameters of Table II."""
    marks = [20, 50, 100, 200, 1000]
    medians = [[label, *(f"{s.at(x):#.2g}" for x in marks)] for label, s in curves.items()]
    tunings = [
        [
            label,
            f"{tuning.symbol} = {tuning.chosen:g}",
            "{:g} to {:g}".format(*tuning.printed_range),
            *(_best(spread, tuning.chosen) for spread in sweeps[label].values()),
        ]
        for label, tuning in TUNINGS.items()
    ]
    best = [f"Best after {count:,} samples (measured)" for count in sweeps["Oja"]]
    return Section(
        "First paper: convergence",
        f"A signal in 10 of 100 dimensions, with noise of variance 0.001; {trials} trials from "
        "random starts, in single precision. Lines are medians, and the middle half is shaded.",
        blocks=[
            plot(
                "Figure 3: error at the paper's settings (measured)",
                _draw_figure_3,
                curves,
                "The paper prints no errors. It says that ISVD and PAST converge fastest, that "
                "PAST ends lowest, and that HFRANS is slightly the fastest minor method.",
            ),
            Table(
                "Figure 3: median errors (measured)",
                ["Method", *(f"{mark:,} samples" for mark in marks)],
                medians,
            ),
            plot(
                "Table II: error over each tuning range (measured)",
                _draw_sweeps,
                sweeps,
                "The dotted line is the paper's choice. HFRANS is defined only for γ below 2.",
                height=5,
            ),
            Table(
                "Table II: parameters",
                ["Method", "Choice (printed)", "Range (printed)", *best],
                tunings,
                "The paper tunes its steps for quick convergence. Smaller ones end lower.",
            ),
        ],
    )


def speed(paces: Mapping[str, Mapping[int, Timing]]) -> Section:
    """Figure 4, and the times of Table II."""
    rows = [
        [
            label,
            "{:,} ± {}".format(*PRINTED_MICROSECONDS[label]),
            f"{1e6 * by_width[_PRINTED_WIDTH].one_at_a_time:.2f}",
            f"{1e6 * by_width[_PRINTED_WIDTH].in_blocks:.2f}",
        ]
        for label, by_width in paces.items()
    ]
    header = ["Raspberry Pi 4 (printed)", "update, here (measured)", "partial_fit, here (measured)"]
    return Section(
        "First paper: time of an update",
        "The paper times NumPy on a Raspberry Pi 4, and this run times compiled float32 code on "
        "this computer. Compare the methods with each other, and not the columns.",
        blocks=[
            Table("Table II: µs a sample at n = 100", ["Method", *header], rows),
            plot(
                "Figure 4: time of an update, called from Python (measured)",
                _draw_figure_4,
                paces,
                "Crosses are Table II's printed times. The paper finds that Oja, Krasulina and "
                "ISVD fall behind as n grows, at O(nk²); here they are O(nk), and ISVD adds O(k³).",
            ),
        ],
    )


def microcontroller(emulation: Emulation, curves: Mapping[str, Spread]) -> Section:
    """Tables III and IV, and Figures 5 and 6, the last over the spread of Figure 3."""
    times, memories = [], []
    for label, cost in emulation.costs.items():
        case = CASES[label]
        seconds = case.cycles / CLOCK_HZ
        times.append(
            [
                label,
                f"{case.cycles:,}",
                f"{cost.mean_instructions:,}",
                f"{1e6 * seconds:,.0f}",
                _millionths(cost.seconds),
                " / ".join(f"{1e6 * seconds * watts:,.1f}" for watts in WATTS),
                f"{_millionths(cost.joules)} / {_millionths(cost.joules_with_peripherals)}",
            ]
        )
        sizes = cost.state_bytes, cost.stack_bytes, cost.flash_bytes
        memories.append([label, f"{case.ram_kb:g}", *(f"{size / 1000:.2f}" for size in sizes)])
    return Section(
        "First paper: microcontroller",
        "The paper measures an STM32H743 at 480 MHz. Nothing here ran on that chip: instructions "
        "are counted in Unicorn, and the firmware runs in QEMU.",
        blocks=[
            Table(
                "Table III: the mean update at n = 100",
                [
                    "Method",
                    "Cycles (printed)",
                    "Instructions (emulated)",
                    "µs (printed)",
                    "µs (estimated)",
                    "µJ (printed)",
                    "µJ (estimated)",
                ],
                times,
                "Estimates take {} to {} cycles an instruction. ".format(*CYCLES_PER_INSTRUCTION)
                + "Energy is without / with peripherals, at the paper's power.",
            ),
            Table(
                "Table IV: kB of memory at n = 100",
                [
                    "Method",
                    "RAM (printed; minor corrected)",
                    "State (emulated)",
                    "Stack (emulated)",
                    "Flash (emulated)",
                ],
                memories,
                "For the minor methods the paper prints 17.20 and 9.29, which count thousands of "
                "scalars; they stand here as kB. Its figures leave out the stack.",
            ),
            plot(
                "Figure 5: the slowest of the first ten updates (estimated)",
                _draw_figure_5,
                emulation,
                "Bands span the range of the estimate. Crosses are Table III's printed times.",
            ),
            plot(
                "Figure 6: error of the firmware's basis (emulated)",
                _draw_figure_6,
                (emulation, curves),
                "One trial, over the middle half of Figure 3. The paper says that its firmware "
                "confirms that figure's trends. PAST's basis is made orthonormal here first.",
            ),
        ],
    )


def not_emulated(reason: str) -> Section:
    return Section(
        "First paper: microcontroller",
        f"Tables III and IV and Figures 5 and 6 were not run. {reason}",
    )


def second_paper(resources: Resources, decaying: Convergence, constant: Convergence) -> Section:
    """Both theorems and Figure 2."""
    scaled = {name: decaying.slots[-1] * errors[-1] for name, errors in decaying.errors.items()}
    return Section(
        "Second paper: tracking over a wireless network",
        "All of this is measured in simulation. The paper's text prints no numerical results.",
        blocks=[
            plot(
                "Theorem 1 (measured)",
                network.draw_theorem_1,
                resources,
                "The paper proves that bandwidth and power grow like log N, a straight line here. "
                "Under its radio law as printed, power would not.",
            ),
            plot(
                "Theorem 2 (measured)",
                network.draw_theorem_2,
                decaying,
                "The paper proves that hierarchical tracking converges as fast as centralized. At "
                f"the end, slot × error is {scaled['hierarchical']:.2f} for the first and "
                f"{scaled['centralized']:.2f} for the second; theory gives "
                f"{decaying.limits['centralized']:.2f}. Slot-indexed takes the step as printed, "
                "which is too small: it looks best only because the runs start at the answer.",
            ),
            plot(
                "Figure 2 (measured)",
                network.draw_figure_2,
                constant,
                "The paper says that hierarchical tracking starts slower than centralized, catches "
                "up, and is far better than naive. Here it overtakes centralized at slot "
                f"{constant.overtakes('hierarchical', 'centralized')}.",
            ),
        ],
    )


def _best(spread: Spread, chosen: float) -> str:
    best = spread.median.argmin()
    return (
        f"{spread.median[best]:#.2g} at {spread.x[best]:g} (its choice: {spread.at(chosen):#.2g})"
    )


def _millionths(values: Sequence[float]) -> str:
    return "–".join(f"{1e6 * value:,.{int(value < 1e-4)}f}" for value in values)


def _panels(
    drawing: Figure, results: Mapping[str, Any], xlabel: str, ylabel: str
) -> Iterator[tuple[Axes, Any, dict[str, Any], str]]:
    """Give each method's result its panel and its style; finish the panels after the last."""
    principal, minor = drawing.subplots(1, 2, sharey=True)
    for label, result in results.items():
        is_minor = label in CASES and CASES[label].is_minor
        yield minor if is_minor else principal, result, {"color": _COLOURS[label]}, label
    for axes, title in ((principal, "Principal subspace"), (minor, "Minor subspace")):
        axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
        if axes.lines:
            _log_log(axes)
            axes.legend()
            if xlabel == "n":  # few widths, which need not include two powers of ten
                axes.set_xticks(np.asarray(axes.lines[0].get_xdata()))


def _shade(axes: Axes, spread: Spread, **style: Any) -> None:
    axes.fill_between(spread.x, spread.low, spread.high, alpha=0.22, linewidth=0, **style)


def _draw_figure_3(drawing: Figure, curves: Mapping[str, Spread]) -> None:
    for axes, spread, style, label in _panels(drawing, curves, "Samples", "Error"):
        axes.plot(spread.x, spread.median, ":" if label == BATCH else "-", label=label, **style)
        _shade(axes, spread, **style)


def _draw_sweeps(drawing: Figure, sweeps: Mapping[str, Mapping[int, Spread]]) -> None:
    panels = drawing.subplots(2, 4, sharey=True).ravel()
    for axes, (label, tuning) in zip(panels, TUNINGS.items(), strict=True):
        for colour, (count, spread) in zip((ORANGE, BLUE), sweeps[label].items(), strict=True):
            axes.plot(spread.x, spread.median, ".-", color=colour, label=f"{count:,} samples")
            _shade(axes, spread, color=colour)
        axes.axvline(tuning.chosen, color=GREY, linestyle=":")
        _log_log(axes)
        if tuning.keyword != "learning_rate":
            axes.set_xscale("linear")
        axes.set(title=label, xlabel=tuning.symbol)
    panels[0].legend()


def _draw_figure_4(drawing: Figure, paces: Mapping[str, Mapping[int, Timing]]) -> None:
    for axes, by_width, style, label in _panels(drawing, paces, "n", "µs"):
        times = [1e6 * pace.one_at_a_time for pace in by_width.values()]
        axes.plot(list(by_width), times, ".-", label=label, **style)
        axes.plot(_PRINTED_WIDTH, PRINTED_MICROSECONDS[label][0], "x", **style)


def _draw_figure_5(drawing: Figure, emulation: Emulation) -> None:
    for axes, by_width, style, label in _panels(drawing, emulation.slowest, "n", "µs"):
        worst = list(by_width.values())
        low, high = 1e6 * np.outer(CYCLES_PER_INSTRUCTION, worst) / CLOCK_HZ
        spread = Spread(np.array(list(by_width)), low, (low + high) / 2, high)
        axes.plot(spread.x, spread.median, ".-", label=label, **style)
        _shade(axes, spread, **style)
        axes.plot(_PRINTED_WIDTH, 1e6 * CASES[label].cycles / CLOCK_HZ, "x", **style)


def _draw_figure_6(drawing: Figure, results: tuple[Emulation, Mapping[str, Spread]]) -> None:
    emulation, curves = results
    for axes, curve, style, label in _panels(drawing, emulation.errors, "Samples", "Error"):
        axes.plot(*curve, ".-", label=label, **style)
        _shade(axes, curves[label], **style)
