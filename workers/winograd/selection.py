"""The problems and the pool of names that a `perturb` or `influence` run works on."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from tracker.datasets.formats.name_pools import MAX_NAMES
from tracker.errors import TrackerError
from tracker.jobs.name_study import NameStudySpec, Pool
from tracker.methods.mentions import Template, template_of
from tracker.runs.context import RunContext
from workers.winograd.inputs import name_finder
from workers.winograd.names import LEAST_ROWS_IN_TRAIN, frequent_names, misread_names, name_problems
from workers.winograd.problems import Problem, problems_of

_NAMES_SHOWN = 10


class NameProblem(NamedTuple):
    problem: Problem
    template: Template


class Selection:
    def __init__(self, spec: NameStudySpec, context: RunContext) -> None:
        self._spec, self._context = spec, context
        self._are_names = name_finder(context, spec.ner) if spec.ner else None

    def problems(self, keys: Sequence[str] | None, limited: bool) -> list[NameProblem]:
        """Those named, or else those whose options are both names, in the order of their file."""
        context, split = self._context, str(self._spec.split)
        assert context.dataset
        whole = context.examples(split) if limited else context.examples_of(context.dataset, split, keys=keys)
        problems = [problem for problem in problems_of(whole) if problem.answer]
        if keys:
            return [NameProblem(problem, template_of(*problem.question)) for problem in problems]
        assert self._are_names
        verdicts = name_problems([problem.question for problem in problems], self._are_names)
        found = []
        for problem in (problem for problem, is_name in zip(problems, verdicts, strict=True) if is_name):
            try:
                found.append(NameProblem(problem, template_of(*problem.question)))
            except ValueError as error:
                context.note(f"The problem {problem.key} is left out: {error}.")
        if not found:
            raise TrackerError(f"No {split} problem has two personal names as options. Name some with --problem.")
        context.note(f"{len(found):,} of {len(problems):,} {split} problems have two personal names as options.")
        return found

    def pool(self, tokenizer: PreTrainedTokenizerBase) -> tuple[list[str], dict[str, str]]:
        """The names that the model can read, and the groups that are known."""
        context = self._context
        names, groups = Pool(*json.loads(context.input_file(str(self._spec.names))))
        if names is None:
            assert self._are_names
            sources = (context.dataset, *(ancestor.dataset for ancestor in context.ancestors))
            source = next(dataset for dataset in sources if dataset and dataset.size("train"))
            train = (problem.question for problem in problems_of(context.examples_of(source, "train")))
            names = frequent_names(train, self._are_names)
            found = f"{len(names):,} names are options in {LEAST_ROWS_IN_TRAIN} or more train rows of {source.name}"
            if not 2 <= len(names) <= MAX_NAMES:
                raise TrackerError(f"{found}, and a pool holds 2 to {MAX_NAMES:,}. Give one with --names FILE.")
            context.note(f"{found}, and make the pool.")
        return self._readable(names, tokenizer), groups

    def _readable(self, names: list[str], tokenizer: PreTrainedTokenizerBase) -> list[str]:
        """A name's effect is measured against the whole pool, so one that is misread would distort them all."""
        misread = misread_names(tokenizer, names)
        if not misread:
            return names
        shown = ", ".join(f"{name} as {seen}" for name, seen in islice(misread.items(), _NAMES_SHOWN))
        found = f"The tokenizer misreads {len(misread):,} of the {len(names):,} names ({shown})"
        if len(names) - len(misread) < 2:
            raise TrackerError(f"{found}, which leaves no pair. Give other --names, or a model that reads these.")
        self._context.note(f"{found}, so they are left out of the pool.")
        self._context.add_metrics(str(self._spec.split), {"misread_names": len(misread)})
        return [name for name in names if name not in misread]
