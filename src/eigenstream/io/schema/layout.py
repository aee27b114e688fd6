"""Finding a table in the first lines of a file: its separator, its header and its first row."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from eigenstream.io.options import InputError, check_width
from eigenstream.io.read_report import counted, quoted
from eigenstream.io.schema import vocabulary
from eigenstream.io.schema.cells import Cell, Kind, kind_of, readings
from eigenstream.io.schema.head import main_kind

#: Stands for any run of spaces and tabs.
SPACES = " "
#: A number this many ranges away from a column's readings is not one of them.
_FAR = 10
#: Lines of titles and settings that may stand above a table.
MAX_PREAMBLE = 200
_REMARK = re.compile(rf"{vocabulary.REMARK}|(event|marker)s?", re.IGNORECASE)
TOTALS = (
    r"(?i:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|min(?:imum)?|max(?:imum)?):?"
)
_SEPARATORS = "\t;|,"
#: What may stand before the names on a header's line.
_HEADER_MARK = re.compile(r"[#%;!]|~\w+")
_HEADER_END = re.compile(r"\W*end[ _](of[ _])?header\W*", re.IGNORECASE)
_NUMBERED = re.compile(rf"#\d+($|[{_SEPARATORS}])")
_TOTALS = re.compile(TOTALS)
_UNIT = re.compile(r"#\d{1,3}[ _]?(?!.*(\d{4}|:))[^\W\d].*")  # and no date that was commented out


class Row(NamedTuple):
    """The cells that start on a line, counted from 1."""

    line: int
    cells: list[Cell]


class TableLayout(NamedTuple):
    """A table's names ("" where there is none), its first line of data, and what was assumed."""

    names: list[str]
    first_line: int
    notes: list[str]
    #: Columns after the last that only some rows have, such as a comment.
    optional: int = 0
    #: Whether headers may come again among the data. Their lines start with a word.
    has_segments: bool = False

    def is_in_a_header(self, cells: Sequence[Cell]) -> bool:
        """Whether a row belongs to the header of a later segment."""
        return self.has_segments and kind_of(cells[0]) is Kind.TEXT

    def samples(self, rows: Iterable[Row]) -> list[list[Cell]]:
        """Those of the rows that show what the columns hold, with a cell for each column."""
        kept = [
            (cells + [""] * len(self.names))[: len(self.names)]
            for line, cells in rows
            if line >= self.first_line
            and not (is_blank(cells) or is_comment(cells) or self.is_in_a_header(cells))
        ]
        return [cells for cells in kept if not any(map(is_total, cells))] or kept


class NoDataError(InputError):
    """No row of data has been seen."""


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """The separator that makes the most numbers of the last few lines."""
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):
        return declared[1]
    filled = [line for line in lines if line.strip() and not is_comment([line[:9]])]
    tail = [line[:2000] for line in filled[len(filled) // 2 :][-20:]]

    def score(separator: str) -> tuple[float, int]:
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in tail
        ]
        if separator == SPACES:
            rows = [line.split() for line in tail]
        cells = [cell.strip() for row in rows if len(row) > 1 for cell in row]
        kinds = Counter(Kind.TEXT if {*";\t|"} & {*cell} else kind_of(cell) for cell in cells)
        share = 1 - kinds[Kind.TEXT] / kinds.total() if kinds[Kind.NUMBER] else 0.0
        return share, kinds[Kind.NUMBER]

    quotes = any('"' in line for line in tail)
    present = [
        separator
        for separator in _SEPARATORS
        if 2 * sum(separator in line for line in tail) > len(tail)
        and (separator != decimal or quotes)
    ]
    spaced_share, spaced_numbers = score(SPACES)
    if not present:
        return SPACES if spaced_numbers else "\t" if decimal == "," else ","
    # Columns of text would let decimal commas outscore the semicolons around them.
    best = ";" if ";" in present and score(";")[1] >= len(tail) - 1 > 0 else max(present, key=score)
    share, numbers = score(best)
    # Cells between tabs may hold spaces, as a date and its time do.
    least = numbers + 1 if best == "\t" else max(numbers, 1)
    # Spaces separate cells only if each of the other separators is then inside a number.
    cut = [word for line in tail for word in line.split() if best in word]
    is_spaced = 2 * sum(kind_of(word) is Kind.NUMBER for word in cut) >= len(cut) or not numbers
    return SPACES if is_spaced and spaced_share > share and spaced_numbers >= least else best


def rejoin_names(rows: list[Row], lines: list[str]) -> list[Row]:
    """In aligned columns, a header with too many words is split at wider gaps only."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    rejoined = []
    for row in rows:
        words = len(row.cells) - bool(_HEADER_MARK.fullmatch(row.cells[0]))
        if width not in (words, len(row.cells)) and row.line <= len(lines):
            names = re.split(r"\s{2,}|\t", lines[row.line - 1].strip())
            if max(width - 1, 2) <= len(names) <= width:
                row = Row(row.line, names)
        rejoined.append(row)
    return rejoined


def is_total(cell: Cell) -> bool:
    """Whether a cell labels a row of totals or averages."""
    is_word = isinstance(cell, str) and not cell[-1:].isdigit()  # so most cells need no search
    return is_word and bool(_TOTALS.fullmatch(cell.strip()))


def is_blank(cells: Sequence[Cell]) -> bool:
    """Whether a row holds nothing at all."""
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def is_numbered(cells: Sequence[Cell]) -> bool:
    """Whether a row starts with a label like ``#12``."""
    return bool(_NUMBERED.match(str(cells[0])))


def is_comment(cells: Sequence[Cell]) -> bool:
    """Whether a row is a comment or a fence, unlike one that starts with #N/A, #12 or #1 pump."""
    first = str(cells[0]).lstrip()
    if is_numbered(cells):
        return False
    if _UNIT.fullmatch(first) and any(kind_of(cell) is Kind.NUMBER for cell in cells[1:]):
        return False
    return first.startswith(("#", "```")) and (kind_of(first) is not Kind.GAP or first == "#")


def find_layout(source: str, rows: Sequence[Row], header: bool | None) -> TableLayout:
    """Tell titles, names and units from data, by the kinds of cell that the later rows hold."""
    filled = [row for row in rows if not is_blank(row.cells)]
    kinds = {row.line: [kind_of(cell) for cell in row.cells] for row in filled}
    numeric = [r for r in filled if Kind.NUMBER in kinds[r.line] and not is_comment(r.cells)]
    if not numeric and len(filled) > MAX_PREAMBLE:  # a long table's first tag may hold words
        numeric = [row for row in filled if Kind.TIME in kinds[row.line]]
    if not numeric:
        found = f"starts with {_excerpt(filled[0])}" if filled else "is empty"
        raise NoDataError(
            f"{source} has no rows of numbers: it {found}. "
            "Give a table with a row for each sample and a column for each sensor."
        )
    # Settings, which start with a word, must not outvote the samples below them.
    end = next((row.line for row in filled if _HEADER_END.fullmatch(str(row.cells[0]))), None)
    samples = [r for r in numeric if end and r.line > end and kinds[r.line][0] is not Kind.TEXT]
    numeric = samples or numeric
    later = numeric[len(numeric) // 2 :]
    # A cut-off last line must not outvote the one before it.
    widths = Counter(len(row.cells) for row in numeric[max(len(numeric) // 2 - 1, 0) :])
    width = max(widths, key=lambda n: (widths[n], n))
    check_width(source, width)
    typical = [kinds[row.line] for row in later if len(row.cells) == width]
    typical = typical or [kinds[row.line] for row in numeric if len(row.cells) == width]
    profile = [main_kind(column) for column in zip(*typical, strict=True)]

    above: list[Row] = []
    for row, following in zip(filled, [*filled[1:], None], strict=True):
        has_names = any(2 * _name_count(earlier) >= width for earlier in above)
        is_data = not is_comment(row.cells) and _is_data(kinds[row.line], profile, has_names)
        is_data = is_data and not {"", "-"}.issuperset(map(str, row.cells))  # no units
        # Settings beside the readings take two columns, which are empty further down.
        is_beside = profile[:2] == [Kind.GAP] * 2 and not any(later[-1].cells[:2])
        if profile[0] is not Kind.TEXT and kinds[row.line][0] is Kind.TEXT and not is_beside:
            # "time,400,405" is a header and "Interval,5" a setting; a lone bad cell is neither.
            is_alone = following is None or kinds[following.line][0] is not Kind.TEXT
            is_data = is_data and has_names and is_alone
        if is_data and not has_names and header is not False:
            is_data = not (header or _is_a_scale(row, following) or _are_tags(row, later))
        if is_data and header is None and not has_names and _stands_out(row, numeric):
            is_last = not (following and _is_whole(following) and not _is_whole(later[-1]))
            remedy = "Pass `header=True`" if is_last else "Delete it and those like it"
            raise InputError(
                f"{source}: line {row.line}, {_excerpt(row)}, is unlike the rows below it. "
                f"{remedy} if it holds codes or settings, or `header=False` if it is a sample."
            )
        if is_data:
            layout = _name_columns(source, above, [row, *later], profile, header)
            return layout._replace(has_segments=bool(samples))
        above.append(row)
    raise NoDataError(
        f"{source} has no rows of numbers below its header. Check that the export is complete."
    )


def _is_data(kinds: list[Kind], profile: list[Kind], has_names: bool) -> bool:
    if len(kinds) < len(profile) and not has_names:
        return False
    pairs = Counter(zip(profile, kinds, strict=False))
    if pairs[Kind.TIME, Kind.TEXT]:
        return False
    words = pairs[Kind.NUMBER, Kind.TEXT]
    return words == 0 or pairs[Kind.NUMBER, Kind.NUMBER] + pairs[Kind.TIME, Kind.TIME] >= words


def _is_a_scale(row: Row, following: Row | None) -> bool:
    """Whether a row of numbers names the columns, as 0, 1, 2 or evenly spaced wavelengths do."""

    def values(cells: list[Cell]) -> list[float]:
        return [value for cell in cells for value in [*readings(str(cell).strip()).values()][:1]]

    def is_even(numbers: list[float]) -> bool:
        steps = {round(b - a, 9) for a, b in pairwise(numbers)}
        return len(steps) == 1 and steps.pop() > 0

    if following is None:
        return False
    numbers, below = values(row.cells), values(following.cells)
    if not is_even(numbers) or (is_even(below) and len(below) > 2):
        return False
    counts = [str(cell) for cell in row.cells if cell != ""] == [*map(str, range(len(numbers)))]
    return len(numbers) > 5 or (counts and (row.cells[0] == "" or any(n % 1 for n in below)))


def _are_tags(row: Row, later: list[Row]) -> bool:
    """Whether a row is distinct whole numbers, above rows that have hardly any."""
    names = [str(cell).strip() for cell in row.cells]
    if len(later) < 5 or len(set(names)) < max(len(names), 2) or not all(map(str.isdigit, names)):
        return False
    cells = [str(cell) for below in later[:20] for cell in below.cells]
    return sum("." in cell or "," in cell for cell in cells) > 0.9 * len(cells)


def _is_whole(row: Row) -> bool:
    return all(re.fullmatch(r"\d{1,20}(\.0+)?", str(cell).strip()) for cell in row.cells[:20])


def _stands_out(row: Row, numeric: list[Row]) -> bool:
    """Whether a row is whole numbers that are far from most columns' readings, like codes."""
    below = [r.cells for r in numeric if r.line > row.line and len(r.cells) == len(row.cells)]
    cells = [str(cell).strip() for cell in row.cells[:20]]
    # One number throughout is more often a marker or a start-up value, unless it is a Unix time.
    if len(below) < 10 or not _is_whole(row) or (len(set(cells)) < 2 and float(cells[0]) < 1e9):
        return False
    far = 0
    for cell, column in zip(cells, zip(*below[:100], strict=True), strict=False):
        values = [value for text in column for value in readings(str(text).strip()).values()]
        low, high = min(values, default=0), max(values, default=0)
        far += abs(float(cell) - (low + high) / 2) > _FAR * max(high - low, 1)
    return 2 * far > len(cells)


def _names(row: Row) -> list[str]:
    names = [" ".join(str(cell).split()) for cell in row.cells]
    if is_comment(row.cells) and names[0] != "#":  # as numpy.savetxt writes a header
        names[0] = names[0].lstrip("# ")
    return names


def _is_a_setting(row: Row) -> bool:
    return 0 < 2 * sum(kind_of(cell) is Kind.NUMBER for cell in row.cells) <= len(row.cells)


def _ends_a_preamble(row: Row, following: Row) -> bool:
    """Whether a row is a rule such as ``***End***``, or the last of some comments."""
    is_rule = str(row.cells[0]).startswith(("***", "---", "==="))
    names = [name for name in _names(following) if name]
    are_names = len(set(names)) == len(names) and not is_comment(following.cells)
    return (is_rule or (is_comment(row.cells) and row.line > 1)) and are_names


def _name_count(row: Row) -> int:
    return sum(map(bool, _names(row)))


def _excerpt(row: Row) -> str:
    return quoted(" ".join(filter(None, _names(row)[:20])))


def _starts_with_row_names(data: list[Row], profile: list[Kind]) -> bool:
    """Whether one more cell than names is an index, rather than the work of a decimal comma."""
    starts = [str(row.cells[0]).strip() for row in data]
    if profile[0] is not Kind.NUMBER or starts[0] in ("0", "1"):
        return True
    has_points = any("." in str(cell) for row in data[:20] for cell in row.cells[1:50])
    if not all(map(str.isdigit, starts)) or len(set(starts[1:])) < len(starts) - 1:
        return False
    return has_points or (len(data) > 5 and all(a < b for a, b in pairwise(map(int, starts))))


def _fit_names(
    row: Row, below: Row | None, data: list[Row], profile: list[Kind]
) -> list[str] | None:
    """The row as one name for each column, and then any optional ones, if it can be that."""
    names, width = _names(row), len(profile)
    if len(names) == width + 1 and _HEADER_MARK.fullmatch(names[0]):
        return names[1:]
    if below and len(names) >= width > 1:
        # Names with a value just below, where the data have no cell, are settings.
        filled = max((i + 1 for i, kind in enumerate(profile) if kind is not Kind.GAP), default=0)
        settings = [cell for cell in below.cells[filled:] if cell != ""]
        if settings and all(kind_of(cell) in (Kind.NUMBER, Kind.TIME) for cell in settings):
            names = names[:filled] + [""] * (width - filled)
    if len(names) == width - 1 and profile[-1] is Kind.GAP:
        return [*names, ""]
    if len(names) == width - 1 and width > 2 and _starts_with_row_names(data, profile):  # as in R
        return ["", *names]
    fits = len(names) >= width and all(map(_REMARK.fullmatch, names[width:]))
    return names if fits and 2 * _name_count(row) >= width - profile.count(Kind.GAP) else None


def _name_columns(
    source: str, above: list[Row], data: list[Row], profile: list[Kind], header: bool | None
) -> TableLayout:
    width, first = len(profile), data[0]
    fitting = {
        row.line: names
        for row, below in zip(above, [*above[1:], None], strict=False)
        if (names := _fit_names(row, below, data, profile))
    }
    names, header_line = [""] * width, 0
    if fitting and header is not False:
        # Names differ from each other more than groups or units do. They follow any blank line,
        # any preamble and any setting, such as "Interval,5".
        starts = [b.line for a, b in pairwise(above) if b.line > a.line + 1]
        starts += [row.line + 1 for row in above if _is_a_setting(row)]
        starts += [
            b.line for a, b in pairwise(above) if _ends_a_preamble(a, b) and b.line in fitting
        ]
        lines = [line for line in fitting if line >= max(starts, default=0)] or list(fitting)
        header_line = max(lines, key=lambda line: len(set(fitting[line][1:]) - {""}))
        names = fitting[header_line]
    elif above and header is not False and not is_comment(above[-1].cells):
        count = _name_count(above[-1])
        if count > 1 or width == 2 or header:
            commas = (
                "If commas are both the separator and the decimal mark, save with semicolons (one "
                "column: pass `decimal=','`). "
            )
            if count > width or any("." in str(cell) for cell in first.cells):
                commas = ""
            raise InputError(
                f"{source}: line {above[-1].line} has {counted(count, 'name')}, but the rows from "
                f"line {first.line} have {width:,} cells. {commas}"
                "Give each column one name, or if the line is a title, pass `header=False`."
            )
    notes = []
    if skipped := [row for row in above if row.line != header_line]:
        notes.append(
            f"Passed over {counted(len(skipped), 'line')} above the data, from line "
            f"{skipped[0].line}: {_excerpt(skipped[0])}."
        )
    if header is None and 2 * sum(kind_of(name) is Kind.NUMBER for name in names) > width:
        notes.append(f"Took the numbers on line {header_line} for names; see `header=False`.")
    return TableLayout(names[:width], first.line, notes, sum(map(bool, names[width:])))
