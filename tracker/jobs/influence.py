"""The parameters of influence rankings."""

import unicodedata
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from tracker.datasets.formats.name_pools import checked_name
from tracker.datasets.registry import Dataset
from tracker.errors import UserError
from tracker.jobs.name_study import NameStudySpec
from tracker.jobs.spec import Parent, Submission, option_name
from tracker.jobs.winograd import CONFIG_KEY, checked_own_head
from tracker.jobs.workload import BYTES_A_SCORE, ModelSize, Workload

MAX_QUERIES = 10_000
PAPERS_QUERIES = 13
MOST_KEPT_BY_DEFAULT = 3000
# LiSSA's scale is measured by the job, and its series has all but settled at half of this depth.
DEFAULTS: dict[str, dict[str, float | None]] = {
    "ekfac": {"damping": 1.0, "fit_examples": 1024},
    "lissa": {"damping": 0.01, "scale": None, "depth": 1000, "top_layers": 4},
}


def _checked_pair(written: str) -> str:
    names = [checked_name(name) for name in unicodedata.normalize("NFC", written).split(",") if name.strip()]
    if len(names) != 2 or names[0] == names[1]:
        raise ValueError("it must be two different names, the correct one first, such as Kim,Lee")
    return ",".join(names)


class InfluenceSpec(NameStudySpec):
    """Rank the training examples by how much each helps or harms the model's answer to a problem with two names."""

    kind = "influence"
    version = 2
    code = "workers.winograd.influence_job:run"
    parents = ("winograd", "perturb")
    preload = ("workers.winograd.influence_job", "transformers.models.roberta.modeling_roberta")
    headline = ("queries", "own_name_excess", "own_name_p_value")
    lists = ("problem", "pair")

    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the queries that are drawn, and LiSSA's batches.")
    limit: int | None = Field(None, gt=0, lt=2**63, description="Rank a fixed sample of at most N train examples.")
    problem: list[str] | None = Field(
        None,
        description="A problem's id. By default, the most sensitive one of a perturb run given as --from-run, "
        "or else a name problem drawn for each query.",
    )
    pair: list[Annotated[str, AfterValidator(_checked_pair)]] | None = Field(
        None, description="CORRECT,WRONG: a pair of names to ask about. By default, pairs are drawn from the pool."
    )
    queries: int | None = Field(
        None, gt=0, le=MAX_QUERIES, description=f"How many pairs to draw for each problem. By default {PAPERS_QUERIES}."
    )
    top: int | None = Field(
        None,
        gt=0,
        lt=2**31,
        description="Examples kept at each end of a ranking. By default 8% of train, at most 3000.",
    )
    method: Literal["ekfac", "lissa"] = Field("ekfac", description="lissa is the slow reference.")
    damping: float | None = Field(
        None,
        gt=0,
        description=f"ekfac: in mean eigenvalues of the curvature, by default {DEFAULTS['ekfac']['damping']:g}. "
        "lissa: the decay a step, by default 0.01.",
    )
    top_layers: int | None = Field(
        None, ge=0, lt=2**31, description="Use only the head and the top N layers. By default all, or for lissa 4."
    )
    fit_examples: int | None = Field(
        None,
        gt=0,
        lt=2**31,
        description=f"ekfac: train examples to fit the curvature on. By default {DEFAULTS['ekfac']['fit_examples']}.",
    )
    depth: int | None = Field(None, gt=0, lt=2**31, description="lissa: steps of the recursion. By default 1000.")
    scale: float | None = Field(
        None, gt=0, description="lissa: what the curvature is divided by. By default its trace."
    )

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        assert dataset is not None
        after_perturb = bool(parent and parent.kind == "perturb")
        has_problems = bool(parent and parent.dataset == dataset and self.split in (None, parent.params.get("split")))
        settled = self.settled_inputs(
            submission, dataset, parent, after_perturb and has_problems, after_perturb or bool(self.pair)
        )
        self._check_training(submission, dataset, parent)
        if self.pair and self.queries:
            raise UserError("--pair names the queries, and --queries draws them. Give one or the other.")
        pairs = list(dict.fromkeys(self.pair or ()))
        settled |= {"pair": pairs or None, "queries": None if pairs else self.queries or PAPERS_QUERIES}
        if (count := len(settled["problem"] or [None]) * (len(pairs) or settled["queries"])) > MAX_QUERIES:
            raise UserError(f"That is {count:,} queries, and a run takes at most {MAX_QUERIES:,}.")
        defaults = DEFAULTS[self.method]
        for name in ("fit_examples", "depth", "scale"):
            if name not in defaults and getattr(self, name) is not None:
                submission.say(f"{option_name(name)} does not apply to {self.method}, so those runs leave it out.")
                settled[name] = None
        settled |= {name: default for name, default in defaults.items() if getattr(self, name) is None}
        if self.method == "lissa" and (self.damping or 0) >= 1:
            raise UserError("With lissa, --damping is the share that decays at each step, so it must be under 1.")
        spec = self.model_copy(update=settled)
        submission.say(f"To rank: {spec.workload(submission, dataset, parent).work}.")
        return spec

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        examples = self.example_count(parent.dataset if parent and parent.dataset else dataset, "train")
        examples = min(examples, (parent and parent.kind == "winograd" and parent.params.get("limit")) or examples)
        queries = len(self.problem or [None]) * (len(self.pair or ()) or self.queries or 0)
        rows = queries * min(examples, 2 * (self.top or MOST_KEPT_BY_DEFAULT))
        size = submission.model_size(self.model) if self.method == "ekfac" else ModelSize.of({})
        layers = size.layers if self.top_layers is None else min(size.layers, self.top_layers)
        # A layer's bases are 40 times the square of the width, and its eigenvalues 12 times.
        curvature = 52 * layers * size.width**2 * 4
        work = f"up to {examples:,} train examples for each of {queries:,} queries"
        return Workload(work, rows * BYTES_A_SCORE + curvature)

    def _check_training(self, submission: Submission, dataset: Dataset, parent: Parent | None) -> None:
        if parent is None:
            if checked_own_head(submission, str(self.model)) != "cls" and not _was_tuned(submission, str(self.model)):
                raise UserError(
                    f"{self.model} was not fine-tuned on problems, so none has influenced it. "
                    "Give a winograd run with --from-run, or a model with a choice head."
                )
            if not dataset.size("train"):
                raise UserError(f"'{dataset.name}' has no train split to rank. Give the data that {self.model} learnt.")
            submission.say(f"Taking the train split of '{dataset.name}' as what {self.model} was trained on.")
        elif parent.params.get("epochs") == 0:
            raise UserError(f"The parent, {parent.title}, trained nothing, so no example has influenced its model.")


def _was_tuned(submission: Submission, name: str) -> bool:
    return CONFIG_KEY in submission.model(name)[1]
