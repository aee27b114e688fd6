"""A window's power in bands, for a device. On a host, ``windows.band_levels`` uses NumPy's FFT.

The transform is Hartley's, H[k] = Σ x[t]·(cos + sin)(2πkt/N), which is real and works in place.
Bin k of the power spectrum is in proportion to H[k]² + H[N − k]². N is a power of 2, from 8.
``sines`` holds sin(2πt/N) for t up to N/4, which gives the twiddle factors and the taper.
"""

from eigenstream.kernels.language import Real, RealMatrix, RealVector, kernel, log, rounded
from eigenstream.kernels.state import State
from eigenstream.windows import DYNAMIC_RANGE, LEAK, NARROW_BINS, SILENCE

MOST_BITS = 30  # of an index
TAPER_POWER = 11 / 16  # the taper's mean square
DECIBELS = 4.342944819032518  # in one unit of a power's natural logarithm
ROOT_HALF = 0.5**0.5


@kernel
def mean_of(readings: RealVector) -> Real:
    """The mean, taken from the first reading, so that it is exact for a constant signal."""
    total = 0.0
    for t in range(len(readings)):
        total += rounded(readings[t] - readings[0])
    return rounded(readings[0] + total / len(readings))


@kernel
def start_hartley(readings: RealVector, sines: RealVector, out: RealVector) -> None:
    """Centre and taper the readings, and transform them in fours, in bit-reversed order."""
    quarter = len(readings) // 4
    mean = mean_of(readings)
    place = 0
    for t in range(quarter):
        rise = sines[t] * sines[t]
        first = rise * rounded(readings[t] - mean)
        second = rounded(readings[t + quarter] - mean)
        third = rounded(readings[t + 2 * quarter] - mean)
        fourth = (1 - rise) * rounded(readings[t + 3 * quarter] - mean)
        out[place] = first + third + (second + fourth)
        out[place + 1] = first - third + (second - fourth)
        out[place + 2] = first + third - (second + fourth)
        out[place + 3] = first - third - (second - fourth)
        bit = 2 * quarter
        for _ in range(MOST_BITS):  # count, with the carry going downwards
            place ^= bit
            if place & bit > 0:
                break
            bit >>= 1


@kernel
def join_hartley(values: RealVector, sines: RealVector, half: int, n_pairs: int) -> None:
    """Join pairs of transforms of length ``half``: of the even readings, and of the odd ones."""
    for pair in range(n_pairs):  # bins 0 and half/2 need no product
        low = 2 * half * pair
        high = low + (half >> 1)
        odd_low = values[low + half]
        odd_high = values[high + half]
        even_low = values[low]
        even_high = values[high]
        values[low] = even_low + odd_low
        values[low + half] = even_low - odd_low
        values[high] = even_high + odd_high
        values[high + half] = even_high - odd_high
    for k in range(1, half >> 1):
        sine = sines[k * n_pairs]
        cosine = sines[len(sines) - 1 - k * n_pairs]
        low = k
        high = half - k
        for _ in range(n_pairs):
            even_low = values[low]
            even_high = values[high]
            odd_low = cosine * values[low + half] + sine * values[high + half]
            odd_high = sine * values[low + half] - cosine * values[high + half]
            values[low] = even_low + odd_low
            values[low + half] = even_low - odd_low
            values[high] = even_high + odd_high
            values[high + half] = even_high - odd_high
            low += 2 * half
            high += 2 * half


@kernel
def sum_bands(hartley: RealVector, edges: RealVector, levels: RealVector) -> None:
    """Write each band's share of the variance, in decibels. A gap spreads to them all."""
    n = len(hartley)
    hartley[n // 2] *= ROOT_HALF  # it is its own twin
    total = 0.0
    for band in range(len(levels)):
        power = 0.0
        for k in range(int(edges[band]), int(edges[band + 1])):
            power += hartley[k] * hartley[k] + hartley[n - k] * hartley[n - k]
        levels[band] = power * (1 / TAPER_POWER / n / n)
        total += levels[band]
    last_but_one = levels[max(len(levels) - 2, 0)]
    for band in range(len(levels)):
        if edges[band + 1] - edges[band] <= NARROW_BINS:  # or noise that cancels would dip far
            levels[band] += LEAK * (levels[band + 1] if band + 1 < len(levels) else last_but_one)
        levels[band] = DECIBELS * log(levels[band] + DYNAMIC_RANGE * total + SILENCE)


@kernel
def write_bands(
    state: State,
    windows: RealMatrix,
    sines: RealVector,
    edges: RealVector,
    work: RealVector,
    levels: RealMatrix,
) -> None:
    """Turn each signal's window into its bands. Every entry point takes a model's state."""
    for signal in range(len(windows)):
        start_hartley(windows[signal], sines, work)
        for stage in range(2, MOST_BITS):
            n_pairs = len(work) >> (stage + 1)
            if n_pairs == 0:
                break
            join_hartley(work, sines, 1 << stage, n_pairs)
        sum_bands(work, edges, levels[signal])
