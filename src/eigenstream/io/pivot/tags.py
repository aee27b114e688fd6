"""Which channel a reading belongs to, and whether its quality is good."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from eigenstream.io.arrow import to_integers
from eigenstream.io.schema.vocabulary import words_of

MAX_NAME_LENGTH = 1000

# These match whole words: "No Error", "Default" and "Override" are not bad.
_GOOD = re.compile(
    r"|good.*|ok|okay|true|valid|normal|uncertain.*|questionable|gut|no ?(err|error|fault)s?"
)
_BAD = re.compile(
    r"false|nok|.*\b(bad\w*|err|\w*error|\w*fail\w*|faulty?|invalid|not ?(ok|good|valid|conn\w*)"
    r"|offline|stale|timed? ?out|lost|missing|no ?data|schlecht)s?\b.*"
)
# OPC Classic codes are bad below 64. Its good ones are 192 and 216, with two bits for limits.
_OPC_UNCERTAIN, _OPC_GOOD = 64, {*range(192, 196), *range(216, 220)}
# OPC UA sets the top bit of bad codes.
_UA_UNCERTAIN, _UA_BAD = 1 << 30, 1 << 31


class Numbering:
    """Numbers texts from 0 as they first appear, up to a limit. Any others get -1."""

    def __init__(self, limit: int) -> None:
        self.texts: list[str] = []
        self.limit, self._numbers = limit, dict[str, int]()

    def extend(self, texts: Sequence[str]) -> list[int]:
        """Number these texts, and return their numbers."""
        for text in texts:
            is_new = text not in self._numbers and len(text) <= MAX_NAME_LENGTH
            if is_new and len(self.texts) < self.limit:
                self._numbers[text] = len(self.texts)
                self.texts.append(text)
        return [self._numbers.get(text, -1) for text in texts]

    def number(self, texts: pa.Array) -> np.ndarray:
        """The number of each text."""
        coded = texts.dictionary_encode()
        numbers = self.extend(coded.dictionary.to_pylist())
        return np.array(numbers, np.int32)[to_integers(coded.indices)]


def needed_parts(tags: Sequence[Sequence[str]]) -> list[int]:
    """Which of several tag columns tell the tags apart. Earlier ones are preferred."""
    parts, count = list(range(len(tags[0]))), len(set(map(tuple, tags)))
    for part in reversed(parts[1:]):
        others = [other for other in parts if other != part]
        if len({tuple(tag[other] for other in others) for tag in tags}) == count:
            parts = others
    if len(parts) > 1 and len({tag[0] for tag in tags}) == 1:
        return parts[1:]
    return parts


def is_good_word(quality: str) -> bool:
    """Whether a quality says in words that its reading may be used."""
    return bool(_GOOD.fullmatch(words_of(quality)))


def is_bad_quality(quality: object) -> bool:
    """Whether one reading's quality is bad for certain."""
    return quality is not None and bool(bad_qualities([str(quality)]))


def bad_qualities(
    qualities: Collection[str], name: str = "", good: Sequence[str] | None = None
) -> set[str] | None:
    """Those of a column's qualities that are bad, or None if no word or standard says which."""
    if good is not None:
        plain = {text: text.removesuffix(".0").lower() for text in qualities if text}
        return {t for t in plain if not any(fnmatchcase(plain[t], code.lower()) for code in good)}
    codes = {}
    for text in qualities:
        if re.fullmatch(r"-?\d{1,10}(\.0)?|0x[\da-fA-F]{1,8}", text):
            codes[text] = (int(text, 16) if "x" in text else int(float(text))) % 2**32
    words = {text for text in qualities if text not in codes and not is_good_word(text)}
    bad = {text for text in words if _BAD.fullmatch(words_of(text))}
    # A status may be the machine's. Its other words are then states, and a fault is news.
    unclear = {t for t in bad if "fault" in t.lower()} if "status" in name.lower() else words - bad
    if unclear and len(unclear | (set(qualities) - bad - {""})) > 1:
        return None
    if any(code in _OPC_GOOD for code in codes.values()):
        return bad | {text for text, code in codes.items() if not _OPC_UNCERTAIN <= code < _UA_BAD}
    if any(code >= _UA_UNCERTAIN for code in codes.values()) and "-1" not in codes:
        return bad | {text for text, code in codes.items() if code >= _UA_BAD}
    if re.search(r"(?<!in)valid|good", name.lower()) and 1 in codes.values():
        return bad | {text for text, code in codes.items() if code != 1}
    return bad if len(set(codes.values())) < 2 else None  # 0 is good here, and bad there
