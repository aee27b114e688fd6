"""The gateway's end of the link."""

from bisect import bisect_right
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from eigenstream.link import wire
from eigenstream.link.unpacking import Basis, Bits, Pieces

MOST_BASES = 8  # each more is another chance that a stray packet's tag matches
MOST_WAITING = 8192  # packets whose basis has not come, and windows that lack a part
REMEMBERED = 16384  # windows of a boot whose repeats are recognised
FEWEST_ECHOES = 3  # half the spare pieces of a burst
EPOCHS = range(-2, 3)  # that a packet may be from, around the latest one heard of


class Window(NamedTuple):
    """One decoded sample. ``boot`` counts the node's starts, and ``number`` its samples in that.

    ``values`` holds one signal's readings after another's, as a ``Windower``'s rows do.
    """

    boot: int
    number: int
    values: NDArray[Any]
    is_flagged: bool  # the basis could not describe it


@dataclass
class _Boot:
    """Which windows have come since the node last started."""

    number: int
    end: int = 0
    gaps: list[range] = field(default_factory=list)
    checks: dict[int, int] = field(default_factory=dict)
    is_in_doubt: bool = False  # the node may have started again on the same readings
    held: dict[int, tuple[int, Window]] = field(default_factory=dict)  # may be the next boot's

    def extend(self, end: int) -> None:
        if end > self.end:
            start = (
                self.gaps.pop().start if self.gaps and self.gaps[-1].stop == self.end else self.end
            )
            self.gaps.append(range(start, end))
            self.end = end

    def gap_of(self, number: int) -> int | None:
        """The place of the gap that holds a number."""
        place = bisect_right(self.gaps, number, key=lambda gap: gap.start) - 1
        return place if place >= 0 and number in self.gaps[place] else None

    def take(self, check: int, window: Window) -> list[Window]:
        """The window as this boot's, unless one of its number has come before."""
        self.extend((number := window.number) + 1)
        if (place := self.gap_of(number)) is None:
            return []
        halves = range(self.gaps[place].start, number), range(number + 1, self.gaps[place].stop)
        self.gaps[place : place + 1] = filter(None, halves)
        _remember(self.checks, number, check, REMEMBERED)
        return [window._replace(boot=self.number)]


@dataclass
class _Known:
    """A basis that has been heard of."""

    digest: int
    pieces: Pieces
    epoch: int = 0
    basis: Basis | None = None

    def tags(self) -> dict[int, int]:
        """The epochs of its windows, by the tags that they would carry."""
        epochs = (self.epoch + step for step in EPOCHS)
        return {wire.tag_of(self.digest, epoch): epoch for epoch in epochs if epoch >= 0}


class Decoder:
    """Rebuilds one node's windows from its packets, which may be lost, repeated or reordered.

    It needs no model. A packet waits until its basis has come, so windows may come out late.

    Attributes
    ----------
    window, hop : int or None
        The node's, once a basis has come.
    """

    def __init__(self) -> None:
        self.window: int | None = None
        self.hop: int | None = None
        self._known: dict[int, _Known] = {}  # by digest, the latest last
        self._tags: dict[int, tuple[_Known, int]] = {}
        self._waiting: deque[tuple[int, bytes]] = deque(maxlen=MOST_WAITING)
        self._parts: dict[tuple[int, int], dict[int, bytes]] = {}
        self._echoes: set[int] = set()  # late pieces of a boot's first basis, since the last window
        self._boots: list[_Boot] = []
        self._boot_by_hash: dict[int, _Boot] = {}

    @property
    def missing(self) -> list[tuple[int, range]]:
        """The windows that are known to be lacking: a boot, and a range of numbers in it."""
        return [(boot.number, gap) for boot in self._boots for gap in boot.gaps]

    @property
    def n_waiting(self) -> int:
        """The packets that are held because their basis has not come."""
        return len(self._waiting)

    def receive(self, packet: bytes) -> list[Window]:
        """Take a packet, and return the windows that it completes.

        A damaged or foreign packet raises ``ValueError``, and the decoder can carry on.
        """
        body, check = bytes(packet[: -wire.CHECK_BYTES]), packet[-wire.CHECK_BYTES :]
        if not 2 <= len(body) <= wire.PACKET_SIZES[1]:
            raise ValueError(f"No packet of this link has {len(packet):,} bytes.")
        tag = wire.checksum(body, len(body)) ^ int.from_bytes(check)  # type: ignore[arg-type]
        is_piece = body[0] >> 4 == wire.PIECE
        if tag >> (0 if is_piece else wire.TAG_BITS):
            raise ValueError("The packet's check is wrong: it is damaged, or not of this link.")
        if is_piece:
            return self._take_piece(body)
        self._echoes.clear()
        return self._take_window(tag, body)

    def _take_piece(self, body: bytes) -> list[Window]:
        head = Bits(body)
        _, low, epoch, digest = map(
            head.take, (wire.KIND_BITS, wire.NUMBER_BITS, *[wire.WORD_BITS] * 2)
        )
        index, n_slices = head.take(wire.PIECE_BITS), head.take(wire.PIECE_BITS)
        content = body[wire.PIECE_HEAD_BYTES :]
        known = self._known.get(digest) or _Known(digest, Pieces(n_slices, len(content)))
        was_whole, old_tags = known.basis is not None, known.tags()
        if not was_whole and (message := known.pieces.add(index, n_slices, content)):
            known.basis = Basis.read(message, len(body))
        known.epoch = epoch
        _remember(self._known, digest, known, MOST_BASES)
        self._index_tags()
        if known.basis is None:
            return []
        self.window, self.hop = known.basis.window, known.basis.hop
        boot, number = self._boot_of(known.basis), epoch << wire.NUMBER_BITS | low
        boot.extend(number)
        if number + 1 < boot.end and (digest - known.basis.boot) % wire.N_SERIALS == 1:
            self._echoes.add(index)
            if len(self._echoes) == n_slices // 2 + FEWEST_ECHOES:  # half of a reboot's burst
                boot.is_in_doubt = True
                self._parts.clear()  # two boots' parts must not make one window
        return [] if was_whole and old_tags == known.tags() else self._retry()

    def _index_tags(self) -> None:
        """Bases of different boots may share a tag. The one that was heard of last then has it."""
        self._tags = {
            tag: (known, epoch)
            for known in self._known.values()
            for tag, epoch in known.tags().items()
        }

    def _retry(self) -> list[Window]:
        waiting, windows = list(self._waiting), []
        self._waiting.clear()
        for tag, body in waiting:
            with suppress(ValueError):  # the packet that brought the basis is not to blame
                windows += self._take_window(tag, body)
        return windows

    def _take_window(self, tag: int, body: bytes) -> list[Window]:
        known, epoch = self._tags.get(tag, (None, 0))
        if known is None or known.basis is None:
            self._waiting.append((tag, body))
            return []
        basis, head = known.basis, Bits(body)
        kind, number = head.take(wire.KIND_BITS), head.take(wire.NUMBER_BITS)
        number |= epoch << wire.NUMBER_BITS
        if kind == wire.PART:
            index, n_parts = head.take(wire.PART_BITS), head.take(wire.PART_BITS)
            parts = self._parts.get((known.digest, number), {})
            parts[index] = body.ljust(basis.body_size, b"\0")[wire.PART_HEAD_BYTES :]
            _remember(self._parts, (known.digest, number), parts, MOST_WAITING)
            if any(index not in parts for index in range(n_parts)):
                return []
            del self._parts[known.digest, number]
            body = b"".join(parts[index] for index in range(n_parts))
            values, is_flagged = basis.decode_long(Bits(body))
        else:
            values, is_flagged = basis.decode_short(head, kind), False
        if epoch > known.epoch:
            known.epoch = epoch
            self._index_tags()
        return self._credit(
            basis, hash((known.digest, body)), Window(-1, number, values, is_flagged)
        )

    def _credit(self, basis: Basis, check: int, window: Window) -> list[Window]:
        """Give a window to its boot. While in doubt, one that fills a gap waits for a later one."""
        boot, number = self._boot_of(basis), window.number
        is_repeat, held = boot.checks.get(number) == check, boot.held
        if boot.gap_of(number) is None:
            has_rebooted = number < boot.end and not is_repeat
        else:
            has_rebooted = boot.is_in_doubt
            if has_rebooted and boot.end - number <= REMEMBERED:
                held[number] = check, window
                return []
        boot.is_in_doubt &= is_repeat
        if has_rebooted:
            del self._boot_by_hash[basis.boot]
            boot = self._boot_of(basis)
        settled = [held.pop(other) for other in sorted(held) if other < number or not is_repeat]
        return [taken for heard in [*settled, (check, window)] for taken in boot.take(*heard)]

    def _boot_of(self, basis: Basis) -> _Boot:
        if basis.boot not in self._boot_by_hash:
            for old in self._boots[-MOST_BASES : -MOST_BASES + 1]:
                old.checks.clear()  # its bases have gone
            self._boots.append(_Boot(len(self._boots)))
            self._boot_by_hash[basis.boot] = self._boots[-1]
        return self._boot_by_hash[basis.boot]


def _remember(latest: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > most:
        del latest[next(iter(latest))]
