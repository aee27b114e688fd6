"""`track` on several processes: Dask shares out files, and MPI shares out columns."""

from collections.abc import Generator
from functools import partial
from typing import Any

import numpy as np
import typer

from eigenstream.cli.runs.batch import batches_of
from eigenstream.cli.runs.bookmark import Bookmark
from eigenstream.cli.runs.locations import checked_locations, read_options
from eigenstream.cli.runs.models import DEFAULT_METHOD, choose_tracker
from eigenstream.cli.runs.request import Engine, TrackRequest
from eigenstream.cli.runs.stream import Stream, open_stream
from eigenstream.extras import require
from eigenstream.io import ReadOptions, ReadReport, open_source


def check(request: TrackRequest) -> None:
    """Refuse what needs one process to see every row in turn."""
    if request.scheduler and request.engine is not Engine.dask:
        raise ValueError("--scheduler is the address of a Dask cluster: add --engine dask.")
    if request.engine is Engine.local:
        return
    serial: dict[str, object] = {
        "--method": request.method and request.method.lower() != DEFAULT_METHOD,
        "--minor": request.minor,
        "--resume": request.resume,
        "--window": request.window,
        "--filled": request.filled,
    }
    if request.engine is Engine.mpi:
        serial |= {"--set": request.settings, "--missing": request.missing}
    for option, given in serial.items():
        if given:
            raise ValueError(f"{option} does not go with --engine {request.engine}. Leave one out.")


def fit_with_dask(request: TrackRequest, stream: Stream) -> Any:
    from eigenstream.cluster.dask import fit_files

    if stream.live:
        raise ValueError(f"--engine dask reads files, and {stream.name} is a live stream.")
    read = partial(_read_on_worker, read_options(request, expected=stream.columns))
    untrained = choose_tracker(request, None, len(stream.names))
    # Workers do not start in this folder.
    paths = [Bookmark.start(location).path for location in stream.locations]
    with stream.interruptible():
        tracker, summaries = fit_files(untrained, paths, read, request.scheduler)
    for account, bookmark in summaries:
        stream.account.merge(account)
        stream.position.bookmarks.append(bookmark)
    stream.name_features(tracker)
    return tracker


def _read_on_worker(
    options: ReadOptions, path: str
) -> Generator[np.ndarray, None, tuple[ReadReport, Bookmark]]:
    bookmark = Bookmark.start(path)
    with open_source(path, options) as source:
        for batch in batches_of(source):
            bookmark.advance(batch)
            yield batch.values
        return source.account, bookmark


def fit_with_mpi(request: TrackRequest) -> Any:
    """Return the model on the first rank, and exit on the others."""
    world = require("mpi4py.MPI", "mpi").COMM_WORLD
    from eigenstream.cluster.mpi import track_file

    # One rank checks the options, so that a mistake is reported once and before the work.
    plan = None
    try:
        if world.rank == 0:
            plan = _plan_for_mpi(request)
    finally:
        plan = world.bcast(plan)
    result = None if plan is None else track_file(plan[0], read_options(request), **plan[1])
    if result is None:
        raise typer.Exit
    return result[0]


def _plan_for_mpi(request: TrackRequest) -> tuple[str, dict[str, Any]]:
    check(request)
    (location, *others) = checked_locations(request)
    if others or not location.lower().endswith(".npy"):
        raise ValueError("--engine mpi reads one .npy file. For many files, use --engine dask.")
    with open_stream(request) as stream:
        tracker = choose_tracker(request, None, len(stream.names))
    keywords = ("n_components", "forgetting_factor", "center", "standardize")
    return location, {name: getattr(tracker, name) for name in keywords}
