"""The loops of a fleet. ``places`` gives each row's state, as a whole number that a float holds."""

from eigenstream.kernels.driver import ACCEPTED, Subspace, learn
from eigenstream.kernels.language import Matrix, RealMatrix, RealVector, kernel
from eigenstream.kernels.monitor.detector import Detector
from eigenstream.kernels.monitor.loop import accept
from eigenstream.kernels.monitor_rows import monitor_row
from eigenstream.kernels.stack import prefetch


@kernel
def monitor_fleet(
    states: list[Detector], places: RealVector, rows: Matrix, kinds: RealVector, out: RealMatrix
) -> int:
    """Go through rows until one closes an event. Return its index, or else the rows' count."""
    for t in range(len(rows)):
        state = states[int(places[t])]
        if t + 1 < len(rows) and places[t + 1] != places[t]:
            following = states[int(places[t + 1])]
            prefetch(following)
            prefetch(following.bank.regimes[0])
        monitor_row(state, rows[t], int(kinds[t]), out[t])
        if state.n_closed > 0:
            return t
    return len(rows)


@kernel
def accept_in_fleet(states: list[Detector], place: int) -> bool:
    """Accept one monitor's present state, and tell whether it was in alarm."""
    return accept(states[place])


@kernel
def track_fleet(states: list[Subspace], places: RealVector, rows: Matrix, out: RealMatrix) -> int:
    """Learn checked rows, write their residual energies, and return their count."""
    for t in range(len(rows)):
        state = states[int(places[t])]
        if learn(state, rows[t]) == ACCEPTED:
            out[t][0] = state.residual_energy
    return len(rows)
