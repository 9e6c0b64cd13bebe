"""A paper's table as rows and columns of numbers, and its cells as text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tracker.runs.marks import explain_marks, marked, marks_by_place
from tracker.text import latex_text, markdown_text

Cell = Mapping[str, Any]


@dataclass
class Table(ABC):
    caption: str
    # The key of the runs' marks in a record. People are shown its column only where a row has some.
    marks_column: str = field(default="marks", kw_only=True)

    @abstractmethod
    def records(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def as_text(self) -> list[list[str]]:
        """The header, then the rows."""

    @abstractmethod
    def as_numbers(self) -> list[list[Any]]: ...

    @abstractmethod
    def mark(self, marks: str) -> None:
        """Give every number these marks."""

    def explained(self) -> Self:
        """Return the table with what its marks mean at the end of its caption."""
        meanings = explain_marks(record.get(self.marks_column, "") for record in self.records())
        return replace(self, caption=f"{self.caption} {meanings}") if meanings else self

    def as_markdown(self) -> list[str]:
        header, *rows = (list(map(markdown_text, row)) for row in self.as_text())
        return [f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows)]

    def as_latex(self) -> list[str]:
        """A tabular that needs no package."""
        text = self.as_text()
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in text)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(text[0]) - 1)}}}"
        return [begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]


@dataclass
class Listing(Table):
    """A row a record. All have the same keys."""

    rows: list[dict[str, Any]]
    # How to write the columns that are not shown as they stand.
    forms: Mapping[str, str] = field(default_factory=dict)

    def records(self) -> list[dict[str, Any]]:
        return self.rows

    def as_text(self) -> list[list[str]]:
        def shown(name: str, value: object) -> str:
            return "" if value is None else self.forms.get(name, "{}").format(value)

        header = [name for name in self.rows[0] if name != self.marks_column or any(row[name] for row in self.rows)]
        return [header, *([shown(name, row[name]) for name in header] for row in self.rows)]

    def as_numbers(self) -> list[list[Any]]:
        return [list(self.rows[0]), *(list(row.values()) for row in self.rows)]

    def mark(self, marks: str) -> None:
        self.rows = [row | {self.marks_column: marks} for row in self.rows]


@dataclass
class Grid(Table):
    """A cell for each row and column, which may hold several numbers, and `marks`."""

    # What a row and a column are, such as "model" and "task".
    row_kind: str
    column_kind: str
    # The numbers of a cell that CSV gives a column each.
    numbers: tuple[str, ...]
    show: Callable[[Cell], str]
    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)
    # In order. By default, as the cells first name them.
    columns: list[str] = field(default_factory=list)
    # Those that `mark` gave to the whole table.
    marks: str = ""

    def records(self) -> list[dict[str, Any]]:
        return [{self.row_kind: row, self.column_kind: column, **cell} for (row, column), cell in self.cells.items()]

    def as_text(self) -> list[list[str]]:
        rows, columns = self._axes()
        shown = {place: self.show(cell) for place, cell in self.cells.items()}
        marks = {} if self.marks else self._marks_by_row()
        body = ([marked(row, marks.get(row, "")), *(shown.get((row, each), "") for each in columns)] for row in rows)
        return [[marked(self.row_kind, self.marks), *columns], *body]

    def as_numbers(self) -> list[list[Any]]:
        rows, columns = self._axes()
        parts = [(column, number) for column in columns for number in self.numbers]
        header = [column if len(self.numbers) == 1 else f"{column} {number}" for column, number in parts]
        body = ([row, *(self.cells.get((row, column), {}).get(number) for column, number in parts)] for row in rows)
        if any((marks := self._marks_by_row()).values()):
            return [[self.row_kind, *header, "marks"], *([*line, marks[str(line[0])]] for line in body)]
        return [[self.row_kind, *header], *body]

    def mark(self, marks: str) -> None:
        self.marks = marks
        self.cells = {place: {**cell, "marks": marks} for place, cell in self.cells.items()}

    def _marks_by_row(self) -> dict[str, str]:
        by_row: dict[str, dict[str, str]] = {}
        for (row, column), cell in self.cells.items():
            by_row.setdefault(row, {})[column] = cell.get("marks", "")
        return {row: marks_by_place(texts, self.column_kind) for row, texts in by_row.items()}

    def _axes(self) -> tuple[list[str], list[str]]:
        rows = list(dict.fromkeys(row for row, _ in self.cells))
        named = dict.fromkeys(column for _, column in self.cells)
        return rows, [column for column in self.columns if column in named] or list(named)
