"""The parameters of fine-tuning on Winograd problems, and what its sister jobs settle in the same way."""

from typing import Any, Literal, Self

from pydantic import Field

from tracker.datasets.registry import Dataset
from tracker.errors import UserError
from tracker.jobs.spec import JobSpec, Parent, Submission, option_name
from tracker.jobs.start_token import StartToken, settled_start_token
from tracker.jobs.workload import Workload, fine_tuning, scoring
from tracker.models import folders
from tracker.models.pinning import PRESETS, Checkpoint, is_person, own_head

NAME_FINDER = "dslim/bert-base-NER"
NER_HELP = f"The model that tells which options are personal names. By default {NAME_FINDER}."
# The key in a saved model's configuration under which its layout and its standing against chance travel.
CONFIG_KEY = "winograd"
SIGNIFICANCE = 0.05
_TRAINING = ("lr", "batch_size", "precision")
# Those of cls are the paper's.
_DEFAULTS = {"blank": {"epochs": 2, "lr": 2e-5}, "cls": {"epochs": 3, "lr": 1e-5}}


class WinogradSpec(JobSpec):
    """Fine-tune an encoder to choose between a problem's two options, and score it."""

    kind = "winograd"
    version = 2
    code = "workers.winograd.fine_tune_job:run"
    tasks = ("winograd",)
    parents = ("winograd",)
    preload = ("workers.winograd.fine_tune_job", "transformers.models.roberta.modeling_roberta")
    headline = ("accuracy", "name_accuracy")
    paths = ("model", "ner")

    model: str = Field("roberta-base", description=f"A preset ({', '.join(PRESETS)}), a hub id or a folder.")
    from_run: int | None = Field(
        None, gt=0, lt=2**31, description="Train nothing: score this run's model, waiting for it if need be."
    )
    head: Literal["cls", "blank"] | None = Field(
        None,
        description="blank, the default where the model has a language head: that scores each option in the masked "
        "blank. cls, the paper's: a new layer scores each filled sentence.",
    )
    separator: Literal["after", "before"] | None = Field(
        None, description="With the cls head, which side of the option the separator goes. By default after."
    )
    start_token: StartToken = None
    epochs: int | None = Field(
        None,
        ge=0,
        le=10_000,
        description="Passes over train. By default 2, or 3 with the cls head. 0 scores the model with its own head.",
    )
    lr: float | None = Field(
        None, gt=0, description="AdamW's learning rate at its peak. By default 2e-5, or 1e-5 with the cls head."
    )
    batch_size: int = Field(16, gt=0, lt=2**31, description="Problems a training step.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="Of training; scoring is float32. auto is mixed bfloat16 where the hardware has it."
    )
    ner: str | None = Field(None, description=f"{NER_HELP} none leaves name_accuracy out.")

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        assert dataset is not None
        if parent:
            spec = self.inheriting(parent, ["ner"], f"--from-run scores the model of {parent.title} as it is.")
        else:
            spec = self._for_scoring(submission) if self.epochs == 0 else self._for_training(submission, dataset)
            spec = spec.model_copy(
                update={"start_token": settled_start_token(submission, self.model, self.start_token)}
            )
        if (parent or self.epochs == 0) and not dataset.size("dev") + dataset.size("test"):
            raise UserError(f"'{dataset.name}' has no dev or test split to score.")
        return spec.model_copy(update={"ner": self._name_finder(submission)})

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        train, scored = self.example_count(dataset, "train"), self.example_count(dataset, "dev", "test")
        if parent or not self.epochs:
            return scoring(scored)
        return fine_tuning(submission.model_size(self.model), train, scored, self.epochs, self.batch_size)

    def _for_training(self, submission: Submission, dataset: Dataset) -> Self:
        if not dataset.size("train"):
            raise UserError(
                f"'{dataset.name}' has no train split. To score a model on it, give --from-run or --epochs 0."
            )
        model, config = submission.model(self.model)
        if config.get("is_encoder_decoder") or own_head(config) == "causal":
            raise UserError(f"{model.name} is not an encoder, so it is not fine-tuned. Choose another --model.")
        if self.head == "blank" and own_head(config) != "blank":
            raise UserError(f"{model.name} has no masked-language head, which --head blank needs. Use --head cls.")
        head = self.head or self._default_head(submission, model.name, config)
        if head == "blank" and self.separator:
            submission.say("--separator does not apply to --head blank, so those runs leave it out.")
        separator = None if head == "blank" else self.separator or _own_separator(config)
        defaults = {name: default for name, default in _DEFAULTS[head].items() if getattr(self, name) is None}
        return self.model_copy(update={"head": head, "separator": separator, **defaults})

    def _default_head(self, submission: Submission, name: str, config: dict[str, Any]) -> str:
        """A new cls head often stays at chance in a model of base size, where the model's own language head learns."""
        if self.separator or own_head(config) == "cls":
            return "cls"
        if config.get("architectures") and own_head(config) == "blank":
            return "blank"
        submission.say(f"The configuration of {name} names no language head, so it gets a new one: --head cls.")
        return "cls"

    def _for_scoring(self, submission: Submission) -> Self:
        head = checked_own_head(submission, self.model)
        if self.head not in (None, head):
            raise UserError(f"With --epochs 0, {self.model} is scored by the head that it has. Leave out --head.")
        for name in sorted(self.model_fields_set.intersection(_TRAINING)):
            submission.say(f"{option_name(name)} does not apply to --epochs 0, so those runs leave it out.")
        separator = (self.separator or _own_separator(submission.model(self.model)[1])) if head == "cls" else None
        untrained = {name: type(self).model_fields[name].default for name in _TRAINING}
        return self.model_copy(update={"head": None, "separator": separator, **untrained})

    def _name_finder(self, submission: Submission) -> str | None:
        if self.ner:
            return None if self.ner.lower() == "none" else pinned_name_finder(submission, self.ner)

        def unless_out_of_reach() -> str | None:
            try:
                return pinned_name_finder(submission, None)
            except UserError:
                submission.say(f"{NAME_FINDER} cannot be had, so name_accuracy is left out. Give a copy with --ner.")
                return None

        return submission.once("name finder", unless_out_of_reach)


def checked_own_head(submission: Submission, name: str) -> str:
    model, config = submission.model(name)
    if (head := own_head(config)) is None:
        raise UserError(
            f"{model.name} has no choice head and is no masked or causal language model, and a random head is never "
            "used. Fine-tune it with `tracker submit winograd`, and give that run with --from-run."
        )
    return head


def pinned_name_finder(submission: Submission, asked: str | None) -> str:
    """As SOURCE@REVISION, which `name_finder_checkpoint` reads."""
    try:
        model, config = submission.model(asked or NAME_FINDER)
    except UserError as error:
        raise UserError(str(error).replace("--model", "--ner")) from None
    if not any(map(is_person, config.get("id2label", {}).values())):
        raise UserError(f"{model.name} has no label for persons, such as B-PER, so it cannot serve as --ner.")
    if submission.db.settings.broker_url:
        folders.carry(submission.db, model.weights)
    return "@".join(model.weights)


def name_finder_checkpoint(pinned: str) -> Checkpoint:
    return Checkpoint(*pinned.rsplit("@", 1))


def _own_separator(config: dict[str, Any]) -> str:
    return str(config.get(CONFIG_KEY, {}).get("separator") or "after")
