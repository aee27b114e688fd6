"""A link's encoder as a library: a tracker's, whose update also makes packets."""

from dataclasses import replace

import numpy as np

from eigenstream.export import precision
from eigenstream.export.library import Library
from eigenstream.export.tracker import tracker_library
from eigenstream.export.translator.unit import Entry
from eigenstream.link import Encoder, sender


def link_library(encoder: Encoder, name: str) -> Library:
    library, settings = tracker_library(encoder.tracker, name), encoder.settings
    state = sender.Sender(np.float32, **library.state.settings | settings)
    precision.carry_over(library.state, state)
    update, *others = library.entries
    statuses = {**(update.statuses or {}), sender.FLAGGED: "FLAGGED"}
    entries = [
        replace(update, kernel=sender.update, statuses=statuses),
        Entry("next_packet", sender.next_packet, is_static=True),
        *others,
    ]
    link = (
        f"It sends packets of up to {settings['packet_size']} bytes, "
        f"with an RMS error of up to {settings['error_share'] ** 0.5:.3g} of the signal's."
    )
    return replace(
        library,
        description=[*library.description, link],
        state=state,
        entries=entries,
        counts={**(library.counts or {}), "PACKET_SIZE": int(settings["packet_size"])},
    )
