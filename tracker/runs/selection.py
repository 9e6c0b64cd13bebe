"""The runs that a user names, by number, by range or by experiment; and what a result over them leaves out."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from tracker.errors import UserError, excerpt
from tracker.runs.queries import check_runs, in_experiment, listed_ids
from tracker.schema.columns import one_of
from tracker.schema.runs import runs
from tracker.storage.database import Database

RunNames = Sequence[int | str]
_RANGE = re.compile(r"\s*(\d{1,18})(?:\s*[-–]\s*(\d{1,18}))?\s*", re.ASCII)
_LAST_ID = 2**31 - 1
_others = runs.alias("others")

log = logging.getLogger(__name__)


def is_run_list(name: int | str) -> bool:
    return all(map(_RANGE.fullmatch, str(name).split(",")))


def named_runs(db: Database, names: RunNames, experiment: str | None = None) -> list[int]:
    """Return the runs of `1`, `2,3` or `4-9` in that order, or those of an experiment. A range may have gaps."""
    if names and experiment is not None:
        raise UserError("Name runs or an experiment, not both.")
    if experiment is not None:
        return _ids(db, in_experiment(db, experiment))
    if not names:
        raise UserError("Name a run, a range such as 4-9, or an --experiment.")
    return list(dict.fromkeys(run_id for some, _ in _parts(db, names) for run_id in some))


def runs_with_results(db: Database, names: RunNames) -> list[int]:
    """Like `named_runs`, but a range passes over the runs that have not succeeded, and says so."""
    parts = _parts(db, names)
    in_ranges = [run_id for some, is_range in parts if is_range for run_id in some]
    without = set(_ids(db, one_of(runs.c.id, in_ranges) & (runs.c.status != "succeeded")))
    kept = [run_id for some, is_range in parts for run_id in some if not (is_range and run_id in without)]
    if names and not kept:
        raise UserError(f"None of the runs {listed_ids(in_ranges)} has succeeded.")
    for remark in _without_results(db, one_of(runs.c.id, without)):
        log.info("%s", remark)
    return list(dict.fromkeys(kept))


def replaced_among(run_ids: Sequence[int]) -> sa.ColumnElement[bool]:
    """Of runs that are named, only one whose replacement is named too is left out."""
    return runs.c.replaced_by.is_not(None) & one_of(runs.c.replaced_by, run_ids)


def say_what_is_left_out(
    db: Database, experiment: str | None, run_ids: Sequence[int] = (), kind: str | None = None
) -> None:
    for remark in left_out(db, experiment, run_ids, kind):
        log.info("%s", remark)


def left_out(
    db: Database, experiment: str | None, run_ids: Sequence[int] = (), kind: str | None = None
) -> Iterator[str]:
    """Word which runs a result over an experiment, or over these runs, lacks; and which count only for now."""
    among = one_of(runs.c.id, run_ids) if run_ids else in_experiment(db, experiment)
    among &= sa.true() if kind is None else runs.c.kind == kind
    is_replaced = replaced_among(run_ids) if run_ids else runs.c.replaced_by.is_not(None)
    replaced = sa.select(runs.c.id, runs.c.replaced_by).where(among, is_replaced, runs.c.status == "succeeded")
    if pairs := [f"{old} (by {new})" for old, new in db.rows(replaced.order_by(runs.c.id))]:
        yield f"Left out, since a newer run replaced each: run {listed_ids(pairs)}."
    counts = among & ~is_replaced
    yield from _without_results(db, counts)
    counted = sa.select(runs.c.id, _others.c.id, _others.c.status).where(counts, runs.c.status == "succeeded")
    pending = (_others.c.replicate == runs.c.replicate) & (_others.c.id > runs.c.id) & (_others.c.status != "succeeded")
    if found := db.rows(counted.join_from(runs, _others, pending).order_by(runs.c.id)):
        listed = listed_ids([f"{old} (for {new}: {status})" for old, new, status in found])
        yield f"Counted until a newer run succeeds: run {listed}."
    of_replaced = (_others.c.id == runs.c.parent_id) & _others.c.replaced_by.is_not(None)
    if found := db.rows(counted.join_from(runs, _others, of_replaced).order_by(runs.c.id)):
        listed = listed_ids([f"{child} (from {parent})" for child, parent, _ in found])
        yield f"Counted, though built on a run that was replaced since: run {listed}."


def _without_results(db: Database, among: sa.ColumnElement[bool]) -> Iterator[str]:
    by_status = defaultdict(list)
    query = sa.select(runs.c.id, runs.c.status).where(among, runs.c.status != "succeeded")
    for run_id, status in db.rows(query.order_by(runs.c.id)):
        by_status[status].append(run_id)
    if by_status:
        listed = "; ".join(f"run {listed_ids(run_ids)} ({status})" for status, run_ids in by_status.items())
        yield f"Left out, for want of results: {listed}."


def _parts(db: Database, names: RunNames) -> list[tuple[list[int], bool]]:
    """Return the runs of each number or range, and which of the two it is."""
    parts = []
    for part in (part for name in names for part in str(name).split(",")):
        if not (found := _RANGE.fullmatch(part)):
            raise UserError(f"{excerpt(part)} names no run. Give a number, or a range such as 4-9.")
        if found[2] is None:
            parts.append(([int(found[1])], False))
        elif some := _ids(db, _within(int(found[1]), int(found[2]))):
            parts.append((some, True))
        else:
            raise UserError(f"There is no run in {part.strip()}. `tracker runs` lists them.")
    check_runs(db, [some[0] for some, is_range in parts if not is_range])
    return parts


def _within(*ends: int) -> sa.ColumnElement[bool]:
    return runs.c.id.between(min(*ends, _LAST_ID), min(max(ends), _LAST_ID))


def _ids(db: Database, which: sa.ColumnElement[bool]) -> list[int]:
    return [run_id for (run_id,) in db.plain_rows(sa.select(runs.c.id).where(which).order_by(runs.c.id))]
