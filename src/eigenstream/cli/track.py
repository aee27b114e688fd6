from eigenstream.cli.options import takes
from eigenstream.cli.runs.request import TrackRequest


@takes(TrackRequest)
def track(request: TrackRequest) -> None:
    """Learn the leading components of files or a live stream.

    It reads in one pass and in fixed memory. For example:

    eigenstream track plant.csv -k 5 --standardize --report plant.html
    """
    from eigenstream.cli.runs import summary, tracking

    summary.present_tracking(tracking.track(request), request)
