"""The parameters of training a decoder of pictures, and of drawing with it."""

import json
import re
import unicodedata
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from tracker.datasets import registry
from tracker.datasets.formats.captions import MAX_PICTURES, checked_caption
from tracker.datasets.formats.prompts import read_prompts
from tracker.datasets.records import SPLITS
from tracker.datasets.registry import Dataset
from tracker.errors import UserError, excerpt, suggest
from tracker.jobs.spec import JobSpec, Parent, Submission
from tracker.jobs.start_token import StartToken, settled_start_token
from tracker.jobs.workload import BYTES_A_TRAINED_WEIGHT, Workload
from tracker.methods.captions import Cell, held_out_cells, recoloured
from tracker.models.pinning import SENTENCE_PRESETS
from tracker.storage.stored_files import load_input, store_input

ONE_HOT = "one-hot"
MAX_DEGREE_WORDS = 20
_DECODER_WEIGHTS = 10**7
# In the database, and again in MLflow.
_BYTES_A_PICTURE = 50_000


class ImageTrainSpec(JobSpec):
    """Train the paper's decoder to draw pictures from a frozen encoder's sentence vectors, and score it."""

    kind = "image-train"
    version = 2
    code = "workers.imaging.training_job:run"
    tasks = ("captions",)
    preload = ("workers.imaging.training_job", "sentence_transformers")
    headline = ("mse", "colour_accuracy", "object_accuracy")
    own_models = (ONE_HOT,)

    model: str | None = Field(
        None,
        description=f"A preset ({', '.join(SENTENCE_PRESETS)}), a hub id, a folder, or the control, one-hot. "
        "By default mpnet, or multilingual-minilm for captions outside the Latin script.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the initial weights and the order of batches.")
    from_run: int | None = Field(None, gt=0, lt=2**31, description="Training builds on no run, so leave it out.")
    start_token: StartToken = None
    hold_out: int = Field(0, ge=0, le=MAX_PICTURES, description="Colours of each object to keep out of training.")
    epochs: int = Field(60, gt=0, le=100_000, description="Passes over train.")
    lr: float = Field(2e-3, gt=0, description="Adam's learning rate at its peak.")
    batch_size: int = Field(16, ge=2, le=1024, description="Pictures a training step, at most.")
    clusters: int | None = Field(
        None, gt=0, le=1000, description="Of the map. By default one an object, or the root of half the captions."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="Of training; drawing is float32. auto is mixed bfloat16 where the hardware has it."
    )

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        assert dataset is not None
        captions = _train_captions(submission, dataset, self.limit)
        cells = [cell for _, cell in captions]
        if (size := sum(dataset.size(split) for split in dataset.details["splits"])) > MAX_PICTURES and not self.limit:
            raise UserError(f"'{dataset.name}' has {size:,} pictures, and a run takes {MAX_PICTURES:,}. Give --limit.")
        is_control = (self.model or "").lower() == ONE_HOT
        if is_control or self.hold_out:
            _check_attributes(dataset, "--model one-hot" if is_control else "--hold-out")
        held = held_out_cells(cells, self.hold_out)
        if sum(cell not in held for cell in cells) < 2:
            raise UserError(f"Training needs two pictures or more, and the train split of '{dataset.name}' has fewer.")
        if self.hold_out and not held:
            raise UserError("No pair can be held out, as each has a colour or an object that no other pair has.")
        if not (self.hold_out or dataset.size("dev") or dataset.size("test")):
            submission.say("Only training pictures will be scored. --hold-out 1 tests pairs that were never seen.")
        model = ONE_HOT if is_control else self.model or _default_encoder(submission, (text for text, _ in captions))
        if model.lower() == "sbert-ja" and not submission.db.settings.broker_url and not find_spec("fugashi"):
            raise UserError("sbert-ja needs its tokenizer. In a clone of the tracker, run: pip install '.[ja]'")
        start_token = None if is_control else settled_start_token(submission, model, self.start_token)
        return self.model_copy(update={"model": model, "start_token": start_token})

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        train, pictures = self.example_count(dataset, "train"), self.example_count(dataset, *SPLITS)
        work = f"up to {self.epochs * -(-train // self.batch_size):,} steps, and {pictures:,} pictures to draw"
        return Workload(work, _DECODER_WEIGHTS * BYTES_A_TRAINED_WEIGHT + pictures * _BYTES_A_PICTURE)


class ImageGenerateSpec(JobSpec):
    """Draw pictures with a trained run: of prompts, of every object in every colour, or with words of degree."""

    kind = "image-generate"
    version = 1
    code = "workers.imaging.generating_job:run"
    parents = ("image-train",)
    preload = ("workers.imaging.generating_job", "sentence_transformers")
    headline = ("pictures",)
    paths = ("prompts",)
    lists = ("prompt",)

    model: str | None = Field(None, description="That of --from-run, so leave it out.")
    dataset: str | None = Field(None, description="That of --from-run, so leave it out.")
    seed: int = Field(0, ge=0, lt=2**63, description="Nothing is drawn by chance, so it has no effect.")
    limit: int | None = Field(None, gt=0, lt=2**63, description="Draw only the first N prompts.")
    from_run: int | None = Field(None, gt=0, lt=2**31, description="The image-train run to draw with. It is required.")
    prompt: list[str] | None = Field(None, max_length=MAX_PICTURES, description="A caption to draw.")
    prompts: str | None = Field(None, description="A file with a caption a line, or a table with a prompt column.")
    sheet: bool = Field(False, description="Draw every object in every colour. It is the default if nothing is asked.")
    degree: str | None = Field(None, description="A word to put before each colour, or several parted by commas.")
    object: str | None = Field(None, description="The object for --degree. By default, that with the most colours.")

    def settle(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Self:
        if parent is None or parent.dataset is None:
            raise UserError("image-generate needs a trained image-train run. Give it with --from-run.")
        if self.model not in (None, parent.params.get("model")):
            raise UserError(f"--from-run takes the model of {parent.title}. Leave out --model.")
        if self.object and self.degree is None:
            raise UserError("--object chooses the object of a --degree series. Give --degree too.")
        sheet = self.sheet or not (self.prompt or self.prompts or self.degree is not None)
        settled = {"model": parent.params.get("model"), "seed": 0, "sheet": sheet}
        if sheet or self.degree is not None:
            _check_attributes(parent.dataset, "--sheet" if sheet else "--degree", " Give --prompt or --prompts.")
            captions = _train_captions(submission, parent.dataset, parent.params.get("limit"))
            colours, objects = (set(names) for names in zip(*(cell for _, cell in captions), strict=True))
            if sheet and len(colours) * len(objects) > MAX_PICTURES:
                raise UserError(f"The sheet would have {len(colours) * len(objects):,} cells, over {MAX_PICTURES:,}.")
            if self.degree is not None:
                settled |= {"degree": _degree_words(self.degree), "object": _object_for_degrees(captions, self.object)}
        if self.prompt:
            settled["prompt"] = list(dict.fromkeys(_checked("--prompt", text) for text in self.prompt))
        if path := self.prompts:
            settled["prompts"] = submission.once(
                ("prompts", path),
                lambda: store_input(submission.db, json.dumps(read_prompts(Path(path).expanduser())).encode()),
            )
        return self.model_copy(update=settled)

    def workload(self, submission: Submission, dataset: Dataset | None, parent: Parent | None) -> Workload:
        assert parent and parent.dataset
        stored = load_input(submission.db, self.prompts) if self.prompts else None
        prompts = len(self.prompt or ()) + (len(json.loads(stored)) if stored else 0)
        cells = [cell for _, cell in _train_captions(submission, parent.dataset, parent.params.get("limit"))]
        colours, objects = (len(set(names)) for names in zip(*cells, strict=True))
        series = self.degree.count(",") + 2 if self.degree else 0
        pictures = min(prompts, self.limit or prompts) + colours * (series + (objects if self.sheet else 0))
        return Workload(f"{pictures:,} pictures to draw", pictures * _BYTES_A_PICTURE)


def _train_captions(submission: Submission, dataset: Dataset, limit: int | None) -> list[tuple[str, Cell]]:
    def load() -> list[tuple[str, Cell]]:
        examples = registry.load_examples(submission.db, dataset, "train", limit, first_parts=len(Cell._fields))
        return [(example.text, Cell(*example.parts)) for example in examples]

    return submission.once(("captions", dataset.id, limit), load)


def _check_attributes(dataset: Dataset, option: str, advice: str = "") -> None:
    if lacking := max(dataset.details["empty_parts"][:2]):
        raise UserError(
            f"{option} needs each picture's colour and object, and {lacking:,} of '{dataset.name}' lack one."
            + (advice or " Add the data with those columns, or with --colour-column and --object-column.")
        )


def _default_encoder(submission: Submission, captions: Iterable[str]) -> str:
    letters = {letter for caption in captions for letter in caption if letter.isalpha()}
    if all("LATIN" in unicodedata.name(letter, "") for letter in letters):
        return "mpnet"
    submission.say("The captions are not all in the Latin script, so the encoder is multilingual-minilm.")
    return "multilingual-minilm"


def _degree_words(written: str) -> str:
    words = dict.fromkeys(_checked("--degree", word) for word in re.split("[,、，]", written.strip(" ,")))
    if len(words) > MAX_DEGREE_WORDS:
        raise UserError(f"--degree takes at most {MAX_DEGREE_WORDS} words a run. Repeat the option for more runs.")
    return ",".join(words)


def _object_for_degrees(captions: list[tuple[str, Cell]], asked: str | None) -> str:
    colours: dict[str, set[str]] = {}
    for caption, cell in captions:
        if recoloured(caption, cell, cell.colour):
            colours.setdefault(cell.object, set()).add(cell.colour)
    if not colours:
        raise UserError("--degree puts a word before a caption's colour, but no caption spells its colour.")
    if asked is None:
        return max(colours, key=lambda name: len(colours[name]))
    for name in colours:
        if name.casefold() == _checked("--object", asked).casefold():
            return name
    raise UserError(f"No training caption has the object {excerpt(asked)} and a colour. {suggest(asked, colours)}")


def _checked(option: str, text: str) -> str:
    try:
        return checked_caption(text)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None
