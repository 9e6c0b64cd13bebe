"""Joins training and scoring to an `entailment` run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from tracker.analysis.entailment import measures
from tracker.analysis.entailment.drawing import curves_figure
from tracker.analysis.entailment.measures import Scored
from tracker.analysis.pictures import png
from tracker.datasets.records import SPLITS, Example
from tracker.errors import TrackerError
from tracker.jobs.entailment import SVM, EntailmentSpec, lacks_classes
from tracker.methods.patterns import PatternPair
from tracker.runs.context import RunContext, Score
from tracker.runs.marks import marked
from tracker.schema.results import metrics as stored_metrics
from workers.entailment import evidence
from workers.entailment.classifier import Classifier
from workers.entailment.evidence import pairs_of
from workers.entailment.svm import Svm
from workers.job_tools import Tally, device_of, trained_checkpoint, training_precision
from workers.models.device import describe
from workers.models.finetuning import Recipe

_CUTS = {
    "dropped_noun_pairs": "noun pairs were dropped from the ends of sequences that were too long",
    "unknown_classes": "pairs have a class that the model has no token for, which became the unknown token",
    "too_long": "pairs are too long for the model even with one noun pair, and were not scored",
}


class Split(NamedTuple):
    examples: list[Example]

    @property
    def pairs(self) -> list[PatternPair]:
        return pairs_of(self.examples)

    @property
    def labels(self) -> NDArray[np.bool_]:
        return np.array([example.label == "1" for example in self.examples], bool)

    def labelled(self) -> "Split":
        return Split([example for example in self.examples if example.label])

    def only(self, rows: NDArray[np.bool_]) -> "Split":
        return Split(list(compress(self.examples, rows)))


def run(spec: EntailmentSpec, context: RunContext) -> None:
    splits = {name: Split(list(context.examples(name))) for name in SPLITS[bool(spec.from_run) :]}
    labelled = {name: splits[name].labelled() for name in ("dev", "test")}
    overlaps = evidence.overlaps_with_train(context, {name: split.examples for name, split in labelled.items()})
    dev = labelled["dev"].only(~overlaps["dev"].seen)
    if labelled["dev"].examples and not dev.examples and not spec.from_run:
        raise TrackerError(
            "Train holds every labelled dev pair, or its reverse, so none is left to choose a setting or a threshold. "
            "Add the data again without --dev, which holds out a part of train."
        )
    model = load_trained(context) if spec.from_run else _trained(spec, context, splits, dev)
    scorer = model.quickened() if isinstance(model, Classifier) else model
    scored = {
        name: evidence.clustered(_score(context, scorer, name, splits[name]), overlaps[name])
        for name in labelled
        if splits[name].examples
    }
    unseen = {name: found.only(~overlaps[name].seen) for name, found in scored.items()}
    # Dev makes choices, so only its pairs that are new to the model count. Test is reported as it was given.
    scored = {name: unseen[name] if name == "dev" else found for name, found in scored.items()}
    scored = {name: found for name, found in scored.items() if len(found.labels)}
    threshold = _tuned_threshold(context, scored.get("dev"))
    for name, found in scored.items():
        context.add_metrics(name, measures.all_of(found, threshold))
        if not found.labels.any():
            context.note(f"No {name} pair is positive, so there is no precision-recall curve or average precision.")
    evidence.check_learnt(context, unseen)
    if curves := {name: [found] for name, found in scored.items() if found.labels.any()}:
        title = f"{Path(spec.model).name} {spec.input_format or ''} on {spec.dataset}"
        context.add_file("precision_recall.png", png(curves_figure({marked(title, context.marks): curves})))
    if not spec.from_run:
        context.progress("saving the model")
        context.add_model(model.save)


def load_trained(context: RunContext) -> Classifier | Svm:
    """The model of the run that this one builds on."""
    context.progress("loading the model")
    with trained_checkpoint(context) as saved:
        if context.spec.model == SVM:
            return Svm.load(Path(saved.source))
        classifier = Classifier.load(saved)
    classifier.network.to(device_of(context))
    context.record(describe(classifier.network.device, classifier.network.dtype))
    if classifier.induced and context.dataset and not lacks_classes(context.dataset):
        context.note("The model learnt induced classes, so it reads those and not the data's own.")
    return classifier


def note_cuts(context: RunContext, split: str, counts: Mapping[str, int]) -> None:
    for name, what in _CUTS.items():
        if counts.get(name):
            context.add_metrics(split, {name: counts[name]})
            context.note(f"{counts[name]:,} {split} {what}.")


def _trained(spec: EntailmentSpec, context: RunContext, splits: Mapping[str, Split], dev: Split) -> Classifier | Svm:
    """Train a model, and validate it on `dev`."""
    train = splits["train"]
    if train.labels.all() or not train.labels.any():
        raise TrackerError("Every train pair has the same label. Check the labels, or raise --limit.")
    if spec.model == SVM:
        context.progress("training")
        return Svm.fit(train.pairs, train.labels, spec.seed)
    assert spec.input_format and spec.lr and spec.batch_size and spec.epochs and spec.precision
    context.progress("loading the model")
    own = {name for split in splits.values() for pair in split.pairs for name in pair.classes}
    classes = sorted(own) if spec.classes is None else spec.classes
    weights = context.loadable_model().weights
    classifier = Classifier.untrained(weights, spec.input_format, train.pairs, classes, spec.seed, spec.max_length)
    classifier.network.to(device_of(context))
    if classifier.induced:
        context.add_metrics("train", {"induced_classes": len(classifier.induced.names)})
        context.note(f"The data lacks classes, so train's nouns were clustered into {len(classifier.induced.names)}.")
    # Every split now, so that a pair that is too long costs no training.
    counts: dict[str, Counter[str]] = {name: Counter() for name in splits}
    encoded = {name: classifier.encode(split.pairs, counts[name]) for name, split in splits.items()}
    for name, split in splits.items():
        _refuse_too_long(name, split, [each is None for each in encoded[name]])
    note_cuts(context, "train", counts["train"])
    validation = classifier.encode(dev.pairs, Counter())

    def validate() -> dict[str, float]:
        found = measures.all_of(Scored(dev.labels, expit(classifier.all_margins(validation)))) if validation else {}
        return {name: found[name] for name in ("f1", "average_precision") if name in found}

    recipe = Recipe(spec.seed, spec.lr, spec.batch_size, spec.epochs, training_precision(context, spec.precision))
    steps = classifier.tune([each for each in encoded["train"] if each], train.labels, validate, recipe, context)
    context.add_metrics("train", {"steps": steps})
    return classifier


def _refuse_too_long(name: str, split: Split, too_long: Sequence[bool]) -> None:
    if any(too_long):
        raise TrackerError(
            f"{sum(too_long):,} {name} pairs, such as {split.examples[too_long.index(True)].key}, are too long even "
            "with one noun pair, and a pattern is never cut. Use a shorter --input-format or a higher --max-length."
        )


def _score(context: RunContext, model: Classifier | Svm, name: str, split: Split) -> Scored:
    """Every pair's score is stored. Those with labels are returned."""
    counts: Counter[str] = Counter()
    scores = expit(model.margins_of(split.pairs, counts, Tally(context, f"scoring {name}", len(split.examples))))
    _refuse_too_long(name, split, np.isnan(scores).tolist())
    note_cuts(context, name, counts)
    context.add_scores(
        Score(example.id, 0, [example.label] if example.label else None, [str(int(score >= measures.HALF))], score)
        for example, score in zip(split.examples, scores.tolist(), strict=True)
    )
    known = [bool(example.label) for example in split.examples]
    return Scored(split.labels[known], scores[known])


def _tuned_threshold(context: RunContext, dev: Scored | None) -> float | None:
    """The best for F on dev, or else the one that the trained run found on its own dev."""
    if dev and dev.labels.any():
        return measures.best_threshold(dev)
    if context.trainer:
        for row in context.committed(stored_metrics, run_id=context.trainer.id, split="dev", name="tuned_threshold"):
            context.note(f"This data has no new dev positives, so the tuned threshold is that of run {row.run_id}.")
            return float(row.value)
    return None
