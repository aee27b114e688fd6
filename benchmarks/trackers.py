"""The per-sample trackers, through each interface, beside the textbook NumPy loops."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import llvmlite.binding as llvm
import numba
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.publish import DOCS, best_time, publish, table
from eigenstream import export
from eigenstream.datasets import make_spiked
from eigenstream.export.targets.host import HostProgram
from eigenstream.metrics import subspace_error
from eigenstream.report.style import figure, log_axis
from eigenstream.trackers import frames
from tests.variants import VARIANTS

PAGE = "performance.md"
FORMS = {str(variant): variant for variant in VARIANTS}
# FRANS is HFRANS's rule, and IV-PAST cannot learn the paper's independent samples.
TIMED = [variant for variant in VARIANTS if variant.method not in ("frans", "ivpast")]
FOUR = ("past", "grouse", "oja", "isvd")  # timed at other sizes, and through each interface
PAST = FORMS["past"]


@cache
def stream(n, k, dtype=np.float32):
    """The paper's model, with the same total signal and noise at every size."""
    length = max(2_000_000 // n, 30 * k)
    return make_spiked(
        length, n, k, variances=[10 / k] * k, noise_variance=0.1 / n, dtype=dtype, random_state=0
    )


def label(variant):
    name = variant.tracker_class.__name__
    words = ["minor"] * ("subspace" in variant.form) + ["PIMC"] * ("pimc" in variant.form)
    return ", ".join([name, *words, *["complement"] * variant.form.get("complement", False)])


def tuned(variant, signal):
    """A tracker at the paper's settings."""
    return variant.seek(signal, center=False, **variant.paper)


def check(variant, tracker, signal):
    """The paper's settings leave about a tenth of the largest possible error."""
    error = variant.error(tracker, signal)
    assert error < 0.5 * len(signal) ** 0.5, (tracker, error)


def nanoseconds(variant, tracker, X, signal, feed=None, repeats=9):
    """The time a sample of a tracker that has settled, and that must end up accurate."""
    feed = feed or (lambda: tracker.partial_fit(X))
    feed()
    seconds = best_time(feed, repeats)
    check(variant, tracker, signal)
    return seconds / len(X) * 1e9


@cache
def textbook_nanoseconds(name, n, k, dtype=np.float64):
    """The time a sample of the NumPy loop, whose iterates the tracker must match."""
    variant, (X, signal) = FORMS[name], stream(n, k, dtype)
    X = X[: 500 if n <= 100 else 5 if variant.is_minor else 3 * k]
    start = frames.random((n - k if variant.is_minor else k, n), X.dtype, 1)
    ends = []
    seconds = best_time(lambda: ends.append(variant.textbook(start.T, X)), 7 if n <= 100 else 2)
    tracker = tuned(variant, signal).set_params(init=start).fit(X)
    assert subspace_error(frames.orthonormal(ends[0].T), tracker.components_) < 1e-4, name
    return seconds / len(X) * 1e9


def speed(variant, n, k, dtype=np.float32, repeats=9):
    X, signal = stream(n, k, dtype)
    return nanoseconds(variant, tuned(variant, signal), X, signal, repeats=repeats)


def publish_machine():
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    publish(
        PAGE,
        "machine",
        f"Measured on {os.cpu_count()} cores of a virtual {llvm.get_host_cpu_name()} machine, with "
        f"Python {platform.python_version()}, NumPy {np.__version__} ({blas['internal_api']}, "
        f"{blas.get('architecture')} kernels) and Numba {numba.__version__}.",
    )


def publish_methods():
    X, signal = stream(100, 10)
    rows = []
    for variant in TIMED:
        name = str(variant).removesuffix("-complement")
        name = name if name in FORMS else str(variant)
        rival, ours = textbook_nanoseconds(name, 100, 10), speed(variant, 100, 10)
        default = nanoseconds(variant, variant.seek(signal), X, signal)
        double = speed(variant, 100, 10, np.float64)
        complex_ratio = textbook_nanoseconds(name, 100, 10, np.complex128) / speed(
            variant, 100, 10, np.complex64, 3
        )
        rows.append(
            [
                label(variant),
                f"{rival:,.0f}",
                f"{ours:,.0f}",
                f"**{rival / ours:.0f}×**",
                f"{default / ours:.2f}",
                f"{double / ours:.2f}",
                f"{complex_ratio:.0f}×",
            ]
        )
    header = ["Method", "NumPy, ns", "Ours, ns", "Speed-up", "Defaults", "float64", "complex64"]
    publish(PAGE, "trackers", table(header, rows))


def publish_sizes():
    rows = []
    for name in FOUR:
        row = [label(FORMS[name])]
        for n, k in (16, 4), (37, 3), (250, 12), (1000, 100), (10_000, 10):
            ours = speed(FORMS[name], n, k, repeats=5)
            row.append(f"{ours:,.0f} ns, {textbook_nanoseconds(name, n, k) / ours:.0f}×")
        rows.append(row)
    header = ["Method", "n = 16, k = 4", "37, 3", "250, 12", "1,000, 100", "10,000, 10"]
    publish(PAGE, "sizes", table(header, rows))


def plot_sizes():
    sizes = [20, 50, 100, 200, 500, 1000]
    with figure(10, 4, DOCS / "images/time-against-n.png") as drawing:
        panels = drawing.subplots(1, 2, sharey=True)
        for name in "oja krasulina past isvd grouse oja-minor krasulina-minor hfrans".split():  # noqa: SIM905
            variant = FORMS[name]
            ours = [speed(variant, n, n // 10, repeats=1) / 1000 for n in sizes]
            rival = [textbook_nanoseconds(name, n, n // 10) / 1000 for n in sizes]
            panel = panels[int(variant.is_minor)]
            (line,) = panel.loglog(sizes, ours, "o-", markersize=3, label=label(variant))
            panel.loglog(sizes, rival, ":", color=line.get_color())
        for panel, title in zip(panels, ("Principal, k = n/10", "Minor, k = 9n/10"), strict=True):
            panel.set(title=title, xlabel="n (solid: eigenstream; dotted: NumPy loop)")
            log_axis(panel.xaxis)
            log_axis(panel.yaxis)
            panel.legend()
        panels[0].set_ylabel("µs a sample")


def exported_nanoseconds(variant, X, signal):
    library = export.build(tuned(variant, signal), n_features=X.shape[1])
    with HostProgram(library, ["-Ofast", "-march=native"]) as program:
        seconds = best_time(lambda: program.call("update", X))
        assert subspace_error(signal, frames.orthonormal(program.call("basis"))) < 0.5
    return seconds / len(X) * 1e9


def interface_times(variant):
    X, signal = stream(100, 10)
    tracker, frame = tuned(variant, signal), pd.DataFrame(X)
    samples, blocks = list(X[:5000]), np.split(X, len(X) // 100)

    def timed(call, parts, n_samples):
        def feed():
            for part in parts:
                call(part)

        return nanoseconds(variant, tracker, X[:n_samples], signal, feed)

    return {
        "`update(x)`": timed(tracker.update, samples, len(samples)),
        "`partial_fit`, 1 row": timed(tracker.partial_fit, X[:1000, None], 1000),
        "`partial_fit`, 100 rows": timed(tracker.partial_fit, blocks, len(X)),
        "`partial_fit`, 20,000 rows": timed(tracker.partial_fit, [X], len(X)),
        "`partial_fit`, a DataFrame of them": timed(tracker.partial_fit, [frame], len(X)),
        "Exported C, fed through a pipe": exported_nanoseconds(variant, X, signal),
    }


def publish_interfaces():
    times = {name: interface_times(FORMS[name]) for name in FOUR}
    rows = [
        [
            label(FORMS[name]),
            *(
                f"{ns:,.0f} ({textbook_nanoseconds(name, 100, 10) / ns:.0f}×)"
                for ns in row.values()
            ),
        ]
        for name, row in times.items()
    ]
    publish(PAGE, "interfaces", table(["Method", *times["past"]], rows))


def two_thread_gain():
    X, signal = stream(100, 10)
    trackers = [tuned(PAST, signal).fit(X) for _ in range(2)]

    def work(tracker):
        for _ in range(50):
            tracker.partial_fit(X)
        check(PAST, tracker, signal)

    with ThreadPoolExecutor(2) as pool:
        together = best_time(lambda: list(pool.map(work, trackers)), 5)
    return best_time(lambda: list(map(work, trackers)), 5) / together


def idle_slowdown(variant):
    """The time on stuck or silent input, whichever is longer, relative to live input."""
    X, signal = stream(100, 10)
    tracker = variant.seek(signal, forgetting_factor=0.99)
    live = nanoseconds(variant, tracker, X, signal, repeats=3)
    idle = [np.tile(X[0], (len(X), 1)), 0 * X]
    return max(best_time(lambda x=x: tracker.partial_fit(x)) for x in idle) / len(X) * 1e9 / live


def first_call_seconds(name):
    program = (
        f"import time, numpy; from eigenstream import {name}; start = time.perf_counter();"
        f"{name}().fit(numpy.eye(3)); print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        command = [sys.executable, "-c", program]
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def publish_conditions():
    slowdown, slowest = max((idle_slowdown(variant), label(variant)) for variant in VARIANTS)
    rows = [
        [
            "Two PAST trackers on two threads, against one after the other",
            f"{two_thread_gain():.2f}× as fast",
        ],
        [
            "Stuck or silent input against live input, at worst",
            f"{slowdown:.2f} of the time ({slowest})",
        ],
    ]
    for name in ("PAST", "ISVD"):
        cold, warm = first_call_seconds(name)
        rows.append(
            [f"{name}'s first call: compiling; from the cache", f"{cold:.1f} s; {warm:.2f} s"]
        )
    publish(PAGE, "conditions", table(["Condition", "Result"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not used: the samples are made up")
    parser.parse_args()
    with threadpool_limits(1):
        publish_machine()
        publish_methods()
        publish_sizes()
        plot_sizes()
        publish_interfaces()
        publish_conditions()


if __name__ == "__main__":
    main()
