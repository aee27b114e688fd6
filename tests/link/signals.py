import numpy as np

from eigenstream import StreamingPCA, link

WINDOW, ERROR = 32, 0.1


def vibration(n_windows, speed=1.0, seed=0):
    """A made-up machine: four tones and a little noise."""
    times = np.arange(WINDOW * n_windows)
    hum = np.sin(2 * np.pi * np.outer(times, speed * np.array([0.013, 0.087, 0.176, 0.29])))
    noise = 0.05 * np.random.default_rng(seed).standard_normal(len(times))
    return (hum.sum(axis=1) + noise).astype(np.float32)


def node(**options):
    model = StreamingPCA(12, forgetting_factor=0.998).fit(vibration(200).reshape(-1, WINDOW))
    return link.Encoder(model, **{"error": ERROR, "window": WINDOW} | options)


def receive(packets):
    decoder = link.Decoder()
    return decoder, [window for packet in packets for window in decoder.receive(packet)]


def errors(windows, signal):
    """Each window's RMS error, over the signal's RMS."""
    truth = signal.reshape(-1, WINDOW)
    return np.array([np.std(w.values - truth[w.number]) for w in windows]) / np.nanstd(signal)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))
