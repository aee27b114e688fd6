"""Group alarms into events."""

from eigenstream.kernels.language import Counter, Real, RealVector, kernel
from eigenstream.kernels.passes import clear
from eigenstream.kernels.state import State, stored


class Episode(State):
    """The event in progress, or else the last one."""

    is_open: bool = stored()
    start: Counter = stored()
    end: Counter = stored()
    peak: Counter = stored()
    peak_score: Real = stored()
    peak_limit: Real = stored()
    blame: RealVector = stored("n")  # each channel's part, summed over the alarms


@kernel
def record_alarm(event: Episode, now: Counter, score: Real, limit: Real) -> None:
    """Extend the event to this sample, or start one."""
    if not event.is_open:
        event.start = now
        clear(event.blame)
    if not event.is_open or score / limit > event.peak_score / event.peak_limit:
        event.peak = now
        event.peak_score = score
        event.peak_limit = limit
    event.is_open = True
    event.end = now
