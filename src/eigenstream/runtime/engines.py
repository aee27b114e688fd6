"""Tracking on several processes: Dask shares out files, and MPI shares out columns."""

import os
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenstream.extras import require
from eigenstream.io import ReadOptions, ReadReport, open_source
from eigenstream.runtime.batch import Replay, batches_of
from eigenstream.runtime.bookmark import Bookmark
from eigenstream.runtime.locations import checked_locations
from eigenstream.runtime.models import DEFAULT_METHOD, new_tracker
from eigenstream.runtime.options import Hooks, RunOptions, TrackOptions
from eigenstream.runtime.outcome import StoppedError
from eigenstream.runtime.resuming import add_bookmark, search
from eigenstream.runtime.run import Run, open_run

ENGINES = ("local", "dask", "mpi")
_MPI_KEYWORDS = ("n_components", "forgetting_factor", "center", "standardize")


def check_engine(options: RunOptions) -> None:
    if options.engine not in ENGINES:
        raise ValueError(
            f"There is no `engine` {options.engine}. Choose from: {', '.join(ENGINES)}."
        )
    if options.scheduler and options.engine != "dask":
        raise ValueError("`scheduler` is the address of a Dask cluster: add `engine='dask'`.")


def check_fleet(options: RunOptions) -> None:
    """Refuse what does not go with a model for each machine."""
    check_engine(options)
    given = {name for name, value in vars(options).items() if value}
    if odd := sorted(given & {"window", "filled"}):
        raise ValueError(f"`{odd[0]}` does not go with `by`. Leave one out.")
    if options.engine == "mpi":
        raise ValueError("`engine='mpi'` does not go with `by`. Use `engine='dask'`.")
    serial = {"resume", "output", "publish", "notify", "metrics"}
    if options.engine == "dask" and (odd := sorted(given & serial)):
        raise ValueError(f"`{odd[0]}` does not go with `engine='dask'`. Leave one out.")


def check(options: TrackOptions) -> None:
    """Refuse what needs one process to see every row in turn."""
    check_engine(options)
    if options.engine == "local":
        return
    serial = [
        f"`{name}`" for name in ("minor", "resume", "window", "filled") if vars(options)[name]
    ]
    if (options.method or DEFAULT_METHOD).lower() != DEFAULT_METHOD:
        serial.append("`method`")
    if options.engine == "mpi":
        serial += sorted(options.parameters.keys() - {*_MPI_KEYWORDS, "random_state"})
    if serial:
        raise ValueError(
            f"{serial[0]} does not go with `engine='{options.engine}'`. Leave one out."
        )


def fit_with_dask(options: TrackOptions, run: Run) -> Any:
    from eigenstream.cluster.dask import fit_files

    if run.live:
        raise ValueError(f"`engine='dask'` reads files, and {run.name} is a live stream.")
    reading = replace(options.reading, expected=run.columns)
    read = partial(_read_on_worker, reading)
    untrained = new_tracker(options, len(run.names))
    # Workers do not start in this folder.
    paths = [os.path.realpath(location) for location in run.locations]
    tracker, summaries = fit_files(untrained, paths, read, options.scheduler)
    for location, (account, bookmark) in zip(run.locations, summaries, strict=True):
        if run.position.bookmarks:
            _check_follows(run.position.bookmarks[-1], location, reading)
        run.account.merge(account)
        add_bookmark(run.position.bookmarks, bookmark)
    if run.source.named:
        tracker.feature_names_in_ = np.array(run.names, dtype=object)
    return tracker


def _check_follows(before: Bookmark, location: str, reading: ReadOptions) -> None:
    """Workers cannot pass over rows that another has, so an overlap is refused."""
    with open_source(location, reading) as source:
        batches = Replay(source)
        if (first := batches.first()) is None:
            return
        searches = search([before], batches, first, thorough=set()).values()
        if before.short_overlap(first) or any(found.overlap() for found in searches):
            raise ValueError(
                f"{location} repeats rows of {before.name}, which `engine='dask'` would learn "
                "twice. Leave that option out."
            )


def _read_on_worker(
    reading: ReadOptions, path: str
) -> Generator[np.ndarray, None, tuple[ReadReport, Bookmark]]:
    bookmark = Bookmark(os.path.basename(path))
    with open_source(path, reading) as source:
        for batch in batches_of(source):
            bookmark.advance(batch)
            yield batch.values
        return source.account, bookmark


def fit_with_mpi(options: TrackOptions) -> Any:
    """Return the model on the first rank, and stop on the others."""
    world = require("mpi4py.MPI", "mpi").COMM_WORLD
    from eigenstream.cluster.mpi import track_file

    # One rank checks the options, so that a mistake is reported once and before the work.
    plan = None
    try:
        if world.rank == 0:
            plan = _plan_for_mpi(options)
    finally:
        plan = world.bcast(plan)
    result = None if plan is None else track_file(plan[0], options.reading, **plan[1])
    if result is None:
        raise StoppedError
    return result[0]


def _plan_for_mpi(options: TrackOptions) -> tuple[str, dict[str, Any]]:
    check(options)
    (location, *others) = checked_locations(options)
    if others or not location.lower().endswith(".npy"):
        raise ValueError("`engine='mpi'` reads one .npy file. For many, use `engine='dask'`.")
    with open_run(options, Hooks()) as run:
        tracker = new_tracker(options, len(run.names))
    return location, {name: getattr(tracker, name) for name in _MPI_KEYWORDS}
