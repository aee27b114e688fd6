"""What commands say: results on standard output, everything else on standard error."""

import json
import re
import sys
from typing import Any, TextIO

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# Text in quotes is the user's own. An apostrophe within a word or after one opens none.
_QUOTED_OR_KEYWORD = re.compile(r"""(?<!\w)(['"]).*?\1(?!\w)|`([a-z_]+)(?:=([^`]+))?`""")

#: The flags of all the commands, once the application is built.
FLAGS: set[str] = set()


def with_flags(text: str) -> str:
    """Spell the options that the library names, such as `header=False`, as their flags."""

    def respell(match: re.Match[str]) -> str:
        name, value = (match[2] or "").replace("_", "-"), match[3]
        flag = f"--no-{name}" if value == "False" else f"--{name}"
        if flag not in FLAGS:
            return match[0]
        if value in (None, "True", "False"):
            return flag
        return flag + " " + re.sub(r"^'([\w-]+)'$", r"\1", value)

    return _QUOTED_OR_KEYWORD.sub(respell, text)


def printable(text: str) -> str:
    """Spell out control characters, so that a column's name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(printable(with_flags(text)), file=sys.stderr, flush=True)


def print_json(result: dict[str, Any], file: TextIO | None = None) -> None:
    """Print one line of strict JSON."""
    from eigenstream.io.sinks import plain

    print(json.dumps(plain(result), allow_nan=False), file=file, flush=True)
