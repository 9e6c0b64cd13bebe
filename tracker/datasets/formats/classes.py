"""The classes of a data file's rows, from its column of labels as they were written."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from tracker.datasets.formats import labels
from tracker.datasets.formats.reading import Reading
from tracker.datasets.records import Record, checked_label
from tracker.errors import FileError


class Classes:
    """`rows` goes through the file again, which is needed only once a label's meaning depends on the others."""

    def __init__(self, path: Path, rows: Callable[[], Iterable[Record]], reading: Reading) -> None:
        self._path, self._rows, self._reading = path, rows, reading
        self._earlier_train = set(reading.train_labels)
        self._meanings: dict[str, str | None] = {}

    def of(self, row: Record) -> str | None:
        """The row's classes, joined. None where its label stands for an unknown answer."""
        if row.label not in self._meanings:
            self._meanings |= {row.label: checked_label(row.label)} if labels.is_plain(row.label) else self._settled()
        label = self._meanings[row.label]
        if label and self.is_train(row):
            self._reading.train_labels.add(label)
        return label

    def is_train(self, row: Record) -> bool:
        return (row.split or self._reading.split) == "train"

    def _settled(self) -> dict[str, str | None]:
        by_split: dict[str, Counter[str]] = defaultdict(Counter)
        first_lines: dict[str, int] = {}
        for row in self._rows():
            by_split[row.split or self._reading.split or ""][row.label] += 1
            first_lines.setdefault(row.label, row.line)
        cells = sum(by_split.values(), Counter())
        if labels.are_vectors(cells):
            self._reading.remarks[labels.OF_VECTORS] += cells.total() - cells[""]
            return {cell: labels.marked_places(cell) for cell in cells}
        sets = {cell: labels.as_set(cell) for cell in cells}
        try:
            labels.refuse_sequences(cells, "Give a word and its tag a row, with --task entities or --task spans.")
            # Classes that train has need not recur here.
            if not self._earlier_train.issuperset(filter(None, sets.values())):
                labels.refuse_real_values(cells)
        except labels.NotClasses as error:
            raise FileError(self._path, first_lines[error.cell], str(error)) from None
        unknown = self._placeholders({split: {sets[cell] for cell in some} for split, some in by_split.items()})
        if {labels.HIDDEN, "0"} <= set(sets.values()) - unknown:
            remark = "rows have the label -1, which counts as a class (for no answer, leave the label empty)"
            self._reading.remarks[remark] += sum(cells[cell] for cell in cells if sets[cell] == labels.HIDDEN)
        return {cell: None if label in unknown else label for cell, label in sets.items()}

    def _placeholders(self, by_split: dict[str, set[str]]) -> set[str]:
        own_train = by_split.get("train", set())
        # Train's answers are never hidden, so a file of nothing else is that of one class.
        classes = self._earlier_train | (own_train if len(own_train) == 1 else set())
        train = self._earlier_train | own_train
        return labels.placeholders(by_split, classes) | ({labels.HIDDEN} - train if train else set())
