"""`tracker data show --input-format`: examples as a model will read them."""

from collections.abc import Iterable
from typing import Any

from cli.output import Format, print_json, print_rows
from tracker.datasets import registry
from tracker.datasets.records import Example
from tracker.datasets.registry import Dataset
from tracker.errors import UserError, suggest
from tracker.jobs.entailment import check_readable, lacks_classes
from tracker.methods.patterns import INPUT_FORMATS, PatternPair, layout, needs_classes
from tracker.models.pinning import resolve_model
from tracker.storage.database import Database
from tracker.text import say


def show_inputs(db: Database, dataset: Dataset, input_format: str, model: str | None, limit: int, form: Format) -> None:
    if dataset.task != "entailment":
        raise UserError(f"--input-format is for entailment data, and '{dataset.name}' is for {dataset.task}.")
    if (input_format := input_format.lower()) not in INPUT_FORMATS:
        raise UserError(f"Unknown input format '{input_format}'. {suggest(input_format, INPUT_FORMATS)}")
    induces = needs_classes(input_format) and lacks_classes(dataset)
    check_readable(dataset, {"input_format": input_format, "classes": 0 if induces else None})
    split = next(iter(dataset.details["splits"]))
    examples = list(registry.load_examples(db, dataset, split, limit))
    pairs = _pairs(examples)
    records: list[dict[str, Any]] = [
        {"example": example.key, "label": example.label, "input": _as_text(pair, input_format, induces)}
        for example, pair in zip(examples, pairs, strict=True)
    ]
    if model:
        from workers.entailment.preview import as_tokens

        train = _pairs(registry.load_examples(db, dataset, split)) if induces else None
        weights = resolve_model(model, db.settings.cache_folder)[0].weights
        for record, tokens in zip(records, as_tokens(weights, input_format, pairs, train), strict=True):
            record |= tokens
    elif induces:
        say("C? is a class that a run will induce. --model shows it, with the tokens and their segments.")
    if form is Format.json:
        print_json(records)
        return
    spaced = [
        [" ".join(map(str, each)) if isinstance(each, list) else each for each in row.values()] for row in records
    ]
    if model and form is Format.table:
        print_rows(("field", "value"), (item for row in spaced for item in zip(records[0], row, strict=True)), form)
    else:
        print_rows(list(records[0]), spaced, form)


def _pairs(examples: Iterable[Example]) -> list[PatternPair]:
    return [PatternPair.from_parts(example.parts) for example in examples]


def _as_text(pair: PatternPair, input_format: str, induces: bool) -> str:
    pieces = layout(pair._replace(classes=("C?", "C?")) if induces else pair, input_format)
    return " ".join(["[CLS]", *(piece.strip() if isinstance(piece, str) else piece.name for piece in pieces), "[SEP]"])
