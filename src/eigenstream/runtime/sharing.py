"""A fleet on Dask. Every worker reads the files, and learns the rows of its own machines."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from eigenstream.fleet import Fleet
from eigenstream.runtime.checkpoint import Checkpoint
from eigenstream.runtime.delivery import Delivery
from eigenstream.runtime.fleets import FleetJob, MonitorFleetJob, TrackerFleetJob
from eigenstream.runtime.options import Hooks, MonitorOptions
from eigenstream.runtime.outcome import Outcome
from eigenstream.runtime.roster import Roster
from eigenstream.runtime.run import Run


def share_out(options: Any, run: Run, fleet: Fleet, delivery: Delivery | None = None) -> Outcome:
    """Learn the run's files, announce the events, and save the model."""
    from eigenstream.cluster.dask import connect

    if run.live:
        raise ValueError(f"`engine='dask'` reads files, and {run.name} is a live stream.")
    # Workers do not start in this folder.
    own = replace(options, sources=list(map(os.path.realpath, run.locations)), model=None)
    with connect(options.scheduler) as client:
        count = max(sum(client.nthreads().values()), 1)
        tasks = [
            client.submit(_work, own, fleet, run.columns, (index, count), pure=False)
            for index in range(count)
        ]
        fleets, rosters, positions, accounts, events, notes = zip(
            *client.gather(tasks), strict=True
        )
    for sentence in notes[0]:
        run.hooks.notify(sentence)
    roster = Roster(options.timeline)
    for share, position in zip(rosters, positions, strict=True):
        roster.merge(share)
        run.position.machines |= position.machines
    run.position.bookmarks = positions[0].bookmarks
    run.account.merge(accounts[0])
    if not roster.places:
        raise ValueError(f"{run.name} has no rows to learn.")
    if delivery is not None:
        for event in sorted((e for some in events for e in some), key=lambda e: e["open"]):
            delivery.announce(event)
    fleet = Fleet.joined(fleets, list(roster.places))
    run.checkpoint.save(fleet)
    return replace(run.outcome(fleet), roster=roster)


def _work(options: Any, fleet: Fleet, columns: list[str], share: tuple[int, int]) -> Any:
    events: list[dict[str, Any]] = []
    notes: list[str] = []
    hooks, fleet = Hooks(on_event=events.append, notify=notes.append), Fleet(fleet.model)
    checkpoint = Checkpoint(options, hooks.notify)
    checkpoint.position.columns = columns
    with ExitStack() as resources:
        run = Run(options, hooks, options.sources, checkpoint, resources)
        run.keeps_bookmarks = True
        job: FleetJob
        if isinstance(options, MonitorOptions):
            job = MonitorFleetJob(run, fleet, Delivery(options, hooks), share)
        else:
            job = TrackerFleetJob(run, fleet, share)
        run.read(job)
        job.finish()
    return fleet, job.roster, run.position, run.account, events, notes
