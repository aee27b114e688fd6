"""What an exported monitor offers in C."""

from eigenstream.kernels.language import Real, RealVector, Vector, kernel
from eigenstream.kernels.monitor.detector import NEW_REGIME, Detector, monitor_sample

STATUS_NORMAL = 0
STATUS_ALARM = 1
STATUS_NEW_REGIME = 2
STATUS_WARMING_UP = 3


@kernel
def update(state: Detector, sample: Vector) -> int:
    """Score one sample, and learn it if it is normal. NaN and infinity are gaps, which are filled.
    NEW_REGIME is the last alarm of an event that has lasted too long; WARMING_UP follows it until
    the new normal is learnt. state->event describes the open event, or else the last one.
    """
    if monitor_sample(state, sample) == NEW_REGIME:
        return STATUS_NEW_REGIME
    if state.is_warming:
        return STATUS_WARMING_UP
    return STATUS_ALARM if state.is_alarm else STATUS_NORMAL


@kernel
def severity(state: Detector) -> Real:
    """The last sample's score over its limit: above 1 in an alarm, and 0 if there was no score."""
    if state.is_warming or state.limit <= 0:
        return 0
    return state.score / state.limit


@kernel
def write_blame(state: Detector, shares: RealVector) -> None:
    """Write each channel's share of the blame for the open event, or else for the last one."""
    total = 0.0
    for i in range(len(shares)):
        total += state.event.blame[i]
    for i in range(len(shares)):
        shares[i] = state.event.blame[i] / total if total > 0 else 0
