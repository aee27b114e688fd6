from dataclasses import dataclass, replace

from eigenstream.cli.options import takes
from eigenstream.cli.streaming import MonitorSettings, run_command
from eigenstream.runtime.options import MonitorOptions


@dataclass(frozen=True, kw_only=True)
class MonitorRequest(MonitorSettings):
    options: MonitorOptions


@takes(MonitorRequest, is_run=True)
def monitor(request: MonitorRequest) -> None:
    """Tell when a stream goes wrong, and in which channels.

    It learns what is normal from the start of the stream, or from --baseline, and then prints each
    event as a line of JSON. For example:

    eigenstream monitor mqtt://localhost/pump --model pump.npz --resume
    """
    from eigenstream import runtime

    run_command(request, replace(request.options, parameters=request.parameters), runtime.monitor)
