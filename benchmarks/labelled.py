"""The 25 labelled sets that the monitor is measured on, and their protocol."""

import copy
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

#: Five families, drawn by lot, that had no part in the design or in the choice of constants.
SET_ASIDE = ("bibmon", "cranfield", "daphnet", "hrss", "motes", "pronto")
SKAB_TRAINING = 400
NEAR = 10  # alarms this close are one spell, and a spell this near a fault is not false
LOOK_EVERY, PATIENCE = 25, 50  # rows: how often a person looks, and how long an alarm must stand


class Series(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray


def _archive(path):
    saved = np.load(path)
    for i in range(len(saved["names"])):
        yield saved.get(f"train{i}", saved["train0"]), saved[f"test{i}"], saved[f"label{i}"]


def _skab(folder):
    for path in sorted(folder.glob("*/[0-9]*.csv")):
        frame = pd.read_csv(path, sep=";", index_col="datetime")
        rows = frame.drop(columns=["anomaly", "changepoint"]).to_numpy()
        yield rows[:SKAB_TRAINING], rows[SKAB_TRAINING:], frame["anomaly"][SKAB_TRAINING:]


def _smd(folder):
    for saved in map(np.load, sorted(folder.glob("*.npz"))):
        yield saved["train"], saved["test"], saved["test_label"]


def load(data):
    """Each set's series, by its name."""
    sets = {path.stem: _archive(path) for path in sorted(data.glob("labelled/*.npz"))}
    sets |= {"smd": _smd(data / "smd"), "skab": _skab(data / "skab")}
    return {
        name: [
            Series(np.asarray(a, float), np.asarray(b, float), np.ravel(labels) > 0)
            for a, b, labels in found
        ]
        for name, found in sets.items()
    }


def spells(flags, gap):
    """Slices over the runs of flags, joined across gaps of up to this many rows."""
    rows = np.flatnonzero(flags)
    breaks = np.flatnonzero(np.diff(rows) > gap)
    firsts, lasts = np.r_[rows[:1], rows[breaks + 1]], np.r_[rows[breaks], rows[-1:]]
    return [slice(first, last + 1) for first, last in zip(firsts, lasts, strict=True)]


def f1(alarms, labels):
    return 2 * (alarms & labels).sum() / (alarms.sum() + labels.sum())


def unattended(severity, labels):
    """The figures of a detector that alarms above 1."""
    alarms = severity > 1
    near = [slice(max(spell.start - NEAR, 0), spell.stop + NEAR) for spell in spells(alarms, NEAR)]
    return {
        "AUC-PR": average_precision_score(labels, np.nan_to_num(severity)),
        "F1": f1(alarms, labels),
        "Faults found": np.mean([alarms[fault].any() for fault in spells(labels, 1)]),
        "False spells": 1000 * sum(not labels[rows].any() for rows in near) / (~labels).sum(),
        "Normal rows in alarm": alarms[~labels].mean(),
    }


def attended(monitor, test, labels):
    """The labels stand in for a person, who accepts a standing alarm that is no fault."""
    monitor, alarms, accepted_at = copy.deepcopy(monitor), np.zeros(len(test), bool), 0
    for start in range(0, len(test), LOOK_EVERY):
        now = start + LOOK_EVERY
        alarms[start:now] = monitor.process(test[start:now]).alarm
        lately = slice(now - PATIENCE, now)
        is_due = now - accepted_at >= PATIENCE and alarms[lately].mean() > 0.5
        if is_due and not labels[lately].any() and monitor.accept():
            accepted_at = now
    return {"F1, attended": f1(alarms, labels), "In alarm, attended": alarms[~labels].mean()}


def gross_faults(new_monitor, normal, seed):
    """Move a channel of held-out normal rows by twice its range, at once and in a ramp."""
    cut = max(400, len(normal) - min(len(normal) // 3, 3000))
    history, rest = normal[:cut], normal[cut:]
    span = np.ptp(history, axis=0)
    usable = np.flatnonzero((span > 0) & np.isfinite(normal).all(axis=0))
    if len(rest) < 200 or not len(usable):
        return
    fitted, random, start = new_monitor().fit(history), np.random.default_rng(seed), len(rest) // 4
    ramp = np.minimum(2 * np.arange(len(rest) - start) / (len(rest) - start), 1)
    for channel in random.choice(usable, min(4, len(usable)), replace=False):
        for kind, shape in ("Steps", 1), ("Ramps", ramp):
            rows, monitor = rest.copy(), copy.deepcopy(fitted)
            rows[start:, channel] += random.choice([-2, 2]) * span[channel] * shape
            alarms = monitor.process(rows).alarm[start + len(ramp) // 2 :]
            yield {
                f"{kind} that stand": alarms.mean() > 0.95,
                "Their channel is named": any(
                    f"x{channel}" in event.channels for event in monitor.open_events
                ),
            }
