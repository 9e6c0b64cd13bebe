"""A stored example as a Winograd problem."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tracker.datasets.records import Example


class Question(NamedTuple):
    """A sentence with one blank. Where the answer is known, it comes first."""

    text: str
    first: str
    second: str


class Problem(NamedTuple):
    id: int
    key: str
    twins: str
    # "1", "2", or empty if it is not known.
    answer: str
    question: Question


def problems_of(examples: Iterable[Example]) -> Iterator[Problem]:
    for example in examples:
        first, second, twins = example.parts
        question = Question(example.text, *((second, first) if example.label == "2" else (first, second)))
        yield Problem(example.id, example.key, twins, example.label, question)
