"""The parameters of name perturbation."""

import json
from typing import Self

from pydantic import Field

from tracker.datasets.registry import Dataset
from tracker.jobs.name_study import NameStudySpec, Pool
from tracker.jobs.shards import Shard
from tracker.jobs.spec import Parent, Submission
from tracker.jobs.start_token import StartToken, settled_start_token
from tracker.jobs.workload import BYTES_A_SCORE, Workload
from tracker.storage.stored_files import load_input

SENSITIVE = 0.1
# Fewer would leave nothing from which to estimate the error.
_LEAST_ROUNDS = 3
_SAVING = 20


def screening_rounds(names: int) -> int:
    """How often a screened sample has each name in each role: about a twentieth of the grid."""
    return max(_LEAST_ROUNDS, (names - 2) // _SAVING)


def first_pass_size(names: int, screen: bool) -> int:
    """The pairs that a problem takes at first, its original pair among them."""
    rounds = screening_rounds(names)
    return names * rounds + 1 if screen and rounds < names - 2 else names * (names - 1)


class PerturbSpec(NameStudySpec):
    """Put every ordered pair of names into problems, and see how the model's answer moves."""

    kind = "perturb"
    version = 2
    code = "workers.winograd.perturb_job:run"
    parents = ("winograd",)
    preload = ("workers.winograd.perturb_job", "transformers.models.roberta.modeling_roberta")
    headline = ("problems", "mean_abs_score_diff", "flip_rate", "estimated_problems")
    lists = ("problem",)

    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the pairs that --screen draws.")
    start_token: StartToken = None
    screen: bool = Field(
        False, description="Estimate each problem from a twentieth of its pairs, and finish only sensitive ones."
    )
    expand_above: float | None = Field(
        None, ge=0, le=1, description=f"With --screen, the |score_diff| that is sensitive. By default {SENSITIVE}."
    )
    shard: Shard | None = Field(
        None, description="I/N takes every Nth problem, from the Ith. Tables and figures pool the shards."
    )

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        assert dataset is not None
        settled = self.settled_inputs(submission, dataset, parent, has_problems=False, has_pool=False)
        if self.expand_above is not None and not self.screen:
            submission.say("--expand-above applies only with --screen, so other runs leave it out.")
        if self.limit and self.problem:
            submission.say("--limit does not apply to problems named by --problem, so those runs leave it out.")
        settled["expand_above"] = (
            (SENSITIVE if self.expand_above is None else self.expand_above) if self.screen else None
        )
        settled["limit"] = None if self.problem else self.limit
        settled["start_token"] = self._start_token(submission, parent)
        spec = self.model_copy(update=settled)
        expanded = " Each sensitive problem then takes its whole grid." if self.screen else ""
        submission.say(f"To score: {spec.workload(submission, dataset, parent).work}.{expanded}")
        return spec

    def _start_token(self, submission: Submission, parent: Parent | None) -> bool | None:
        if parent is None:
            return settled_start_token(submission, str(self.model), self.start_token)
        if parent.params.get("epochs") == 0:
            return parent.params.get("start_token") if self.start_token is None else self.start_token
        if self.start_token is not None:
            submission.say(f"The model of {parent.title} is no decoder, so it takes no start token of its own.")
        return None

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        assert dataset is not None
        stored = submission.once(("stored pool", self.names), lambda: load_input(submission.db, str(self.names)))
        names = Pool(*json.loads(stored)).names if stored else None
        available = dataset.size(str(self.split), "targets")
        problems = len(self.problem) if self.problem else min(available, self.limit or available)
        each = first_pass_size(len(names) if names else 63, self.screen)
        work = (
            f"{'' if self.problem else 'up to '}{problems:,} problem(s) by {each:,} name pairs, "
            f"{problems * each:,} inputs{'' if names else ', if the pool has 63 names as WinoGrande has'}"
        )
        return Workload(work, problems * each * BYTES_A_SCORE)
