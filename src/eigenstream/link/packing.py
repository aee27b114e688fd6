"""Write a message's bits into packets.

No message is kept as bytes. It is written anew for each packet, which takes the slices it holds.
"""

from eigenstream.kernels.language import (
    Real,
    RealVector,
    Vector,
    kernel,
    log,
    power,
    real,
    sqrt,
)
from eigenstream.kernels.passes import clear, dot
from eigenstream.kernels.state import State, scratch, setting
from eigenstream.link.wire import (
    CHECK_BYTES,
    CRC_START,
    KIND_BITS,
    LEVEL_BITS,
    LEVEL_OFFSET,
    LONGEST_RUN,
    NUMBER_BITS,
    SHIFT_BITS,
    WORD_BITS,
    checksum,
    holds,
    rice_shift,
    stir,
)

LEVELS_PER_NEPER = 5.7707801635558535  # 4/ln 2
SMALLEST = 1e-30  # of the sizes that have a level
LARGEST_CODE = 4194304.0  # 2²², which float32 holds exactly


class Packer(State):
    """The packet that is being written."""

    packet_size: int = setting()
    packet: RealVector = scratch("packet_size")  # a byte in each entry
    bit: int = scratch()  # where the next one goes
    first_bit: int = scratch()  # of a slice, after the packet's head
    index: int = scratch()  # of this packet, among its message's
    n_slices: int = scratch()
    slice_number: int = scratch()
    is_held: bool = scratch()  # whether this packet holds that slice
    is_hashing: bool = scratch()
    digest: int = scratch()  # the CRC of the message so far, if `is_hashing`


@kernel
def nearest(value: Real) -> Real:
    """The nearest whole number, within the range of a code."""
    size = int(min(abs(value), LARGEST_CODE) + 0.5)
    return size if value > 0 else -size


@kernel
def level_of(size: Real) -> Real:
    """A size in whole quarters of an octave."""
    return nearest(LEVELS_PER_NEPER * log(max(size, SMALLEST)))


@kernel
def size_of(level: Real) -> Real:
    """The size that a level stands for."""
    return power(2, 0.25 * level)


@kernel
def put_bits(packer: Packer, value: int, count: int) -> None:
    """Write a value's lowest bits, the most significant first."""
    end = 8 * (packer.packet_size - CHECK_BYTES)
    if not packer.is_held and not packer.is_hashing and packer.bit + count <= end:
        packer.bit += count
        return
    for place in range(count - 1, -1, -1):
        if packer.bit == end:
            packer.bit = packer.first_bit
            packer.slice_number += 1
            packer.is_held = holds(packer.index, packer.n_slices, packer.slice_number) > 0
        bit = (value >> place) & 1
        if packer.is_hashing:
            packer.digest = stir(packer.digest, bit)
        if packer.is_held and bit > 0:
            byte = packer.bit >> 3
            packer.packet[byte] = int(packer.packet[byte]) ^ (128 >> (packer.bit & 7))
        packer.bit += 1


@kernel
def begin_packet(packer: Packer, kind: int, number: int) -> None:
    """Start a packet's head."""
    clear(packer.packet)
    packer.bit = 0
    packer.is_held = True
    put_bits(packer, kind, KIND_BITS)
    put_bits(packer, number, NUMBER_BITS)


@kernel
def begin_message(packer: Packer, index: int, n_slices: int) -> None:
    """End the head. Of all that is written next, keep what packet `index` holds."""
    packer.first_bit = packer.bit
    packer.index = index
    packer.n_slices = n_slices
    packer.slice_number = 0
    packer.is_held = holds(index, n_slices, 0) > 0
    packer.digest = CRC_START


@kernel
def seal(packer: Packer, least: int, tag: int) -> int:
    """Drop the closing zeros, down to `least` bytes, add the check, and return the size."""
    size = least
    for i in range(least, packer.packet_size - CHECK_BYTES):
        if packer.packet[i] > 0:
            size = i + 1
    check = checksum(packer.packet, size) ^ tag
    for i in range(CHECK_BYTES):
        packer.packet[size + i] = (check >> (8 * (CHECK_BYTES - 1 - i))) & 255
    return size + CHECK_BYTES


@kernel
def put_level(packer: Packer, level: Real) -> None:
    put_bits(packer, int(level) + LEVEL_OFFSET, LEVEL_BITS)


@kernel
def put_code(packer: Packer, code: Real, shift: int) -> None:
    """Write a Rice code: 0, 1, −1, 2, ... are counted off, with all but `shift` bits in unary."""
    place = int(2 * code - 1) if code > 0 else int(-2 * code)
    run = place >> shift
    if run < LONGEST_RUN:
        put_bits(packer, (2 << run) - 2, run + 1)
        put_bits(packer, place, shift)
    else:
        put_bits(packer, (1 << LONGEST_RUN) - 1, LONGEST_RUN)
        put_bits(packer, place, WORD_BITS)


@kernel
def put_vector(packer: Packer, level: Real, codes: Vector) -> None:
    """Write a step's level, the shift that suits these multiples of it, and their codes."""
    shift = rice_shift(int(level_of(sqrt(real(dot(codes, codes)) / len(codes)))))
    put_level(packer, level)
    put_bits(packer, shift, SHIFT_BITS)
    for i in range(len(codes)):
        put_code(packer, codes[i], shift)
