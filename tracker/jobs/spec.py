"""What every job kind declares, and what it may consult at submit."""

import logging
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from tracker.datasets.records import SPLITS
from tracker.datasets.registry import Dataset
from tracker.errors import TrackerError, UserError
from tracker.jobs.workload import ModelSize, Workload
from tracker.models.pinning import Model, resolve_model
from tracker.storage.database import Database

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parent:
    """The run that --from-run names. It may not have finished, so only what was asked of it is known."""

    id: int
    uuid: str
    kind: str
    setting: str
    replicate: str
    params: dict[str, Any]
    model: Model | None
    dataset: Dataset | None
    # In a study file, the job that is to make it. Until it is recorded, `id` and `uuid` only stand in.
    job: str = ""

    @property
    def title(self) -> str:
        return f"the job '{self.job}'" if self.job else f"run {self.id}"


class Submission:
    """One submit. A sweep shares it, so each look-up is made once and each remark said once."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self._known: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]  # type: ignore[no-any-return]

    def say(self, remark: str) -> None:
        self.once(("remark", remark), lambda: log.info("%s", remark))

    def model(self, name: str) -> tuple[Model, dict[str, Any]]:
        return self.once(("model", name), lambda: resolve_model(name, self.db.settings.cache_folder))

    def model_size(self, name: str | None) -> ModelSize:
        """All zeros for a model that cannot be had here, as a parent's may not."""
        with suppress(TrackerError):
            return ModelSize.of(self.model(str(name))[1])
        return ModelSize.of({})


class JobSpec(BaseModel):
    """A job kind. Its fields become the options of `tracker submit KIND`, and enter the run's identity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kind: ClassVar[str]
    # Raise it when the method changes, so that no stale result is reused.
    version: ClassVar[int]
    # "module:function", called with the spec and a RunContext.
    code: ClassVar[str]
    # The tasks of the data sets that it takes; none for a job without data.
    tasks: ClassVar[tuple[str, ...]] = ()
    # The kinds of run that --from-run may name.
    parents: ClassVar[tuple[str, ...]] = ()
    # Slow imports that a worker does ahead of time. They must start no threads and touch no GPU.
    preload: ClassVar[tuple[str, ...]] = ()
    # The metrics that listings show.
    headline: ClassVar[tuple[str, ...]] = ()
    # The fields that can name a file or folder. A study file gives those from its own folder.
    paths: ClassVar[tuple[str, ...]] = ("model",)
    # The fields whose repeated values collect into one run, where others make a sweep.
    lists: ClassVar[tuple[str, ...]] = ()
    # The values of --model that name no checkpoint, such as a baseline of the job's own.
    own_models: ClassVar[tuple[str, ...]] = ()
    # The fields that change no result, and so stay out of the run's identity.
    remarks: ClassVar[tuple[str, ...]] = ()

    model: str | None = Field(None, description="A preset, a hub id or a folder.")
    dataset: str | None = Field(
        None, description="A data set, as NAME or NAME@VERSION. By default, every registered one that fits."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the initial weights, dropout and the order of batches.")
    limit: int | None = Field(None, gt=0, lt=2**63, description="Use a fixed sample of at most N examples a split.")
    from_run: int | None = Field(None, gt=0, lt=2**31, description="Build on this run, waiting for it if need be.")

    def expanded(self) -> list[Self]:
        """The sweep that an option such as --tune stands for."""
        return [self]

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        """Check what types cannot, fill in defaults that depend on the data or model, and drop what does not apply."""
        return self

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        """What `--dry-run` says of the settled run."""
        return Workload(f"{self.example_count(dataset, *SPLITS):,} examples" if dataset else "")

    def example_count(self, dataset: Dataset | None, *splits: str) -> int:
        """Return how many examples of these splits the run reads."""
        sizes = [dataset.size(split) for split in splits] if dataset else []
        return sum(min(size, self.limit or size) for size in sizes)

    def inheriting(self, parent: Parent, free: Collection[str], why: str) -> Self:
        """With the parent's value in every field but the `free` ones. Asking for another value is an error."""
        fixed = type(self).model_fields.keys() - {"dataset", "limit", "from_run", *free}
        for name in sorted(fixed & self.model_fields_set):
            if getattr(self, name) != parent.params.get(name):
                raise UserError(f"{why} Leave out {option_name(name)}.")
        return self.model_copy(update={name: parent.params.get(name) for name in fixed})


def option_name(field: str) -> str:
    return "--" + field.replace("_", "-")
