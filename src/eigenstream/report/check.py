"""What `check` found, as the same sections for the terminal and for a page."""

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from eigenstream.io.arrow import from_texts
from eigenstream.io.read_report import counted
from eigenstream.io.sinks import csv_cells
from eigenstream.monitoring.checking import FEWEST_EVENTS
from eigenstream.report.page import Section, Table
from eigenstream.runtime.events import wording
from eigenstream.runtime.jobs.checking import WEEK, Findings

_MOST_STRETCHES = 20
_ENOUGH_EVENTS = 10  # with fewer, chance alone may put their rate off by half

_wrapped = textwrap.TextWrapper(100, break_on_hyphens=False).fill

Summary = dict[str, Any]


def sections(found: Summary, respell: Callable[[str], str]) -> list[Section]:
    """``respell`` turns the options that the advice names into flags."""
    faults = [_known_faults(found)] * bool(found["faults"])
    return [
        replace(section, text=respell(section.text), notes=list(map(respell, section.notes)))
        for section in (_steps(found), _false_events(found), *faults, _unhealthy(found))
    ]


def lines(found: Summary, respell: Callable[[str], str]) -> Iterator[str]:
    yield f"{found['name']}: {found['n_samples']:,} healthy samples."
    for section in sections(found, respell):
        yield from ["", _wrapped(f"{section.title}. {section.text}")]
        for table in section.blocks:
            assert isinstance(table, Table)
            rows = [list(map(str, row)) for row in (table.header, *table.rows)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        yield from map(_wrapped, section.notes)


def page(findings: Findings, respell: Callable[[str], str]) -> list[Section]:
    """Those sections, and then the false events themselves."""
    from eigenstream.report.blocks import timeline_block
    from eigenstream.report.events import entries_of, event_blocks
    from eigenstream.report.fleet import fleet_blocks
    from eigenstream.runtime.events.history import MAX_LISTED, notable

    events = findings.summary["false_events"]
    listed = notable(events, MAX_LISTED)
    blocks: Any = ()
    if findings.keys == [""]:
        table, _ = event_blocks(entries_of(listed, {}), len(events))
        blocks = timeline_block("Severity", findings.timeline, limited=True), table
    elif events:
        blocks, _ = fleet_blocks(listed, len(events), findings.keys, {}, findings.dates)
    text = "Each fifth of the history was watched by a monitor that had learnt from the rest."
    watched = Section("The history, as it was watched", text, blocks=blocks)
    return [*sections(findings.summary, respell), watched]


def _steps(found: Summary) -> Section:
    rows = []
    for name, step in found["smallest_fault"].items():
        size, extent = _number(step) + " dB" * found["in_decibels"], found["ranges"][name]
        if math.isnan(step):
            cells = ["unknown", "", "too few calm readings to try a step on"]
        elif step == 0:
            cells = ["any", "", "constant"]
        elif math.isinf(step):
            cells = ["none", "over 400%", ""]
        else:
            cells = [size, f"{_number(100 * step / extent)}%", ""]
        remark = "nearly blind" if name in found["blind"] else "input" * (name in found["inputs"])
        rows.append([name, *cells[:2], cells[2] or remark])
    notes = [
        "A nearly blind channel needs a step of its whole range, or more. Add channels that it "
        "follows, or give it a fixed limit elsewhere."
    ]
    return Section(
        "The smallest fault",
        "A lasting step of this size, in one channel alone, stays in alarm.",
        blocks=[Table("", ["Channel", "Step", "Of its range", ""], rows)],
        notes=notes * bool(found["blind"]),
    )


def _false_events(found: Summary) -> Section:
    count, n_samples, seconds = len(found["false_events"]), found["n_samples"], found["seconds"]

    def length(samples: int) -> str:
        return (
            wording.duration(seconds * samples / n_samples) if seconds else f"{samples:,} samples"
        )

    # With none seen, the rule of three gives a bound.
    rate = _number((count or FEWEST_EVENTS) * (WEEK / seconds if seconds else 10_000 / n_samples))
    span = "a week" if seconds else "in 10,000 samples"
    if seconds and found["n_machines"] > 1:
        span += f", from all {found['n_machines']:,} machines"
    text = f"Expect fewer than {rate} {span}: {length(n_samples)} had none."
    if count:
        about = "about" if count >= _ENOUGH_EVENTS else "very roughly"
        text = f"Expect {about} {rate} {span}: {length(n_samples)} had {count:,}, with "
        text += f"{_number(100 * found['share_in_alarm'])}% in alarm."
    budget, threshold = found["false_alarms"], found["threshold"]
    if found["is_too_short"]:
        text += f" The history is too short to tell the `threshold` for {budget}, which takes "
        text += f"{length(found['samples_needed'] - n_samples)} more."
    elif threshold is not None and threshold > found["checked_threshold"]:
        text += f" For {budget}, use `threshold={threshold:g}`, and check again with it."
    elif threshold is not None:
        text += f" It keeps to {budget} down to `threshold={threshold:g}`."
    elif budget:
        text += (
            f" No `threshold` keeps to {budget} with under a tenth of the samples in alarm. Mark "
            "the unhealthy stretches in `periods`, or name their causes as `inputs`."
        )
    return Section("False events", text)


def _known_faults(found: Summary) -> Section:
    rows = []
    for fault in found["faults"]:
        when, blame = "missed" if fault["n_machines"] else "not in the history", ""
        if fault["n_found"]:
            delay, seconds = fault["delay"], fault["delay_seconds"]
            late = wording.duration(seconds) if seconds else counted(delay, "sample")
            when = "at once" if delay == 0 else f"{late} late" if delay > 0 else "in alarm before"
            when += f", on {fault['n_found']} of {fault['n_machines']}" * (fault["n_machines"] > 1)
            blame = wording.findings(fault["event"])
        rows.append([f"{fault['start']} {fault['key']}".strip(), when, blame])
    count = sum(fault["n_found"] > 0 for fault in found["faults"])
    text = f"It finds {count:,} of {sum(fault['n_machines'] > 0 for fault in found['faults']):,}."
    table = Table("", ["Fault", "Found", "Blamed"], rows, is_prose=True)
    return Section("Known faults", text, blocks=[table])


def _unhealthy(found: Summary) -> Section:
    title, stretches = "Stretches that look unhealthy", found["unhealthy"]
    if not stretches:
        return Section(title, "None.")
    longest = sorted(stretches, key=lambda one: one["start"] - one["end"])[:_MOST_STRETCHES]
    keys = ["key"] * any(one["key"] for one in stretches)
    rows = [["start", "end", "kind", *keys, "note"]]
    for one in (one for one in stretches if one in longest):
        start, end = (one[f"{edge}_time"] or str(one[edge]) for edge in ("start", "end"))
        rows.append([start, end, "ignore", *[one[key] for key in keys], one["note"]])
    header, *pasted = (",".join(csv_cells(from_texts(row)).to_pylist()) for row in rows)
    text = "Paste any that were not normal running into the `periods` file, and check again."
    if stretches[0]["start_time"] is None:
        text = "These are samples' numbers. Cut out any that were not normal running."
    if len(stretches) > len(longest):
        text += f" These are the longest {len(longest)} of {len(stretches):,}."
    return Section(title, text, blocks=[Table("", [header], [[line] for line in pasted])])


def _number(value: float) -> str:
    """Two digits, without an exponent where it is of an ordinary size."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if 10 <= rounded < 1e9 else f"{rounded:g}"
