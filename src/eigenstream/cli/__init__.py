"""The ``eigenstream`` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import typer

from eigenstream import trackers
from eigenstream.cli.messages import FLAGS, note
from eigenstream.extras import MissingExtraError
from eigenstream.kernels import on_compile

# Each is a function in the module of the same name. Those modules import the library inside
# the function, so that --help does not wait for NumPy, Numba and scikit-learn.
COMMANDS = [
    "demo",
    "track",
    "check",
    "monitor",
    "accept",
    "export",
    "import_",
    "decode",
    "network",
    "doa",
    "reproduce",
]

BAD_INPUT = 2
_COMPILING = "Compiling for this machine, which takes some seconds. Later runs reuse it."


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"eigenstream {version('eigenstream')}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Find and follow the few directions that matter in a stream of sensor readings."""


def build_app() -> Callable[..., object]:
    # Plain help, because importing Rich would triple the time that --help takes.
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        app.command(name.rstrip("_"))(getattr(import_module(f"{__name__}.{name}"), name))
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        FLAGS.update(*(option.opts + option.secondary_opts for option in command.params))
    return group


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if arguments is None and sys.argv[1:2] in (["track"], ["check"], ["monitor"], ["accept"]):
        # Arrow's allocator reserves a gigabyte at a time, which counts against `ulimit -v`.
        os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "65536")  # in KiB
        trackers.uses_sklearn = False  # the process is this command, and nothing else
        atexit.register(gc.freeze)  # spares the exit a search for cycles among all the modules
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names outside its encoding
    once = cache(note)
    on_compile.append(announce := lambda kernel: once(_COMPILING))
    try:
        try:
            # Typer would expand $NAME and patterns on Windows, whatever their quoting.
            build_app()(args=arguments, prog_name="eigenstream", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, MissingExtraError) as error:
        note(f"Error: {_cause(error)}")
        return BAD_INPUT
    except MemoryError as error:
        cause = f": {str(error).rstrip('.')}" * bool(str(error))
        note(
            f"Error: out of memory{cause}. Allow more, or give each run fewer machines or channels."
        )
        return BAD_INPUT
    finally:
        on_compile.remove(announce)
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
