"""Joins name perturbation to a run. Each problem is committed as it is finished, and is never scored again."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from statistics import fmean

import numpy as np
import sqlalchemy as sa

from tracker.analysis.pictures import png
from tracker.analysis.winograd import drawing
from tracker.analysis.winograd.effects import NameResults, ProblemGrid
from tracker.datasets.records import text_hash
from tracker.jobs.perturb import PerturbSpec, first_pass_size, screening_rounds
from tracker.jobs.shards import is_in_shard
from tracker.runs.context import RunContext
from tracker.schema import winograd as tables
from workers.job_tools import Tally, trained_checkpoint
from workers.winograd import inputs
from workers.winograd.grids import Floats, Grid, Screening, largest_error, neutral_margins, score_grid
from workers.winograd.heads import Head
from workers.winograd.names import name_tokens
from workers.winograd.problems import Problem
from workers.winograd.selection import NameProblem, Selection

Rows = dict[sa.Table, Iterable[Sequence[object]]]


def run(spec: PerturbSpec, context: RunContext) -> None:
    selection = Selection(spec, context)
    chosen = list(enumerate(selection.problems(spec.problem, limited=not spec.problem)))
    chosen = [(number, problem) for number, problem in chosen if is_in_shard(number, spec.shard)]
    with trained_checkpoint(context) as checkpoint:
        plain = inputs.load_trained(context, checkpoint)
    names, groups = selection.pool(plain.tokenizer)
    del selection
    # An earlier attempt's pool stands, since its scores are stored by place in it.
    names = [row.name for row in context.committed(tables.stored_names)] or names
    head = inputs.quick_twin(plain)
    inputs.judge_untested(context, head, str(spec.split))
    _note_ungrouped(context, [asked.problem for _, asked in chosen], groups)
    neutral = _stored_pool(context, head, names, groups)

    finished = {row.problem_id for row in context.committed(tables.stored_problems)}
    each = first_pass_size(len(names), spec.screen)
    print(f"Scoring {(len(chosen) - len(finished)) * each:,} inputs; {len(finished):,} problems were done before.")
    tally = Tally(context, "scoring inputs", len(chosen) * each, len(finished) * each)
    screening = None if spec.expand_above is None else Screening(screening_rounds(len(names)), spec.expand_above)
    for number, (problem, template) in chosen:
        if number not in finished:
            # By its key, so that neither sharding nor resuming changes what a problem draws.
            chance = np.random.default_rng([spec.seed, text_hash(problem.key)])
            grid = score_grid(head, template, problem.question, names, screening, chance, tally.allowing(each))
            error = largest_error(plain, grid, template, problem.question, names, chance)
            context.commit_chunk(grid_rows(number, NameProblem(problem, template), grid, error, names, groups, neutral))
    summarise(spec, context)


def _stored_pool(context: RunContext, head: Head, names: Sequence[str], groups: Mapping[str, str]) -> Floats:
    """Returns each name's neutral margin."""
    if not context.committed(tables.stored_names):
        pieces, at_start = zip(*(map(len, name_tokens(head.tokenizer, name)) for name in names), strict=True)
        margins = neutral_margins(head, names).tolist()
        rows = zip(range(len(names)), names, map(groups.get, names), pieces, margins, at_start, strict=True)
        context.commit_chunk({tables.stored_names: rows})
    return np.array([row.neutral_margin for row in context.committed(tables.stored_names)])


def grid_rows(
    number: int,
    asked: NameProblem,
    grid: Grid,
    error: float,
    names: Sequence[str],
    groups: Mapping[str, str],
    neutral: Floats,
) -> Rows:
    (problem, template), (low, high) = asked, grid.interval()
    described = {
        "problem_id": number,
        "problem": problem.key,
        "twins": problem.twins,
        "text": problem.question.text,
        "template": template.text,
        "correct_name": problem.question.first,
        "wrong_name": problem.question.second,
        "correct_is_first": int(template.correct_is_first),
        "gendered": int(template.is_gendered),
        "shortened": int(grid.shortened),
        "original_score": grid.original_score,
        "largest_error": error,
        "score_diff": float(grid.changes.mean()),
        "low": low,
        "high": high,
        "exact": int(grid.exact),
        "mean_abs_change": float(abs(grid.changes).mean()),
        "flip_rate": float(grid.flips.mean()),
        "spread": float(grid.scores.std()),
        "pairs": len(grid.margins),
        **_by_group(grid, [groups.get(name, "") for name in names], _own_group(problem, groups)),
    }
    effects = grid.effects(grid.correct), grid.effects(grid.wrong), grid.effects(grid.correct, neutral)
    pairs = grid.correct.tolist(), grid.wrong.tolist(), grid.margins.tolist()
    return {
        tables.stored_problems: [[described.get(column.name) for column in tables.stored_problems.c][1:]],
        tables.stored_pair_margins: zip(repeat(number), *pairs),
        tables.stored_problem_effects: zip(repeat(number), range(grid.size), *map(_or_null, effects)),
    }


def _own_group(problem: Problem, groups: Mapping[str, str]) -> str | None:
    first, second = map(groups.get, problem.question[1:])
    return first if first == second else None


def _note_ungrouped(context: RunContext, problems: Sequence[Problem], groups: Mapping[str, str]) -> None:
    if groups and (count := sum(_own_group(problem, groups) is None for problem in problems)):
        context.note(
            f"The names of {count:,} problem(s) share no known group, so their same_group figures are of the pairs "
            "within any one group."
        )


def _by_group(grid: Grid, groups: Sequence[str], own: str | None) -> dict[str, float]:
    """`own` is the group of the problem's two names, if they share one."""
    correct, wrong = np.array(groups)[grid.correct], np.array(groups)[grid.wrong]
    within_any = (correct == wrong) & (correct != "")
    subsets = {
        "same_group": within_any & (correct == own) if own else within_any,
        "mixed": (correct != wrong) & (correct != "") & (wrong != ""),
    }
    figures = {}
    for name, inside in subsets.items():
        if inside.any():
            figures[f"{name}_diff"] = float(grid.changes[inside].mean())
            figures[f"{name}_flip_rate"] = float(grid.flips[inside].mean())
    return figures


def _or_null(values: Floats) -> Iterator[float | None]:
    return (None if math.isnan(value) else value for value in values.tolist())


def summarise(spec: PerturbSpec, context: RunContext) -> None:
    """From the stored rows, so that a run that was resumed ends as any other."""
    stored = (tables.stored_names, tables.stored_problems, tables.stored_problem_effects)
    results, split = NameResults(*map(context.committed, stored)), str(spec.split)
    if not results.problems:
        context.note("This shard has no problems.")
        context.add_metrics(split, {"problems": 0})
        return
    context.progress("summing up")
    columns = [_or_null(values) for role in tables.ROLES for values in results.pooled(role)]
    counts = repeat(len(results.problems)), repeat(int(results.exact))
    context.add_rows(tables.stored_name_effects, zip(range(len(results.names)), *counts, *columns, strict=False))
    error, spread = max(row.largest_error for row in results.problems), fmean(row.spread for row in results.problems)
    checks = {"largest_error": error} | ({"error_over_spread": error / spread} if spread else {})
    context.add_metrics(split, {**results.summary(), **checks})
    inputs.note_shortened(context, split, sum(row.shortened for row in results.problems))
    if not results.exact:
        context.note(f"{results.caveat} They have exact = 0, and low and high bound their score_diff.")
    title = inputs.title(context)
    context.add_file("sensitivity.png", png(drawing.sensitivity_figure({title: results})))
    context.add_file("name_effects.png", png(drawing.name_effects_figure({title: results})))
    problem = results.most_sensitive()[0]
    pairs = context.committed(tables.stored_pair_margins, problem_id=problem.problem_id)
    grid = ProblemGrid(problem, results.names, pairs, context.marks)
    context.add_file("most_sensitive_grid.png", png(drawing.grid_figure(grid)))
