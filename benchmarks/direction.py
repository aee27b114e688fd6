"""Direction finding: accuracy on recordings and in simulation, and speed beside pyroomacoustics."""

import argparse
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
import soundfile

from benchmarks.publish import best_time, publish, table
from eigenstream import HFRANS, ISVD, PAST, Oja, StreamingPCA
from eigenstream.direction import ESPRIT, MUSIC, WidebandMUSIC
from tests.direction.batch import batch_music
from tests.direction.scenes import RATE, SQUARE, gap, recording, ring, snapshots

RECORDINGS = {"azimuth-180.wav": [180], "azimuth-180-225.wav": [180, 225]}
FAR = {"azimuth-180-225-270.wav": [180, 225, 270]}
FRAME, FRAMES_PER_REPORT, FRAMES_PER_WINDOW = 512, 6, 60
LINE = 0.5 * np.arange(8)


def worst_error(found, truth):
    """The distance from the worst-served true source to its nearest bearing, for each time."""
    errors = gap(np.asarray(found)[..., None, :], np.asarray(truth)[:, None])
    return np.nan_to_num(errors, nan=180).min(axis=-1).max(axis=-1)


def listen(X, positions, n_sources, **keywords):
    finder = WidebandMUSIC(positions, RATE, n_sources, **keywords)
    return finder, finder.process(X)


def rival(X, positions, n_sources, frequencies, window=FRAMES_PER_WINDOW):
    """NormMUSIC on the same bins at the same times; with no window, once on the whole."""
    finder = pra.doa.NormMUSIC(positions.T, RATE, FRAME, num_src=n_sources)
    spectra = pra.transform.stft.analysis(X, FRAME, FRAME // 2, win=pra.hann(FRAME)).T
    bins, count = np.round(frequencies * FRAME / RATE), spectra.shape[2]
    found = []
    for end in range(FRAMES_PER_REPORT, count + 1, FRAMES_PER_REPORT) if window else [count]:
        start = max(end - window, 0) if window else 0
        finder.locate_sources(spectra[..., start:end], num_src=n_sources, freq_bins=bins)
        found.append(np.resize(np.degrees(finder.azimuth_recon), n_sources))
    return np.array(found)


def degrees(angles):
    return ", ".join(f"{angle:.1f}°" for angle in angles)


def recordings(folder):
    rows = []
    for name, truth in (RECORDINGS | FAR).items():
        X, _ = soundfile.read(folder / name)
        for turn in range(4):
            turned, expected = np.roll(X, turn, axis=1), (np.array(truth) + 90 * turn) % 360
            finder, reports = listen(turned, SQUARE, len(truth))
            found = finder.overall()
            order = gap(found.azimuth, expected[0]).argsort()
            assert worst_error(found.azimuth, expected) < (15 if name in FAR else 5)
            if turn:  # the other three only check the signs
                continue
            errors = gap(reports.azimuth[..., None], expected).min(axis=-1)
            (theirs,) = rival(turned, SQUARE, len(truth), finder.frequencies, window=None)
            figures = [expected, found.azimuth[order], found.elevation[order], [np.nanmax(errors)]]
            rows.append([name, *map(degrees, [*figures, np.sort(theirs)])])
    header = ["Recording", "True azimuth", "Found", "Elevation"]
    header += ["Worst single report", "NormMUSIC, azimuth only"]
    publish("performance.md", "recordings", table(header, rows))


def simulation(trials=100):
    still, grid = np.array([60.3, 100.7]), np.arange(50, 110, 0.01)
    moving = np.linspace([60, 120], [80, 100], 2000)
    common = {"center": False, "random_state": 0}
    finders = {
        "MUSIC, StreamingPCA": (MUSIC, lambda **more: StreamingPCA(2, center=False, **more)),
        "MUSIC, ISVD": (MUSIC, lambda **more: ISVD(2, **common, **more)),
        "MUSIC, PAST": (MUSIC, lambda **more: PAST(2, **common, **more)),
        "MUSIC, minor HFRANS, automatic step": (MUSIC, lambda **more: HFRANS(6, **common, **more)),
        "MUSIC, minor Oja, automatic step": (
            MUSIC,
            lambda **more: Oja(6, subspace="minor", **common, **more),
        ),
        "ESPRIT, PAST": (ESPRIT, lambda **more: PAST(2, **common, **more)),
    }

    def rms(found, truth):
        return np.sqrt(np.mean((np.sort(found) - truth) ** 2))

    stills = [snapshots(LINE, still, snr=10, count=200, seed=seed) for seed in range(trials)]
    stream = snapshots(LINE, moving, snr=10, count=len(moving))
    ends, weights = np.arange(200, 2001, 10), 0.95 ** (np.arange(200)[::-1, None] / 2)
    wide = np.arange(50, 130, 0.02)
    batch = (
        rms([batch_music(X, LINE, 2, grid) for X in stills], still),
        rms(
            [batch_music(weights * stream[e - 200 : e], LINE, 2, wide) for e in ends],
            moving[ends - 1],
        ),
    )
    rows = [["Batch MUSIC", *(f"{error:.3f}°" for error in batch)]]
    for name, (finder, tracker) in finders.items():
        found = [finder(tracker(), LINE, 1).follow(X, 200).azimuth[0] for X in stills]
        followed = finder(tracker(forgetting_factor=0.95), LINE, 1).follow(stream, 10).azimuth
        errors = rms(found, still), rms(followed[19:], moving[ends - 1])
        rows.append(
            [name, *(f"{e:.3f}° ({e / b:.2f}×)" for e, b in zip(errors, batch, strict=True))]
        )
    publish(
        "performance.md", "simulation", table(["Method", "Still sources", "Moving sources"], rows)
    )


def speed(folder):
    circle = ring(8, 0.05)
    jobs = [("4 microphones, 1 source", recording(SQUARE, [180], seconds=6), SQUARE, [180])]
    if folder:
        jobs = [
            (name, soundfile.read(folder / name)[0], SQUARE, t) for name, t in RECORDINGS.items()
        ]
    jobs.append(
        ("8 microphones, 2 sources", recording(circle, [40, 130], seconds=6), circle, [40, 130])
    )
    rows = [race(*job) for job in jobs]
    header = ["Input", "pyroomacoustics", "eigenstream", "With elevation too"]
    header += ["Median errors"]
    publish("performance.md", "direction", f"{table(header, rows)}\n\n{snapshot_speed()}")


def race(name, X, positions, truth):
    k = len(truth)
    finder, reports = listen(X, positions, k, elevation=False)
    found = rival(X, positions, k, finder.frequencies)
    errors = [np.median(worst_error(azimuth, truth)) for azimuth in (reports.azimuth, found)]
    assert errors[0] < 5
    theirs = best_time(lambda: rival(X, positions, k, finder.frequencies), 2)
    whole = best_time(lambda: listen(X, positions, k, elevation=False), 5)
    raised = best_time(lambda: listen(X, positions, k, elevation=True))
    ours = [f"{1e3 * t:.0f} ms ({theirs / t:.1f}×)" for t in (whole, raised)]
    return [name, f"{1e3 * theirs:.0f} ms", *ours, degrees(errors)]


def snapshot_speed():
    X = snapshots(LINE, [60, 100], snr=10, count=5000)
    rows = []
    for kind in (MUSIC, ESPRIT):
        finder = kind(PAST(2, forgetting_factor=0.99, center=False), LINE, 1)
        assert worst_error(finder.follow(X).azimuth[-1], [60, 100]) < 1
        bulk = best_time(lambda f=finder: f.follow(X)) / len(X)
        single = best_time(lambda f=finder: [f.update(x) for x in X[:500]]) / 500
        rows.append([kind.__name__, f"{1e6 * bulk:.1f} µs", f"{1e6 * single:.0f} µs"])
    header = ["A snapshot of 8 sensors, 2 sources, PAST", "`follow`", "`update`"]
    return table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds microphones/")
    data = parser.parse_args().data
    if data:
        recordings(data / "microphones")
    simulation()
    speed(data and data / "microphones")
