"""What commands say: results on standard output, everything else on standard error."""

import json
import math
import re
import sys
from typing import Any, TextIO

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_KEYWORD = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")


def with_flags(text: str) -> str:
    """Spell the keywords that the library names, such as `header=False`, as flags."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2]
        if value in (None, "True", "False"):
            return f"--no-{name}" if value == "False" else f"--{name}"
        return f"--{name} {value}"

    return _KEYWORD.sub(flag, text)


def printable(text: str) -> str:
    """Spell out control characters, so that a column's name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(printable(with_flags(text)), file=sys.stderr, flush=True)


def print_json(result: dict[str, Any], file: TextIO | None = None) -> None:
    """Print one line of strict JSON."""
    print(json.dumps(plain(result), allow_nan=False), file=file, flush=True)


def plain(value: Any) -> Any:
    """Turn arrays into lists, complex numbers into pairs, and NaN and infinity into None."""
    if hasattr(value, "tolist"):
        if value.dtype.kind == "f" and (abs(value) < math.inf).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, complex):
        return [plain(value.real), plain(value.imag)]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
