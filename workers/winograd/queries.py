"""Choosing an `influence` run's queries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from tracker.errors import TrackerError
from tracker.jobs.influence import InfluenceSpec
from tracker.runs.context import RunContext
from tracker.schema.winograd import stored_names, stored_problems
from workers.winograd.grids import perturbed
from workers.winograd.names import misread_names
from workers.winograd.problems import Question
from workers.winograd.selection import NameProblem, Selection


class Query(NamedTuple):
    # From 1.
    number: int
    problem: str
    question: Question


def choose_queries(
    spec: InfluenceSpec, context: RunContext, tokenizer: PreTrainedTokenizerBase
) -> tuple[list[Query], list[str]]:
    """With the names to count in their rankings: the pool's and their own."""
    selection, chance = Selection(spec, context), np.random.default_rng(spec.seed)
    perturb = next((run for run in context.ancestors[:1] if run.kind == "perturb"), None)
    keys = spec.problem
    if not keys and perturb and perturb.dataset == context.dataset and perturb.params["split"] == spec.split:
        keys = _most_sensitive(context, perturb.id)
    problems = selection.problems(keys, limited=False)
    if spec.names:
        pool = selection.pool(tokenizer)[0]
    else:
        pool = [row.name for row in context.committed(stored_names, run_id=perturb.id)] if perturb else []

    given = [(correct, wrong) for correct, wrong in (pair.split(",") for pair in spec.pair or ())]
    if misread := misread_names(tokenizer, (name for pair in given for name in pair)):
        name, seen = next(iter(misread.items()))
        raise TrackerError(f"The tokenizer reads {name} as {seen}, so a ranking would not be of it. Change --pair.")
    count = spec.queries or len(given)
    if keys:
        asked = [(each, pair) for each in problems for pair in given or _drawn_pairs(each, pool, count, chance)]
        if len(asked) < count * len(problems):
            context.note(f"The pool has fewer than {count:,} pairs besides a problem's own, so all are taken.")
    else:
        drawn = [problems[each] for each in np.resize(chance.permutation(len(problems)), count)]
        asked = list(zip(drawn, given or [_drawn_pairs(each, pool, 1, chance)[0] for each in drawn], strict=True))
        context.note("No --problem was given, so each query's problem is drawn from the name problems.")
    queries = [Query(n, each.problem.key, perturbed(each.template, *pair)) for n, (each, pair) in enumerate(asked, 1)]
    return queries, list(dict.fromkeys([*pool, *(name for _, pair in asked for name in pair)]))


def _most_sensitive(context: RunContext, run_id: int) -> list[str]:
    rows = context.committed(stored_problems, run_id=run_id)
    if not rows:
        raise TrackerError(f"Run {run_id} perturbed no problem. Name one with --problem.")
    key = max(rows, key=lambda row: abs(row.score_diff)).problem
    context.note(f"The queries are of {key}, the most sensitive problem of run {run_id}.")
    return [key]


def _drawn_pairs(
    asked: NameProblem, pool: Sequence[str], count: int, chance: np.random.Generator
) -> list[tuple[str, str]]:
    """Different perturbations, so never the problem's own pair."""
    others = len(pool) - 1
    cells = chance.choice(len(pool) * others, min(count + 1, len(pool) * others), replace=False).tolist()
    pairs = [(pool[cell // others], pool[(cell // others + 1 + cell % others) % len(pool)]) for cell in cells]
    return [pair for pair in pairs if pair != asked.problem.question[1:]][:count]
