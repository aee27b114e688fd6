"""From format 2 to 3: a run's place in its stream, and the hidden files beside its model."""

import glob
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from eigenstream.modelfile.saved import SavedModel

_PIECE_BYTES = 16 << 20


def merge_histories(saved: SavedModel) -> None:
    """A lone model's history is that of the machine "". Files are no longer known by means."""
    position = saved.metadata.get("position")
    if not isinstance(position, dict) or not {"bookmarks", "tables"} <= position.keys():
        return  # it is the caller's own
    _merge(position)
    for bookmark in position["bookmarks"]:
        if marks := (bookmark.pop("outline", None) or {}).get("marks"):
            bookmark["first_time"] = marks[0]["time"]
        bookmark["is_unfinished"] = True  # it was not noted, so any last row may have grown
    position["fallback"] = position.pop("undo", None)


def _merge(position: dict[str, Any]) -> None:
    lone = {"": position.pop("history", {})}
    position["histories"] = position.pop("machines", None) or lone
    for history in position["histories"].values():
        for number, event in enumerate(history.get("events", [])):
            event.setdefault("id", f"{number:016x}")  # it closed before events had ids


def hidden_files(model: Path) -> Iterator[tuple[Path, list[tuple[str, bytes]]]]:
    """Each hidden file of a model, with the items that take its place in the SQLite file."""
    for path in model.parent.glob(f".{glob.escape(model.name)}.{'[0-9a-f]' * 8}.private"):
        token, content = path.name.split(".")[-2], path.read_bytes()
        if content.startswith(b"PK"):  # the model from before an unfinished line
            starts = range(0, len(content), _PIECE_BYTES)
            yield path, [(f"saves/{token}/{i}", content[i : i + _PIECE_BYTES]) for i in starts]
            continue
        with suppress(ValueError, KeyError):  # a damaged one counts as missing
            _merge(private := json.loads(content))
            yield path, [(f"saves/{token}/", json.dumps(private).encode())]
    short = glob.escape(model.name[:100])
    for receiver in ("notify[0-9]", "notify[0-9][0-9]", "publish"):
        for path in model.parent.glob(f".{short}.{receiver}.outbox"):
            yield path, list(_events(path))
    for path in model.parent.glob(f".{short}.session"):
        yield path, [("session", path.read_bytes())]


def _events(outbox: Path) -> Iterator[tuple[str, bytes]]:
    for line in outbox.read_bytes().splitlines():
        with suppress(ValueError):  # a crash may have torn the last
            yield f"outbox/{outbox.name.split('.')[-2]}/{json.loads(line)['id']}/", line
