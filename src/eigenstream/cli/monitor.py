from eigenstream.cli.options import takes
from eigenstream.cli.runs.request import MonitorRequest


@takes(MonitorRequest)
def monitor(request: MonitorRequest) -> None:
    """Tell when a stream goes wrong, and in which channels.

    It learns what is normal from the start of the stream, and then prints each event as a line
    of JSON. For example:

    eigenstream monitor mqtt://localhost/pump --model pump.npz --resume
    """
    from eigenstream.cli.runs import summary, watching

    summary.present_watch(watching.watch(request), request)
