"""Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from datetime import date, time, timedelta
from itertools import islice

from python_calamine import CalamineError, CalamineWorkbook

from eigenstream.io.cells import Cell
from eigenstream.io.columns import sample_size
from eigenstream.io.options import InputError
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.source import BLOCK_VALUES, Block
from eigenstream.io.text.layout import NoDataError, Row
from eigenstream.io.text.table import TableSource

#: A sheet is held in memory, with a place for every cell up to its furthest.
MAX_CELLS = 20_000_000
_MAX_UNPACKED_BYTES = 50 * MAX_CELLS


class WorkbookSource(TableSource):
    """The named sheet of an xlsx file, or else its first with a table of numbers."""

    def _open(self) -> None:
        try:
            self._check_size()
            with CalamineWorkbook.from_path(self.name) as book:
                self._choose_sheet(book)
        except (CalamineError, zipfile.BadZipFile, OSError) as error:
            raise InputError(
                f"{self.name} is not a readable xlsx workbook ({error}). Save it again as xlsx "
                "without a password, or as CSV."
            ) from None

    def _check_size(self) -> None:
        with zipfile.ZipFile(self.name) as archive:
            too_large = sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES
            for name in archive.namelist():
                with archive.open(name) as part:
                    corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
                if corner:
                    width = sum((c - 64) * 26**i for i, c in enumerate(reversed(corner[1])))
                    too_large |= width * int(corner[2]) > MAX_CELLS
        if too_large:
            raise InputError(
                f"{self.name} is over the limit of {MAX_CELLS:,} cells for a sheet. Delete stray "
                "cells far from the table, or save it as CSV, which has no limit."
            )

    def _choose_sheet(self, book: CalamineWorkbook) -> None:
        sheets, wanted = book.sheet_names, self.options.sheet
        if wanted is not None and wanted not in sheets:
            raise InputError(
                f"{self.name} has no sheet {quoted(wanted)}. "
                f"Choose from {listed(map(quoted, sheets))}."
            )
        candidates = sheets if wanted is None else [wanted]
        for name in candidates:
            self._sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            head = list(islice(self._rows(), sample_size(self._sheet.width) + 30))
            try:
                self._study(head, complete=len(head) >= self._sheet.total_height + 1)
            except NoDataError:
                if name == candidates[-1]:
                    raise
                continue
            if len(candidates) > 1:
                others = listed(quoted(other) for other in sheets if other != name)
                self.account.notes.append(f"Read sheet {quoted(name)}, not {others}; see `sheet`.")
            return

    def _rows(self) -> Iterator[Row]:
        if self._sheet.height:
            for line, cells in enumerate(self._sheet.iter_rows(), 1):
                yield Row(line, [_plain(cell) for cell in cells])

    def _blocks(self) -> Iterator[Block]:
        rows, step = self._rows(), max(BLOCK_VALUES // 4 // self._sheet.width, 1)
        while piece := list(islice(rows, step)):
            self.progress = min(piece[-1].line / (self._sheet.total_height + 1), 1.0)
            yield self._block_of(piece)


def _plain(cell: Cell) -> Cell:
    if type(cell) is float:
        return int(cell) if cell.is_integer() else cell
    return str(cell) if isinstance(cell, date | time | timedelta) else cell
