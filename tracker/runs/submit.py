"""Recording planned runs in the queue, or finding that they exist already."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from tracker.errors import UserError
from tracker.jobs.source import git_commit
from tracker.jobs.spec import Submission
from tracker.models import folders
from tracker.runs import dispatch, experiments, lifecycle, replacement
from tracker.runs.artifacts import refuse_dropped_models
from tracker.runs.estimates import Durations
from tracker.runs.parameters import param_text
from tracker.runs.plan import Plan, check_size, plan_runs
from tracker.runs.queues import Terms, queue_for
from tracker.runs.turns import UNNUMBERED
from tracker.schema.columns import Now, one_of
from tracker.schema.runs import run_params, run_provenance, runs
from tracker.storage.database import Database, bulk_insert, refresh_statistics

# By a plan's identity before any parent was recorded: the id and uuid of its run.
Became = dict[str, tuple[int, str]]
_KNOWN = runs.c["identity", "id", "uuid", "status", "dataset"]
# After a sweep of this size, a claim that is planned on the old counts reads the whole queue.
_LONG_SWEEP = 200


@dataclass(frozen=True)
class Job:
    """One sweep. In a study it has a name, and may build on the runs of the jobs named in `after`."""

    kind: str
    options: Mapping[str, Sequence[object]]
    experiments: Sequence[str] = ()
    name: str = ""
    after: Sequence[str] = ()
    optional: bool = False


@dataclass(frozen=True)
class Submitted:
    run_id: int
    # It existed before this submit.
    reused: bool
    # This submit put it in the queue, as a new run or to resume it.
    started: bool


def submit(db: Database, jobs: Sequence[Job], force: bool = False, terms: Terms | None = None) -> list[Submitted]:
    """Check the jobs, and record all of their runs or none. `dispatch.announce` then sets the runs going."""
    terms = replace(terms or Terms(), device=(terms and terms.device) or "auto")
    queue = queue_for(db.settings, str(terms.device))
    db.check_writable()
    submission = Submission(db)
    planned = _planned(submission, jobs)
    if db.settings.broker_url:
        for checkpoint in {plan.model.weights for _, plans in planned for plan in plans if plan.model}:
            folders.carry(db, checkpoint)
    commit, environment = git_commit(), dispatch.environment_key(db)
    submitted: dict[str, Submitted] = {}
    recorded: dict[str, Any] = {}
    became: Became = {}
    with db.write(lock=lifecycle.QUEUEING) as connection:
        for job, provisional in planned:
            plans = _under_real_parents(provisional, became)
            joined = list(dict.fromkeys(job.experiments or [job.kind]))
            earlier = _existing(connection, plans)
            earlier |= {plan.identity: recorded[plan.identity] for plan in plans if plan.identity in recorded}
            repeated = {key: earlier.pop(key).id for key in earlier.keys() - recorded.keys()} if force else {}
            new = [plan for plan in plans if plan.identity not in earlier]
            refuse_dropped_models(connection, {plan.parent.id for plan in new if plan.parent})
            sweep = uuid4().hex if len({plan.setting for plan in new}) > 1 else None
            shared = {"experiment": joined[0], "queue": queue, "sweep": sweep, "environment": environment}
            created = _create(connection, new, repeated.keys(), shared | terms.columns, commit)
            replacement.settle(connection, [plan.replicate for plan in new if plan.identity in repeated])
            known = [run.id for run in earlier.values()]
            resumed = set(lifecycle.requeue(connection, db.settings, known, terms, environment)) if known else set()
            lifecycle.line_up(connection, [run.id for run in created.values()])
            recorded |= earlier | created
            experiments.join(connection, [recorded[plan.identity].id for plan in plans], joined)
            experiments.inherit(connection, {old: created[identity].id for identity, old in repeated.items()})
            for first, plan in zip(provisional, plans, strict=True):
                run, reused = recorded[plan.identity], plan.identity in earlier
                became[first.identity] = run.id, run.uuid
                submitted.setdefault(plan.identity, Submitted(run.id, reused, not reused or run.id in resumed))
                if plan.dataset and plan.dataset.name != run.dataset:
                    submission.say(
                        f"'{plan.dataset.name}' has the same contents as '{run.dataset}', whose runs are reused."
                    )
    if len(submitted) >= _LONG_SWEEP:
        refresh_statistics(db, [runs])
    return list(submitted.values())


def preview(db: Database, jobs: Sequence[Job], force: bool = False) -> list[dict[str, Any]]:
    """What `submit` would do: a record a run, with the id and status of any that exists. No run is recorded."""
    records: dict[str, dict[str, Any]] = {}
    became: Became = {}
    submission, durations = Submission(db), Durations(db, [job.kind for job in jobs])
    for job, provisional in _planned(submission, jobs):
        plans = _under_real_parents(provisional, became)
        with db.read() as connection:
            earlier = {} if force else _existing(connection, plans)
        for first, plan in zip(provisional, plans, strict=True):
            if run := earlier.get(plan.identity):
                became[first.identity] = run.id, run.uuid
            state = {"id": run.id, "status": run.status, "reused": 1} if run else {"status": "new", "reused": 0}
            asked = plan.spec.model_dump(include={"model", "dataset", "seed"}) | {"options": plan.options}
            if state["status"] != "succeeded":
                work, disk_bytes = plan.spec.workload(submission, plan.dataset, plan.parent)
                seconds = durations.of(plan.setting, job.kind, plan.spec.model, plan.spec.dataset)
                asked |= {"work": work, "disk_bytes": disk_bytes, "seconds": seconds}
            records.setdefault(plan.identity, {"job": job.name, "kind": job.kind, **state, **asked})
    return list(records.values())


def _planned(submission: Submission, jobs: Sequence[Job]) -> list[tuple[Job, list[Plan]]]:
    planned: dict[str, tuple[Job, list[Plan]]] = {}
    for job in jobs:
        parents = [plan.as_parent(name) for name in job.after for plan in planned[name][1]]
        try:
            experiments.check_names(job.experiments)
            planned[job.name] = job, plan_runs(submission, job.kind, job.options, parents)
        except UserError as error:
            raise (
                UserError(f"Nothing was queued, because of job '{job.name}': {error}") if job.name else error
            ) from None
        for plan in planned[job.name][1][:1]:
            _say_if_code_changed(submission, plan)
        check_size(sum(len(plans) for _, plans in planned.values()))
    return list(planned.values())


def _say_if_code_changed(submission: Submission, plan: Plan) -> None:
    newest = sa.select(runs.c.id, runs.c.request).where(runs.c.kind == plan.spec.kind).order_by(runs.c.id.desc())
    for run in submission.db.rows(newest.limit(1)) if plan.code else ():
        if run.request.get("code") != plan.code:
            submission.say(
                f"The code of {plan.spec.kind} is not that of run {run.id}. Only runs of the same code are reused or "
                "averaged with these."
            )


def _under_real_parents(plans: Sequence[Plan], became: Became) -> list[Plan]:
    return [
        plan.under(*became[plan.parent.uuid]) if plan.parent and plan.parent.uuid in became else plan for plan in plans
    ]


def _existing(connection: sa.Connection, plans: Sequence[Plan]) -> dict[str, Any]:
    known = sa.select(*_KNOWN)
    return {
        row.identity: row
        for row in connection.execute(known.where(one_of(runs.c.identity, [plan.identity for plan in plans])))
    }


def _create(
    connection: sa.Connection, plans: list[Plan], taken: Collection[str], shared: dict[str, Any], commit: str
) -> dict[str, Any]:
    """Returns the new runs, as `_existing` would. The identities that are `taken` stay with the runs that have them."""
    if not plans:
        return {}
    rows = [_row(plan) | {"identity": None if plan.identity in taken else plan.identity} for plan in plans]
    identities = {row["uuid"]: plan.identity for row, plan in zip(rows, plans, strict=True)}
    insert = runs.insert().values(status="queued", created_at=Now(), turn=UNNUMBERED, **shared).returning(*_KNOWN)
    created = {identities[row.uuid]: row for row in connection.execute(insert, rows)}
    params = ((created[p.identity].id, name, param_text(value)) for p in plans for name, value in p.params.items())
    bulk_insert(connection, run_params, params)
    facts = ((created[p.identity].id, *fact) for p in plans for fact in _provenance(p, commit).items())
    bulk_insert(connection, run_provenance, facts)
    return created


def _row(plan: Plan) -> dict[str, Any]:
    return {
        "kind": plan.spec.kind,
        "job_version": plan.spec.version,
        "model": plan.spec.model,
        **(plan.dataset.run_columns if plan.dataset else {}),
        "seed": plan.spec.seed,
        "parent_id": plan.parent and plan.parent.id,
        "options": plan.options,
        "setting": plan.setting,
        "replicate": plan.replicate,
        "uuid": uuid4().hex,
        "request": {"params": plan.params, "model": plan.model and asdict(plan.model)}
        | ({"code": plan.code} if plan.code else {}),
    }


def _provenance(plan: Plan, commit: str) -> dict[str, str]:
    facts = {"command": plan.command, "git_commit": commit}
    if plan.dataset:
        facts["dataset_sha256"] = plan.dataset.sha256
    if model := plan.model:
        facts |= {"model_source": model.weights.source, "model_revision": model.weights.revision}
        if model.tokenizer != model.weights:
            facts |= {"tokenizer_source": model.tokenizer.source, "tokenizer_revision": model.tokenizer.revision}
    return facts
