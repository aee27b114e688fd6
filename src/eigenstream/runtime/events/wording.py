"""Events in words, the same in printed lines, messages and pages."""

import math
import re
from typing import Any

_KINDS = {"sensor": "sensor fault", "new_regime": "new regime"}
_MOST_NAMED = 3
_UNITS = [("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)]


def kind_of(event: dict[str, Any]) -> str:
    return str(_KINDS.get(event["kind"], event["kind"]))


def is_scored(event: dict[str, Any]) -> bool:
    """Whether its severity means anything."""
    return event["kind"] in ("alarm", "new_regime")


def is_marker(event: dict[str, Any]) -> bool:
    """Whether it tells of a value that is taken for a lost reading."""
    return any(item["state"] == "marker" for item in event["evidence"])


def moment(event: dict[str, Any], key: str) -> str:
    """Its start or its end. A recording's times are seconds, of which six decimals are enough."""
    time = event.get(f"{key}_time") or f"sample {event[key]:,}"
    return re.sub(r"^(\d+\.\d{6})\d+$", r"\1", time)


def span_of(event: dict[str, Any]) -> str:
    start, end = (moment(event, key) for key in ("start", "end"))
    span = f"since {start}" if event["open"] else f"from {start} to {end}"
    if event["start"] == event["end"] and not event["open"]:
        return f"at {start}"
    has_length = event.get("seconds") and event["kind"] != "silence"
    return f"{span} ({duration(event['seconds'])})" if has_length else span


def duration(seconds: float) -> str:
    """A length of time, in the largest unit of which it has two or more."""
    unit, size = next((u, s) for u, s in _UNITS if seconds >= 2 * s or s == 1)
    count = f"{seconds / size:,.0f}" if seconds >= 9.95 * size else f"{seconds / size:.2g}"
    return f"{count} {unit}{'s' * (count != '1')}"


def finding(item: dict[str, Any]) -> str:
    """One channel's evidence, such as "high by 3.9: 44.1, expected 40.2"."""
    state, read, expected = item["state"], item["read"], item["expected"]
    if state == "marker":
        return f"read {read:.10g}, for the first time"
    if band := item.get("band"):
        if expected is None:
            return f"{state} at {band}"
        levels = f"{read:z.1f} dB, expected {expected:z.1f} dB"
        return f"{state} at {band} by {abs(read - expected):.1f} dB: {levels}"
    if read is None or expected is None:
        return f"frozen at {read:.6g}" if state == "frozen" and read is not None else str(state)
    gap = abs(read - expected)
    # Two digits of the difference.
    form = f",.{max(1 - math.floor(math.log10(gap)), 0)}f" if 1e-6 < gap < 1e9 else ".6g"
    rate = " a sample" * (state in ("fast", "slow"))
    return f"{state} by {gap:{form}}{rate}: {read:z{form}}, expected {expected:z{form}}"


def findings(event: dict[str, Any]) -> str:
    """What was wrong, in the channels most responsible."""
    if event["kind"] == "silence":
        what = "no samples for" if event["open"] else "samples came again after"
        return f"{what} {duration(event['seconds'])}"
    found = {item["channel"]: f" {finding(item)}" for item in event["evidence"]}
    parts = [name + found.get(name, "") for name in event["channels"][:_MOST_NAMED]]
    if more := event["n_channels"] - len(parts):
        parts.append(f"and {more:,} more")
    return "; ".join(parts)


def ending(event: dict[str, Any]) -> str:
    """A sentence, if an alarm stands or closed though the machine did not come back."""
    if when := event.get("accepted_time"):
        return f"Accepted as normal at {when[:19].replace('T', ' ')} UTC."
    if event.get("dropped"):
        return "Its channels are no longer watched."
    if event["kind"] == "new_regime":
        return "The machine has not returned: this now counts as normal."
    if is_marker(event):
        return (
            "It may be saturated, or this may mark a lost reading, as it is taken to from now on; "
            "see `na_values`."
        )
    if event["open"] and event["kind"] == "alarm":
        return "If this is normal, run `eigenstream accept` on the model."
    if event["open"] or event["returned"]:
        return ""
    if event["kind"] == "sensor":
        return "Some of these sensors have not returned."
    return "It ended without a return to what was expected, as when a level settles elsewhere."


def message(event: dict[str, Any]) -> str:
    opening = f"{kind_of(event).capitalize()} {span_of(event)}"
    return f"{opening}: {findings(event)}. {ending(event)}".rstrip()
