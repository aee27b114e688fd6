"""The work of `demo`: `track` and `monitor` on the records that ship with the package."""

from dataclasses import replace
from pathlib import Path

from eigenstream.cli.runs import pages, summary
from eigenstream.cli.runs.outcome import Outcome
from eigenstream.cli.runs.request import MonitorRequest, TrackRequest
from eigenstream.cli.runs.tracking import track
from eigenstream.cli.runs.watching import watch
from eigenstream.datasets import PLANT, TENNESSEE_EASTMAN
from eigenstream.report import plots
from eigenstream.report.style import figure


def tour(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    picture, page = folder / "plant.png", folder / "report.html"

    print(f"$ eigenstream track {PLANT.path.name} -k 5 --standardize", flush=True)
    plant = track(TrackRequest(sources=[str(PLANT.path)], standardize=True, report=page))
    plant = replace(plant, name=PLANT.path.name)
    print(*summary.tracking_lines(plant), *plant.account.summary(), sep="\n")
    _draw(plant, picture)

    record = TENNESSEE_EASTMAN
    assert record.fault is not None
    assert record.fault_start is not None
    print(f"\n$ eigenstream monitor {record.path.name}", flush=True)
    process = watch(MonitorRequest(sources=[str(record.path)]), announce=lambda event: None)
    process = replace(process, name=record.path.name)
    print(*summary.watch_lines(process), sep="\n")
    print(f"The truth, from sample {record.fault_start} on, is {record.fault}.")

    sections = [
        replace(
            pages.watch_section(process, (record.fault.capitalize(), record.fault_start)),
            title="A fault in the Tennessee Eastman process",
        ),
        replace(
            pages.tracking_section(plant, plant.account.summary()),
            title="The principal components of a real plant",
        ),
    ]
    pages.write(page, "Two plants, one pass each", sections, f"{record.credit} {PLANT.credit}")
    print(f"\n{PLANT.credit}\n{record.credit}\n\nPicture: {picture}\nReport:  {page}")


def _draw(plant: Outcome, path: Path) -> None:
    with figure(11, 6.4, path) as drawing:
        axes = drawing.subplot_mosaic("SL;TT")
        plots.draw_spectrum(axes["S"], plant.model.explained_variance_ratio_)
        plots.draw_loadings(axes["L"], plant.loadings)
        plots.draw_timeline(axes["T"], plant.history.timeline, limited=False)
        axes["S"].set_title("Share of the variance")
        axes["L"].set_title("Loadings")
        axes["T"].set_title("Energy that the components leave unexplained")
        drawing.supxlabel(PLANT.credit, fontsize=8)
