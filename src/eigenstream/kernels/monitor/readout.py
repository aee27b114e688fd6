"""What an exported monitor offers in C."""

from eigenstream.kernels.language import Real, RealVector, Vector, kernel
from eigenstream.kernels.monitor.detector import Detector
from eigenstream.kernels.monitor.events import OPEN
from eigenstream.kernels.monitor.loop import monitor_sample
from eigenstream.kernels.monitor.outages import N_OUTAGES

STATUS_NORMAL = 0
STATUS_ALARM = 1
STATUS_NEW_REGIME = 2
STATUS_WARMING_UP = 3


@kernel
def update(state: Detector, sample: Vector) -> int:
    """Score one sample, and learn it if it is normal. NaN and infinity are gaps, which are filled.
    NEW_REGIME is the last alarm in a state that now counts as normal: the plant has not returned.
    state->event describes the alarm in progress, or else the last one.
    """
    if monitor_sample(state, sample, True):
        return STATUS_NEW_REGIME
    if state.is_warming:
        return STATUS_WARMING_UP
    return STATUS_ALARM if state.is_alarm else STATUS_NORMAL


@kernel
def severity(state: Detector) -> Real:
    """The last sample's score over its limit: above 1 in an alarm, and 0 if there was no score."""
    if state.is_warming or state.score_limit <= 0:
        return 0
    return state.score / state.score_limit


@kernel
def write_blame(state: Detector, shares: RealVector) -> None:
    """Write each channel's share of the blame for the newest event, be it open or closed."""
    blame = state.alarms.events[state.alarms.newest].blame
    total = 0.0
    for i in range(len(shares)):
        total += blame[i]
    for i in range(len(shares)):
        shares[i] = blame[i] / total if total > 0 else 0


@kernel
def write_failed_sensors(state: Detector, failed: RealVector) -> None:
    """Write 1 for each channel of an open sensor event, missing or frozen, and 0 for the others."""
    for i in range(len(failed)):
        failed[i] = 0
        for index in range(N_OUTAGES):
            outage = state.outages.events[index]
            if outage.status == OPEN and outage.missing[i] + outage.frozen[i] > 0:
                failed[i] = 1
