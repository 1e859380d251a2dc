"""CSV files as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.yaml_files import FilePath, read_bytes

TITLE_ROWS = 100  # that may stand above the header
TOP = 100_000  # characters in which the header is sought, within the longest cell that csv allows

Row = tuple[int, list[str]]  # a line's number and its cells

_SEPARATORS = ",;\t"
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_MINUS = "\N{MINUS SIGN}"


class Table:
    """The header is the row with most cells that `is_column` accepts, which it is given in lower case.

    What stands above the header is ignored, as are empty rows and columns that nobody asks for.
    """

    def __init__(self, path: FilePath, is_column: Callable[[str], bool]) -> None:
        self.path = path
        text = read_bytes(path).decode("utf-8-sig", errors="replace")  # a title or a remark may be in any encoding
        if "\0" in text:
            raise self.refusal("it is not UTF-8 text; save it as CSV UTF-8")
        declared = re.match(r'\s*"?sep=(.)', text, re.IGNORECASE)

        def likeness(candidate: tuple[str, Row]) -> tuple[int, int]:
            _, (_, cells) = candidate
            known = sum(is_column(_folded(cell)) for cell in cells)
            return known, 0 if known else len(cells)

        try:
            separators, top = declared[1] if declared else _SEPARATORS, text[:TOP]
            candidates = [(mark, row) for mark in separators for row in islice(_rows(top, mark), TITLE_ROWS + 1)]
            self._separator, (header_line, header) = max(candidates, key=likeness, default=(",", (0, [])))
            self._rows = [(line, cells) for line, cells in _rows(text, self._separator) if line > header_line]
        except (csv.Error, ValueError) as error:
            raise self.refusal(f"it is not CSV: {error}") from None
        self.header = [cell.strip() for cell in header]
        if not self._rows:
            raise self.refusal("it needs a header and rows of numbers")

    def refusal(self, message: str) -> PlanningError:
        return PlanningError(Code.INVALID_FILE, f"{self.path}: {message}")

    def places(self, name: str) -> list[int]:
        """The columns of that name. Letter case counts only where it tells them apart."""
        exact = [place for place, title in enumerate(self.header) if title == name]
        return exact or [place for place, title in enumerate(self.header) if _folded(title) == _folded(name)]

    def columns(self, names: Sequence[str]) -> Array:
        places = [self._place(name) for name in names]
        if len(set(places)) < len(set(names)):
            raise self.refusal(f"letter case must tell its columns apart: {', '.join(names):.300}")
        cells = [self._cell(line, row, place) for line, row in self._rows for place in places]

        def shown(index: int) -> str:
            return f"line {self._rows[index // len(places)][0]} has {cells[index]!r:.40}"

        self._check_decimal_marks(cells, shown)
        numbers = np.fromiter((float(cell.replace(",", ".")) for cell in cells), float, len(cells))
        if np.isinf(numbers).any():
            raise self.refusal(f"{shown(int(np.isinf(numbers).argmax()))}, which is too large")
        return numbers.reshape(len(self._rows), len(places))

    def skip_rows_without(self, names: Sequence[str]) -> None:
        """Forget the rows in which all of these columns are empty."""
        places = [self._place(name) for name in names]
        self._rows = [(line, row) for line, row in self._rows if any(row[at].strip() for at in places if at < len(row))]
        if not self._rows:
            raise self.refusal(f"the column '{names[0]}' is empty")

    def texts(self, name: str) -> list[tuple[int, str]]:
        """The cells of a column that are not empty, each after the number of its line."""
        place = self._place(name)
        return [(line, row[place]) for line, row in self._rows if place < len(row) and row[place].strip()]

    def _place(self, name: str) -> int:
        places = self.places(name)
        if not places:
            raise self.refusal(f"the header has no column '{name}'; it has {', '.join(self.header):.300}")
        if len(places) > 1:
            raise self.refusal(f"the column '{name}' is there twice")
        return places[0]

    def _cell(self, line: int, row: list[str], place: int) -> str:
        if len(row) <= place or "".join(row[len(self.header) :]).strip():
            raise self.refusal(f"line {line} has {len(row)} cells, and the header {len(self.header)}")
        cell = row[place].strip().replace(_MINUS, "-")
        if not _NUMBER.fullmatch(cell):
            raise self.refusal(f"line {line}: '{self.header[place]}' must be a number like -1.5, not {cell!r:.80}")
        return cell

    def _check_decimal_marks(self, cells: list[str], shown: Callable[[int], str]) -> None:
        """Refuse a comma or a point that may be there to group thousands."""
        commas = [index for index, cell in enumerate(cells) if "," in cell]
        if not commas:
            return
        for index, cell in enumerate(cells):
            if "." in cell:
                raise self.refusal(f"{shown(commas[0])} and {shown(index)}; keep to one decimal mark")
        if self._separator != ";" and all(_THOUSANDS.fullmatch(cells[index]) for index in commas):
            raise self.refusal(f"{shown(commas[0])}, which may be thousands or a fraction; write it without the comma")


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _folded(title: str) -> str:
    return " ".join(title.lower().split())
