"""The three passes of ``integer_gram`` over a block of rows: measure, round and multiply.

A word of 32 bits holds one column's entries from 4 rows as bytes, or from 2 rows as halves. VNNI
multiplies two vectors of those and adds each word's products to its sum, in one instruction: four
or two times the products that floats give. One factor of bytes must be unsigned, so it carries a
bias, which is taken off the sums.

AVX2 alone sums products of bytes in 16 bits, and widening each would undo the gain. So they are
added up over a run of rows as they are. They may wrap on the way, since the scale is chosen for the
total to fit.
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
RUN = 64  # rows whose products of bytes AVX2 sums in 16 bits, half of them in each half-word
UNROLL = 4
N_TERMS = 6


class Instructions(NamedTuple):
    """Those that multiply: how many words a vector has, and whether VNNI sums their products."""

    words: int
    has_vnni: bool

    @property
    def bias(self) -> int:
        """The largest byte. Without VNNI, two products of 180 and 90 just fit 16 bits."""
        return 127 if self.has_vnni else 90

    @property
    def sliver(self) -> int:
        """A tile has this many rows and LANES columns, whose sums fill half of the registers."""
        return 16 if self.words == LANES else 4

    @property
    def sides(self) -> list[range]:
        """The vectors of a cache line."""
        return [range(first, first + self.words) for first in range(0, LANES, self.words)]

    def vector(self, bits: int) -> ir.VectorType:
        return ir.VectorType(ir.IntType(bits), self.words * 32 // bits)


#: The quickest first, each with the features that it needs.
INSTRUCTIONS = {
    Instructions(16, True): ("avx512vnni", "avx512bw"),
    Instructions(8, True): ("avxvnni", "fma"),
    Instructions(8, False): ("avx2", "fma"),
}


class _Rows(NamedTuple):
    """Contiguous rows of floats, and the origin from which they are measured."""

    start: Place
    length: Value
    width: Value
    origin: Place


class _Packed(NamedTuple):
    """A block of integers, whose columns are padded with zeros to whole vectors."""

    instructions: Instructions
    bits: int
    padded: Value
    #: Rows of each column's step, its inverse and its dither, and of three sums: two that take the
    #: dithers off, and one that takes off the bias.
    terms: Place
    #: The words twice: in strips of LANES columns, and with any bias in slivers.
    panels: Place
    slivers: Place
    #: What each run's sums start from, where they have 16 bits.
    starts: Place

    @property
    def has_narrow_sums(self) -> bool:
        return self.bits == 8 and not self.instructions.has_vnni


class _Columns:
    """LANES columns of the rows, as deviations from the origin. They are 0 past either end."""

    def __init__(self, code: Code, rows: _Rows, first: Value) -> None:
        self.code, self.start = code, rows.start + first
        self.length, self.width = rows.length, rows.width
        self.origin = (rows.origin + first).get(FLOATS)
        self.left = (rows.width - first).cast("trunc", WORD)

    def at(self, row: Value) -> Value:
        code, place = self.code, self.start + row * self.width
        (place + self.width * RUN).prefetch()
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
    instructions: Instructions,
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
        own_terms = terms + first // BLOCK * padded * N_TERMS
        packed = _Packed(instructions, bits, padded, own_terms, panels, slivers, starts)
        _pack(code, block, dithers + first, packed)
        _multiply(code, packed, block.length, out, stride)


def _pack(code: Code, rows: _Rows, dither: Place, packed: _Packed) -> None:
    """Round a block to integers q, and add Σq, Σ dither·q and Σ bias·q to its terms' sums."""
    instructions, bits, padded, terms, panels, slivers, starts = packed
    per_word, sliver = 32 // bits, instructions.sliver
    depth = BLOCK // per_word
    narrow_sides = instructions.sides if packed.has_narrow_sums else []
    with code.loop(0, rows.length, RUN) as run, code.loop(0, padded, LANES) as first:
        columns = _Columns(code, rows, first)
        inverse, phase = ((terms + first + padded * i).get(FLOATS) for i in (1, 2))
        total, dithered = (code.variable(code.constant(FLOATS, 0)) for _ in range(2))
        of_bias = [code.variable(code.constant(instructions.vector(16), 0)) for _ in narrow_sides]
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
            for side, sums in zip(narrow_sides, of_bias, strict=True):
                bias = code.constant(instructions.vector(8), instructions.bias)
                _add_products(instructions, 8, sums, bias, words.lanes(side))
            if bits == 8:
                as_bytes = words.cast("bitcast", ir.VectorType(ir.IntType(8), 4 * LANES))
                words = (as_bytes + instructions.bias).cast("bitcast", WORDS)
            for i in range(0, LANES, sliver):
                place = slivers + (first + i) * depth + step * sliver
                place.set(words.lanes(range(i, i + sliver)))
        (terms + first + padded * 3).add(total.get())
        (terms + first + padded * 4).add(dithered.get())
        if bits == 8 and instructions.has_vnni:
            (terms + first + padded * 5).add(total.get() * instructions.bias)
        for side, sums in zip(narrow_sides, of_bias, strict=True):
            (starts + first * (BLOCK // RUN) + run // RUN * LANES + side[0]).set(sums.get() * -1)


def _add_products(
    instructions: Instructions, bits: int, sums: Place, left: Value, right: Value
) -> None:
    """Add the products of neighbouring entries to their sums. Bytes on the left are unsigned."""
    factors = [factor.cast("bitcast", instructions.vector(bits)) for factor in (left, right)]
    if instructions.has_vnni:
        name = f"x86.avx512.vpdp{'bu' if bits == 8 else 'ws'}sd.{32 * instructions.words}"
        sums.set(sums.code.call(name, instructions.vector(32), sums.get(), *factors))
    else:
        name = f"x86.avx2.pmadd.{'ub.sw' if bits == 8 else 'wd'}"
        sums.add(sums.code.call(name, instructions.vector(2 * bits), *factors))


def _multiply(code: Code, packed: _Packed, length: Value, out: Place, stride: Value) -> None:
    """Add a block's Gram matrix to the tiles of ``out`` on and below its diagonal."""
    instructions, bits, padded, terms, panels, slivers, starts = packed
    depth, words, sliver = BLOCK * bits // 32, instructions.words, instructions.sliver
    floats = ir.VectorType(FLOAT, words)
    with code.loop(0, padded, LANES) as column, code.loop(column, padded, sliver) as row:
        targets = [out + (row + i) * stride + column for i in range(sliver)]
        for target in targets:
            target.prefetch()
        operands = slivers + row * depth, panels + column * depth, starts + column * (BLOCK // RUN)
        tile = _tile(code, packed, length, *operands)
        places = [terms + padded * term for term in (0, 2, 3, 4, 5)]
        for side, sums in zip(instructions.sides, zip(*tile, strict=True), strict=True):
            step_j, phase_j, a_j, b_j, bias = ((x + column + side[0]).get(floats) for x in places)
            for i, target in enumerate(targets):
                # With dithers d and φ, Σ(qᵢ − φᵢ − d)(qⱼ − φⱼ − d) is Σqᵢqⱼ less the terms below.
                step_i, phase_i, a_i, b_i = (
                    (x + row + i).get(FLOAT).spread(words) for x in places[:4]
                )
                dithers = a_i * phase_j + phase_i * a_j + (b_i + b_j)
                product = sums[i].cast("sitofp", floats) - bias - dithers
                (target + side[0]).add(product * (step_i * step_j))


def _tile(
    code: Code, packed: _Packed, length: Value, sliver: Place, panel: Place, starts: Place
) -> list[list[Value]]:
    """The products of a sliver's columns with a panel's, summed over the block in 32 bits."""
    instructions, per_word = packed.instructions, 32 // packed.bits
    halves, words = instructions.vector(16), instructions.vector(32)
    sides, height = instructions.sides, instructions.sliver
    totals = [[code.variable(code.constant(words, 0)) for _ in sides] for _ in range(height)]
    with code.loop(0, length, RUN) as run:
        sums = totals
        if packed.has_narrow_sums:
            first = [(starts + run // RUN * LANES + side[0]).get(halves) for side in sides]
            sums = [[code.variable(start) for start in first] for _ in range(height)]
        lefts, rights = sliver + run // per_word * height, panel + run // per_word * LANES
        with code.loop(0, RUN // per_word, UNROLL) as steps:
            for step in (steps + i for i in range(UNROLL)):
                right = [(rights + step * LANES + side[0]).get(words) for side in sides]
                for i in range(height):
                    left = (lefts + step * height + i).get(WORD).spread(instructions.words)
                    for place, vector in zip(sums[i], right, strict=True):
                        _add_products(instructions, packed.bits, place, left, vector)
        if packed.has_narrow_sums:
            for wide, narrow in zip(chain(*totals), chain(*sums), strict=True):
                _add_products(instructions, 16, wide, narrow.get(), code.constant(halves, 1))
    return [[place.get() for place in places] for places in totals]
