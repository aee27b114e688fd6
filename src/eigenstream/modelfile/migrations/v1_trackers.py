"""From format 1 to 2: the trackers."""

from eigenstream.modelfile.saved import SavedModel


def rename_upkeep(saved: SavedModel) -> None:
    """Give reorthogonalisation its name, in trackers and in a monitor's incremental SVD."""
    for old, new in (("upkeep.wear", "reorth.rows_due"), ("upkeep.turn", "reorth.next_row")):
        saved.arrays = {key.replace(old, new): array for key, array in saved.arrays.items()}


def centre_waiting_rows(saved: SavedModel) -> None:
    """StreamingPCA's rows become deviations from its mean. The next save writes stand-ins."""
    if saved.kind == "StreamingPCA":
        for name in ("pending", "last"):
            saved.arrays[name] = saved.arrays[name] - saved.arrays["mean"]
