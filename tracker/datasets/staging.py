"""Checking a data set's files and settling its splits, before anything touches the database."""

import hashlib
import json
import marshal
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import IO, Any, NamedTuple

from tracker.datasets.formats import READERS
from tracker.datasets.formats.reading import Reading, ReadOptions
from tracker.datasets.records import LABEL_SEPARATOR, SPLITS, Record, Span, join_labels
from tracker.datasets.sources import Source
from tracker.datasets.tasks import Task
from tracker.errors import FileError, UserError, excerpt

DEV_SHARE = 0.15
MAX_LABELS = 10_000
MAX_NAME_CHARACTERS = 200

StagedTargets = list[tuple[tuple[Span, ...], str]]


class Staged(NamedTuple):
    split: str
    key: str
    text: str
    # Each target's spans, and its labels joined.
    targets: StagedTargets
    label: str
    parts: tuple[str, ...]


def text_hash(text: str) -> int:
    """63 bits that are the same on every machine, whatever the seed."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


class Staging:
    """Holds checked examples in a scratch file, so that a corpus need not fit in memory."""

    def __init__(
        self, task: Task, scratch: IO[bytes], sources: Sequence[Source], options: ReadOptions, notes: Sequence[str]
    ) -> None:
        self._task, self._scratch = task, scratch
        self._spans = task.spans
        self._labels: set[str] = set()
        self._train_families: Counter[int] = Counter()
        self._moved_to_dev: set[int] = set()
        self._count = 0
        self._sources: list[dict[str, str]] = []
        self._notes = list(notes)
        self._key_uses: dict[str, Counter[str]] = defaultdict(Counter)
        self._single_words = True
        self._stage(sources, options)
        if not (self._labels or task.parts):
            raise UserError("No example in these files has a labelled target.")
        if "train" in self._key_uses and "dev" not in self._key_uses:
            self._choose_dev()
        self.sha256, self.details = self._describe()

    def __iter__(self) -> Iterator[Staged]:
        self._scratch.seek(0)
        for _ in range(self._count):
            size = int.from_bytes(self._scratch.read(4))
            split, family, *rest = marshal.loads(self._scratch.read(size))
            yield Staged("dev" if split == "train" and family in self._moved_to_dev else split, *rest)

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
            before = self._count
            for record in READERS[reader].read(path, replace(reading, answers=answers)):
                self._check(path, record)
                if record.split:
                    with_own_splits.add(resolved)
                if (split := record.split or option) in served:
                    if split == "train" and self._task.parts and not record.label:
                        raise FileError(path, record.line, "there is no answer, which a train example needs.")
                    self._add(split, record, reading)
                else:
                    reading.remarks[
                        f"examples belong to {split}, which their file was not given for, and are left out"
                    ] += 1
            if self._count == before:
                raise FileError(path, None, f"the {reader} reader found no {option} examples in it.")
        self._notes += [f"{count:,} {remark}." for remark, count in reading.remarks.items() if count]

    def _add(self, split: str, record: Record, reading: Reading) -> None:
        uses = self._key_uses[split]
        key = own_key = record.key or str(len(uses) + 1)
        if key in uses:
            reading.remarks[f"ids are used again in {split}; the repeats end in #2, #3 and so on"] += 1
        while key in uses:
            uses[own_key] += 1
            key = f"{own_key}#{uses[own_key]}"
        uses[key] = 1
        family = text_hash(record.family or record.text)
        targets = [(target.spans, join_labels(target.labels)) for target in record.targets]
        # A sentence with targets has a label of its own only when it has just one.
        label = targets[0][1] if len(targets) == 1 else record.label
        packed = marshal.dumps((split, family, key, record.text, targets, label, record.parts))
        self._scratch.write(len(packed).to_bytes(4) + packed)
        if split == "train":
            self._train_families[family] += 1
        self._count += 1
        self._single_words = self._single_words and all(
            len(spans) == len(labels) == 1 and (self._task.name == "pos" or " " not in record.text[slice(*spans[0])])
            for spans, labels in record.targets
        )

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

    def _choose_dev(self) -> None:
        """Move whole families, in the order of their hashes."""
        train = self._train_families
        wanted, moved = max(1, round(DEV_SHARE * train.total())), 0
        for family in sorted(train)[:-1]:
            if moved + train[family] <= wanted:
                self._moved_to_dev.add(family)
                moved += train[family]
        if moved:
            self._notes.append(f"There is no dev split, so {moved:,} train examples ({DEV_SHARE:.0%}) became dev.")

    def _describe(self) -> tuple[str, dict[str, Any]]:
        digests = {split: hashlib.sha256() for split in SPLITS}
        texts: dict[str, set[int]] = defaultdict(set)
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for split, key, text, targets, label, parts in self:
            digests[split].update(json.dumps([key, text, label, parts] if parts else [key, text, targets]).encode())
            texts[split].add(text_hash(text))
            counts[split]["examples"] += 1
            counts[split]["targets"] += len(targets) or bool(label)
        whole = " ".join([self._task.name, *(digests[split].hexdigest() for split in SPLITS)])
        sizes = {split: dict(counts[split]) for split in SPLITS if split in counts}
        for first, second in combinations(sizes, 2):
            if shared := len(texts[first] & texts[second]):
                self._notes.append(f"{shared:,} texts are in both {first} and {second}.")
        for split, size in sizes.items():
            if self._task.parts and (unlabelled := size["examples"] - size["targets"]):
                self._notes.append(f"{unlabelled:,} {split} examples have no answer, so they count in no metric.")
        shape = {"splits": sizes, "labels": len(self._labels), "spans": self._spans, "single_words": self._single_words}
        details = {**shape, "files": self._sources, "notes": self._notes}
        return hashlib.sha256(whole.encode()).hexdigest(), details
