"""From format 1 to 2: the place in the stream that the command line saves with a model."""

import hashlib
from pathlib import PureWindowsPath

from eigenstream.modelfile.saved import SavedModel


def drop_paths(saved: SavedModel) -> None:
    """Know files by their contents, and keep no folder's name. Several events may be open."""
    position = saved.metadata.get("position")
    if not isinstance(position, dict) or not {"bookmarks", "outputs"} <= position.keys():
        return  # it is the caller's own
    for bookmark in position["bookmarks"]:
        bookmark["name"] = PureWindowsPath(bookmark.pop("path")).name  # splits at / and \
    endings = [
        {"places": [], "size": size, "checksum": checksum, "is_open": True}
        for size, checksum in position.pop("outputs").values()
    ]
    position["tables"] = endings if position["bookmarks"] else None
    position["source"] = {}  # it may have an MQTT session, which None would discard
    history = position.get("history", {})
    standing = history.pop("open_event", None)
    history["open_events"] = [standing] if standing else []
    for event in history.get("events", []) + history["open_events"]:
        returned = event["kind"] == "alarm" and not event["open"]
        event |= {"evidence": [], "n_channels": len(event["channels"]), "returned": returned}
        name = repr((event["start"], event.get("start_time"))).encode()
        event["id"] = hashlib.sha256(name).hexdigest()[:16]
