"""The ``import`` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eigenstream.cli import options
from eigenstream.cli.exporting import DeviceModel, device_model, device_position
from eigenstream.cli.messages import printable


@dataclass(frozen=True, kw_only=True)
class ImportRequest(DeviceModel):
    files: Annotated[
        list[Path],
        Argument(metavar="[MODEL] STATE", help="The exported model, and what NAME_save wrote."),
    ]
    to: Annotated[Path, Option(metavar="FILE", help="Write the model here.")]
    overwrite: Annotated[bool, Option("--overwrite", help="Replace it if it exists.")] = False


@options.takes(ImportRequest)
def import_(request: ImportRequest) -> None:
    """Turn a device's saved state into a model. Give the options that the export had."""
    import numpy as np

    from eigenstream.export import restore
    from eigenstream.io import check_output
    from eigenstream.link.encoder import as_isvd
    from eigenstream.modelfile import read_metadata
    from eigenstream.runtime.saving.position import to_json

    *exported, state = request.files
    if len(exported) > 1:
        raise ValueError("Give two files: the model that was exported, and the saved state.")
    check_output(request.to, [state])
    if request.to.exists() and not request.overwrite:
        raise ValueError(f"{request.to} exists. Add --overwrite to replace it.")
    path = exported[0] if exported else None
    start, position = device_model(request, path), device_position(request, path)
    windower = position.windower
    framing = {"window": windower.window, "bands": windower.bands} if windower else {}
    if request.link:
        start = as_isvd(start, request.features or 1)
    try:
        model = restore(start, state.read_bytes(), n_features=request.features, **framing)
    except ValueError as error:
        raise ValueError(f"{state}: {error}") from None
    metadata = read_metadata(path) if path else {}
    if "position" in metadata or windower:
        metadata["position"] = to_json(position)
    if windower and windower.bands and not hasattr(model, "feature_names_in_"):
        signals = range(1, model.n_features_in_ // windower.bands + 1)
        model.feature_names_in_ = np.array(windower.names([*map(str, signals)]), object)
    model.save(request.to, metadata=metadata)
    kind = type(model).__name__
    print(printable(f"Wrote {request.to}: {kind}, after {model.n_samples_seen_:,} samples."))
