"""Recording planned runs in the queue, or finding that they exist already."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from tracker import model_folders
from tracker.database import Database, bulk_insert
from tracker.errors import UserError, excerpt
from tracker.jobs.spec import Submission
from tracker.runs import lifecycle
from tracker.runs.plan import Plan, check_size, param_text, plan_runs
from tracker.runs.queues import queue_for
from tracker.schema.columns import Now
from tracker.schema.runs import run_experiments, run_params, run_provenance, runs

MAX_EXPERIMENT_CHARACTERS = 200
# By a plan's identity before any parent was recorded: the id and uuid of its run.
Became = dict[str, tuple[int, str]]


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


def submit(db: Database, jobs: Sequence[Job], force: bool = False, device: str = "auto") -> list[Submitted]:
    """Check the jobs, and record all of their runs or none. `dispatch.announce` then sets the runs going."""
    queue = queue_for(db.settings, device)
    submission = Submission(db)
    planned = _planned(submission, jobs)
    if db.settings.broker_url:
        for checkpoint in {plan.model.weights for _, plans in planned for plan in plans if plan.model}:
            model_folders.carry(db, checkpoint)
    git_commit = _git_commit()
    submitted: dict[str, Submitted] = {}
    became: Became = {}
    with db.write(lock=lifecycle.QUEUEING) as connection:
        for job, provisional in planned:
            plans = _under_real_parents(provisional, became)
            experiments = list(dict.fromkeys(job.experiments or [job.kind]))
            earlier = _existing(connection, plans)
            replaced = {key: earlier.pop(key).id for key in earlier.keys() - submitted.keys()} if force else {}
            connection.execute(runs.update().where(runs.c.id.in_(replaced.values())).values(identity=None))
            new = [plan for plan in plans if plan.identity not in earlier]
            _create(connection, new, experiments[0], queue, device, git_commit)
            resumed = set(lifecycle.requeue(connection, db.settings, [run.id for run in earlier.values()], device))
            stored = _existing(connection, plans)
            _join(connection, [run.id for run in stored.values()], experiments)
            _inherit_experiments(connection, {old: stored[identity].id for identity, old in replaced.items()})
            for first, plan in zip(provisional, plans, strict=True):
                run, reused = stored[plan.identity], plan.identity in earlier
                became[first.identity] = run.id, run.uuid
                submitted.setdefault(plan.identity, Submitted(run.id, reused, not reused or run.id in resumed))
                if plan.dataset and plan.dataset.name != run.dataset:
                    submission.say(
                        f"'{plan.dataset.name}' has the same contents as '{run.dataset}', whose runs are reused."
                    )
    return list(submitted.values())


def preview(db: Database, jobs: Sequence[Job], force: bool = False) -> list[dict[str, Any]]:
    """What `submit` would do: a record a run, with the id and status of any that exists. No run is recorded."""
    records: dict[str, dict[str, Any]] = {}
    became: Became = {}
    planned = _planned(Submission(db), jobs)
    with db.read() as connection:
        for job, provisional in planned:
            plans = _under_real_parents(provisional, became)
            earlier = {} if force else _existing(connection, plans)
            for first, plan in zip(provisional, plans, strict=True):
                if run := earlier.get(plan.identity):
                    became[first.identity] = run.id, run.uuid
                state = {"id": run.id, "status": run.status, "reused": 1} if run else {"status": "new", "reused": 0}
                asked = plan.spec.model_dump(include={"model", "dataset", "seed"})
                records.setdefault(
                    plan.identity, {"job": job.name, "kind": job.kind, **state, **asked, "options": plan.options}
                )
    return list(records.values())


def _planned(submission: Submission, jobs: Sequence[Job]) -> list[tuple[Job, list[Plan]]]:
    planned: dict[str, tuple[Job, list[Plan]]] = {}
    for job in jobs:
        parents = [plan.as_parent(name) for name in job.after for plan in planned[name][1]]
        try:
            _check_experiments(job.experiments)
            planned[job.name] = job, plan_runs(submission, job.kind, job.options, parents)
        except UserError as error:
            raise (
                UserError(f"Nothing was queued, because of job '{job.name}': {error}") if job.name else error
            ) from None
        check_size(sum(len(plans) for _, plans in planned.values()))
    return list(planned.values())


def _under_real_parents(plans: Sequence[Plan], became: Became) -> list[Plan]:
    return [
        plan.under(*became[plan.parent.uuid]) if plan.parent and plan.parent.uuid in became else plan for plan in plans
    ]


def _existing(connection: sa.Connection, plans: Sequence[Plan]) -> dict[str, Any]:
    known = sa.select(*runs.c["identity", "id", "uuid", "status", "dataset"])
    return {
        row.identity: row
        for row in connection.execute(known.where(runs.c.identity.in_([plan.identity for plan in plans])))
    }


def _create(
    connection: sa.Connection, plans: list[Plan], experiment: str, queue: str, device: str, git_commit: str | None
) -> None:
    if not plans:
        return
    insert = runs.insert().values(status="queued", experiment=experiment, queue=queue, created_at=Now())
    rows = [_row(plan, device) for plan in plans]
    created = {row.identity: row.id for row in connection.execute(insert.returning(runs.c.identity, runs.c.id), rows)}
    params = ((created[p.identity], name, param_text(value)) for p in plans for name, value in p.params.items())
    bulk_insert(connection, run_params, params)
    facts = ((created[p.identity], name, value) for p in plans for name, value in _provenance(p, git_commit).items())
    bulk_insert(connection, run_provenance, facts)


def _row(plan: Plan, device: str) -> dict[str, Any]:
    dataset = plan.dataset
    return {
        "kind": plan.spec.kind,
        "job_version": plan.spec.version,
        "model": plan.spec.model,
        "dataset": dataset and dataset.name,
        "dataset_id": dataset and dataset.id,
        "dataset_version": dataset and dataset.version,
        "task": dataset and dataset.task,
        "seed": plan.spec.seed,
        "parent_id": plan.parent and plan.parent.id,
        "options": plan.options,
        "identity": plan.identity,
        "setting": plan.setting,
        "uuid": uuid4().hex,
        "device": device,
        "request": {"params": plan.params, "model": plan.model and asdict(plan.model)},
    }


def _provenance(plan: Plan, git_commit: str | None) -> dict[str, str]:
    facts = {"git_commit": git_commit or "none"}
    if plan.dataset:
        facts["dataset_sha256"] = plan.dataset.sha256
    if model := plan.model:
        facts |= {"model_source": model.weights.source, "model_revision": model.weights.revision}
        if model.tokenizer != model.weights:
            facts |= {"tokenizer_source": model.tokenizer.source, "tokenizer_revision": model.tokenizer.revision}
    return facts


def _join(connection: sa.Connection, run_ids: Sequence[int], experiments: Sequence[str]) -> None:
    members = sa.select(run_experiments).where(run_experiments.c.run_id.in_(run_ids))
    present = {tuple(row) for row in connection.execute(members)}
    joining = [(run_id, name) for run_id in run_ids for name in experiments if (run_id, name) not in present]
    bulk_insert(connection, run_experiments, joining)
    copied_before = runs.c.id.in_({run_id for run_id, _ in joining}) & (runs.c.changes > 0)
    connection.execute(runs.update().where(copied_before).values(**lifecycle.CHANGED))


def _inherit_experiments(connection: sa.Connection, successors: Mapping[int, int]) -> None:
    """A forced run stands in for the old one in every experiment, or their summaries would lose a seed."""
    heirs: dict[str, list[int]] = {}
    for run_id, name in connection.execute(sa.select(run_experiments).where(run_experiments.c.run_id.in_(successors))):
        heirs.setdefault(name, []).append(successors[run_id])
    for name, run_ids in heirs.items():
        _join(connection, run_ids, [name])


def _check_experiments(names: Sequence[str]) -> None:
    for name in names:
        if not name.strip() or len(name) > MAX_EXPERIMENT_CHARACTERS or not name.replace("\u3000", " ").isprintable():
            raise UserError(
                f"{excerpt(name)} cannot name an experiment. Use 1 to {MAX_EXPERIMENT_CHARACTERS} printable characters."
            )


def _git_commit() -> str | None:
    """The commit checked out in the working directory, with -dirty if tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    with suppress(OSError, subprocess.SubprocessError):
        lines = subprocess.run(command, capture_output=True, check=True, timeout=5).stdout.splitlines()
        commit = lines[0].removeprefix(b"# branch.oid ").decode()
        if commit != "(initial)":
            return commit + ("-dirty" if any(not line.startswith(b"#") for line in lines) else "")
    return None
