"""The ``accept`` command."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eigenstream.cli.messages import note, print_json


def accept(
    model: Annotated[Path, Argument(metavar="MODEL", help="The monitor's --model file.")],
    key: Annotated[
        str | None, Option("--key", metavar="KEY", help="The machine, in a fleet.")
    ] = None,
) -> None:
    """Say that the state which is in alarm now is normal.

    It works whether or not a run is using the model, and prints the events that it closed.
    """
    asked = time.time()  # before the imports, during which another alarm may open
    from eigenstream.runtime.jobs import accepting

    answer = accepting.accept(model, key, asked, note)
    whose = str(model) if key is None else f"{key!r} in {model}"
    if not answer.closed:
        note(f"There is no alarm on {whose}, so nothing was changed.")
        return
    for event in answer.closed:
        print_json(event)
    who = "The run is telling" if answer.is_told else "The next run with --resume will tell"
    note(
        f"Accepted the alarm on {whose}: this state now counts as normal, and the model is saved. "
        f"{who} its receivers."
    )
