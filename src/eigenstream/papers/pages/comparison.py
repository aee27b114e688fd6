"""The comparison of all methods, as tables and as a section of a page."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from eigenstream.papers.comparison import Comparison, Scores
from eigenstream.papers.pages.reproduction import plot
from eigenstream.report.page import Section, Table
from eigenstream.report.style import BLUE, GREY, ORANGE, log_axis

_SYMBOLS = {"learning_rate": "γ", "alpha": "α", "forgetting_factor": "β", "delta": "δ"}
_MILD = "Variances 8, 4, 2 and 1 in 30 channels, with noise of variance 0.01."


def section(found: Comparison) -> Section:
    trade_off = plot(
        "Accuracy against cost (measured)",
        _draw_trade_off,
        found,
        "The paper's data, 1,000 samples, default settings.",
        height=4.4,
    )
    return Section(
        "What the first paper leaves out",
        f"Every method, at its defaults unless stated; medians of {found.trials} trials. A minor "
        "method seeks the directions outside the signal, and is scored on what it leaves.",
        blocks=[trade_off, *tables(found).values()],
    )


def tables(found: Comparison) -> dict[str, Table]:
    """Each experiment's table, by a short name."""
    tuning = {
        label: [
            _figure(t.default),
            _figure(t.tuned),
            _setting(t.setting),
            _figure(t.default_in_other_units),
            _figure(t.tuned_in_other_units),
        ]
        for label, t in found.tuning.items()
    }
    costs = {
        label: [
            _figure(found.tuning[label].default),
            *(_figure(1e6 * pace.in_blocks) for pace in (cost.narrow, cost.wide)),
            *(_figure(1e6 * pace.one_at_a_time) for pace in (cost.narrow, cost.wide)),
            f"{cost.memory / 1000:,.0f}",
        ]
        for label, cost in found.costs.items()
    }
    return {
        "cost": _table(
            "Error, time and memory",
            [
                "Error",
                "Blocks, n = 100",
                "Blocks, n = 1,000",
                "Singly, n = 100",
                "Singly, n = 1,000",
                "Memory, kB",
            ],
            costs,
            "Times are µs a sample on one thread, through partial_fit and through update, for a "
            "signal in 10 dimensions. The error, after 1,000 samples of the paper's data, and the "
            "memory that a tracker holds in Python are for n = 100.",
        ),
        "tuning": _table(
            "Defaults against tuned settings",
            ["Default", "Tuned", "Tuned setting", "Default, data × 1,000", "Tuned, data × 1,000"],
            tuning,
            "Error after 1,000 samples of the paper's data. The tuned setting is the best of 5 to "
            "10 on other draws of the same data. The last columns change only the data's units.",
        ),
        "spectra": _scores(
            "Spectra",
            found.spectra,
            "Error after 200 and 10,000 samples. Flat is the paper's data: 10 variances of 1 in "
            "100 channels, noise 0.001. Steep: 1,000, 100, 10 and 1 in 30 channels, noise 0.01. "
            "Noisy: 8, 4, 2 and 1 in 64 channels, noise 0.5.",
        ),
        "real": _scores(
            "Real spectra",
            found.real,
            "Variance captured after one pass in recorded order, as a share of batch PCA's. "
            "scikit-learn's digits have k = 8. The plant (Petrobras) and the simulated Tennessee "
            "Eastman process (Downs and Vogel; Russell, Chiang and Braatz), both from BibMon, are "
            "standardised and have k = 5.",
            "{:.1%}".format,
        ),
        "drift": _scores(
            "Drift",
            found.drift,
            f"{_MILD} The error, at most 2, as the subspace turns through a right angle in 5,000 "
            "samples, for each forgetting factor β; and after it jumps that far, with β = 0.99.",
        ),
        "gaps": _scores(
            "Gaps",
            found.gaps,
            f'{_MILD} Error after 2,000 samples with missing="fill", when readings are lost at '
            "random from the first sample on.",
        ),
    }


def _figure(value: float) -> str:
    return f"{value:#.2g}" if value < 9.95 else f"{value:,.0f}"


def _setting(setting: dict[str, Any]) -> str:
    words = [f"{_SYMBOLS[name]} = {value:g}" for name, value in setting.items() if name != "decay"]
    return ", ".join(words) + ("/t" if setting.get("decay") else "")


def _scores(
    title: str, scores: Scores, caption: str, text: Callable[[float], str] = _figure
) -> Table:
    cells = {label: list(map(text, row.values())) for label, row in scores.items()}
    return _table(title, list(next(iter(scores.values()))), cells, caption)


def _table(title: str, columns: list[str], cells: dict[str, list[str]], caption: str) -> Table:
    """Methods whose figures are all the same share a row."""
    alike = defaultdict(list)
    for label, row in cells.items():
        alike[tuple(row)].append(label)
    rows = [[", ".join(labels), *row] for row, labels in alike.items()]
    return Table(f"{title} (measured)", ["Method", *columns], rows, caption)


def _draw_trade_off(drawing: Figure, found: Comparison) -> None:
    """Methods with the same error crowd together, so each gets a line of its own."""
    errors, times = drawing.subplots(1, 2, sharey=True, width_ratios=[1, 2])
    labels = sorted(found.costs, key=lambda label: -found.tuning[label].default)
    errors.barh(labels, [found.tuning[label].default for label in labels], 0.6, color=GREY)
    paces = [found.costs[label].narrow for label in labels]
    times.plot([1e6 * p.in_blocks for p in paces], labels, "o", color=BLUE, label="partial_fit")
    times.plot([1e6 * p.one_at_a_time for p in paces], labels, "D", color=ORANGE, label="update")
    errors.set_title("Error")
    times.set(title="µs a sample", xscale="log")
    log_axis(times.xaxis)
    times.legend()
