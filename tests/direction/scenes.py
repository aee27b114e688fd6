"""Made-up waves. The geometry is worked out here again, from distances to a far point."""

import numpy as np

SQUARE = 0.02285 * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
RATE = 16000


def ring(count, radius):
    angles = 2 * np.pi * np.arange(count) / count
    return radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def extra_path(positions, azimuth, elevation=0):
    """How much farther than the origin each sensor is from a distant source, on a last axis."""
    points = np.reshape(positions, (len(positions), -1))
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    around, up = np.broadcast_arrays(np.radians(azimuth), np.radians(elevation))
    way = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1)
    return np.linalg.norm(1e7 * way[..., None, :] - points, axis=-1) - 1e7


def snapshots(positions, azimuth, elevation=0, count=300, snr=30, seed=0):
    """Unit-power sources at wavelength 1. Angles have shape (sources,) or (count, sources)."""
    rng = np.random.default_rng(seed)
    steering = np.exp(-2j * np.pi * extra_path(positions, azimuth, elevation))

    def gaussian(width):
        return rng.normal(size=(count, width, 2)) @ [1, 1j] / np.sqrt(2)

    clean = (gaussian(steering.shape[-2])[..., None] * steering).sum(axis=1)
    return clean + 10 ** (-snr / 20) * gaussian(len(positions))


def recording(positions, azimuth, elevation=0, seconds=2, snr=20, seed=0, signals=None, rate=RATE):
    """Sources in open air, each of white noise unless ``signals`` (sources, length) are given."""
    rng = np.random.default_rng(seed)
    length = int(seconds * rate)
    signals = rng.normal(size=(len(azimuth), length)) if signals is None else signals
    delays = extra_path(positions, azimuth, elevation) / 343
    shifts = np.exp(-2j * np.pi * np.fft.rfftfreq(length, 1 / rate)[:, None, None] * delays)
    clean = np.fft.irfft(np.einsum("sf,fsn->fn", np.fft.rfft(signals), shifts), length, axis=0)
    return 0.05 * (clean + 10 ** (-snr / 20) * rng.normal(size=clean.shape))


def gap(first, second):
    """The angle between two azimuths."""
    return np.abs((np.subtract(first, second) + 180) % 360 - 180)
