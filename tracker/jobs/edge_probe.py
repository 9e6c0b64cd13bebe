"""The parameters of edge probing. The defaults are the reference training, so that figures compare with the paper's."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from tracker.datasets.records import SPLITS
from tracker.datasets.registry import Dataset, count_characters
from tracker.datasets.tasks import PROBING_TASKS
from tracker.errors import UserError
from tracker.jobs.spec import JobSpec, Parent, Submission
from tracker.jobs.start_token import StartToken, settled_start_token
from tracker.jobs.visual import settle_visual_input
from tracker.jobs.workload import BYTES_A_SCORE, Workload
from tracker.methods.layers import checked_choice, layer_names, probed_layers
from tracker.models.pinning import BERT, PRESETS

MAX_VALIDATIONS = 250
_CHARACTERS_A_TOKEN = 4.5


class EdgeProbeSpec(JobSpec):
    """Train a span classifier on a frozen encoder's mixed layers, to see what it knows and where."""

    kind = "edge-probe"
    version = 2
    code = "workers.probing.job:run"
    tasks = tuple(PROBING_TASKS)
    parents = ("edge-probe",)
    preload = ("workers.probing.job", "transformers.models.bert.modeling_bert", "matplotlib.backends.backend_agg")
    headline = ("f1", "center_of_gravity", "best_layer", "expected_layer", "selectivity")
    paths = ("model", "features")

    model: str = Field("bert", description=f"A preset ({', '.join(PRESETS)}), a hub id or a folder.")
    from_run: int | None = Field(
        None, gt=0, lt=2**31, description="Train nothing: score this run's probe, waiting for it if need be."
    )
    visual: Literal["black", "zeros", "mean", "none"] | None = Field(
        None, description="What a vision-and-language model is shown. By default, a black image."
    )
    features: str | None = Field(None, description="A TSV of Faster R-CNN features, which --visual mean averages.")
    layers: Annotated[str, BeforeValidator(str), AfterValidator(checked_choice)] = Field(
        "mix",
        description="mix: all layers. N or A-B: only those; 0 is the embeddings. each: a probe a layer. "
        "cumulative: a probe for each of 0, 0-1, 0-2 and so on.",
    )
    with_embeddings: bool | None = Field(None, description="LXMERT: count its embeddings as layer 0, for 15 layers.")
    control: bool = Field(False, description="Probe for a fixed random label of each word type, and give selectivity.")
    random_encoder: bool = Field(False, description="Probe an untrained encoder of the same shape.")
    lr: float = Field(1e-4, gt=0, description="Adam's learning rate at the start.")
    batch_size: int = Field(32, gt=0, lt=2**31, description="Sentences a training step.")
    max_steps: int | None = Field(
        None, gt=0, lt=2**63, description=f"Stop here at the latest. By default, after {MAX_VALIDATIONS} validations."
    )
    validate_every: int | None = Field(
        None, gt=0, lt=2**31, description="Steps between validations. By default 1000, or 100 for spr and relations."
    )
    mix_norm: bool | None = Field(
        None, description="Normalise each layer before mixing. By default, where the layers differ in scale."
    )
    start_token: StartToken = None
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="Of the encoder and its cached states. auto is bfloat16 where the hardware has it."
    )

    @property
    def first_state(self) -> int:
        """Which of the encoder's states is layer 0. As in the paper, LXMERT's is its first language layer."""
        return int(self.with_embeddings is False)

    @property
    def variant(self) -> str:
        """What sets this probe apart from the plain one."""
        parts = {
            f"visual={self.visual}": self.visual is not None,
            f"layers={self.layers}": self.layers != "mix",
            "with_embeddings": self.with_embeddings,
            "control": self.control,
            "random_encoder": self.random_encoder,
            "mix_norm": self.mix_norm,
            "no_mix_norm": self.mix_norm is False and not _is_in_the_paper(self.model, self.visual),
            "no_start_token": self.start_token is False,
        }
        return " ".join(part for part, applies in parts.items() if applies) or "plain"

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        assert dataset is not None
        splits = SPLITS[1:] if parent else SPLITS
        sentences, size = self.example_count(dataset, *splits), submission.model_size(self.model)
        characters = submission.once(("characters", dataset.id), lambda: count_characters(submission.db, dataset))
        tokens = characters / _CHARACTERS_A_TOKEN * sentences / sum(map(dataset.size, SPLITS))
        states = min(tokens * (size.layers + 1) * size.width * 4, submission.db.settings.cache_gb * 1e9)
        scores = sum(dataset.size(split, "targets") for split in SPLITS[1:]) * BYTES_A_SCORE
        steps = "" if parent else f", and up to {self.max_steps:,} steps"
        return Workload(f"{sentences:,} sentences to encode{steps}", int(scores + states))

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        assert dataset is not None
        if parent:
            return self._only_scoring(dataset, parent)
        if not dataset.size("train", "targets"):
            raise UserError(f"'{dataset.name}' has no train targets to fit a probe on. Add it again with --train.")
        if self.control and not dataset.details["single_words"]:
            raise UserError(
                f"--control needs targets of one word and one label, as in pos. '{dataset.name}' has others."
            )
        model, config = submission.model(self.model)
        _check_text_encoder(model.name, config)
        features = Path(self.features).expanduser() if self.features else None
        visual, carried = settle_visual_input(submission, model, config, self.visual, features)
        validate_every = self.validate_every or PROBING_TASKS[dataset.task].validate_every
        is_lxmert = model.architecture == "lxmert"
        if self.with_embeddings and not is_lxmert:
            submission.say(f"--with-embeddings does not apply to {model.name}, so its runs leave it out.")
        settled = {
            "with_embeddings": bool(self.with_embeddings) if is_lxmert else None,
            "visual": visual,
            "features": carried,
            # None leaves it to the job, which measures the layers.
            "mix_norm": bool(self.mix_norm) if _is_in_the_paper(model.name, visual) else self.mix_norm,
            "start_token": settled_start_token(submission, self.model, self.start_token),
            "validate_every": validate_every,
            "max_steps": self.max_steps or MAX_VALIDATIONS * validate_every,
        }
        spec = self.model_copy(update=settled)
        if names := layer_names(config)[spec.first_state :]:
            try:
                every_layer = probed_layers(self.layers, len(names)) == [range(len(names))]
            except UserError as error:
                raise UserError(f"{model.name}: {error}") from None
            return spec.model_copy(update={"layers": "mix"}) if every_layer else spec
        return spec

    def _only_scoring(self, dataset: Dataset, parent: Parent) -> Self:
        """With --from-run, the parent's probe is scored on this data set, and the parent fixes all the rest."""
        spec = self.inheriting(parent, (), f"--from-run scores the probe of {parent.title} as it is.")
        assert parent.dataset is not None
        if (dataset.task, dataset.details["spans"]) != (parent.dataset.task, parent.dataset.details["spans"]):
            raise UserError(
                f"The probe of {parent.title} is for {parent.dataset.task}, which '{dataset.name}' does not have."
            )
        if parent.params.get("control"):
            raise UserError(
                f"The probe of {parent.title} learnt a control task, whose labels hold only for its own data."
            )
        if not dataset.size("dev", "targets") + dataset.size("test", "targets"):
            raise UserError(f"'{dataset.name}' has no dev or test targets to score.")
        return spec


def _is_in_the_paper(model_name: str, visual: str | None) -> bool:
    """Whether it is BERT, a VisualBERT or an LXMERT, whose layers the paper mixes as they are."""
    return visual is not None or model_name in ("bert", BERT)


def _check_text_encoder(name: str, config: dict[str, Any]) -> None:
    reads_more_than_text = {"vision_config", "num_mel_bins", "conv_dim"} & config.keys()
    if "vocab_size" not in config or reads_more_than_text:
        raise UserError(
            f"{name} is a {config['model_type']} model. edge-probe takes text encoders, VisualBERT and LXMERT."
        )
