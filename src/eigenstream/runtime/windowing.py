"""A run's windows and bands: those that its model was learnt with, or else those asked for."""

from typing import Any

from eigenstream.io import Source
from eigenstream.runtime.options import RunOptions
from eigenstream.runtime.saving.checkpoint import Checkpoint
from eigenstream.windows import Windower


def asked_windows(options: RunOptions) -> dict[str, Any]:
    """The `Windower`'s parameters that the options give."""
    asked = {name: getattr(options, name) for name in ("window", "hop", "bands", "sample_rate")}
    return {name: value for name, value in asked.items() if value is not None}


def choose_windows(options: RunOptions, checkpoint: Checkpoint) -> None:
    """Give a new position its windower, or refuse options that differ from an old one's."""
    asked, position = asked_windows(options), checkpoint.position
    if position.columns is not None or position.windower:
        learnt = position.windower.settings if position.windower else {}
        for name, value in asked.items():
            if (own := learnt.get(name)) != value:
                how = f"without `{name}`" if own is None else f"with `{name}={own:g}`"
                raise ValueError(
                    f"{checkpoint.origin} was learnt {how}. Leave it out to carry on, or start "
                    "again with `overwrite=True`."
                )
    elif "sample_rate" in asked and "bands" not in asked:
        raise ValueError("`sample_rate` names the bands in hertz, so it needs `bands`.")
    elif "window" in asked:
        position.windower = Windower(**asked)
    elif asked:
        raise ValueError(f"`{next(iter(asked))}` works on windows, so it needs `window`.")


def settle_rate(source: Source, checkpoint: Checkpoint) -> None:
    """Take a new model's rate from a recording, and refuse one at another rate than the model's."""
    windower, stated = checkpoint.position.windower, source.sample_rate
    if not (windower and windower.bands and stated):
        return
    if windower.sample_rate not in (None, stated):
        raise ValueError(
            f"{source.name} was recorded at {stated:,} Hz, and the bands are those of "
            f"{windower.sample_rate:,.10g} Hz. Resample it, or start a model at its own rate."
        )
    if checkpoint.position.columns is None:
        windower.sample_rate = float(stated)
