"""The six labelled sets that the monitor is measured on, and their protocol."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

SKAB_TRAINING = 400
FAULT_START = 160  # in Tennessee Eastman's test runs


class Series(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray


class Figures(NamedTuple):
    auc_pr: float
    f1: float
    false_alarms: float

    def __str__(self):
        return f"{self.auc_pr:.2f} / {self.f1:.2f} / {self.false_alarms:.1%}"


def _archive(path):
    saved = np.load(path)
    for i in range(len(saved["names"])):
        yield saved[f"train{i}"], saved[f"test{i}"], saved[f"label{i}"]


def _skab(folder):
    for path in sorted(folder.glob("*/[0-9]*.csv")):
        frame = pd.read_csv(path, sep=";", index_col="datetime")
        rows = frame.drop(columns=["anomaly", "changepoint"]).to_numpy()
        yield rows[:SKAB_TRAINING], rows[SKAB_TRAINING:], frame["anomaly"][SKAB_TRAINING:]


def _tennessee_eastman(folder):
    train = np.loadtxt(folder / "d00.dat").T
    for fault in range(22):
        test = np.loadtxt(folder / f"d{fault:02}_te.dat")
        yield train, test, (np.arange(len(test)) >= FAULT_START) * fault


def _smd(folder):
    for saved in map(np.load, sorted(folder.glob("*.npz"))):
        yield saved["train"], saved["test"], saved["test_label"]


def load(data):
    """Each set's series, by its name."""
    sets = {
        "BATADAL": _archive(data / "labelled/batadal.npz"),
        "GECCO": _archive(data / "labelled/gecco.npz"),
        "MSL": _archive(data / "labelled/msl.npz"),
        "SKAB": _skab(data / "skab"),
        "Tennessee Eastman": _tennessee_eastman(data / "tennessee_eastman"),
        "SMD": _smd(data / "smd"),
    }
    return {
        name: [
            Series(np.asarray(a, float), np.asarray(b, float), np.ravel(labels) > 0)
            for a, b, labels in found
        ]
        for name, found in sets.items()
    }


def f1(alarms, labels):
    return 2 * (alarms & labels).sum() / (alarms.sum() + labels.sum())


def figures(name, series, severities):
    """Means over the series with a fault. SKAB's F1, and false alarms, are pooled."""
    pairs = [(np.nan_to_num(s), one.labels) for s, one in zip(severities, series, strict=True)]
    faulty = [(severity, labels) for severity, labels in pairs if labels.any()]
    pooled, labels = map(np.concatenate, zip(*pairs, strict=True))
    return Figures(
        np.mean([average_precision_score(labels, severity) for severity, labels in faulty]),
        f1(pooled > 1, labels) if name == "SKAB" else np.mean([f1(s > 1, y) for s, y in faulty]),
        (pooled[~labels] > 1).mean(),
    )


def mean(all_figures):
    return Figures(*np.mean(list(all_figures), axis=0))
