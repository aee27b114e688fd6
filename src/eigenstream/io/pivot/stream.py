"""Single readings from a live source."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from eigenstream.io.arrow import from_texts
from eigenstream.io.options import InputError, nanoseconds
from eigenstream.io.pivot.sorting import BATCH
from eigenstream.io.pivot.source import PivotedSource
from eigenstream.io.pivot.times import NO_TIME, SECOND, Clock
from eigenstream.io.schema.choice import Finder
from eigenstream.io.source import Block

#: A live source's tags are taken as known once none is new for this long and one has been read
#: three times, or once none is new for the longer time.
_SETTLING, _LONGEST_SETTLING = 3 * SECOND, 30 * SECOND


class PivotedStream(PivotedSource):
    """Live readings. It is open once its tags and their spacing are known."""

    def _open(self) -> None:
        super()._open()
        self._stream, self._newest = self._source._blocks(), NO_TIME
        if state := (self.options.resume_state or {}).get("pivot"):
            try:
                self._restore(state)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"The saved place in {self.name} is damaged ({error!r}). Start a new model."
                ) from None
            return
        readings = self._first_readings()
        is_stamped = readings["time"] != NO_TIME
        self._is_stamped = 2 * int(is_stamped.sum()) > len(readings)
        if not self._is_stamped:
            self._clock = Clock(is_utc=True)
        self._choose_tags(np.ones(len(self._tags.texts), bool))
        readings = self._timed(self._as_channels(readings))
        self._pivot = self._new_pivot()
        self._pivot.add(readings)
        self._context.tell(self._describe())

    def _arrivals(self, block: Block) -> np.ndarray:
        if block.times is not None and not hasattr(self, "_pivot"):
            self._clock.settle([block.times], self.name)
        readings = self._readings(block)
        readings["arrived"] = time.time_ns() // 10**6 * 10**6
        return readings

    def _first_readings(self) -> np.ndarray:
        pieces, count, names, last_news = [], 0, 0, time.monotonic_ns()
        counts: Counter[int] = Counter()
        every = nanoseconds(self.options.every, "every")
        for block in self._stream:
            if len(block.values):
                pieces.append(self._arrivals(block))
                count += len(pieces[-1])
                counts.update(pieces[-1]["tag"].tolist())
            if len(self._tags.texts) > names or not count:
                names, last_news = len(self._tags.texts), time.monotonic_ns()
            quiet = time.monotonic_ns() - last_news
            has_repeats = max(counts.values(), default=0) >= 3 * max(len(self._keys.texts), 1)
            is_declared = every or self._table.on_change
            if count >= BATCH or quiet >= (
                _SETTLING if has_repeats or is_declared else _LONGEST_SETTLING
            ):
                break
        if not count:
            if self._stop.is_set():
                raise KeyboardInterrupt
            raise InputError(f"{self.name} ended before its first reading.")
        return np.concatenate(pieces)

    def _timed(self, readings: np.ndarray) -> np.ndarray:
        """Give a reading without a time that of its arrival, or of the stamped one before it."""
        if not self._is_stamped:
            readings["time"] = readings["arrived"]
        elif len(readings):
            times = np.append(self._newest, readings["time"])
            known = np.where(times != NO_TIME, np.arange(len(times)), 0)
            first = times[(times != NO_TIME).argmax()]
            times[0] = first if first != NO_TIME else readings["arrived"][0]
            readings["time"] = times[np.maximum.accumulate(known)][1:]
            self._newest = int(readings["time"][-1])
        return readings

    def _blocks(self) -> Iterator[Block]:
        keys = from_texts([]) if self.options.by else None
        empty = Block(np.empty((0, len(self.columns))), from_texts([]), keys)
        yield from self._as_blocks(self._pivot.live_rows(time.time_ns(), is_idle=False))
        for block in self._stream:
            if len(block.values):
                self._pivot.add(self._timed(self._as_channels(self._arrivals(block))))
            rows = self._pivot.live_rows(time.time_ns(), is_idle=not len(block.values))
            blocks = self._as_blocks(rows)
            yield next(blocks, None) or empty
            yield from blocks
        # A run that is stopped leaves its open rows to the one that resumes it.
        if not (self._stop.is_set() and self.options.checkpoint):
            yield from self._as_blocks(self._pivot.last_rows())

    @property
    def needs_checkpoint(self) -> bool:
        return self._source.needs_checkpoint

    @property
    def sends_again(self) -> bool:
        return self._source.sends_again

    def acknowledge(self) -> None:
        self._source.acknowledge()

    def resume_state(self) -> dict[str, Any]:
        state = self._pivot.state() | {
            "clock": asdict(self._clock),
            "is_stamped": self._is_stamped,
            "newest": self._newest,
            "names": self._tags.texts[:],
            "parts": self._parts,
            "chosen": self._chosen,
            "keys": self._keys.texts[:],
        }
        return (self._source.resume_state() or {}) | {"pivot": state}

    def _restore(self, state: dict[str, Any]) -> None:
        if "spacing" in state:
            from eigenstream.modelfile.migrations.v2_pivot import upgrade

            state = upgrade(state)
        self._clock = Clock(**state["clock"])
        self._is_stamped, self._newest = state["is_stamped"], state["newest"]
        self._tags.extend(state["names"])
        self._keys.extend(state["keys"])
        self._parts, saved = state["parts"], state["chosen"]
        self.columns = list(self.options.expected or saved)
        # A model may have gained or lost channels since.
        tags = Finder(self.name, list(dict.fromkeys([*saved, *self._names()])))
        self._chosen = [
            name if (i := tags.one(name)) is None else tags.names[i] for name in self.columns
        ]
        places = {name: place for place, name in enumerate(self._chosen)}
        self.account.set_columns(self.columns)
        self._pivot = self._new_pivot()
        self._pivot.restore(state, time.time_ns(), [places.get(name, -1) for name in saved])
        self._describe()
