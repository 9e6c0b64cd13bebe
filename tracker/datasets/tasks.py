"""The tasks: what an example holds and, for probing, which labels count towards F1."""

from collections.abc import Callable
from dataclasses import dataclass

from tracker.errors import UserError, suggest


@dataclass(frozen=True)
class Task:
    name: str
    # None: one or two, as long as the whole data set agrees.
    spans: int | None
    validate_every: int = 1000
    counts_in_f1: Callable[[str], bool] = lambda label: True
    # For a task without spans: the table that holds the rest of each example.
    parts: str | None = None
    # A pool to mine may be given as train.
    takes_unlabelled_train: bool = False
    has_labels: bool = True


PROBING_TASKS = {
    task.name: task
    for task in (
        Task("pos", 1),
        Task("constituents", 1),
        Task("dependencies", 2),
        Task("entities", 1),
        Task("srl", 2, counts_in_f1=lambda label: not label.startswith(("R-", "C-"))),
        Task("coref", 2, counts_in_f1=lambda label: label != "0"),
        Task("spr", 2, validate_every=100),
        Task("relations", 2, validate_every=100, counts_in_f1=lambda label: label.lower() != "other"),
        Task("spans", None),
    )
}
TASKS = {
    **PROBING_TASKS,
    "winograd": Task("winograd", 0, parts="stored_options"),
    "entailment": Task("entailment", 0, parts="stored_patterns", takes_unlabelled_train=True),
    "captions": Task("captions", 0, parts="stored_pictures", takes_unlabelled_train=True, has_labels=False),
    # For users' own jobs, and for imported predictions.
    "classification": Task("classification", 0, parts="stored_groups"),
}


def task_named(name: str) -> Task:
    if name.lower() not in TASKS:
        raise UserError(f"Unknown task '{name}'. {suggest(name, TASKS)}")
    return TASKS[name.lower()]
