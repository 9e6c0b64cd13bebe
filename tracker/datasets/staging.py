"""Checking a data set's files and settling its splits, before anything touches the database."""

import hashlib
import json
import marshal
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, starmap
from pathlib import Path
from typing import Any, NamedTuple

from tracker.datasets.formats import READERS
from tracker.datasets.formats.reading import Reading, ReadOptions
from tracker.datasets.records import LABEL_SEPARATOR, MAX_NAME_CHARACTERS, SPLITS, Record, Span, text_hash
from tracker.datasets.sources import Source
from tracker.datasets.tasks import TASKS, Task
from tracker.errors import FileError, TrackerError, UserError, excerpt
from tracker.methods.patterns import PatternPair

DEV_SHARE = 0.15
MAX_LABELS = 10_000

_SCRATCH = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32000;
    CREATE TABLE staged (split, key, family, text_hash, packed, UNIQUE (split, key));
"""


class Staged(NamedTuple):
    split: str
    key: str
    text: str
    # Each target's spans, and its labels joined.
    targets: list[tuple[tuple[Span, ...], str]]
    label: str
    parts: tuple[Any, ...]


@dataclass(frozen=True)
class Staging:
    """Checked examples, held in a scratch database so that memory does not grow with a corpus."""

    path: Path
    sha256: str
    details: dict[str, Any]

    def __iter__(self) -> Iterator[Staged]:
        with closing(sqlite3.connect(self.path)) as scratch:
            yield from _examples(scratch)


def stage(
    task: str, path: Path, sources: Sequence[Source], options: ReadOptions, notes: Sequence[str], dev_share: float
) -> Staging:
    try:
        with closing(sqlite3.connect(path)) as scratch, scratch:
            scratch.executescript(_SCRATCH)
            return Staging(path, *_Stager(TASKS[task], scratch, sources, options, notes, dev_share).describe())
    except sqlite3.OperationalError as error:
        raise TrackerError(f"Cannot hold the examples in {path.parents[1]}: {error}. Nothing was imported.") from error


def _examples(scratch: sqlite3.Connection) -> Iterator[Staged]:
    for split, key, packed in scratch.execute("SELECT split, key, packed FROM staged ORDER BY rowid"):
        yield Staged(split, key, *marshal.loads(packed))


class _Stager:
    def __init__(
        self,
        task: Task,
        scratch: sqlite3.Connection,
        sources: Sequence[Source],
        options: ReadOptions,
        notes: Sequence[str],
        dev_share: float,
    ) -> None:
        self._task, self._scratch = task, scratch
        self._spans = task.spans
        self._labels: set[str] = set()
        self._sizes: Counter[str] = Counter()
        # For each id that is used again in a split, its latest number.
        self._repeats: dict[tuple[str, str], int] = {}
        self._sources: list[dict[str, str]] = []
        self._notes = list(notes)
        self._single_words = True
        self._train_is_labelled: bool | None = None if task.takes_unlabelled_train else True
        self._stage(sources, options)
        if not (self._labels or task.parts):
            raise UserError("No example in these files has a labelled target.")
        if options.positive and "1" not in self._labels:
            raise UserError(f"No example has the label {' or '.join(map(excerpt, options.positive))} of --positive.")
        if self._sizes["train"] and self._train_is_labelled and not self._sizes["dev"]:
            self._choose_dev(dev_share)

    def _stage(self, sources: Sequence[Source], options: ReadOptions) -> None:
        reading = Reading(self._task.name, options)
        given = {(source.split, source.path.resolve()) for source in sources}
        without_files = set(SPLITS) - {source.split for source in sources}
        with_own_splits: set[Path] = set()
        for option, path, reader, answers in sources:
            self._sources.append(
                {"split": option, "file": path.name.encode(errors="replace").decode(), "reader": reader}
            )
            if (resolved := path.resolve()) in with_own_splits:
                continue
            # Rows that name their split go there, if the file was given for it or, as train, stands in for it.
            served = {split for split in SPLITS if (split, resolved) in given}
            served |= without_files if option == "train" else set()
            before = self._sizes.total()
            for record in READERS[reader].read(path, replace(reading, answers=answers, split=option)):
                self._check(path, record)
                if record.split:
                    with_own_splits.add(resolved)
                if (split := record.split or option) in served:
                    if split == "train" and self._task.parts:
                        self._check_train_label(path, record)
                    self._add(split, record, reading)
                else:
                    reading.remarks[
                        f"examples belong to {split}, which their file was not given for, and are left out"
                    ] += 1
            if self._sizes.total() == before:
                raise FileError(path, None, f"the {reader} reader found no {option} examples in it.")
        self._notes += [f"{count:,} {remark}." for remark, count in reading.remarks.items() if count]

    def _add(self, split: str, record: Record, reading: Reading) -> None:
        self._sizes[split] += 1
        targets = [(spans, LABEL_SEPARATOR.join(labels)) for spans, labels in record.targets]
        # A sentence with targets has a label of its own only when it has just one.
        label = targets[0][1] if len(targets) == 1 else record.label
        own_hash = text_hash(record.text)
        family = text_hash(record.family) if record.family and split == "train" else own_hash
        rest = family, own_hash, marshal.dumps((record.text, targets, label, record.parts))
        key = own_key = record.key or str(self._sizes[split])
        while not self._scratch.execute(
            "INSERT OR IGNORE INTO staged VALUES (?, ?, ?, ?, ?)", (split, key, *rest)
        ).rowcount:
            reading.remarks[f"ids are used again in {split}; the repeats end in #2, #3 and so on"] += key == own_key
            self._repeats[split, own_key] = self._repeats.get((split, own_key), 1) + 1
            key = f"{own_key}#{self._repeats[split, own_key]}"
        self._single_words = self._single_words and all(
            len(spans) == len(labels) == 1 and (self._task.name == "pos" or " " not in record.text[slice(*spans[0])])
            for spans, labels in record.targets
        )

    def _check_train_label(self, path: Path, record: Record) -> None:
        if self._train_is_labelled is None:
            self._train_is_labelled = bool(record.label)
        if self._train_is_labelled and not record.label:
            raise FileError(path, record.line, "there is no answer, which a train example needs.")
        if record.label and not self._train_is_labelled:
            raise FileError(path, record.line, "this has a label, but the first train example has none. Give it one.")

    def _check(self, path: Path, record: Record) -> None:
        def refuse(cause: str) -> FileError:
            return FileError(path, record.line, cause)

        if len(record.key or "") > MAX_NAME_CHARACTERS:
            raise refuse(f"the id is longer than {MAX_NAME_CHARACTERS} characters.")
        if record.label:
            self._labels.add(record.label)
        for spans, labels in record.targets:
            self._spans = self._spans or len(spans)
            if len(spans) != self._spans:
                others = f"task '{self._task.name}' needs" if self._task.spans else "the targets before it have"
                raise refuse(f"a target has {len(spans)} span(s), but {others} {self._spans}. Check --task.")
            if self._labels.issuperset(labels):
                continue
            for label in labels:
                if LABEL_SEPARATOR in label:
                    raise refuse(f"the label {excerpt(label)} holds '|', which joins labels in results. Rename it.")
                if len(label) > MAX_NAME_CHARACTERS:
                    raise refuse(f"the label {excerpt(label)} is longer than {MAX_NAME_CHARACTERS} characters.")
                if self._task.name == "coref" and label not in ("0", "1"):
                    raise refuse(f"task 'coref' takes the labels 0 and 1, found {excerpt(label)}. Try --task spans.")
            self._labels.update(labels)
            if len(self._labels) > MAX_LABELS:
                raise refuse(f"there are more than {MAX_LABELS:,} different labels.")

    def _choose_dev(self, share: float) -> None:
        wanted = max(1, round(share * self._sizes["train"]))
        if self._task.name != "entailment":
            if moved := self._move_families(wanted):
                self._notes.append(f"There is no dev split, so {moved:,} train examples ({share:.0%}) became dev.")
            return
        moved = self._move_patterns(wanted)
        # Where a few patterns are in nearly every pair, whole ones leave too small a dev.
        if 2 * moved < wanted and (more := self._move_families(wanted - moved)):
            self._notes.append(
                f"{moved + more:,} train examples ({share:.0%}) became dev. There are too few patterns to hold out "
                "whole ones, so dev has new pairs of train's patterns, and its scores overstate those on new patterns."
            )
        elif moved:
            share = moved / self._sizes["train"]
            self._notes.append(f"{moved:,} train examples ({share:.0%}) became dev, in groups that share a pattern.")

    def _move_patterns(self, wanted: int) -> int:
        """Move up to `wanted` pairs to dev in groups that share a pattern, and return their number."""
        # Only this task needs numpy and scipy, which are slow to import.
        import numpy as np

        from tracker.methods.pattern_groups import held_out

        def numbers(row: int, packed: bytes) -> tuple[int, ...]:
            *_, label, parts = marshal.loads(packed)
            return row, label == "1", *map(text_hash, PatternPair(*parts[:2]).wordings)

        train = self._scratch.execute("SELECT rowid, packed FROM staged WHERE split = 'train'")
        table = np.fromiter(starmap(numbers, train), (np.int64, 4))
        rows = table[held_out(table[:, 2:], table[:, 1] == 1, wanted), :1]
        self._scratch.executemany("UPDATE staged SET split = 'dev' WHERE rowid = ?", rows.tolist())
        return len(rows)

    def _move_families(self, wanted: int) -> int:
        """Move up to `wanted` examples to dev in whole families, and return their number.

        Families go in the order of their hashes. The last one stays, so that train is never empty.
        """
        moved = 0
        self._scratch.execute("CREATE TABLE moved (family INTEGER PRIMARY KEY)")
        families = "SELECT family, count(*) FROM staged WHERE split = 'train' GROUP BY 1 ORDER BY 1"
        for (family, size), _ in pairwise(self._scratch.execute(families)):
            if moved + size <= wanted:
                self._scratch.execute("INSERT INTO moved VALUES (?)", (family,))
                moved += size
        self._scratch.execute("UPDATE staged SET split = 'dev' WHERE split = 'train' AND family IN moved")
        return moved

    def describe(self) -> tuple[str, dict[str, Any]]:
        digests = {split: hashlib.sha256() for split in SPLITS}
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        empty_parts: Counter[int] = Counter()
        for split, key, text, targets, label, parts in _examples(self._scratch):
            # A picture counts by the hash of its pixels beside it, since the bytes of a PNG vary with its encoder.
            texts = [part for part in parts if not isinstance(part, bytes)]
            digests[split].update(json.dumps([key, text, label, texts] if parts else [key, text, targets]).encode())
            counts[split]["examples"] += 1
            counts[split]["targets"] += len(targets) or bool(label)
            for place, part in enumerate(parts):
                empty_parts[place] += not part
        whole = " ".join([self._task.name, *(digests[split].hexdigest() for split in SPLITS)])
        sizes = {split: dict(counts[split]) for split in SPLITS if split in counts}
        hashes = "SELECT text_hash FROM staged WHERE split = ?"
        for both in combinations(sizes, 2):
            (shared,) = self._scratch.execute(f"SELECT count(*) FROM ({hashes} INTERSECT {hashes})", both).fetchone()
            if shared:
                self._notes.append(f"{shared:,} texts are in both {' and '.join(both)}.")
        for split, size in sizes.items():
            if self._task.parts and self._task.has_labels and (unlabelled := size["examples"] - size["targets"]):
                self._notes.append(f"{unlabelled:,} {split} examples have no answer, so they count in no metric.")
        shape = {"splits": sizes, "labels": len(self._labels), "spans": self._spans, "single_words": self._single_words}
        details = {**shape, "empty_parts": list(empty_parts.values()), "files": self._sources, "notes": self._notes}
        return hashlib.sha256(whole.encode()).hexdigest(), details
