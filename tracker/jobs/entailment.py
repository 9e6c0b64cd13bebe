"""The parameters of entailment between patterns, and of mining with a trained run."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from tracker.datasets.catalogue import has_replaced_split
from tracker.datasets.records import SPLITS
from tracker.datasets.registry import Dataset
from tracker.errors import UserError
from tracker.jobs.shards import Shard
from tracker.jobs.spec import JobSpec, Parent, Submission, option_name
from tracker.jobs.workload import BYTES_A_SCORE, Workload, fine_tuning, scoring
from tracker.methods.patterns import InputFormat, needs_classes, needs_nouns
from tracker.models.pinning import PRESETS, is_encoder, own_head

SVM = "svm"
_SVM_BYTES = 17 * 10**6
TUNED: dict[str, Sequence[float]] = {"lr": (1e-5, 2e-5, 3e-5, 4e-5, 5e-5), "epochs": (1, 2, 3)}
Selected = Literal["f1", "average_precision"]
_DEFAULTS = {"input_format": "pattern", "lr": 3e-5, "epochs": 3, "batch_size": 32, "precision": "auto"}
_OF_TRANSFORMERS = (*_DEFAULTS, "max_length", "classes")
_CLASSES, _NOUNS = 2, 3


class EntailmentSpec(JobSpec):
    """Train a model to tell whether one pattern entails another, and score it."""

    kind = "entailment"
    version = 2
    code = "workers.entailment.job:run"
    tasks = ("entailment",)
    parents = ("entailment",)
    preload = ("workers.entailment.job", "transformers.models.bert.modeling_bert")
    headline = ("f1", "average_precision")
    own_models = (SVM,)
    remarks = ("select",)

    model: str = Field("bert", description=f"A preset ({', '.join(PRESETS)}), a hub id, a folder, or svm.")
    from_run: int | None = Field(
        None, gt=0, lt=2**31, description="Train nothing: score this run's model, waiting for it if need be."
    )
    input_format: Annotated[InputFormat, BeforeValidator(lambda text: str(text).lower())] | None = Field(
        None, description="What the model reads. By default pattern."
    )
    epochs: int | None = Field(None, gt=0, le=10_000, description="Passes over train. By default 3.")
    lr: float | None = Field(None, gt=0, description="AdamW's learning rate at its peak. By default 3e-5.")
    batch_size: int | None = Field(None, gt=0, lt=2**31, description="Pairs a training step. By default 32.")
    tune: bool = Field(False, description="Sweep the paper's rates, 1e-5 to 5e-5, by its epochs, 1 to 3.")
    select: Selected | None = Field(None, description="The dev metric by which tables choose a setting. By default f1.")
    classes: int | None = Field(
        None,
        ge=0,
        le=10_000,
        description="Word classes to induce where the data has none. By default a tenth as "
        "many as train has nouns, and at most 500.",
    )
    max_length: int | None = Field(None, ge=8, lt=2**31, description="Tokens a sequence. By default, the model's most.")
    precision: Literal["auto", "float32", "bfloat16"] | None = Field(
        None, description="Of training; scoring is float32. auto, the default, is mixed bfloat16 where there are units."
    )

    def expanded(self) -> list[Self]:
        specs = [self.model_copy(update={"tune": False})]
        if self.tune and self.from_run:
            raise UserError("--from-run trains nothing, so there is nothing to --tune.")
        for name, values in TUNED.items():
            if self.tune and getattr(self, name) is None:
                specs = [spec.model_copy(update={name: value}) for spec in specs for value in values]
        return specs

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        assert dataset is not None
        if parent:
            spec = self.inheriting(
                parent, ["select", "tune"], f"--from-run scores the model of {parent.title} as it is."
            )
            if not dataset.size("dev") + dataset.size("test"):
                raise UserError(f"'{dataset.name}' has no dev or test split to score.")
            check_readable(dataset, parent.params)
            return spec
        if not dataset.size("train", "targets"):
            raise UserError(f"'{dataset.name}' has no labelled train split. To score or mine it, give --from-run.")
        if has_replaced_split(dataset) and "@" not in (self.dataset or ""):
            raise UserError(
                f"'{dataset.name}' was pulled with its published dev split, which repeats train's pairs and patterns. "
                f"Run `tracker data pull {dataset.name}` for a sound one, or ask for this one with "
                f"--dataset {dataset.name}@{dataset.version}."
            )
        if self.select:
            submission.say(f"`tracker table entailment --select {self.select}` takes the best setting on dev.")
        if self.model.lower() == SVM:
            for name in (name for name in _OF_TRANSFORMERS if getattr(self, name) is not None):
                submission.say(f"{option_name(name)} does not apply to svm, so its runs leave it out.")
            return self.model_copy(update={"model": SVM, **dict.fromkeys(_OF_TRANSFORMERS)})
        model, config = submission.model(self.model)
        if _shows_decoder(config):
            raise UserError(f"{model.name} is a decoder, not a text encoder. Choose another --model.")
        if config.get("is_encoder_decoder") or "vocab_size" not in config or "vision_config" in config:
            raise UserError(f"{model.name} is not a text encoder. Choose another --model.")
        settled = {name: default for name, default in _DEFAULTS.items() if getattr(self, name) is None}
        induces = needs_classes(self.input_format or "") and lacks_classes(dataset)
        if self.classes and not induces:
            submission.say("--classes applies only where a format needs classes and the data has none.")
        # 0 leaves the number to the job, and None says that nothing is induced.
        spec = self.model_copy(update=settled | {"classes": (self.classes or 0) if induces else None})
        check_readable(dataset, spec.model_dump())
        return spec

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        train, scored = self.example_count(dataset, "train"), self.example_count(dataset, "dev", "test")
        if parent:
            return scoring(scored)
        if not (self.epochs and self.batch_size):
            return Workload(
                f"an SVM on {train:,} examples, and {scored:,} to score", _SVM_BYTES + scored * BYTES_A_SCORE
            )
        return fine_tuning(submission.model_size(self.model), train, scored, self.epochs, self.batch_size)


class MiningSpec(JobSpec):
    """Score a pool of pattern pairs with a trained run, and keep those above the threshold for a target precision."""

    kind = "entailment-mine"
    version = 2
    code = "workers.entailment.mining_job:run"
    tasks = ("entailment",)
    parents = ("entailment",)
    preload = ("workers.entailment.mining_job", "transformers.models.bert.modeling_bert")
    headline = ("pairs", "accepted", "threshold", "precision")

    model: str | None = Field(None, description="That of --from-run, so leave it out.")
    dataset: str | None = Field(
        None, description="The pool, whose labels are not used. By default, the run's own data."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Mining draws nothing, so it has no effect.")
    from_run: int | None = Field(None, gt=0, lt=2**31, description="The entailment run to mine with. It is required.")
    precision_target: float = Field(
        0.8, gt=0, le=1, description="The precision that dev must show the threshold to have."
    )
    split: Literal["train", "dev", "test"] | None = Field(
        None, description="Only this split. By default all, or of the run's own data only test."
    )
    shard: Shard | None = Field(None, description="I/N takes every Nth stretch of the pool, from the Ith.")

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        assert dataset is not None
        if parent is None or parent.dataset is None:
            raise UserError("entailment-mine needs a trained entailment run. Give it with --from-run.")
        if self.model not in (None, parent.params.get("model")):
            raise UserError(f"--from-run takes the model of {parent.title}. Leave out --model.")
        if not parent.dataset.size("dev", "targets"):
            raise UserError(f"The data of {parent.title} has no labelled dev split, which sets the threshold.")
        check_readable(dataset, parent.params)
        split = self.split or ("test" if dataset == parent.dataset and dataset.size("test") else None)
        count = sum(
            min(dataset.size(name), self.limit or dataset.size(name)) for name in ([split] if split else SPLITS)
        )
        if not count:
            raise UserError(f"'{dataset.name}' has no {split} split. Choose another --split.")
        submission.say(f"To score: {count:,} pairs of '{dataset.name}'{f' ({split})' if split else ''}.")
        return self.model_copy(update={"split": split, "seed": 0, "model": parent.params.get("model")})

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        return scoring(self.example_count(dataset, *([self.split] if self.split else SPLITS)))


def _shows_decoder(config: dict[str, Any]) -> bool:
    """Whether the configuration alone shows a decoder, whatever its head. The job checks the others."""
    # Only a decoder has a cache of keys and values, and the other two are GPT's names for its sizes.
    has_decoder_fields = config.get("is_decoder") or config.keys() & {"use_cache", "n_embd", "n_ctx"}
    return own_head(config) == "causal" or (bool(has_decoder_fields) and not is_encoder(config))


def lacks_classes(dataset: Dataset) -> bool:
    return bool(dataset.details["empty_parts"][_CLASSES])


def check_readable(dataset: Dataset, params: dict[str, Any]) -> None:
    """Whether every record has what a model with these settled parameters reads."""
    input_format, induces = params.get("input_format") or "", params.get("classes") is not None
    without_classes, without_nouns = (dataset.details["empty_parts"][part] for part in (_CLASSES, _NOUNS))
    if without_nouns and (induces or needs_nouns(input_format)):
        need = "reads them" if needs_nouns(input_format) else "induces classes from them"
        raise UserError(f"{without_nouns:,} records of '{dataset.name}' have no nouns, and {input_format} {need}.")
    if without_classes and needs_classes(input_format) and not induces:
        raise UserError(f"{without_classes:,} records of '{dataset.name}' have no classes, and this model reads them.")
