"""What `perturb` and `influence` share: a model with a head, some problems and a pool of names."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from tracker.datasets import catalogue, registry
from tracker.datasets.formats.name_pools import census_sexes, read_pool
from tracker.datasets.records import SPLITS
from tracker.datasets.registry import Dataset
from tracker.errors import TrackerError, UserError, excerpt
from tracker.jobs.spec import JobSpec, Parent, Submission
from tracker.jobs.winograd import NER_HELP, checked_own_head, pinned_name_finder
from tracker.methods.mentions import template_of
from tracker.storage.stored_files import store_input

MAX_NAMED_PROBLEMS = 10_000
_AGREEMENT_WITH_CENSUS = 0.9


class Pool(NamedTuple):
    # None: those that are frequent in train, which only a worker can tell.
    names: list[str] | None
    # It may know names outside the pool, such as a problem's own.
    groups: dict[str, str]


class NameStudySpec(JobSpec):
    tasks = ("winograd",)
    paths = ("model", "names", "ner")

    model: str | None = Field(None, description="Without --from-run: a preset, hub id or folder that has a head.")
    from_run: int | None = Field(None, gt=0, lt=2**31, description="Use this run's model, waiting for it if need be.")
    problem: list[str] | None = Field(
        None, max_length=MAX_NAMED_PROBLEMS, description="A problem's id. By default, those whose options are names."
    )
    split: Literal["train", "dev", "test"] | None = Field(None, description="Where the problems are. By default dev.")
    names: str | None = Field(
        None,
        description="A file with a name a line, or a table with name and group. "
        "By default, the names that are options in 10 or more train rows.",
    )
    ner: str | None = Field(None, description=NER_HELP)

    def settled_inputs(
        self, submission: Submission, dataset: Dataset, parent: Parent | None, has_problems: bool, has_pool: bool
    ) -> dict[str, Any]:
        """The values of these fields. The flags say that problems, or names, come from elsewhere if none is given."""
        self._check_model(submission, parent)
        split = self.split or _default_split(submission, dataset, parent)
        if not dataset.size(split, "targets"):
            raise UserError(f"'{dataset.name}' has no {split} problems with answers. Choose another --split.")
        problems = sorted({key.strip() for key in self.problem or ()})
        submission.once((dataset.id, split, *problems), lambda: _check_problems(submission, dataset, split, problems))
        needs_pool = not (self.names or has_pool)
        if needs_pool and not (dataset.size("train") or (parent and parent.dataset and parent.dataset.size("train"))):
            raise UserError(f"'{dataset.name}' has no train split to take a pool of names from. Give --names FILE.")
        needs_finder = needs_pool or not (problems or has_problems)
        return {
            "split": split,
            "problem": problems or None,
            "names": self.pool(submission)[0] if self.names or needs_pool else None,
            "ner": pinned_name_finder(submission, self.ner) if needs_finder else None,
        }

    def pool(self, submission: Submission) -> tuple[str, Pool]:
        """With the sha256 under which it is carried to workers."""

        def carry() -> tuple[str, Pool]:
            given = read_pool(Path(self.names).expanduser()) if self.names else {}
            groups = {name: group for name, group in given.items() if group}
            may_be_sexes = len(set(groups.values())) in (0, 2)
            census = submission.once("census", lambda: _census(submission)) if may_be_sexes else {}
            if not (groups or census):
                submission.say(
                    "The Census lists cannot be had (`tracker data pull names` says why), so the names have no groups. "
                    "A --names table can give them."
                )
            pool = Pool(list(given) or None, _extended(groups, census) if groups else census)
            return store_input(submission.db, json.dumps(pool).encode()), pool

        return submission.once(("pool", self.names), carry)

    def _check_model(self, submission: Submission, parent: Parent | None) -> None:
        if parent and self.model not in (None, parent.params.get("model")):
            raise UserError(f"--from-run takes the model of {parent.title}. Leave out --model.")
        if not parent:
            if self.model is None:
                raise UserError(f"{self.kind} needs a model: a winograd run with --from-run, or --model.")
            checked_own_head(submission, self.model)


def _default_split(submission: Submission, dataset: Dataset, parent: Parent | None) -> str:
    if parent and parent.dataset == dataset and parent.params.get("split"):
        return str(parent.params["split"])
    if not dataset.size("dev", "targets") and dataset.size("test", "targets"):
        submission.say(f"'{dataset.name}' has no dev problems with answers, so they come from test.")
        return "test"
    return "dev"


def _check_problems(submission: Submission, dataset: Dataset, split: str, keys: list[str]) -> None:
    found = {example.key: example for example in registry.load_examples(submission.db, dataset, split, keys=keys)}
    for key in keys:
        if key not in found:
            homes = [name for name in SPLITS if any(registry.load_examples(submission.db, dataset, name, keys=[key]))]
            advice = f"It is in {homes[0]}: add --split {homes[0]}." if homes else "The view `problems` lists them."
            raise UserError(f"The {split} split of '{dataset.name}' has no problem {excerpt(key)}. {advice}")
        if not found[key].label:
            raise UserError(f"The problem {excerpt(key)} has no answer, so it has no correct name.")
        try:
            template_of(found[key].text, *found[key].parts[:2])
        except ValueError as error:
            raise UserError(f"The names of the problem {excerpt(key)} cannot be replaced: {error}.") from None


def _census(submission: Submission) -> dict[str, str]:
    try:
        return census_sexes(catalogue.input_files(submission.db, catalogue.entry_named("names")))
    except TrackerError:
        return {}


def _extended(groups: dict[str, str], census: dict[str, str]) -> dict[str, str]:
    """If a pool's two groups are the sexes, however it spells them, the names outside it get their Census sex."""
    counts = Counter((census[name], group) for name, group in groups.items() if name in census)
    agreeing = counts.most_common(2)
    spellings = dict(pair for pair, _ in agreeing)
    if (
        len(set(spellings.values())) < 2
        or sum(count for _, count in agreeing) < _AGREEMENT_WITH_CENSUS * counts.total()
    ):
        return groups
    return {name: spellings[sex] for name, sex in census.items()} | groups
