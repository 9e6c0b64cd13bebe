"""What a reader is asked for, and where it says what it left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ReadOptions:
    # By default, told from each file.
    reader: str | None = None
    upos: bool = False
    # Counted from 1.
    tag_column: int | None = None
    # The folder with the sentences that an annotation file refers to.
    sentences: Path | None = None
    premise_first: bool = False
    # The labels that mean entailment. If there are any, every other label means its absence.
    positive: Sequence[str] = ()
    # A template with columns' names in braces.
    caption: str | None = None
    # Each is COLUMN=VALUE.
    where: Sequence[str] = ()
    colour_column: str | None = None
    object_column: str | None = None


@dataclass(frozen=True)
class Reading:
    task: str
    options: ReadOptions = field(default_factory=ReadOptions)
    # A file with an answer a line, given beside the one being read.
    answers: Path | None = None
    # The split that the file was given for, and so that of the rows which name none.
    split: str | None = None
    # Those that train has shown so far, in tables of labelled texts or spans.
    train_labels: set[str] = field(default_factory=set)
    # How often each remark applies. A remark reads on from its count: "12" "words have no tag, so ...".
    remarks: Counter[str] = field(default_factory=Counter)
    # How each column's values were first spelt, by the column and the value in lower case.
    spellings: dict[tuple[str, str], str] = field(default_factory=dict)
