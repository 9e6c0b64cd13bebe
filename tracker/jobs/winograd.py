"""The parameters of fine-tuning on Winograd problems, and what its sister jobs settle in the same way."""

from typing import Any, Literal, Self

from pydantic import Field

from tracker.datasets.registry import Dataset
from tracker.errors import UserError
from tracker.jobs.spec import JobSpec, Parent, Submission, option_name
from tracker.models import folders
from tracker.models.pinning import PRESETS, Checkpoint, is_person, own_head

NAME_FINDER = "dslim/bert-base-NER"
NER_HELP = f"The model that tells which options are personal names. By default {NAME_FINDER}."
# The key in a saved model's configuration under which its layout and its standing against chance travel.
CONFIG_KEY = "winograd"
SIGNIFICANCE = 0.05
_TRAINING = ("lr", "batch_size", "precision")


class WinogradSpec(JobSpec):
    """Fine-tune an encoder to choose between a problem's two options, and score it."""

    kind = "winograd"
    version = 1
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
        description="cls, the default: a new layer scores each filled sentence. "
        "blank: the model's own language head scores each option in the masked blank.",
    )
    separator: Literal["after", "before"] | None = Field(
        None, description="With the cls head, which side of the option the separator goes. By default after."
    )
    epochs: int = Field(3, ge=0, le=10_000, description="Passes over train. 0 scores the model with its own head.")
    lr: float = Field(1e-5, gt=0, description="AdamW's learning rate at its peak.")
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
            spec = self._for_training(submission, dataset) if self.epochs else self._for_scoring(submission)
        if (parent or not self.epochs) and not dataset.size("dev") + dataset.size("test"):
            raise UserError(f"'{dataset.name}' has no dev or test split to score.")
        return spec.model_copy(update={"ner": self._name_finder(submission)})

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
        if self.head == "blank" and self.separator:
            submission.say("--separator does not apply to --head blank, so those runs leave it out.")
        separator = None if self.head == "blank" else self.separator or _own_separator(config)
        return self.model_copy(update={"head": self.head or "cls", "separator": separator})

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
