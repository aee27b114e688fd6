"""One Apprise URL: its variables and secrets, and messages that its service will take.

A URL may hold secrets, so it is never repeated: messages give its number and service.
"""

import os
import re
from typing import Any
from urllib.parse import quote, unquote

from eigenstream.extras import require
from eigenstream.io.read_report import counted
from eigenstream.runtime.events import wording

apprise = require("apprise", "notify")

_SUMMARY_LINES = 20
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
#: The start of a mention in a chat, such as @everyone or <!channel>.
_MENTION = re.compile(r"@|<(?=[!#])")
_WITHOUT_MENTIONS = ("mailto", "json", "xml", "form")


class Service:
    def __init__(self, number: int, url: str) -> None:
        service = apprise.Apprise.instantiate(_filled_in(number, url))
        if service is None:
            raise ValueError(
                f"`notify` URL {number} is not one that Apprise knows. A webhook is "
                "json://host/path, or jsons:// for TLS, and mail is "
                "mailtos://user:$PASSWORD@host?to=ADDRESS."
            )
        # Apprise knows which parts of each service's URL are secret, and masks them on request.
        variables = " ".join(os.environ[a or b] for a, b in _VARIABLE.findall(url))
        spellings = (_VARIABLE.sub("", url), service.url(), service.url(privacy=True), variables)
        written, whole, masked, hidden = (set(re.findall(r"\w+", unquote(s))) for s in spellings)
        if written & (whole - masked):
            raise ValueError(
                f"`notify` URL {number} holds a secret, which other users can see in the list of "
                "processes. Put the URL in a variable, and give '$NAME' in single quotes."
            )
        self.name = f"Receiver {number} ({service.service_name})"
        self._service, self._secrets = service, (whole - masked) | hidden
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # if escaping lengthens a text
            service.overflow_mode = apprise.OverflowMode.TRUNCATE

    def send(self, events: list[dict[str, Any]], dropped: int, reached: set[Any]) -> str | None:
        """Send to the addresses that are not in ``reached``, and add them. Give any failure."""
        service, kinds = self._service, apprise.NotifyType
        service.is_delivered = lambda key, per_message=False: repr(key) in reached
        # Pieces of one message, which a URL may ask for, would be taken for repeats.
        taken: list[str] = []
        service.mark_delivered = lambda key, per_message=False: taken.append(repr(key))
        title, body = self._message(events, dropped)
        kind = kinds.FAILURE if any(event["open"] for event in events) else kinds.WARNING
        result = apprise.Apprise(service).notify(body, title, kind, apprise.NotifyFormat.TEXT)
        reached.update(taken)
        if result:
            return None
        cause = " ".join(entry.message for entry in result.logs()) or "no cause was given"
        return re.sub(r"\w+", lambda word: "***" if word[0] in self._secrets else word[0], cause)

    def _message(self, events: list[dict[str, Any]], dropped: int) -> tuple[str, str]:
        latest = list({event["id"]: event for event in events}.values())
        latest.sort(key=lambda event: (not event["open"], -(event["severity"] or 0)))
        is_single, count = len(events) + dropped == 1, len(latest) + dropped
        title = _headline(latest[0])
        if not is_single:
            machines = counted(len({event["key"] for event in latest}), "machine")
            still_open = sum(event["open"] for event in latest)
            title = f"{counted(count, 'event')} on {machines}, {still_open:,} still open"
        # Many services count the title as part of the body.
        limit = self._service.body_maxlen
        title = _cut(self._as_text(title), min(self._service.title_maxlen or limit, limit // 3))
        room, gap = limit - len(title.encode()) - len("\r\n"), "\n" if is_single else " "
        shown = latest[:_SUMMARY_LINES]
        lines = [
            self._as_text(f"{e['key']}: {wording.message(e)}{gap}Event: {e['id']}") for e in shown
        ]
        while True:
            body = "\n".join(lines + [f"And {count - len(lines):,} more."] * (count > len(lines)))
            if len(lines) == 1 or len(body.encode()) <= room:
                return title, _cut(body, room)
            lines.pop()

    def _as_text(self, text: str) -> str:
        """Names come from the data. A space of no width keeps one from calling a whole chat."""
        is_plain = self._service.url().startswith(_WITHOUT_MENTIONS)
        return text if is_plain else _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _cut(text: str, size: int) -> str:
    """At most so many bytes. The middle goes, as the event's id is at the end."""
    encoded, half = text.encode(), max(size - len("…".encode()), 2) // 2
    if len(encoded) <= size:
        return text
    return "…".join(part.decode(errors="ignore") for part in (encoded[:half], encoded[-half:]))


def _headline(event: dict[str, Any]) -> str:
    kind = wording.kind_of(event)
    what = f"{kind} ended" if event["returned"] else kind
    channels = f" ({', '.join(event['channels'][:3])})" if event["channels"] else ""
    # Names must not add lines to a mail's header.
    return "".join(c if c.isprintable() else " " for c in f"{event['key']}: {what}{channels}")


def _filled_in(number: int, url: str) -> str:
    """A user, a password or a parameter's value is encoded. Any other part is taken as written."""

    def value(variable: re.Match[str]) -> str:
        if not (text := os.environ.get(variable[1] or variable[2])):
            # Not even its name is shown, which may be part of a password with a "$".
            raise ValueError(f"`notify` URL {number} names a variable that is not set. Export it.")
        before, after = url[: variable.start()], url[variable.end() :]
        if re.fullmatch(r"[^/]*://[^/?]*", before) and re.match(r"[^/?]*@", after):
            is_both = before.endswith("://") and after.startswith("@")
            return quote(text, safe=":" * is_both)
        return quote(text, safe="") if re.search(r"[?&][^&=]*=[^&]*$", before) else text

    return _VARIABLE.sub(value, url)
