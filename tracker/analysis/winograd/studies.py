"""Reading perturb runs back, with the shards of one study pooled."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker.analysis.groups import chosen_runs
from tracker.analysis.winograd.effects import NameResults, ProblemGrid
from tracker.errors import UserError, excerpt, suggest
from tracker.runs.marks import marks_of, marks_text
from tracker.runs.queries import check_runs, listed_ids, rows_of
from tracker.schema.columns import one_of
from tracker.schema.runs import run_provenance, runs
from tracker.schema.winograd import stored_names, stored_pair_margins, stored_problem_effects, stored_problems
from tracker.storage.database import Database

ZERO_SHOT = "zero-shot"

log = logging.getLogger(__name__)


def name_studies(db: Database, experiment: str | None, run_ids: Sequence[int]) -> dict[str, NameResults]:
    """By a title that tells the model, its marks, the runs and any shards that are missing."""
    shards = defaultdict(list)
    chosen = chosen_runs(db, experiment, run_ids) & (runs.c.kind == "perturb")
    for run in db.rows(sa.select(runs).where(chosen).order_by(runs.c.id)):
        asked = {**run.request, "params": run.request["params"] | {"shard": None}}
        shards[json.dumps([run.job_version, run.dataset_id, asked], sort_keys=True)].append(run)
    studies = {_title(db, some): found for some in shards.values() if (found := _pooled(db, some)).problems}
    if not studies:
        raise UserError("There is no succeeded perturb run among these. `tracker runs` lists the runs.")
    return studies


def only_study(studies: dict[str, NameResults]) -> tuple[str, NameResults]:
    if len(studies) > 1:
        raise UserError(
            f"This is of one perturb run or its shards, not {len(studies)}. Name one: {'; '.join(studies)}."
        )
    return next(iter(studies.items()))


def run_with_grid(db: Database, run_ids: Sequence[int], key: str | None) -> int:
    """Of several runs, such as shards, return the one that has this problem, or else the most sensitive problem."""
    if len(run_ids) == 1:
        return run_ids[0]
    problems = stored_problems.c
    held = sa.select(problems.run_id).where(one_of(problems.run_id, run_ids))
    if key is None:
        held = held.order_by(problems.exact.desc(), sa.func.abs(problems.score_diff).desc(), problems.run_id).limit(1)
    found = [run_id for (run_id,) in db.rows(held if key is None else held.where(problems.problem == key))]
    if not found:
        raise UserError(f"None of the runs {listed_ids(run_ids)} has such a grid.")
    if len(found) > 1:
        raise UserError(f"Runs {listed_ids(sorted(found))} each have that problem. Name one.")
    log.info("The grid is of run %d.", found[0])
    return int(found[0])


def problem_grid(db: Database, run_id: int, key: str | None) -> ProblemGrid:
    """Of a finished problem, even while its run goes on. By default, of the most sensitive."""
    check_runs(db, [run_id])
    of_run = sa.select(stored_problems).where(stored_problems.c.run_id == run_id)
    wanted = of_run.where(stored_problems.c.problem == key.strip()) if key is not None else of_run
    found = db.rows(wanted.order_by(sa.func.abs(stored_problems.c.score_diff).desc()).limit(1))
    if not found:
        if not (keys := [row.problem for row in db.rows(of_run)]):
            raise UserError(f"Run {run_id} has no grids. They come from `tracker submit perturb`.")
        elsewhere = db.rows(sa.select(stored_problems.c.run_id).where(stored_problems.c.problem == key).limit(1))
        advice = f"Run {elsewhere[0].run_id} has." if elsewhere else suggest(str(key), keys)
        raise UserError(f"Run {run_id} has no grid for the problem {excerpt(key)}. {advice}")
    pairs = rows_of(db, stored_pair_margins, run_id=run_id, problem_id=found[0].problem_id)
    names = rows_of(db, stored_names, run_id=run_id)
    return ProblemGrid(found[0], names, pairs, marks_text(marks_of(db, [run_id]), [run_id]))


def _pooled(db: Database, shards: Sequence[Any]) -> NameResults:
    """A problem that two shards have, such as 1/2 and 1/4, counts once."""
    names, problems = rows_of(db, stored_names, run_id=shards[0].id), {}
    for run in shards:
        effects = rows_of(db, stored_problem_effects, run_id=run.id)
        for place, row in enumerate(rows_of(db, stored_problems, run_id=run.id)):
            problems[row.problem_id] = row, effects[place * len(names) : (place + 1) * len(names)]
    ordered = [problems[number] for number in sorted(problems)]
    return NameResults(names, [row for row, _ in ordered], [each for _, effects in ordered for each in effects])


def _title(db: Database, shards: Sequence[Any]) -> str:
    first = shards[0]
    zero_shot = rows_of(db, run_provenance, run_id=first.id, name="zero_shot", value="1")
    origin = ZERO_SHOT if zero_shot else f"of run {first.parent_id}" if first.parent_id else ""
    remarks = [f"run{'s' * (len(shards) > 1)} {','.join(str(run.id) for run in shards)}"]
    run_ids = [run.id for run in shards]
    if marks := marks_text(marks_of(db, run_ids), run_ids):
        remarks.append(marks)
    parts = {run.request["params"].get("shard", "1/1") for run in shards}
    if not any(sum(part.endswith(f"/{n}") for part in parts) == int(n) for n in {p.partition("/")[2] for p in parts}):
        remarks.append("some shards missing")
    return f"{Path(first.model).name} {origin}".rstrip() + f" ({', '.join(remarks)})"
