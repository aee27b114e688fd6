"""The three passes of ``integer_gram`` over a block of rows: measure, round and multiply.

A word of 32 bits holds one column's entries from 4 rows as bytes, or from 2 rows as halves. AVX2
multiplies two vectors of those and adds neighbouring products, in one instruction: 32 or 16
products, where floats give 8.

Its sums of bytes have only 16 bits, and widening each would undo the gain. So they are added up
over a run of rows as they are. They may wrap on the way, since the scale is chosen for the total to
fit. One factor must be unsigned, so it carries a bias, which each run's sums start by taking off.
"""

from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

from llvmlite import ir

from eigenstream.kernels.native.assembly import (
    FLOAT,
    FLOATS,
    INDEX,
    LANES,
    WORD,
    WORDS,
    Code,
    Place,
    Value,
)

BLOCK = 1024  # rows that share their columns' scales: a panel of them fills half of the L1 cache
RUN = 64  # rows whose products of bytes are summed in 16 bits, half of them in each half-word
BIAS = 90  # the largest byte: two products of 180 and 90 just fit 16 bits
SLIVER = 4  # a tile has this many rows and LANES columns, in 8 of AVX2's 16 registers
UNROLL = 4

_BYTES, _HALVES, _EIGHT = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
_SIDES = range(8), range(8, 16)  # the two AVX2 vectors of a cache line


class _Rows(NamedTuple):
    """Contiguous rows of floats, and the origin from which they are measured."""

    start: Place
    length: Value
    width: Value
    origin: Place


class _Packed(NamedTuple):
    """A block of integers, whose columns are padded with zeros to whole vectors."""

    bits: int
    padded: Value
    #: Five rows: each column's step, its inverse, its dither, and two sums that take dithers off.
    terms: Place
    #: The words twice: in strips of LANES columns, and with any bias in strips of SLIVER.
    panels: Place
    slivers: Place
    #: What each run's sums of bytes start from.
    starts: Place


class _Columns:
    """LANES columns of the rows, as deviations from the origin. They are 0 past either end."""

    def __init__(self, code: Code, rows: _Rows, first: Value) -> None:
        self.code, self.start = code, rows.start + first
        self.length, self.width = rows.length, rows.width
        self.origin = (rows.origin + first).get(FLOATS)
        self.left = (rows.width - first).cast("trunc", WORD)

    def at(self, row: Value) -> Value:
        code, place = self.code, self.start + row * self.width
        (place + 2 * LANES).prefetch()
        count = (row < self.length).where(self.left, code.constant(WORD, 0))
        mask = code.constant(WORDS, list(range(LANES))) < count.spread()
        return place.get_some(mask, self.origin) - self.origin


def _larger(a: Value, b: Value) -> Value:
    return (b < a).where(a, b)


def measure(
    code: Code, rows: Place, length: Value, width: Value, padded: Value, origin: Place, out: Place
) -> None:
    """Gather four rows of ``out`` a block: sum, energy, largest square and loudest half-run."""
    zero = code.constant(FLOATS, 0)
    with code.loop(0, length, RUN) as run, code.loop(0, padded, LANES) as first:
        columns = _Columns(code, _Rows(rows, length, width, origin), first)
        total, peak, *halves = (code.variable(zero) for _ in range(4))
        with code.loop(run, run + RUN, 4) as row:
            values = [columns.at(row + i) for i in range(4)]
            squares = [value * value for value in values]
            total.add((values[0] + values[1]) + (values[2] + values[3]))
            peak.set(_larger(reduce(_larger, squares), peak.get()))
            halves[0].add(squares[0] + squares[1])
            halves[1].add(squares[2] + squares[3])
        sums, energies, peaks, loudest = (
            out + first + padded * (run // BLOCK * 4 + i) for i in range(4)
        )
        sums.add(total.get())
        energies.add(halves[0].get() + halves[1].get())
        peaks.set(_larger(peak.get(), peaks.get(FLOATS)))
        loudest.set(reduce(_larger, [halves[0].get(), halves[1].get(), loudest.get(FLOATS)]))


def add_products(
    code: Code,
    bits: int,
    rows: Place,
    length: Value,
    width: Value,
    padded: Value,
    origin: Place,
    dithers: Place,
    terms: Place,
    panels: Place,
    slivers: Place,
    starts: Place,
    out: Place,
    stride: Value,
) -> None:
    """Round each block of rows, and add its Gram matrix to the lower tiles of ``out``."""
    with code.loop(0, length, BLOCK) as first:
        left, most = length - first, code.constant(INDEX, BLOCK)
        block = _Rows(rows + first * width, (left < most).where(left, most), width, origin)
        packed = _Packed(bits, padded, terms + first // BLOCK * padded * 5, panels, slivers, starts)
        _pack(code, block, dithers + first, packed)
        _multiply(code, packed, block.length, out, stride)


def _pack(code: Code, rows: _Rows, dither: Place, packed: _Packed) -> None:
    """Round a block to integers q, and add Σq and Σ dither·q to the last two rows of its terms."""
    bits, padded, terms, panels, slivers, starts = packed
    per_word = 32 // bits
    depth = BLOCK // per_word
    with code.loop(0, rows.length, RUN) as run, code.loop(0, padded, LANES) as first:
        columns = _Columns(code, rows, first)
        inverse, phase = ((terms + first + padded * i).get(FLOATS) for i in (1, 2))
        total, dithered = (code.variable(code.constant(FLOATS, 0)) for _ in range(2))
        start = [code.variable(code.constant(_HALVES, 0)) for _ in _SIDES]
        with code.loop(run, run + RUN, per_word) as row:
            parts = []
            for i in range(per_word):
                noise = (dither + row + i).get(FLOAT).spread()
                exact = columns.at(row + i) * inverse + phase + noise
                whole = code.call(f"nearbyint.v{LANES}f32", FLOATS, exact)
                total.add(whole)
                dithered.add(whole * noise)
                parts.append((whole.cast("fptosi", WORDS) & (2**bits - 1)) << bits * i)
            words, step = reduce(or_, parts), row // per_word
            (panels + first * depth + step * LANES).set(words)
            if bits == 8:
                bias = code.constant(_BYTES, BIAS)
                for side, place in zip(_SIDES, start, strict=True):
                    place.set(place.get() - _products(code, 8, bias, words.lanes(side)))
                as_bytes = ir.VectorType(ir.IntType(8), 4 * LANES)
                words = (words.cast("bitcast", as_bytes) + BIAS).cast("bitcast", WORDS)
            for i in range(0, LANES, SLIVER):
                (slivers + (first + i) * depth + step * SLIVER).set(
                    words.lanes(range(i, i + SLIVER))
                )
        (terms + first + padded * 3).add(total.get())
        (terms + first + padded * 4).add(dithered.get())
        for side, place in zip(_SIDES, start, strict=True):
            (starts + first * (BLOCK // RUN) + run // RUN * LANES + side[0]).set(place.get())


def _products(code: Code, bits: int, left: Value, right: Value) -> Value:
    """The sums of neighbouring products, in twice as many bits. Bytes on the left are unsigned."""
    name, given, sums = (
        ("pmadd.ub.sw", _BYTES, _HALVES) if bits == 8 else ("pmadd.wd", _HALVES, _EIGHT)
    )
    return code.call(f"x86.avx2.{name}", sums, *(x.cast("bitcast", given) for x in (left, right)))


def _multiply(code: Code, packed: _Packed, length: Value, out: Place, stride: Value) -> None:
    """Add a block's Gram matrix to the tiles of ``out`` on and below its diagonal."""
    bits, padded, terms, panels, slivers, starts = packed
    depth = BLOCK * bits // 32
    with code.loop(0, padded, LANES) as column, code.loop(column, padded, SLIVER) as row:
        targets = [out + (row + i) * stride + column for i in range(SLIVER)]
        for target in targets:
            target.prefetch()
        operands = slivers + row * depth, panels + column * depth, starts + column * (BLOCK // RUN)
        tile = _tile(code, bits, length, *operands)
        for i, target in enumerate(targets):
            for side, sums in zip(_SIDES, tile[i], strict=True):
                # With dithers d and φ, Σ(qᵢ − φᵢ − d)(qⱼ − φⱼ − d) is Σqᵢqⱼ less the terms below.
                places = [terms + padded * term for term in (0, 2, 3, 4)]
                step_i, phase_i, a_i, b_i = ((x + row + i).get(FLOAT).spread(8) for x in places)
                floats = ir.VectorType(FLOAT, 8)
                step_j, phase_j, a_j, b_j = ((x + column + side[0]).get(floats) for x in places)
                dithers = a_i * phase_j + phase_i * a_j + (b_i + b_j)
                (target + side[0]).add((sums.cast("sitofp", floats) - dithers) * (step_i * step_j))


def _tile(
    code: Code, bits: int, length: Value, sliver: Place, panel: Place, starts: Place
) -> list[list[Value]]:
    """The products of a sliver's columns with a panel's, summed over the block in 32 bits."""
    per_word = 32 // bits
    totals = [[code.variable(code.constant(_EIGHT, 0)) for _ in _SIDES] for _ in range(SLIVER)]
    with code.loop(0, length, RUN) as run:
        sums = totals
        if bits == 8:
            first = [(starts + run // RUN * LANES + side[0]).get(_HALVES) for side in _SIDES]
            sums = [[code.variable(start) for start in first] for _ in range(SLIVER)]
        lefts, rights = sliver + run // per_word * SLIVER, panel + run // per_word * LANES
        with code.loop(0, RUN // per_word, UNROLL) as steps:
            for step in (steps + i for i in range(UNROLL)):
                right = [(rights + step * LANES + side[0]).get(_EIGHT) for side in _SIDES]
                for i in range(SLIVER):
                    left = (lefts + step * SLIVER + i).get(WORD).spread(8)
                    for place, vector in zip(sums[i], right, strict=True):
                        place.add(_products(code, bits, left, vector))
        if bits == 8:
            ones = code.constant(_HALVES, 1)
            for wide, narrow in zip(chain(*totals), chain(*sums), strict=True):
                wide.add(_products(code, 16, narrow.get(), ones))
    return [[place.get() for place in places] for places in totals]
