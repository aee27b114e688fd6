"""Excel workbooks."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, time, timedelta
from itertools import islice

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from eigenstream.io.context import Context
from eigenstream.io.options import InputError
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.readers.numbers import Numbers
from eigenstream.io.readers.table import Table
from eigenstream.io.schema.cells import Cell
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.head import FURTHER_ROWS, sample_size
from eigenstream.io.schema.layout import NoDataError, Row
from eigenstream.io.source import BLOCK_VALUES, Piece

#: A sheet is held in memory, with a place for every cell up to its furthest.
MAX_CELLS = 20_000_000
_MAX_UNPACKED_BYTES = 50 * MAX_CELLS
MAX_TEXT_BYTES = 200_000_000
_SHORTEST_CELL = len('<c t="s"><v>0</v></c>')


class WorkbookReader:
    """The named sheet of an xlsx file, or else its first visible one with a table of numbers."""

    def __init__(self, context: Context) -> None:
        self._context, self._name = context, context.name
        try:
            check_size(self._name)
            with CalamineWorkbook.from_path(self._name) as book:
                self._choose_sheet(book)
        except (CalamineError, zipfile.BadZipFile, zlib.error, OSError) as error:
            raise InputError(
                f"{self._name} is not a readable xlsx workbook ({error}). Save it again as xlsx "
                "without a password, or as CSV."
            ) from None

    def _choose_sheet(self, book: CalamineWorkbook) -> None:
        sheets, wanted = book.sheet_names, self._context.options.sheet
        if wanted is not None and wanted not in sheets:
            raise InputError(
                f"{self._name} has no sheet {quoted(wanted)}. "
                f"Choose from {listed(map(quoted, sheets))}."
            )
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        candidates = visible or sheets if wanted is None else [wanted]
        for name in candidates:
            self._sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            head = list(islice(self._rows(), sample_size(self._sheet.width) + 30))
            try:
                is_whole = len(head) > self._sheet.total_height
                self._table = Table(self._context, head, None if is_whole else self._further_rows)
            except NoDataError:
                if name == candidates[-1]:
                    raise
                continue
            self.head = self._table.head
            if wanted is None and len(sheets) > 1:
                others = listed(quoted(other) for other in sheets if other != name)
                note = f"Read sheet {quoted(name)}, not {others}; see `sheet`."
                self._context.account.notes.append(note)
            return

    def _rows(self) -> Iterator[Row]:
        if self._sheet.height:
            for line, cells in enumerate(self._sheet.iter_rows(), 1):
                yield Row(line, [_plain(cell) for cell in cells])

    def _further_rows(self, skipped: int) -> Iterator[Row]:
        return islice(self._rows(), skipped, None, self._sheet.height // FURTHER_ROWS + 1)

    def pieces(self, schema: Schema) -> Iterator[Piece]:
        rows, step = self._rows(), max(BLOCK_VALUES // 4 // self._sheet.width, 1)
        numbers = Numbers(self._context, schema)
        while piece := list(islice(rows, step)):
            progress = min(piece[-1].line / (self._sheet.total_height + 1), 1.0)
            yield self._table.piece(piece, schema, numbers)._replace(progress=progress)


def check_size(path: str) -> None:
    """Refuse a workbook that would fill the memory, however small its file is."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        sheets = [part for part in parts if "worksheets/" in part.filename]
        too_large = sum(part.file_size for part in parts) > _MAX_UNPACKED_BYTES
        if too_large or any(_area(archive, sheet) > MAX_CELLS for sheet in sheets):
            raise InputError(
                f"{path} is over the limit of {MAX_CELLS:,} cells for a sheet. Delete "
                "stray cells far from the table, or save it as CSV, which has no limit."
            )
        if _has_too_much_text(archive, sheets):
            raise InputError(
                f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB of text in a "
                "sheet's cells. Delete the columns of text, or save it as CSV."
            )


def _pieces(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(part) as file:
        while piece := file.read(1 << 20):
            yield piece


def _area(archive: zipfile.ZipFile, sheet: zipfile.ZipInfo) -> int:
    """The cells up to a sheet's furthest, by its stated size or else by each cell's address."""
    width = height = 0
    for piece in _pieces(archive, sheet):
        corner = re.findall(rb'dimension ref="\w+:([A-Z]+)(\d+)"', piece[:4096])
        cells = corner or re.findall(rb' r="([A-Z]{1,3})(\d{1,9})"', piece)
        for letters in {letters for letters, _ in cells}:
            width = max(width, sum((c - 64) * 26**i for i, c in enumerate(reversed(letters))))
        height = max([height, *(int(row) for _, row in cells[-1:])])
        if corner:
            break
    return width * height


def _has_too_much_text(archive: zipfile.ZipFile, sheets: list[zipfile.ZipInfo]) -> bool:
    """A workbook stores a text once, but in memory each cell that uses it has a copy."""
    shared = [part for part in archive.infolist() if "sharedstrings" in part.filename.lower()]
    if not shared or shared[0].file_size > MAX_TEXT_BYTES:
        return bool(shared)
    ends = [end.end() for end in re.finditer(rb"</(\w+:)?si>", archive.read(shared[0]))]
    lengths = np.diff([0, *ends])
    for sheet in sheets:
        total = 0
        if lengths.max(initial=0) * (sheet.file_size // _SHORTEST_CELL) > MAX_TEXT_BYTES:
            for piece in _pieces(archive, sheet):
                used = re.findall(rb"""t=["']s["'][^<]*<(?:\w+:)?v>(\d{1,9})""", piece)
                total += lengths.take(np.array(used).astype(int), mode="clip").sum()
                if total > MAX_TEXT_BYTES:
                    return True
    return False


def _plain(cell: Cell) -> Cell:
    if type(cell) is float:
        return int(cell) if cell.is_integer() else cell
    return str(cell) if isinstance(cell, date | time | timedelta) else cell
