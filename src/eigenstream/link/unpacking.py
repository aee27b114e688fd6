"""Read what ``packing`` and ``sender`` write: bits, the pieces of a basis, and windows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eigenstream.link import wire


class Bits:
    """Reads bytes, which go on as zeros since a packet's closing zeros are not sent."""

    def __init__(self, data: bytes) -> None:
        self._text = format(int.from_bytes(data), f"0{8 * len(data)}b")
        self._place = 0

    def take(self, count: int) -> int:
        start, self._place = self._place, self._place + count
        return int("0" + self._text[start : self._place].ljust(count, "0"), 2)

    def level(self) -> int:
        return self.take(wire.LEVEL_BITS) - wire.LEVEL_OFFSET

    def code(self, shift: int) -> int:
        ahead = self._text[self._place : self._place + wire.LONGEST_RUN]
        run = len(ahead) - len(ahead.lstrip("1"))
        if run < wire.LONGEST_RUN:
            self._place += run + 1
            place = run << shift | self.take(shift)
        else:
            self._place += run
            place = self.take(wire.WORD_BITS)
        return (place + 1) // 2 if place % 2 else -place // 2

    def vector(self, n: int) -> NDArray[Any]:
        level, shift = self.level(), self.take(wire.SHIFT_BITS)
        return 2 ** (level / 4) * np.array([self.code(shift) for _ in range(n)], float)


class Pieces:
    """Solves for a message's slices, by Gaussian elimination over GF(2)."""

    def __init__(self, n_slices: int, size: int) -> None:
        if not 0 < n_slices <= wire.MOST_SLICES or size < 1:
            raise ValueError(f"The packet claims a basis in {n_slices} pieces of {size} bytes.")
        self._n_slices, self._size = n_slices, size
        # An equation has a bit for each slice, above their exclusive-or. Its key is its top bit.
        self._equations: dict[int, int] = {}

    def add(self, index: int, n_slices: int, content: bytes) -> bytes | None:
        """Take a piece, and return the message if it is now whole."""
        if (n_slices, len(content)) != (self._n_slices, self._size):
            raise ValueError("The packet's size differs from the other pieces of its basis.")
        width, equations = 8 * self._size, self._equations
        held = sum(wire.holds(index, n_slices, number) << number for number in range(n_slices))
        equation = held << width | int.from_bytes(content)
        while (top := equation.bit_length() - 1 - width) in equations:
            equation ^= equations[top]
        if top >= 0:
            equations[top] = equation
        if len(equations) < n_slices:
            return None
        for number in range(n_slices):
            while (lower := (equations[number] >> width ^ 1 << number).bit_length()) > 0:
                equations[number] ^= equations[lower - 1]
        solved = (equations[number] % (1 << width) for number in range(n_slices))
        return b"".join(value.to_bytes(self._size) for value in solved)


@dataclass
class Basis:
    """All that is needed to decode windows."""

    boot: int
    window: int
    hop: int
    body_size: int  # of the largest packet, without its check
    mean: NDArray[Any]
    scales: NDArray[Any]
    rows: NDArray[Any]
    steps: list[float]  # for each step code
    shifts: list[list[int]]  # and for each score

    @classmethod
    def read(cls, message: bytes, body_size: int) -> Self:
        bits = Bits(message)
        boot, n, rank, window = map(bits.take, (wire.WORD_BITS, *[wire.PIECE_BITS] * 3))
        hop, finest = bits.take(wire.SIZE_BITS), bits.level()
        if not (n and window and hop) or n % window or (rank + 1) * n > 8 * len(message):
            raise ValueError(f"The packets claim a basis of {rank} by {n}, which they do not hold.")
        scales = (
            2 ** (np.array([bits.level() for _ in range(n)]) / 4) if bits.take(1) else np.ones(n)
        )
        mean, deviations, rows = bits.vector(n), [], np.empty((rank, n))
        for row in rows:
            deviations.append(bits.level())
            row[:] = bits.vector(n)
        levels = range(finest, finest + wire.N_STEPS)
        shifts = [[wire.rice_shift(size - level) for size in deviations] for level in levels]
        steps = [2 ** (level / 4) for level in levels]
        return cls(boot, window, hop, body_size, mean, scales, rows, steps, shifts)

    def decode_short(self, bits: Bits, step_code: int) -> NDArray[Any]:
        """A window from its scores."""
        codes = np.array([bits.code(shift) for shift in self.shifts[step_code]], float)
        return (self.steps[step_code] * codes @ self.rows + self.mean) * self.scales

    def decode_long(self, bits: Bits) -> tuple[NDArray[Any], bool]:
        """A window that came in parts, and whether it is flagged."""
        step_code, is_flagged, is_full = map(bits.take, (wire.KIND_BITS, 1, 1))
        if step_code >= wire.N_STEPS:
            raise ValueError(f"The packet claims step {step_code}, of {wire.N_STEPS}.")
        values = self.decode_short(bits, step_code)
        if is_full:
            values += bits.vector(len(values)) * self.scales
        return values, bool(is_flagged)
