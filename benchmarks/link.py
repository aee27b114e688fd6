"""The radio link on a bearing record and an ECG, beside two compressors of whole files.

Sizes and errors do not depend on the machine.
"""

import argparse
from pathlib import Path

import numpy as np
import pcodec
from pysz import sz, szConfig, szErrorBoundMode
from scipy.io import loadmat

from benchmarks.publish import publish, table
from eigenstream import ISVD, StreamingPCA, export, link
from eigenstream.export.targets.emulator import measure
from eigenstream.windows import Windower

MEMORY = 0.9995
LOSS, TRIALS = 0.1, 10
TRAINING = 0.1  # the share of a record that a trained node has seen, and does not send


def error_of(found, X):
    return np.linalg.norm(found - X) / np.linalg.norm(X - X.mean(axis=0))


def over_link(model, X, window, error):
    encoder = link.Encoder(model, error, window=window, n_features=window * X.shape[1])
    packets, windows, decoder = encoder.encode(X), Windower(window).push(X), link.Decoder()
    found = np.array([w.values for packet in packets for w in decoder.receive(packet)])
    spread = np.linalg.norm(X - X.mean(axis=0))
    decoded = []
    for seed in range(TRIALS):
        decoder, arrives = link.Decoder(), np.random.default_rng(seed).random(len(packets)) >= LOSS
        decoded.append(sum(len(decoder.receive(packets[i])) for i in np.flatnonzero(arrives)))
    saving = 4 * windows.size / sum(map(len, packets))
    share = np.mean(decoded) / len(windows)
    return f"{np.linalg.norm(found - windows) / spread:.1%}", f"{saving:.1f}×", f"{share:.1%}"


def with_sz3(X, step):
    """The better of the whole table, and each signal alone."""
    config = szConfig()
    config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, step / 2
    tries = []
    for parts in ([X.T.squeeze().copy()], [signal.copy() for signal in X.T]):
        packed = [sz.compress(part, config)[0] for part in parts]
        found = [sz.decompress(p, np.float32, parts[0].shape)[0] for p in packed]
        tries.append((sum(map(len, packed)), np.reshape(found, X.T.shape).T))
    return min(tries, key=lambda attempt: attempt[0])


def with_pcodec(X, step):
    """It is lossless, so it is given the readings rounded to the step."""
    codes = np.round(X / step).astype(np.int32)
    config = pcodec.ChunkConfig(compression_level=12)
    packed = [pcodec.standalone.simple_compress(signal.copy(), config) for signal in codes.T]
    return sum(map(len, packed)), step * codes


def whole_file(compress, X, error):
    """The best saving within the error, over a fine grid of steps."""
    steps = error * X.std(axis=0).mean() * np.geomspace(2.5, 12, 60)
    tries = ((size, error_of(found, X)) for size, found in (compress(X, s) for s in steps))
    size, found = min(attempt for attempt in tries if attempt[1] <= error)
    return f"{found:.1%}", f"{X.nbytes / size:.1f}×", "no packets"


def compare(name, X, window, k, error):
    cut = int(TRAINING * len(X)) // window * window
    trained = StreamingPCA(k, forgetting_factor=MEMORY).fit(Windower(window).push(X[:cut]))
    fresh = ISVD(k, forgetting_factor=MEMORY, random_state=0, dtype=np.float32)
    rows = {
        "Link, trained on the first tenth": over_link(trained, X[cut:], window, error),
        "Link, from nothing": over_link(fresh, X, window, error),
        "SZ3, whole file": whole_file(with_sz3, X, error),
        "pcodec, whole file": whole_file(with_pcodec, X, error),
    }
    return [[name * (not i), label, *rest] for i, (label, rest) in enumerate(rows.items())]


def publish_cost(bearing):
    windows = Windower(64).push(bearing)
    model = StreamingPCA(24, forgetting_factor=MEMORY).fit(windows[:380])
    library = export.build(link.Encoder(model, 0.14, window=64))
    cost = measure(library, windows[380:880], "cortex-m4f", troubles=False)
    publish(
        "performance.md",
        "link-cost",
        f"On an emulated Cortex-M4F, the bearing's node takes {cost.mean_instructions:,} "
        f"instructions a window over its\nfirst 500, and {cost.worst_instructions:,} for one that "
        f"sends a basis. It needs {cost.ram_bytes / 1000:.1f} kB of RAM and "
        f"{cost.flash_bytes / 1000:.1f} kB of flash.",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds bearing/ and ecg/")
    data = parser.parse_args().data
    bearing = loadmat(data / "bearing/Normal_0.mat")["X097_DE_time"].astype(np.float32)
    ecg = np.load(data / "ecg/s0010_re.npz")["leads"].astype(np.float32)
    rows = compare("Bearing, windows of 64", bearing, 64, 24, 0.14)
    rows += compare("ECG, windows of 16 × 12 leads", ecg, 16, 32, 0.05)
    header = ["Record", "Method", "RMS error", "Saving", "Windows decoded at 10% loss"]
    publish("performance.md", "link", table(header, rows))
    publish_cost(bearing)
