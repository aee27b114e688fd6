"""Which columns are channels, given the user's wishes, a model's channels and the roles."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import counted, listed, quoted
from eigenstream.io.schema.cells import Kind
from eigenstream.io.schema.head import Column


class Finder:
    """Looks columns up by name: exactly, or else in another case and spacing."""

    def __init__(self, source: str, names: list[str]) -> None:
        self.source, self.names = source, names
        self._exact = {name: i for i, name in enumerate(names)}
        self._loose: dict[str, list[int]] = {}
        for i, name in enumerate(names):
            self._loose.setdefault(self._key(name), []).append(i)

    @staticmethod
    def _key(name: str) -> str:
        return re.sub(r"[\s_#]", "", name.casefold())

    def one(self, name: str) -> int | None:
        similar = self._loose.get(self._key(name), [])
        return self._exact.get(name, similar[0] if len(similar) == 1 else None)

    def matches(self, pattern: str) -> list[int]:
        if (index := self.one(pattern)) is not None:
            return [index]
        return [i for i, name in enumerate(self.names) if fnmatchcase(name, pattern)]

    def all(self, patterns: Sequence[str], option: str) -> list[int]:
        found: list[int] = []
        for pattern in patterns:
            if matches := self.matches(pattern):
                found += matches
            else:
                close = get_close_matches(pattern, self.names[:2000], 1)
                hint = f"Did you mean {quoted(close[0])}? " if close else ""
                raise InputError(
                    f"{self.source} has no column {quoted(pattern)} ({option}). {hint}"
                    f"Choose from {listed(map(quoted, self.names), 20)}."
                )
        return list(dict.fromkeys(found))

    def times(self, given: str) -> list[int]:
        """The time's column, or those of its parts."""
        is_one = self.one(given) is not None or "," not in given
        return self.all([given], "`time`")[:1] if is_one else self.all(given.split(","), "`time`")


def choose_channels(
    finder: Finder,
    columns: list[Column],
    reasons: dict[int, str],
    barred: dict[int, str],
    options: ReadOptions,
) -> tuple[list[int], list[str], dict[str, str]]:
    """The positions and names of the channels, and why the other columns are none."""
    source, named = finder.source, any(column.named for column in columns)
    # A model picks its own columns, and `exclude` may have been meant for its history.
    excluded = [p for p in options.exclude or () if options.expected is None or finder.matches(p)]
    barred = dict.fromkeys(finder.all(excluded, "`exclude`"), "excluded") | barred
    wanted = finder.all(options.columns or (), "`columns`")
    if wanted:
        barred = dict.fromkeys(set(range(len(columns))) - set(wanted), "not in `columns`") | barred
    candidates = wanted or [i for i in range(len(columns)) if i not in reasons]
    channels = [i for i in candidates if i not in barred]
    names = [columns[i].name for i in channels]
    if options.expected is not None:
        names = list(options.expected)
        found = [finder.one(name) for name in names]
        # Unnamed columns go by their order, unless the model has fewer or more of their numbers.
        is_nested = set(found) <= set(channels) or (None not in found and {*channels} <= {*found})
        if named or (len(channels) != len(names) and is_nested):
            channels = _match_model(finder, names, found, barred)
        elif len(channels) != len(names):
            raise InputError(
                f"{source} has {counted(len(channels), 'unnamed channel')}, but the model has "
                f"{len(names):,}. Pick the model's with `columns` or `exclude`."
            )
    used = set(channels)
    left_out = {
        column.name: reasons.get(i) or barred.get(i, "not in the model")
        for i, column in enumerate(columns)
        if i not in used
    }
    if not channels:
        details = listed(f"{quoted(name)} ({reason})" for name, reason in left_out.items())
        usable = any(c.kind is Kind.NUMBER or c.is_switch for c in columns)
        remedy = "Name them with `columns`." if usable else "Export the readings as numbers."
        if any(re.search(r"[=:] ?-?\d", "".join(c.texts[:1])) for c in columns if c.obstacle):
            remedy = "Give each reading a cell of its own, with nothing but the number in it."
        raise InputError(f"{source} has no column of readings, only {details}. {remedy}")
    for i in channels:
        if columns[i].kind is Kind.TIME:
            raise InputError(
                f"{source}: column {quoted(columns[i].name)} holds times, not readings. "
                "Leave it out of `columns`."
            )
    return channels, names, left_out


def _match_model(
    finder: Finder, names: list[str], found: list[int | None], barred: dict[int, str]
) -> list[int]:
    channels: dict[int, None] = {}
    missing = []
    for name, index in zip(names, found, strict=True):
        if index is None or index in barred or index in channels:
            missing.append(quoted(name))
        else:
            channels[index] = None
    if missing:
        raise InputError(
            f"{finder.source} lacks {listed(missing)}, which the model was trained on. It has "
            f"{listed(quoted(n) for i, n in enumerate(finder.names) if i not in barred)}. "
            "Supply the model's columns, or start a new model. A monitor can also go on without "
            "the channels that `exclude` names."
        )
    return list(channels)
