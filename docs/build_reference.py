"""Write reference.md from the docstrings of the public names."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import eigenstream
from eigenstream.options import Help
from eigenstream.trackers.base import Tracker
from eigenstream.trackers.gradient import GradientTracker
from eigenstream.trackers.per_sample import PerSampleTracker

MODULES = {
    "metrics": ["subspace_error"],
    "io": None,
    "bases": None,
    "modelfile": ["read_metadata", "read", "write", "SavedModel", "ModelFileError"],
    "monitoring": ["Event", "Reading", "Readings", "check", "Check", "Detection"],
    "windows": None,
    "datasets": None,
    "direction": None,
    "export": ["to_c", "build", "restore"],
    "export.host": ["HostProgram"],
    "export.emulator": ["measure"],
    "export.board": ["Board"],
    "link": None,
    "network": None,
    "cluster.dask": ["fit", "fit_files", "connect"],
    "cluster.mpi": ["MPITracker"],
    "river": None,
    "runtime": None,
}
SHARED = (Tracker, PerSampleTracker, GradientTracker)


def prose(thing):
    """A docstring as Markdown, with NumPy-style sections as lists."""
    text = inspect.cleandoc(thing.__doc__ or "").replace("``", "`")
    intro, *sections = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", text)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            body = f"```text\n{body}\n```"
        elif title not in ("Notes", "References"):
            body = re.sub(
                r"\n +", " ", re.sub(r"^(\S.*)\n +", r"- `\1`: ", body, flags=re.MULTILINE)
            )
        intro += f"\n\n{title}:\n\n{body}"
    return intro


def options(cls):
    """The fields that a class declares with their help."""
    for name, annotation in inspect.get_annotations(cls).items():
        for note in getattr(annotation, "__metadata__", ()):
            if isinstance(note, Help):
                yield f"- `{name}`: {note.text}"


def call(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(bare)}"


def members(cls):
    """The documented members that a class defines or inherits, other than those listed above it."""
    listed = {
        name for base in SHARED if cls is not base and issubclass(cls, base) for name in dir(base)
    }
    for name in sorted(set(dir(cls)) - listed):
        member = inspect.getattr_static(cls, name)
        owner = next(base for base in cls.__mro__ if name in vars(base))
        if name[0] == "_" or not owner.__module__.startswith("eigenstream"):
            continue
        function = getattr(member, "fn", getattr(member, "__func__", member))
        if (isinstance(member, property) or inspect.isfunction(function)) and function.__doc__:
            title = name if isinstance(member, property) else call(name, function)
            yield f"- `{title}`: {' '.join(prose(function).split())}"


def entry(name, thing):
    is_class = inspect.isclass(thing)
    parts = [f"### {name}"]
    if thing not in SHARED and not (is_class and issubclass(thing, Exception)):
        parts.append(f"```text\n{call(name, thing)}\n```")
    parts.append(prose(thing))
    if is_class and (listed := list(options(thing))):
        parts += ["Options:", "\n".join(listed)]
    if is_class and (listed := list(members(thing))):
        parts += ["Members:", "\n".join(listed)]
    return "\n\n".join(parts)


def public(module):
    defined = [name for name, thing in vars(module).items() if inspect.getmodule(thing) is module]
    return [name for name in getattr(module, "__all__", defined) if name[0] != "_"]


def reference():
    parts = [
        "# API reference",
        "Built from the docstrings by `make docs`.",
        "## What trackers share",
    ]
    parts += [entry(base.__name__, base) for base in SHARED]
    parts.append("## eigenstream")
    parts += [entry(name, getattr(eigenstream, name)) for name in eigenstream.__all__]
    for path, names in MODULES.items():
        module = import_module(f"eigenstream.{path}")
        things = {name: getattr(module, name) for name in names or public(module)}
        parts.append(f"## eigenstream.{path}")
        parts += [entry(name, thing) for name, thing in things.items() if callable(thing)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
