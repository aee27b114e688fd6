"""The encoder's kernels: learn each window, quantise it, and send a new basis when that pays.

All scores share one step, which is the best choice for a given error (reverse water-filling), and
Rice codes give each the bits that its variance deserves. The step follows a running credit of
error, so the mean error stays within the allowance whatever the signal does.
"""

from eigenstream.kernels.driver import ACCEPTED, NOT_FINITE, learn
from eigenstream.kernels.language import (
    MIN_ENERGY,
    Counter,
    Matrix,
    Real,
    RealVector,
    Vector,
    abs2,
    kernel,
    log,
    real,
    sqrt,
)
from eigenstream.kernels.moments import squared_scale
from eigenstream.kernels.passes import blend, dot, multiply, project
from eigenstream.kernels.rules.isvd import Isvd
from eigenstream.kernels.state import State, scratch, setting
from eigenstream.link.packing import (
    LARGEST_CODE,
    Packer,
    begin_message,
    begin_packet,
    level_of,
    nearest,
    put_bits,
    put_code,
    put_level,
    put_vector,
    seal,
    size_of,
)
from eigenstream.link.wire import (
    CHECK_BYTES,
    CRC_START,
    KIND_BITS,
    LONGEST_RUN,
    N_SERIALS,
    N_STEPS,
    NUMBER_BITS,
    PART,
    PART_BITS,
    PART_HEAD_BYTES,
    PIECE,
    PIECE_BITS,
    SIZE_BITS,
    WORD_BITS,
    rice_shift,
    stir,
    tag_of,
)

FLAGGED = 1  # the status of a window that the basis cannot describe

ENERGY_MEMORY = 1024  # the most windows over which the signal's energy is averaged
MOST_GROWTH = 32  # no window counts for more than this many usual ones
LARGEST_READING = 1e15  # once centred and scaled, so that sums of squares fit float32
FLAG_RATIO = 3  # a window's energy outside the basis, over the allowed or the expected one
CREDIT_PER_STEP = 2  # allowances that must be in hand for each coarser step
WEAKEST_ROW = 1.5  # a row is sent if its variance is this many times a k-th of the allowance
BASIS_PRECISION = 0.4  # a row's rounding then adds this share of the error that its score's does
FULL_PRECISION = 3  # squared step of a residual, over the allowance a channel: a quarter is used
FINEST_RESIDUAL = 2e-10  # squared step over its mean square, which is about 20 bits a reading
STEP_PER_ERROR = 12  # a squared step, over the mean squared error of rounding to it
BITS_PER_NAT = 1.442695  # 1/ln 2
USUAL_REGRET = 1.5  # bits a window that a new basis would lose too, to its rounding and its age
SPARE_PIECES = 6  # besides a quarter more than a basis has slices, which covers 10% loss


class Codebook(State):
    """The basis as it was sent."""

    digest: int = scratch()  # its name: a hash of it, which ends in a count of the bases
    n_slices: int = scratch()  # 0 until one has been sent
    rank: int = scratch()
    finest: Real = scratch()  # the level of the finest step for scores
    outside: Real = scratch()  # the mean energy that it was expected to miss
    least_error: Real = scratch()  # that the mean's precision allows
    scales: RealVector = scratch("n")
    mean_level: Real = scratch()
    mean: Vector = scratch("n")  # in steps of that level
    deviations: RealVector = scratch("k")  # the scores' levels
    row_levels: RealVector = scratch("k")
    row_steps: RealVector = scratch("k")
    rows: Matrix = scratch("k", "n")  # in those steps


class Sender(Isvd):
    """An incremental SVD, and a link. The link's fields last until a reboot, and are not saved."""

    error_share: Real = setting()  # the mean squared error allowed, over the signal's energy
    repeat_every: int = setting()  # windows between further pieces of the basis
    window: int = setting()
    hop: int = setting()
    packer: Packer = scratch()
    sent: Codebook = scratch()
    boot: int = scratch()  # a hash of the first window
    n_windows: Counter = scratch()
    usual_energy: Real = scratch()
    credit: Real = scratch()  # allowances of error that earlier windows left unused
    regret: Real = scratch()  # bits that a new basis would have saved
    pieces_due: int = scratch()
    next_piece: int = scratch()
    step_code: int = scratch()
    is_flagged: bool = scratch()
    is_full: bool = scratch()  # the residual is sent too
    is_short: bool = scratch()  # the window fits one plain packet
    n_parts: int = scratch()
    next_part: int = scratch()
    codes: Vector = scratch("k")
    rest_level: Real = scratch()
    rest: Vector = scratch("n")  # what the scores leave; in a full window, in steps of that level


@kernel
def allowance(state: Sender) -> Real:
    """The squared error allowed in a window."""
    return max(state.error_share * state.usual_energy, state.sent.least_error)


@kernel
def variance_of(state: Sender, j: int) -> Real:
    """The variance along the tracker's row j."""
    return max(state.energies[j], 0) / max(state.variances.weight.value, 1)


@kernel
def count_useful(state: Sender, allowed: Real) -> int:
    """The number of the tracker's rows that are worth their bits."""
    rank = 0
    for j in range(len(state.codes)):
        if variance_of(state, j) * len(state.codes) > WEAKEST_ROW * allowed:
            rank = j + 1
    return rank


@kernel
def finest_level(allowed: Real, rank: int) -> Real:
    """The first of a range of steps, in whose middle rounding takes half of the allowance."""
    squared_step = STEP_PER_ERROR * 0.5 * allowed / max(rank, 1)
    return level_of(sqrt(squared_step)) - N_STEPS // 2


@kernel
def quantise(vector: Vector, step: Real) -> None:
    for i in range(len(vector)):
        vector[i] = nearest(vector[i] / step)


@kernel
def write_piece(state: Sender) -> None:
    """Write the packet that is the basis's next piece."""
    packer = state.packer
    sent = state.sent
    begin_packet(packer, PIECE, int((state.n_windows - 1) % (1 << NUMBER_BITS)))
    put_bits(packer, epoch_of(state), WORD_BITS)
    put_bits(packer, sent.digest, WORD_BITS)
    put_bits(packer, state.next_piece, PIECE_BITS)
    put_bits(packer, sent.n_slices, PIECE_BITS)
    begin_message(packer, state.next_piece, sent.n_slices)
    put_bits(packer, state.boot, WORD_BITS)
    put_bits(packer, len(sent.mean), PIECE_BITS)
    put_bits(packer, sent.rank, PIECE_BITS)
    put_bits(packer, state.window, PIECE_BITS)
    put_bits(packer, state.hop, SIZE_BITS)
    put_level(packer, sent.finest)
    put_bits(packer, 1 if state.moments.standardize else 0, 1)
    if state.moments.standardize:
        for i in range(len(sent.scales)):
            put_level(packer, level_of(sent.scales[i]))
    put_vector(packer, sent.mean_level, sent.mean)
    for j in range(sent.rank):
        put_level(packer, sent.deviations[j])
        put_vector(packer, sent.row_levels[j], sent.rows[j])


@kernel
def epoch_of(state: Sender) -> int:
    """The high bits of the last window's number."""
    return int(((state.n_windows - 1) // (1 << NUMBER_BITS)) % (1 << WORD_BITS))


@kernel
def publish(state: Sender) -> None:
    """Round the tracker's basis as it is now, and start to send it."""
    sent = state.sent
    if sent.n_slices == 0 or state.moments.standardize:  # the energy's units are new
        state.usual_energy = state.variances.energy.value
    largest = 0.0
    for i in range(len(sent.mean)):
        sent.scales[i] = 1
        if state.moments.standardize:
            sent.scales[i] = size_of(level_of(sqrt(squared_scale(state.moments, i, 0))))
        sent.mean[i] = state.moments.mean[i] / sent.scales[i] if state.moments.center else 0
        largest = max(largest, abs(sent.mean[i]))
    step = BASIS_PRECISION * sqrt(state.error_share * state.usual_energy / len(sent.mean))
    sent.mean_level = level_of(max(step, 2 * largest / LARGEST_CODE))
    quantise(sent.mean, size_of(sent.mean_level))
    sent.least_error = len(sent.mean) * abs2(2 * largest / LARGEST_CODE) + MIN_ENERGY

    allowed = allowance(state)
    sent.rank = count_useful(state, allowed)
    sent.finest = finest_level(allowed, sent.rank)
    sent.outside = state.variances.residual.value
    step = size_of(sent.finest + N_STEPS // 2)
    for j in range(sent.rank):
        deviation = sqrt(variance_of(state, j))
        sent.deviations[j] = level_of(deviation)
        row_step = BASIS_PRECISION * sqrt(abs2(min(step / deviation, 1)) / len(sent.mean))
        sent.row_levels[j] = level_of(max(row_step, 2 / LARGEST_CODE))
        sent.row_steps[j] = size_of(sent.row_levels[j])
        multiply(state.basis, state.rotation[j], sent.rows[j])
        quantise(sent.rows[j], sent.row_steps[j])

    state.next_piece = 0
    state.packer.is_hashing = True
    write_piece(state)  # to learn the message's size and hash
    state.packer.is_hashing = False
    serial = (sent.digest + 1) % N_SERIALS
    sent.digest = state.packer.digest // N_SERIALS * N_SERIALS + serial
    sent.n_slices = state.packer.slice_number + 1
    state.pieces_due = sent.n_slices + sent.n_slices // 4 + SPARE_PIECES
    state.regret = 0


@kernel
def write_part(state: Sender) -> None:
    """Write the packet that is the window's next part, or all of it."""
    packer = state.packer
    kind = state.step_code if state.is_short else PART
    begin_packet(packer, kind, int((state.n_windows - 1) % (1 << NUMBER_BITS)))
    if not state.is_short:
        put_bits(packer, state.next_part, PART_BITS)
        put_bits(packer, state.n_parts, PART_BITS)
    begin_message(packer, state.next_part, state.n_parts)
    if not state.is_short:
        put_bits(packer, state.step_code, KIND_BITS)
        put_bits(packer, 1 if state.is_flagged else 0, 1)
        put_bits(packer, 1 if state.is_full else 0, 1)
    level = state.sent.finest + state.step_code
    for j in range(state.sent.rank):
        put_code(packer, state.codes[j], rice_shift(int(state.sent.deviations[j] - level)))
    if state.is_full:
        put_vector(packer, state.rest_level, state.rest)


@kernel
def score_cost(steps: Real, level: Real) -> Real:
    """About the bits for a score of this many steps, where a deviation of `level` is expected."""
    shift = rice_shift(int(level))
    return 1 + shift + min(2 * abs(steps) / (1 << shift), LONGEST_RUN + WORD_BITS)


@kernel
def rest_cost(state: Sender, energy: Real, step: Real) -> Real:
    """The bits that it would take to bring this energy down to the error of rounding."""
    rounding = len(state.rest) * abs2(step) / STEP_PER_ERROR + MIN_ENERGY
    return 0.5 * BITS_PER_NAT * len(state.rest) * (log(rounding + energy) - log(rounding))


@kernel
def fresh_cost(state: Sender, allowed: Real, level: Real) -> Real:
    """The bits that the window just learnt would cost on the tracker's own basis."""
    project(state.rotation, state.scores, state.codes)
    rank = count_useful(state, allowed)
    step = size_of(level)
    outside = state.residual_energy
    bits = 0.0
    for j in range(len(state.codes)):
        if j < rank:
            deviation = level_of(sqrt(variance_of(state, j)))
            bits += score_cost(state.codes[j] / step, deviation - level)
        else:
            outside += abs2(state.codes[j])
    return bits + rest_cost(state, outside, step)


@kernel
def encode(state: Sender, sample: Vector) -> None:
    """Quantise a window on the basis that was sent."""
    sent = state.sent
    mean_step = size_of(sent.mean_level)
    for i in range(len(state.rest)):
        deviation = sample[i] / sent.scales[i] - mean_step * sent.mean[i]
        state.rest[i] = min(max(deviation, -LARGEST_READING), LARGEST_READING)
    # Either mean may be off: the sent one by its age, and the tracker's by a spike.
    energy = min(real(dot(state.rest, state.rest)), real(dot(state.sample, state.sample)))
    allowed = allowance(state)
    state.step_code = min(int(state.credit / CREDIT_PER_STEP), N_STEPS - 1)
    level = sent.finest + state.step_code
    step = size_of(level)
    regret = -fresh_cost(state, allowed, level) - USUAL_REGRET

    # Rounded rows are not quite orthogonal, so each takes what those before it have left.
    rounding = 0.0
    for j in range(sent.rank):
        score = sent.row_steps[j] * real(dot(sent.rows[j], state.rest))
        code = nearest(score / step)
        state.codes[j] = code
        blend(1, state.rest, -code * step * sent.row_steps[j], sent.rows[j], state.rest)
        rounding += abs2(score - code * step)
        regret += score_cost(score / step, sent.deviations[j] - level)
    error = real(dot(state.rest, state.rest))
    outside = max(error - rounding, 0)
    regret += rest_cost(state, outside, step)
    if abs(finest_level(allowed, count_useful(state, allowed)) - sent.finest) > N_STEPS // 2:
        regret = len(state.rest)  # the signal has outgrown the range of steps, or faded below it
    state.regret = max(state.regret + regret, 0)

    state.is_flagged = outside > FLAG_RATIO * max(allowed, sent.outside)
    state.is_full = state.is_flagged or error > (state.credit + 1) * allowed
    if state.is_full:
        squared_step = max(FULL_PRECISION * allowed, FINEST_RESIDUAL * error)
        state.rest_level = level_of(sqrt(squared_step / len(state.rest)))
        quantise(state.rest, size_of(state.rest_level))
        error = FULL_PRECISION * allowed / STEP_PER_ERROR
    state.credit = min(state.credit + 1 - error / allowed, N_STEPS * CREDIT_PER_STEP)
    if state.usual_energy > 0:
        clipped = min(energy, MOST_GROWTH * allowed / state.error_share)
        state.usual_energy += (clipped - state.usual_energy) / min(
            state.variances.weight.value + 1, ENERGY_MEMORY
        )
    else:
        state.usual_energy = energy


@kernel
def name_boot(state: Sender, sample: Vector) -> None:
    """Hash the first window, whose noise tells this boot from the others."""
    state.boot = CRC_START ^ int(state.seen % (1 << WORD_BITS))
    for i in range(len(sample)):
        size = abs(sample[i])
        digits = int(nearest(0.25 * LARGEST_CODE * (size / size_of(level_of(size)))))
        for place in range(WORD_BITS):
            state.boot = stir(state.boot, (digits >> place) & 1)


@kernel
def update(state: Sender, sample: Vector) -> int:
    """Learn one window, and make its packets ready in place of the last one's. FLAGGED says that
    the basis could not describe it, so it goes more fully. One that is not finite, or whose energy
    is above 1e30, is refused, and the gateway will find it missing.
    """
    state.n_windows += 1
    state.n_parts = 0
    state.next_part = 0
    if learn(state, sample) != ACCEPTED:
        return NOT_FINITE
    if state.sent.n_slices == 0:
        name_boot(state, sample)
        state.sent.digest = state.boot  # so that boots count their bases from different starts
    price = 8 * state.packer.packet_size * (state.sent.n_slices + SPARE_PIECES)
    if state.sent.n_slices == 0 or state.regret > price:
        publish(state)
    elif state.n_windows % state.repeat_every == 0:
        state.pieces_due = max(state.pieces_due, 1)
    encode(state, sample)

    # Try one plain packet, and else count the parts.
    state.n_parts = 1
    state.is_short = not state.is_full
    write_part(state)
    if state.is_short and state.packer.slice_number > 0:
        state.is_short = False
        write_part(state)
    state.n_parts = state.packer.slice_number + 1
    return FLAGGED if state.is_flagged else ACCEPTED


@kernel
def next_packet(state: Sender) -> int:
    """Write the next packet into the packer, and return its size, or 0 if none is due."""
    packer = state.packer
    if state.pieces_due > 0:
        write_piece(state)
        state.pieces_due -= 1
        state.next_piece = (state.next_piece + 1) % (1 << PIECE_BITS)
        return seal(packer, packer.packet_size - CHECK_BYTES, 0)
    if state.next_part >= state.n_parts:
        return 0
    write_part(state)
    state.next_part += 1
    least = PART_HEAD_BYTES - (2 if state.is_short else 0)
    return seal(packer, least, tag_of(state.sent.digest, epoch_of(state)))
