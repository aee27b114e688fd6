"""What a cell holds, and its value as people write numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any

#: Text, or the value that a workbook or a JSON record gives.
Cell = Any

#: No longer text is a number, a time or the word for a gap.
_LONGEST_CELL = 400
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
PLAIN = rf"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
is_plain = re.compile(PLAIN).fullmatch
_SPELLINGS = {
    ".": re.compile(rf"{PLAIN}|[-+]?[1-9]\d{{0,2}}(?:[, '’]\d{{3}}){{1,3}}(?:\.\d+)?", re.ASCII),
    ",": re.compile(
        rf"[-+]?(?:(?:\d+(?:,\d+)?|,\d+){_EXPONENT}"
        r"|[1-9]\d{0,2}(?:[. '’]\d{3}){1,3}(?:,\d+)?)",
        re.ASCII,
    ),
}
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_UNIT = re.compile(r" ?(%|°[CF]?)$")
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_TIME = re.compile(
    r"(?<![a-su-z\d:])\d+:\d\d"  # unlike an address such as N7:10
    r"|^\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}(?![\d.])|^\d{4}[-/]W?\d\d$|^\d{8}[T_ -]\d{4}"
    rf"|\d(st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/ ,]*\d\d|\b{_MONTH}[-/ ]\d{{1,2}}\w*,?[-/ ]\d\d|\d年\d",
    re.IGNORECASE,
)
# What loggers, historians and spreadsheets write in place of a reading.
_GAP = re.compile(
    r"|[-–—?*.]+|[-+]?(nan|inf|infinity)|n[./]?a\.?|<na>|nat|null|none|nil|missing|no ?data"
    r"|#(n/?[adv]|[a-z/0]+[!?])|#+|bad( input| data| quality)?|err(or)?|invalid|offline"
    r"|shutdown|configure|[<>]=? ?(-?[\d.,]+|[lm]?[dq]l|lo[dq])"
    r"|(inp )?out ?(of )?(range|serv)|(over|under) ?(range|flow|load)|(i/o |scan )?timeout"
    r"|(comm|calc) fail(ed)?|scan off|intf shut|pt created|not connect(ed)?|unavailable"
    r"|(?-i:MM)|ovf|(calib|calibrating|calibration|zeroing|warm(ing)?[ _-]?up)\W*"
    r"|(init|initiali[sz]ing|starting|waiting|stabili[sz]ing|warming)\W*|not ready|disconnected"
    r"|no (signal|reading|value|sensor)|sensor (error|fault|fail(ed|ure)?)|undefined",
    re.IGNORECASE,
)
TRUTHS = {"true": 1.0, "false": 0.0}
#: These are numbers only in a column of nothing else: among readings, OFF is not zero.
SWITCH_WORDS = TRUTHS | {"on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}


class Kind(Enum):
    """What a cell or a column holds."""

    NUMBER = "numbers"
    TIME = "times"
    TEXT = "text"
    GAP = "nothing"


def kind_of(cell: Cell) -> Kind:
    """Classify a cell, whatever the decimal mark."""
    if not isinstance(cell, str):
        if cell is None:
            return Kind.GAP
        return Kind.NUMBER if type(cell) in (int, float) else Kind.TEXT
    text = cell.strip()
    if is_plain(text):
        return Kind.NUMBER
    return _kind_of_text(text) if len(text) <= _LONGEST_CELL else Kind.TEXT


@lru_cache(4096)  # the head's cells are asked about several times
def _kind_of_text(text: str) -> Kind:
    if readings(text):
        return Kind.NUMBER
    if _GAP.fullmatch(text):
        return Kind.GAP
    return Kind.TIME if len(text) < 50 and _TIME.search(text) else Kind.TEXT


def readings(text: str) -> dict[str, float]:
    """The value of ``text`` under each decimal mark with which it is a number."""
    if is_plain(text):  # the common cases, quickly
        if "." not in text:
            return dict.fromkeys(".,", float(text))
        if not _SPELLINGS[","].fullmatch(text):
            return {".": float(text)}
        return {".": float(text), ",": float(text.replace(".", ""))}
    if not text.isascii():  # full-width digits, no-break spaces and the typographic minus
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    if not text[-1:].isdigit():
        text = _UNIT.sub("", text)
        if negative := _NEGATIVE.fullmatch(text):
            text = "-" + (negative[1] or negative[2])
    values = {}
    for mark, spelling in _SPELLINGS.items():
        if spelling.fullmatch(text):
            digits = text.replace("," if mark == "." else ".", "").replace(",", ".")
            values[mark] = float(digits.replace(" ", "").replace("'", "").replace("’", ""))
    return values


def rough_value(cell: Cell, decimal: str | None = None) -> float:
    """A cell's value by the decimal mark if that fits, else by the other; NaN if it has none."""
    if type(cell) is float:
        return cell
    if decimal != "," and is_plain(str(cell)):
        return float(str(cell))
    values = readings(str(cell).strip())
    return values.get(decimal or ".", next(iter(values.values()), math.nan))


def find_decimal_mark(cells: Iterable[Cell]) -> str | None:
    """The mark that most cells call for, or None if any would do for each."""
    options = (readings(cell.strip()) for cell in cells if isinstance(cell, str))
    votes = Counter(next(iter(values)) for values in options if len(values) == 1)
    return votes.most_common(1)[0][0] if votes else None
