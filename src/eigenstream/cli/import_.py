"""The ``import`` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from eigenstream.cli import options
from eigenstream.cli.exporting import DeviceModel, device_model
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
    from eigenstream.export import restore
    from eigenstream.io import check_output
    from eigenstream.link.encoder import as_isvd

    *exported, state = request.files
    if len(exported) > 1:
        raise ValueError("Give two files: the model that was exported, and the saved state.")
    check_output(request.to, [state])
    if request.to.exists() and not request.overwrite:
        raise ValueError(f"{request.to} exists. Add --overwrite to replace it.")
    path = exported[0] if exported else None
    start = device_model(request, path)
    if request.link:
        start = as_isvd(start, request.features or 1)
    try:
        model = restore(start, state.read_bytes(), n_features=request.features)
    except ValueError as error:
        raise ValueError(f"{state}: {error}") from None
    model.save(request.to, metadata=_metadata(path) if path else None)
    kind = type(model).__name__
    print(printable(f"Wrote {request.to}: {kind}, after {model.n_samples_seen_:,} samples."))


def _metadata(path: Path) -> dict[str, Any]:
    """The exported model's, with its columns, windows and learnt files, but no run in progress."""
    from eigenstream.modelfile import read_metadata
    from eigenstream.runtime.position import Position, to_json
    from eigenstream.windows import Windower

    metadata = read_metadata(path)
    if "position" in metadata:
        old = Position.from_json(metadata["position"])
        windower = old.windower and Windower(**old.windower.settings)
        metadata["position"] = to_json(Position(old.columns, windower, old.bookmarks))
    return metadata
