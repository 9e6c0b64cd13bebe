"""From the options of a submit to checked runs, each with its identity."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from tracker.datasets import catalogue, registry
from tracker.datasets.registry import Dataset
from tracker.errors import UserError, excerpt, suggest
from tracker.jobs.registry import spec_class
from tracker.jobs.source import code_hash
from tracker.jobs.spec import JobSpec, Parent, Submission, option_name
from tracker.models.pinning import Model
from tracker.runs.parameters import digest, options_text, param_text
from tracker.runs.queries import check_runs
from tracker.runs.selection import is_run_list, named_runs
from tracker.schema.runs import runs
from tracker.storage.database import Database

MAX_SWEEP = 10_000
# These enter the identity by what they refer to, and have columns of their own in `runs`.
_COLUMNS = {"model", "dataset", "seed", "from_run"}
_REAL_DATA = {"relations": "semeval2010-task8", "entailment": "levy-holt", "winograd": "winogrande"}


@dataclass(frozen=True)
class Plan:
    spec: JobSpec
    model: Model | None
    dataset: Dataset | None
    parent: Parent | None
    # The options that the user changed from their defaults.
    changed: dict[str, Any]
    # The hash of a user's own job.
    code: str | None = None

    @property
    def options(self) -> str:
        """As in "lr=0.001 visual=zeros"."""
        shown: dict[str, object] = {"from_run": self.parent.job or self.parent.id} if self.parent else {}
        for name, value in self.changed.items():
            # One that does not apply was settled as None. A study file gives its paths in full.
            if getattr(self.spec, name) is not None:
                shown[name] = Path(value).name if name in self.spec.paths and str(value).startswith("/") else value
        return options_text(shown)

    @property
    def command(self) -> str:
        """One that asks for this run, from any folder."""
        spec, dataset = self.spec, self.dataset
        given: dict[str, Any] = {"from_run": self.parent.id} if self.parent else {}
        given |= {"model": spec.model} if not self.parent or spec.model != self.parent.params.get("model") else {}
        given |= {"dataset": dataset and f"{dataset.name}@{dataset.version}", "seed": spec.seed}
        words = ["tracker", "submit", spec.kind]
        for name, values in (given | self.changed).items():
            option = option_name(name)
            for value in values if isinstance(values, list) else [values] * (values is not None):
                if name in spec.paths and name != "model" and (path := Path(value).expanduser()).exists():
                    value = str(path.absolute())
                if isinstance(value, bool):
                    words.append(option if value else f"--no-{option[2:]}")
                else:
                    words += [option, param_text(value)]
        return shlex.join(words)

    def as_parent(self, job: str) -> Parent:
        """Until this plan's run is recorded, its identity stands in for the run's uuid."""
        described = self.spec.kind, self.setting, self.replicate, self.params, self.model, self.dataset
        return Parent(0, self.identity, *described, job)

    def under(self, run_id: int, uuid: str) -> "Plan":
        """This plan, once the run that its parent became is known."""
        assert self.parent
        parent = replace(self.parent, id=run_id, uuid=uuid, job="")
        return replace(self, spec=self.spec.model_copy(update={"from_run": run_id}), parent=parent)

    @cached_property
    def params(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_none=True)

    @cached_property
    def setting(self) -> str:
        params = {name: value for name, value in self.params.items() if name not in (*_COLUMNS, *self.spec.remarks)}
        data, model = self.dataset and self.dataset.sha256, self.model.identity if self.model else self.spec.model
        version = [self.spec.version, self.code] if self.code else self.spec.version
        return digest([self.spec.kind, version, params, data, model, self.parent and self.parent.setting])

    @cached_property
    def replicate(self) -> str:
        return digest([self.setting, self.spec.seed, self.parent and self.parent.replicate])

    @cached_property
    def identity(self) -> str:
        return digest([self.setting, self.spec.seed, self.parent and self.parent.uuid])


def plan_runs(
    submission: Submission, kind: str, options: Mapping[str, Sequence[object]], parents: Sequence[Parent] = ()
) -> list[Plan]:
    """One plan for each combination of the options' values. Combinations that come to the same run count once.

    `parents` are the planned runs of a study's earlier jobs, each of which gets the whole sweep.
    """
    job = spec_class(kind)
    given: dict[str, Sequence[Any]] = {
        name: [list(map(str, values))] if name in job.lists else values for name, values in options.items() if values
    }
    if any(is_run_list(name) and not str(name).isdecimal() for name in given.get("from_run", ())):
        given["from_run"] = named_runs(submission.db, list(map(str, given["from_run"])))
    check_size(math.prod(map(len, given.values())) * max(1, len(parents)))
    specs = [validated(job, dict(zip(given, values, strict=True))) for values in product(*given.values())]
    specs = [each for spec in specs for each in spec.expanded()]
    chained: list[tuple[JobSpec, Parent | None]] = [*product(specs, parents)]
    chained = chained or [(spec, _parent(submission, spec.from_run)) for spec in specs]
    for _, parent in chained:
        if parent and parent.kind not in job.parents:
            takes = f"builds on {' or '.join(job.parents)}" if job.parents else "takes no --from-run"
            raise UserError(f"The parent, {parent.title}, is of the kind {parent.kind}, and {kind} {takes}.")
    triples = [(spec, dataset, parent) for spec, parent in chained for dataset in _datasets(submission, spec, parent)]
    check_size(len(triples))
    by_setting: dict[str, dict[str, Plan]] = {}
    for triple in triples:
        plan = _plan(submission, *triple)
        by_setting.setdefault(plan.setting, {}).setdefault(plan.identity, plan)
    # So that a setting's seeds get numbers in a row.
    return [plan for plans in by_setting.values() for plan in plans.values()]


def _plan(submission: Submission, asked: JobSpec, dataset: Dataset | None, parent: Parent | None) -> Plan:
    spec = asked.settle(submission, dataset, parent)
    if parent and (spec.model == parent.params.get("model") or "model" not in asked.model_fields_set):
        model = parent.model
    else:
        model = submission.model(str(spec.model))[0] if spec.model not in (None, *spec.own_models) else None
    changed = asked.model_dump(mode="json", exclude_defaults=True, exclude={*_COLUMNS, *spec.remarks})
    named = spec.model_copy(update={"model": model.name if model else spec.model, "dataset": dataset and dataset.name})
    code = submission.once(("code", spec.kind), lambda: code_hash(type(spec)))
    return Plan(named, model, dataset, parent, changed, code)


def _parent(submission: Submission, run_id: int | None) -> Parent | None:
    return submission.once(("parent", run_id), lambda: stored_parent(submission.db, run_id)) if run_id else None


def stored_parent(db: Database, run_id: int) -> Parent:
    check_runs(db, [run_id])
    run = db.rows(sa.select(runs).where(runs.c.id == run_id))[0]
    model = Model.from_json(run.request["model"]) if run.request["model"] else None
    dataset = registry.dataset_by_id(db, run.dataset_id) if run.dataset_id else None
    return Parent(run.id, run.uuid, run.kind, run.setting, run.replicate, run.request["params"], model, dataset)


def check_size(size: int) -> None:
    if size > MAX_SWEEP:
        raise UserError(f"This sweep has {size:,} runs, and one submit takes at most {MAX_SWEEP:,}. Split it.")


def validated(job: type[JobSpec], values: dict[str, object]) -> JobSpec:
    try:
        return job.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
        if not error["loc"]:
            raise UserError(f"{cause}.") from None
        option = option_name(str(error["loc"][0]))
        if error["type"] == "extra_forbidden":
            known = map(option_name, job.model_fields)
            raise UserError(f"{job.kind} has no option {option}. {suggest(option, known)}") from None
        if error["type"] == "missing":
            raise UserError(f"{job.kind} needs {option}.") from None
        raise UserError(f"{option} is {excerpt(error['input'])}, but {cause}.") from None


def _datasets(submission: Submission, spec: JobSpec, parent: Parent | None) -> Sequence[Dataset | None]:
    job, reference = type(spec), spec.dataset
    if not job.tasks:
        if reference is not None:
            raise UserError(f"{job.kind} takes no data set. Leave out --dataset.")
        return [None]
    if reference is None and parent and parent.dataset:
        found = [parent.dataset]
    elif reference is None:
        found = submission.once(("every data set", job.kind), lambda: _every_dataset(submission, job))
    else:
        named = submission.once(("data set", reference), lambda: catalogue.find_datasets(submission.db, reference))
        found = [dataset for dataset in named if dataset.task in job.tasks]
        if not found:
            raise UserError(f"'{reference}' is for task {named[0].task}, but {job.kind} takes {', '.join(job.tasks)}.")
    for sample in (dataset for dataset in found if dataset.synthetic):
        real = f"pull {_REAL_DATA[sample.task]}" if sample.task in _REAL_DATA else "add"
        submission.say(
            f"Using {sample.name}, a small synthetic sample: its scores say little about a model. "
            f"For real data, run `tracker data {real}`."
        )
    return found


def _every_dataset(submission: Submission, job: type[JobSpec]) -> list[Dataset]:
    registered = registry.newest_versions(submission.db).values()
    fitting = [each for each in registered if each.task in job.tasks and not (each.synthetic or each.is_imported)]
    trainable = [dataset for dataset in fitting if dataset.size("train")]
    if not fitting and (samples := [name for name, task in catalogue.SAMPLES.items() if task in job.tasks]):
        return [catalogue.add_sample(submission.db, samples[0])]
    if not fitting:
        raise UserError(f"No data set for {job.kind} is registered. Add one with `tracker data add` or `data pull`.")
    for dataset in fitting:
        if trainable and dataset not in trainable:
            submission.say(f"Leaving out '{dataset.name}', which has no train split.")
    return trainable or fitting
