"""Runs on several processes: Dask shares out files or machines, and MPI shares out columns."""

import os
from collections.abc import Callable, Generator
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenstream.extras import require
from eigenstream.io import ReadOptions, ReadReport, open_source
from eigenstream.modelfile import SavedModel
from eigenstream.runtime.batch import Cursor, batches_of
from eigenstream.runtime.events.roster import Roster
from eigenstream.runtime.hashing import RUN
from eigenstream.runtime.jobs.models import DEFAULT_METHOD, new_tracker
from eigenstream.runtime.locations import checked_locations
from eigenstream.runtime.options import Hooks, MonitorOptions, RunOptions, TrackOptions
from eigenstream.runtime.outcome import Outcome, StoppedError
from eigenstream.runtime.resume.bookmark import MOST_HASHED, Bookmark
from eigenstream.runtime.resume.overlaps import Search
from eigenstream.runtime.run import Run, open_run
from eigenstream.runtime.saving.checkpoint import Checkpoint
from eigenstream.runtime.saving.position import Position

ENGINES = ("local", "dask", "mpi")
_MPI_KEYWORDS = ("n_components", "forgetting_factor", "center", "standardize")


def check_engine(options: RunOptions) -> None:
    """Refuse what does not go with a fleet, or needs one process to see every row in turn."""
    engine, by = options.engine, options.reading.by
    if engine not in ENGINES:
        raise ValueError(f"There is no `engine` {engine}. Choose from: {', '.join(ENGINES)}.")
    if options.overlap not in (None, "skip", "learn"):
        raise ValueError(f"There is no `overlap` {options.overlap}. Choose skip or learn.")
    if isinstance(options, MonitorOptions) and not by and (engine != "local" or options.scheduler):
        raise ValueError("`engine` shares out the machines of a fleet, so it needs `by`.")
    if options.scheduler and engine != "dask":
        raise ValueError("`scheduler` is the address of a Dask cluster: add `engine='dask'`.")
    given = {name for name, value in vars(options).items() if value}
    if by and "filled" in given:
        raise ValueError("`filled` does not go with `by`. Leave one out.")
    if by and engine == "mpi":
        raise ValueError("`engine='mpi'` does not go with `by`. Use `engine='dask'`.")
    serial = {"resume", "output", "publish", "notify", "metrics"}
    if isinstance(options, TrackOptions) and not by:
        serial = {"minor", "resume", "window", "filled"}
        serial |= {"method"} if (options.method or "").lower() != DEFAULT_METHOD else set()
    odd = [f"`{name}`" for name in sorted(given & serial)]
    if engine == "mpi":
        odd += sorted(options.parameters.keys() - {*_MPI_KEYWORDS, "random_state"})
    if odd and engine != "local":
        raise ValueError(f"{odd[0]} does not go with `engine='{engine}'`. Leave one out.")


def _paths(run: Run) -> list[str]:
    if run.live:
        raise ValueError(f"`engine='dask'` reads files, and {run.name} is a live stream.")
    return list(map(os.path.realpath, run.locations))  # workers do not start in this folder


def fit_with_dask(run: Run, untrained: Any) -> Any:
    from eigenstream.cluster.dask import fit_files

    reading = replace(run.options.reading, expected=run.columns)
    read = partial(_read_on_worker, reading, MOST_HASHED // len(run.locations))
    tracker, summaries = fit_files(untrained, _paths(run), read, run.options.scheduler)
    bookmarks = run.position.bookmarks
    for account, bookmark in summaries:
        run.account.merge(account)
        bookmarks.append(bookmark)
    run.learnt.thin()
    # Workers cannot pass over rows that another has. Of two files, one starts in any overlap.
    length = 4 * max([RUN, *(known.record.spacing for known in bookmarks if known.record)])
    for index, location in enumerate(run.locations if len(bookmarks) > 1 else ()):
        others = bookmarks[index + 1 :][::-1] + bookmarks[:index]
        with run.open_source(location) as source:
            head = list(Cursor(source).take(length))
        others = [known for known in others if known.rows]
        for overlap in Search(others).find(head.copy) if head else ():
            if not (overlap.doubt and run.options.overlap == "learn"):
                names = " and ".join(sorted([os.path.basename(location), overlap.known.name]))
                raise ValueError(
                    f"{names} share rows, which `engine='dask'` "
                    "would learn twice. Leave that option out."
                )
    if run.source.named:
        tracker.feature_names_in_ = np.array(run.names, dtype=object)
    return tracker


class _Share(NamedTuple):
    """What a worker made of its machines."""

    #: As plain arrays, which travel without being copied.
    fleet: SavedModel
    roster: Roster
    position: Position
    account: ReadReport
    events: list[dict[str, Any]]
    notes: list[str]


def share_out(run: Run, fleet: Any, job: Callable[[Run, Any], Any]) -> Outcome:
    """Learn a fleet's files on Dask, announce the events, and save the model."""
    from eigenstream.cluster.archive import Part, split_by_key
    from eigenstream.cluster.dask import connect

    paths, reading = _paths(run), replace(run.options.reading, expected=run.columns)
    options: Any = run.options
    if run.periods is not None:
        options = replace(options, periods=os.path.realpath(run.periods.name))
    start = replace(run.position, bookmarks=[], histories={})
    work = partial(_work, options, start, fleet, job)
    with connect(options.scheduler) as client:
        count = max(sum(client.nthreads().values()), 1)
        plan = split_by_key(client, paths, reading, count)
        shares = client.gather(client.map(work, plan, pure=False)) if len(plan) > 1 else []
        keys = [key for share in shares for key in share.roster.places]
        # Where machines are mixed, every worker reads all the files and takes every nth machine.
        if is_mixed := not shares or len(set(keys)) < len(keys):
            turns = [(index, count) for index in range(count)]
            plan = [[Part(path) for path in paths]] * count
            shares = client.gather(client.map(work, plan, turns, pure=False))
    for share in shares[:1] if is_mixed else shares:
        run.account.merge(share.account)
        run.position.bookmarks += share.position.bookmarks
        for sentence in share.notes:
            run.hooks.notify(sentence)
    run.learnt.thin()
    roster, unjudged = Roster(), {name for share in shares for name in share.position.unjudged}
    run.position.unjudged = [name for name in run.position.unjudged if name in unjudged]
    for share in shares:
        roster.merge(share.roster)
        run.position.histories |= share.position.histories
        run.position.latest_times |= share.position.latest_times
        if run.position.windower:
            run.position.windower.pending |= share.position.windower.pending
    if not roster.places:
        raise ValueError(f"{run.name} has no rows to learn.")
    for event in sorted((e for share in shares for e in share.events), key=lambda e: e["open"]):
        run.hooks.on_event(event)
    fleet = type(fleet).joined([share.fleet for share in shares], list(roster.places))
    run.checkpoint.save(fleet)
    return replace(run.outcome(fleet), roster=roster)


def _work(
    options: RunOptions,
    start: Position,
    fleet: Any,
    make_job: Callable[[Run, Any], Any],
    parts: list[Any],
    turn: tuple[int, int] = (0, 1),
) -> _Share:
    events: list[dict[str, Any]] = []
    notes: list[str] = []
    hooks = Hooks(on_event=events.append, notify=notes.append)
    checkpoint = Checkpoint(replace(options, model=None), hooks.notify)
    checkpoint.position = deepcopy(start)
    with ExitStack() as resources:
        run = Run(options, hooks, [part.path for part in parts], checkpoint, resources)
        run.keeps_bookmarks |= options.model is not None
        run.share, run.row_groups = turn, [part.row_groups for part in parts]
        run.start()
        job = make_job(run, type(fleet)(fleet.model))
        run.read(job)
        job.finish()
    if options.model is None:  # records are large, and only a saved model needs them
        run.position.bookmarks = []
    return _Share(job.model.to_saved(), job.roster, run.position, run.account, events, notes)


def _read_on_worker(
    reading: ReadOptions, most_hashed: int, path: str
) -> Generator[np.ndarray, None, tuple[ReadReport, Bookmark]]:
    bookmark = Bookmark(os.path.basename(path))
    with open_source(path, reading) as source:
        for batch in batches_of(source):
            bookmark.advance(batch)
            yield batch.values
        if bookmark.record and bookmark.rows > most_hashed:  # all the files' meet in one process
            bookmark.keep(bookmark.record.thinned())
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
    check_engine(options)
    (location, *others) = checked_locations(options)
    if others or not location.lower().endswith(".npy"):
        raise ValueError("`engine='mpi'` reads one .npy file. For many, use `engine='dask'`.")
    with open_run(options, Hooks()) as run:
        run.start()
        tracker = new_tracker(options, len(run.names))
    return location, {name: getattr(tracker, name) for name in _MPI_KEYWORDS}
