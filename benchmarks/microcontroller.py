"""What exported C costs on an emulated Cortex-M7, beside the figures of Marchioni et al.

Counts are exact for one compiler, so they do not depend on the machine that runs this.
"""

import argparse
import subprocess

from benchmarks import neon
from benchmarks.publish import DOCS, publish, table
from eigenstream import export
from eigenstream.export.targets import toolchain
from eigenstream.export.targets.emulator import CLOCK_HZ, DeviceCost, measure
from eigenstream.papers import microcontroller, settings
from eigenstream.report import style

PAGE = "performance.md"
N_SAMPLES = 300
WIDTHS = (20, 50, 100, 200)
RELATIVES = {
    "OPAST": ("OPAST", {"delta": 1.0, "forgetting_factor": 0.99}),
    "FAPI": ("FAPI", {"delta": 1.0, "forgetting_factor": 0.99}),
    "PASTd": ("PASTd", {"forgetting_factor": 0.99}),
    "PETRELS": ("PETRELS", {"delta": 1.0, "forgetting_factor": 0.99}),
    "PIMC": ("ISVD", {"pimc": True}),
}


def micro(values: tuple[float, ...]) -> str:
    return "–".join(f"{float(f'{1e6 * value:.3g}'):,g}" for value in values)


def kb(size: int) -> str:
    return f"{size / 1000:.2f}"


def publish_tables() -> None:
    rows: list[tuple[str, settings.Case, DeviceCost, DeviceCost]] = []
    for label, case in settings.CASES.items():
        for changes in [{}, {"complement": True}] if case.is_minor else [{}]:
            fast, plain = (
                microcontroller.cost(case, n_samples=N_SAMPLES, optimisation=level, **changes)
                for level in ("-Ofast", "-O2")
            )
            rows.append((label + ", complement" * bool(changes), case, fast, plain))

    version = subprocess.check_output([toolchain.ARM_COMPILER, "-dumpversion"], text=True).strip()
    header = ["Method", "Mean", "Worst", "Mean at `-O2`", "Authors' C", "Time, µs (paper's)"]
    header += ["RAM, kB (paper's)", "Flash, kB"]
    counts = table(
        header,
        [
            [
                label,
                f"{fast.mean_instructions:,}",
                f"{fast.worst_instructions:,}",
                f"{plain.mean_instructions:,}",
                f"{case.authors_instructions:,}",
                f"{micro(fast.seconds)} ({micro((case.cycles / CLOCK_HZ,))})",
                f"{kb(fast.ram_bytes)} ({case.ram_kb:.2f})",
                kb(fast.flash_bytes),
            ]
            for label, case, fast, plain in rows
        ],
    )
    method = f"Over the first {N_SAMPLES} samples from a random start, with GCC {version}."
    publish(PAGE, "instructions", f"{method}\n\n{counts}")


def publish_relatives() -> None:
    rows = []
    for label, (method, parameters) in RELATIVES.items():
        library = export.build(settings.Case(method, parameters, 0, 0, 0).tracker(), n_features=100)
        cost = measure(library, settings.samples(100)[0], troubles=False)
        counts = f"{cost.mean_instructions:,}", f"{cost.worst_instructions:,}"
        rows.append([label, *counts, kb(cost.ram_bytes), kb(cost.flash_bytes)])
    publish(PAGE, "relatives", table(["Method", "Mean", "Worst", "RAM (kB)", "Flash (kB)"], rows))


def publish_processors() -> None:
    builds = {
        "M55": ("cortex-m55", "-Ofast"),
        "M55, `-O2`": ("cortex-m55", "-O2"),
        "M0+": ("cortex-m0+", "-Ofast"),
        "RV32IMAC": ("rv32imac", "-Ofast"),
    }
    rows, X = [], settings.samples(N_SAMPLES)[0]
    for label in ("PAST", "GROUSE", "Oja"):
        library = export.build(settings.CASES[label].tracker(), n_features=X.shape[1])
        counts = [neon.mean_instructions(library, X, "-Ofast")]
        counts += [
            measure(library, X, *b, troubles=False).mean_instructions for b in builds.values()
        ]
        rows.append([label, *(f"{count:,}" for count in counts)])
    publish(PAGE, "vector", table(["Method", "NEON", *builds], rows))


def draw_figure_5() -> None:
    with style.figure(9, 3.6, DOCS / "images" / "microcontroller-time.png") as figure:
        panels = figure.subplots(1, 2)
        for label, case in settings.CASES.items():
            axes = panels[int(case.is_minor)]
            costs = [microcontroller.cost(case, n, n_samples=10) for n in WIDTHS]
            times = [
                1e6 * cost.seconds[1] * cost.worst_instructions / cost.mean_instructions
                for cost in costs
            ]
            [line] = axes.loglog(WIDTHS, times, ".-", label=label)
            axes.plot(100, 1e6 * case.cycles / CLOCK_HZ, "x", color=line.get_color())
        for axes, title in zip(panels, ("Principal, k = n/10", "Minor, k = 9n/10"), strict=True):
            axes.set(title=title, xlabel="n", ylabel="estimated worst time (µs)", xticks=WIDTHS)
            style.log_axis(axes.xaxis)
            style.log_axis(axes.yaxis)
            axes.legend()


def draw_figure_6() -> None:
    curves = microcontroller.figure_6(checkpoints=(*microcontroller.CHECKPOINTS, 500, 1000))
    with style.figure(9, 3.6, DOCS / "images" / "microcontroller-error.png") as figure:
        panels = figure.subplots(1, 2, sharey=True)
        for label, (counts, errors) in curves.items():
            if not errors[-1] < 0.5:
                raise RuntimeError(f"{label} did not converge on the board: {errors}")
            panels[int(settings.CASES[label].is_minor)].loglog(counts, errors, ".-", label=label)
        for axes, title in zip(panels, ("Principal, k = 10", "Minor, k = 90"), strict=True):
            axes.set(title=title, xlabel="samples", ylabel="subspace error")
            style.log_axis(axes.xaxis)
            style.log_axis(axes.yaxis)
            axes.legend()


PARTS = {
    "tables": publish_tables,
    "relatives": publish_relatives,
    "processors": publish_processors,
    "figure-5": draw_figure_5,
    "figure-6": draw_figure_6,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not used: the samples are synthetic")
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    for name, part in PARTS.items():
        if only in (None, name):
            part()
