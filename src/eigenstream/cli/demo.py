from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from eigenstream.cli.messages import with_flags


def demo(
    output: Annotated[
        Path, Option(metavar="FOLDER", help="Where to leave the picture and the report.")
    ] = Path("eigenstream-demo"),
) -> None:
    """Track a real plant's 108 tags, and catch a fault in a simulated plant."""
    from eigenstream import runtime
    from eigenstream.datasets import PLANT, TENNESSEE_EASTMAN
    from eigenstream.report import summary
    from eigenstream.report.run import (
        draw_tracking,
        monitoring_sections,
        tracking_section,
        write_report,
    )

    output.mkdir(parents=True, exist_ok=True)
    picture, page = output / "plant.png", output / "report.html"

    print(f"$ eigenstream track {PLANT.path.name} -k 5 --standardize", flush=True)
    options = runtime.TrackOptions(
        sources=[PLANT.path], parameters={"standardize": True}, timeline=True
    )
    plant = replace(runtime.track(options), name=PLANT.path.name)
    remarks = list(map(with_flags, plant.account.summary()))
    print(*summary.tracking_lines(plant), *remarks, sep="\n")
    draw_tracking(plant, picture, PLANT.credit)

    record = TENNESSEE_EASTMAN
    assert record.fault is not None
    assert record.fault_start is not None
    print(f"\n$ eigenstream monitor {record.path.name}", flush=True)
    process = runtime.monitor(runtime.MonitorOptions(sources=[record.path], timeline=True))
    process = replace(process, name=record.path.name)
    print(*summary.monitoring_lines(process), sep="\n")
    print(f"The truth, from sample {record.fault_start} on, is {record.fault}.")

    fault = record.fault.capitalize(), record.fault_start
    alarms, evidence, *_ = monitoring_sections(process, [], fault)
    sections = [
        replace(alarms, title="A fault in the Tennessee Eastman process"),
        evidence,
        replace(
            tracking_section(plant, remarks),
            title="The principal components of a real plant",
        ),
    ]
    write_report(page, "Two plants, one pass each", sections, f"{record.credit} {PLANT.credit}")
    print(f"\n{PLANT.credit}\n{record.credit}\n\nPicture: {picture}\nReport:  {page}")
