"""What both ends of the link must agree on. ``docs/compression.md`` lays out the packets."""

from eigenstream.kernels.language import RealVector, kernel

# A packet's first four bits. Below N_STEPS they are the step of a window that fits one packet.
N_STEPS = 14
PART = 14  # of a longer window
PIECE = 15  # of a basis

KIND_BITS = 4
NUMBER_BITS = 12  # of a window's number; the rest of that is its epoch
PART_BITS = 8
PIECE_BITS = 16
WORD_BITS = 24  # an epoch, a hash, a check, or a code that is not shortened
TAG_BITS = 18  # of a window's check, which also say what basis and epoch it belongs to
N_SERIALS = 64  # a basis's name ends in a count, so this many in a row never share a tag
SIZE_BITS = 30
LEVEL_BITS = 11
LEVEL_OFFSET = 1024  # makes a level positive
SHIFT_BITS = 5
PACKET_SIZES = (20, 1024)  # from Bluetooth LE's smallest payload
CHECK_BYTES = 3
PART_HEAD_BYTES = 4
PIECE_HEAD_BYTES = 12
MOST_SLICES = 4095  # of a basis, which the decoder solves for in quadratic time

LONGEST_RUN = 16  # of ones in a Rice code; the value then follows in full
LARGEST_SHIFT = 22
CRC_START = 0xB704CE  # the CRC-24 of OpenPGP
CRC_POLYNOMIAL = 0x1864CFB
# It leaves the count alone, and no damage to one byte turns a tag into a nearby epoch's.
EPOCH_STRIDE = 257 * N_SERIALS
PRIME = 32749  # the largest below 2¹⁵, so that squares fit 31 bits


@kernel
def stir(crc: int, bit: int) -> int:
    """Add one bit to a CRC."""
    shifted = (crc ^ (bit << (WORD_BITS - 1))) << 1
    return shifted ^ CRC_POLYNOMIAL if shifted >> WORD_BITS > 0 else shifted


@kernel
def checksum(packet: RealVector, size: int) -> int:
    """The CRC of the first bytes."""
    crc = CRC_START
    for i in range(size):
        byte = int(packet[i])
        for place in range(7, -1, -1):
            crc = stir(crc, (byte >> place) & 1)
    return crc


@kernel
def tag_of(basis: int, epoch: int) -> int:
    """What a window's check differs from its CRC by."""
    return (basis + EPOCH_STRIDE * (epoch % (1 << NUMBER_BITS))) & ((1 << TAG_BITS) - 1)


@kernel
def holds(index: int, n_slices: int, number: int) -> int:
    """1 if a message's packet holds its slice of this number, and else 0.

    The first packets hold one slice each. Each later one is the exclusive-or of a random half of
    them, so that any few more than `n_slices` give the message. Repeated squaring draws that half;
    its small factors are arbitrary, but part of the format.
    """
    if index < n_slices:
        return 1 if number == index else 0
    mixed = (181 * index + 7) % PRIME
    mixed = (mixed * mixed + 331 * number) % PRIME
    mixed = (mixed * mixed + index) % PRIME
    return (((mixed * mixed) % PRIME) >> 3) & 1


@kernel
def rice_shift(level: int) -> int:
    """The plain bits in the shortest Rice code for a deviation of 2^(level/4) steps."""
    return min(max(level + 2, 0) // 4, LARGEST_SHIFT)
