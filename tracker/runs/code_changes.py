"""Filing a run of a user's own job under the code that executes it, which may not be the code that was submitted."""

from typing import Any

import sqlalchemy as sa

from tracker.jobs.source import code_hash, commit_of_code
from tracker.runs import lifecycle, replacement
from tracker.runs.context import RunContext
from tracker.runs.lifecycle import Attempt
from tracker.runs.plan import Plan, stored_parent
from tracker.runs.queries import rows_of
from tracker.schema.runs import run_provenance, runs
from tracker.storage.database import Database


def record_code(db: Database, attempt: Attempt, context: RunContext) -> None:
    job = type(context.spec)
    if (code := code_hash(job)) is None:
        return
    run = db.rows(sa.select(runs).where(runs.c.id == attempt.run_id))[0]
    facts = {row.name: row.value for row in rows_of(db, run_provenance, run_id=run.id)}
    submitted, commit = facts.get("code_sha256_at_submit") or run.request.get("code"), commit_of_code(job)
    recorded = {"code_sha256": code} | ({"git_commit": commit} if commit != "none" or code != submitted else {})
    if submitted and code != submitted:
        recorded["code_sha256_at_submit"] = submitted
        context.note(
            f"The code of {job.kind} changed after this run was submitted, from {submitted[:8]} to {code[:8]}. "
            "The run counts as one of the new code."
        )
    if (
        context.has_checkpoint
        and (earlier := facts.get("code_sha256_resumed") or facts.get("code_sha256", code)) != code
    ):
        recorded["code_sha256_resumed"] = earlier
        context.note(f"The run resumed from a checkpoint that other code wrote ({earlier[:8]}). --force starts anew.")
    context.record(recorded)
    parent = stored_parent(db, run.parent_id) if run.parent_id else None
    plan = Plan(context.spec, context.model, context.dataset, parent, {}, code)
    # Also where only a parent was filed anew.
    if plan.setting != run.setting:
        _refile(db, attempt, run, plan)


def _refile(db: Database, attempt: Attempt, run: Any, plan: Plan) -> None:
    from tracker.mlflow_view.parents import note_departures

    with lifecycle.fenced(db, attempt) as connection:
        db.take_lock(connection, lifecycle.QUEUEING)
        filed = {"setting": plan.setting, "replicate": plan.replicate, "request": run.request | {"code": plan.code}}
        connection.execute(runs.update().where(runs.c.id == run.id).values(identity=None, **filed))
        replacement.settle(connection, [run.replicate, plan.replicate])
        note_departures(db, connection, [run._mapping])
