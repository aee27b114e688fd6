"""What ``export`` and ``import`` share: the options that say which model runs on the device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from eigenstream.cli import options
from eigenstream.options import Help

_INHERITED = ("n_components", "center", "standardize", "init")  # from a StreamingPCA


@dataclass(frozen=True, kw_only=True)
class DeviceModel:
    method: Annotated[
        str | None,
        Help("NAME", "A tracker, fresh or from a StreamingPCA; or monitor. [default: past]"),
    ] = None
    minor: Annotated[bool, Help("", "Track the directions of least variance.")] = False
    half_life: options.HalfLife = None
    settings: options.Settings = None
    features: Annotated[
        int | None, Help("N", "A fresh model's channels. [default: `bands`]", least=1, short="-n")
    ] = None
    components: Annotated[int | None, Help("K", "Its components.", least=1, short="-k")] = None
    standardize: Annotated[bool | None, Help("", "Whether it scales each channel.")] = None
    center: options.Center = None
    seed: options.Seed = None
    link: Annotated[bool, Help("", "Also make packets for a radio, which decode reads.")] = False
    fill: Annotated[
        bool | None, Help("", "Whether a tracker fills gaps. [default: as a saved one]")
    ] = None
    window: Annotated[
        int | None, Help("N", "Readings in a window. [default: the model's]", least=1)
    ] = None
    hop: Annotated[int | None, Help("N", "Readings from one window to the next.", least=1)] = None
    bands: Annotated[
        int | None, Help("B", "The bands that a window becomes. [default: the model's]", least=1)
    ] = None


def device_position(request: DeviceModel, path: Path | None) -> Any:
    """What a command noted of the model, with the device's windows and no run in progress."""
    from eigenstream.modelfile import read_metadata
    from eigenstream.runtime.saving.position import Position
    from eigenstream.windows import Windower

    saved = read_metadata(path).get("position") if path else None
    old = Position.from_json(saved or {})
    learnt = old.windower.settings if old.windower else {}
    asked = options.given(window=request.window, hop=request.hop, bands=request.bands)
    for name, usual in (("window", 1), ("bands", None)):
        if saved and asked.get(name) not in (None, own := learnt.get(name, usual)):
            how = f"with --{name} {own}" if own != usual else f"without --{name}"
            raise ValueError(f"{path} was learnt {how}. Leave that option out.")
    if "bands" in asked and "window" not in learnt | asked:
        raise ValueError("`bands` works on windows, so it needs `window`.")
    windower = Windower(**{"window": 1} | learnt | asked) if learnt or asked else None
    return Position(old.columns, windower, old.bookmarks)


def device_model(request: DeviceModel, path: Path | None) -> Any:
    """The tracker or monitor that the device starts from."""
    import eigenstream
    from eigenstream.export.tracker import warm_start

    if request.link and request.fill:
        raise ValueError("A link sends no window that has a gap. Leave --fill out.")
    if path is None:
        is_monitor = (request.method or "").lower() == "monitor"
        n_features = request.features or request.bands
        if n_features is None or not (is_monitor or request.components):
            raise ValueError(
                "Give a saved model; or -n and -k for a fresh tracker; or --method monitor, with "
                "-n or --bands, for a monitor that warms up on the device."
            )
        return _new_monitor(request) if is_monitor else _new_tracker(request, n_features)
    model = eigenstream.load(path)
    if isinstance(model, eigenstream.Fleet):
        raise ValueError(
            f"{path} holds a fleet, and a device runs one model. Save one machine's from Python, "
            "with eigenstream.load(path)[key].save('one.npz')."
        )
    fixed: dict[str, Any] = {"-k": request.components, "--seed": request.seed}
    fixed |= {"--center": request.center, "--standardize": request.standardize}
    is_start = isinstance(model, eigenstream.StreamingPCA)
    keywords = [text.partition("=")[0].replace("-", "_") for text in request.settings or ()]
    fixed |= {f"--set {word}": True for word in keywords if word in _INHERITED}
    if not is_start:
        agrees = (request.method or "").lower() == type(model).__name__.lower()
        fixed |= {"--method": None if agrees else request.method, "--minor": request.minor or None}
        fixed |= {"--half-life": request.half_life, "--set": request.settings or None}
    if isinstance(model, eigenstream.Monitor):
        fixed["--fill"] = request.fill
    if given := [option for option, value in fixed.items() if value is not None]:
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which already settles "
            f"{' and '.join(given)}. Leave that out, or train again with it."
        )
    if not is_start:
        if request.fill is not None or (request.link and hasattr(model, "missing")):
            model.missing = "fill" if request.fill else "raise"
        return model
    tracker = _new_tracker(request, model.n_features_in_)
    is_told = request.half_life or "forgetting_factor" in keywords
    return warm_start(model, tracker, tracker.forgetting_factor if is_told else None)


def _new_monitor(request: DeviceModel) -> Any:
    from eigenstream import Monitor

    foreign = ("minor", "half_life", "standardize", "center", "seed", "link", "fill")
    for name in foreign:
        if getattr(request, name) != getattr(DeviceModel, name):
            raise ValueError(f"`{name}` is for trackers. Leave it out of a monitor's export.")
    return Monitor().set_params(**options.tracker_parameters(request))


def _new_tracker(request: DeviceModel, n_features: int) -> Any:
    """The tracker that `track` would make from the same options."""
    from eigenstream.export.tracker import DEFAULT_METHOD, method_class
    from eigenstream.runtime import TrackOptions
    from eigenstream.runtime.jobs.models import new_tracker

    method = method_class(request.method or ("isvd" if request.link else DEFAULT_METHOD)).__name__
    if (request.components or 0) > n_features:
        raise ValueError(f"-k {request.components} exceeds -n {n_features}. Choose at most that.")
    parameters = options.tracker_parameters(request)
    choice = TrackOptions(sources=[], method=method, minor=request.minor, parameters=parameters)
    return new_tracker(choice, n_features).set_params(missing="fill" if request.fill else "raise")
