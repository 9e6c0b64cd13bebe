"""The runs on each side of a comparison, and what sets two sides apart."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tracker.analysis.groups import chosen_runs
from tracker.errors import UserError
from tracker.runs.queries import IMPORTED, rows_of
from tracker.runs.selection import is_run_list, runs_with_results, say_what_is_left_out
from tracker.schema.runs import run_params, run_provenance, runs
from tracker.storage.database import Database

MAX_RUNS = 200
_TELLING_FACTS = ("model_revision", "dataset_sha256", "code_sha256", "precision")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Side:
    """Seeds of one setting."""

    runs: list[Any]

    def __str__(self) -> str:
        return ",".join(str(run.id) for run in self.runs)


def chosen_sides(db: Database, a: Sequence[int | str], b: Sequence[int | str]) -> tuple[Side, list[Side]]:
    """Each value is a run, a list or range of runs, or an experiment. `b` gives a side for each of its settings."""
    baseline, others = (_by_setting(_without_repeats(_runs_named(db, some))) for some in (a, b))
    if not (baseline and others):
        raise UserError("A comparison needs a succeeded run on each side.")
    if len(baseline) > 1:
        raise UserError(
            f"Runs {baseline[0]} and {baseline[1]} differ in more than their seed, so they cannot both be side a."
        )
    if (count := sum(len(side.runs) for side in (*baseline, *others))) > MAX_RUNS:
        raise UserError(f"That is {count:,} runs, and a comparison takes at most {MAX_RUNS}.")
    # An experiment as side b may well hold side a.
    in_a = {run.id for run in baseline[0].runs}
    apart = [Side(rest) for side in others if (rest := [run for run in side.runs if run.id not in in_a])]
    return baseline[0], apart or others


def first_setting(db: Database, experiment: str) -> list[int]:
    """Return the runs of an experiment's oldest setting, to hold its other settings against."""
    sides = _by_setting(db.rows(sa.select(runs).where(chosen_runs(db, experiment)).order_by(runs.c.id)))
    if len(sides) < 2:
        raise UserError(f"The experiment '{experiment}' has results of fewer than two settings.")
    return [run.id for run in sides[0].runs]


def differing_parameters(db: Database, a: Side, b: Side) -> list[dict[str, Any]]:
    first, second = _described(db, a), _described(db, b)
    return [
        {"parameter": name, "a": first.get(name), "b": second.get(name)}
        for name in first | second
        if first.get(name) != second.get(name)
    ]


def _described(db: Database, side: Side) -> dict[str, str]:
    run = side.runs[0]
    facts = {row.name: row.value for row in rows_of(db, run_provenance, run_id=run.id)}
    described = {"kind": run.kind, "model": run.model, "job_version": str(run.job_version)}
    described |= {row.name: row.value for row in rows_of(db, run_params, run_id=run.id)}
    described |= {
        f"{name} used" if name in described else name: facts[name] for name in _TELLING_FACTS if name in facts
    }
    for name, column in (("seed", "seed"), ("from_run", "parent_id")):
        values = dict.fromkeys(str(value) for each in side.runs if (value := getattr(each, column)) is not None)
        described |= {name: ",".join(values)} if values else {}
    return described


def _runs_named(db: Database, names: Sequence[int | str]) -> list[Any]:
    found: dict[int, Any] = {}
    for name in map(str, names):
        if is_run_list(name):
            if len(run_ids := runs_with_results(db, [name])) > MAX_RUNS:
                raise UserError(f"A comparison takes at most {MAX_RUNS} runs.")
            chosen = chosen_runs(db, None, run_ids)
            say_what_is_left_out(db, None, run_ids)
        else:
            chosen = chosen_runs(db, name)
            say_what_is_left_out(db, name)
        found |= {run.id: run for run in db.rows(sa.select(runs).where(chosen).order_by(runs.c.id))}
    return list(found.values())


def _without_repeats(some: Sequence[Any]) -> list[Any]:
    """A forced run repeats a seed, and would pass for another seed that agrees with it."""
    newest: dict[object, Any] = {}
    for run in sorted(some, key=lambda run: -run.id):
        if (newer := newest.setdefault(run.replicate, run)) is not run:
            log.info("Run %d is left out, since run %d repeats its seed.", run.id, newer.id)
    kept = {run.id for run in newest.values()}
    return [run for run in some if run.id in kept]


def _by_setting(some: Sequence[Any]) -> list[Side]:
    """Nothing is known of a file that was imported without a model's name, so those count as seeds of one system."""
    sides: dict[str, Side] = {}
    for run in some:
        is_unnamed = run.kind == IMPORTED and "model" not in run.request["params"]
        sides.setdefault("" if is_unnamed else run.setting, Side([])).runs.append(run)
    return list(sides.values())
