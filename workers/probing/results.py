"""What an edge-probing run stores. Of several probes, the main one gives the predictions and the layer weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tracker.analysis.pictures import png
from tracker.analysis.probing.drawing import Bars, Curve, layer_scores_figure, layer_weights_figure
from tracker.datasets.tasks import PROBING_TASKS
from tracker.jobs.edge_probe import EdgeProbeSpec
from tracker.methods.layers import SERIES
from tracker.runs.context import LayerWeight, RunContext, Score
from tracker.runs.marks import marks_in
from tracker.schema.results import stored_likeliest
from workers.probing.baseline import Baseline
from workers.probing.corpus import Corpus, Split
from workers.probing.fitting import Design
from workers.probing.probe import Probe
from workers.probing.scoring import Scores, describe_weights, expected_layer

# The marks of a probe, by their metrics' names.
Marks = dict[str, float]


@dataclass
class Results:
    spec: EdgeProbeSpec
    context: RunContext
    corpus: Corpus
    layer_names: list[str]
    designs: list[Design]
    main: int
    # By labelling: how many train targets have each set of labels.
    frequencies: Sequence[Mapping[tuple[str, ...], int]]
    # By design.
    still_improving: Sequence[bool]

    def store(self, scores: Mapping[str, Sequence[Scores]], probe: Probe, norms: Sequence[float]) -> None:
        """`scores` are by split and design. Tables show the last split, so it decides the marks."""
        last = list(scores)[-1]
        marks = self._add_marks(last, scores[last])
        if self._is_series:
            self._add_by_layer("train", marks)
        for split, by_design in scores.items():
            self._add_split(split, by_design, marks)
        self._add_probe(last, probe, norms)

    @property
    def _counts_in_f1(self) -> Callable[[str], bool]:
        assert self.context.dataset
        return PROBING_TASKS[self.context.dataset.task].counts_in_f1

    @property
    def _is_series(self) -> bool:
        return self.spec.layers in SERIES and not self.spec.from_run

    @property
    def _title(self) -> str:
        assert self.context.model and self.context.dataset
        variant = "" if self.spec.variant == "plain" else f" ({self.spec.variant})"
        return f"{Path(self.context.model.name).name}{variant} on {self.context.dataset.name}, seed {self.spec.seed}"

    def _baseline(self, split: str, control: bool) -> Baseline:
        frequencies, labelling = self.frequencies[control], int(control)
        return Baseline(frequencies, self._counts_in_f1, self.corpus, self.corpus.splits[split], labelling)

    def _add_marks(self, split: str, scores: Sequence[Scores]) -> list[Marks]:
        """Return the marks of each choice of layers. A probe and its control share them: selectivity rests on both."""
        baselines = {control: self._baseline(split, control) for control in {each.control for each in self.designs}}
        beats = [baselines[design.control].is_beaten_by(own) for design, own in zip(self.designs, scores, strict=True)]
        count = len(self.designs) // len(baselines)
        marks: list[Marks] = [
            {"at_baseline": not all(beats[n::count]), "still_improving": any(self.still_improving[n::count])}
            for n in range(count)
        ]
        # Any probe that was cut short can move the best layer, or the expected one.
        self.context.add_metrics("train", marks[self.main % count] | {"still_improving": any(self.still_improving)})
        for number in range(self.main % count, len(self.designs), count):
            if not beats[number]:
                control = self.designs[number].control
                self.context.note(
                    f"The {'control task' if control else 'probe'} is at baseline: its {split} F1 of "
                    f"{scores[number].metrics(self._counts_in_f1)['f1']:.1%} cannot be told from guessing by the "
                    f"labels' frequencies (majority baseline {baselines[control].f1:.1%}), so the run says nothing "
                    "about the layers. Raise --max-steps or --lr, or use more data."
                )
        if any(self.still_improving):
            self.context.note(
                f"Training was still improving when it stopped at step {self.spec.max_steps:,}, so the scores may "
                "understate the model. Raise --max-steps."
            )
        return marks

    def _add_split(self, split: str, scores: Sequence[Scores], marks: Sequence[Marks]) -> None:
        metrics = [each.metrics(self._counts_in_f1) for each in scores]
        first_own = len(metrics) // 2 if self.spec.control else 0
        if self.spec.control:
            for real, control in zip(metrics[:first_own], metrics[first_own:], strict=True):
                control |= {"real_f1": real["f1"], "selectivity": real["f1"] - control["f1"]}
        baseline = self._baseline(split, self.designs[self.main].control)
        self.context.add_metrics(split, metrics[self.main])
        self.context.add_metrics(split, {"baseline_f1": baseline.f1, "baseline_accuracy": baseline.accuracy})
        self.context.add_label_metrics(split, scores[self.main].by_label())
        self.context.add_scores(self._example_scores(self.corpus.splits[split], scores[self.main]))
        self.context.add_rows(stored_likeliest, _likeliest_labels(self.corpus.splits[split], scores[self.main]))
        if self._is_series:
            self._add_series(split, metrics[first_own:], marks)

    def _add_probe(self, split: str, probe: Probe, norms: Sequence[float]) -> None:
        numbers = [layer - self.spec.first_state for layer in probe.layers]
        weights = dict(zip(numbers, probe.layer_weights(), strict=True))
        described = describe_weights(weights) | {"gamma": probe.gamma.item()}
        centre = described.pop("center_of_gravity")
        # The weights of a probe that learnt nothing lie where they began, or where noise took them.
        if not self.context.metrics["train", "at_baseline"]:
            described["best_layer" if self.spec.layers == "each" else "center_of_gravity"] = centre
        self.context.add_metrics(split, described)
        layers = map(LayerWeight, self.layer_names[probe.layers.start :], weights.values(), norms)
        self.context.add_layer_weights(self.spec.variant, dict(zip(numbers, layers, strict=True)))
        bars = Bars(weights, described.get("center_of_gravity"), self.context.marks)
        self.context.add_file("layer_weights.png", png(layer_weights_figure(self._title, bars)))
        self.context.add_model(lambda folder: probe.save(folder, self.corpus.labels[: self.corpus.trained_labels]))

    def _add_series(self, split: str, by_layer: list[dict[str, float]], marks: Sequence[Marks]) -> None:
        f1 = [metrics["f1"] for metrics in by_layer]
        if self.spec.layers == "cumulative":
            by_layer = by_layer[:1] + [
                after | {"gain": after["f1"] - before["f1"]} for before, after in pairwise(by_layer)
            ]
            if (expected := expected_layer(f1)) is None:
                self.context.note(f"On {split}, all layers score the same as the first, so there is no expected layer.")
            else:
                self.context.add_metrics(split, {"expected_layer": expected})
        self._add_by_layer(split, by_layer)
        curve = Curve(f1, {layer: ", ".join(marks_in(own)) for layer, own in enumerate(marks)})
        figure = layer_scores_figure({self._title: {f"{self.spec.layers}, {split}": curve}})
        self.context.add_file(f"layer_scores_{split}.png", png(figure))

    def _add_by_layer(self, split: str, values: Sequence[Mapping[str, float]]) -> None:
        self.context.add_layer_metrics(split, list(zip(self.layer_names[self.spec.first_state :], values, strict=True)))

    def _example_scores(self, split: Split, scores: Scores) -> Iterator[Score]:
        gold = iter(split.gold[int(self.designs[self.main].control)].tolist())
        predictions = scores.predictions()
        for example, (start, end) in zip(
            split.example_ids.tolist(), pairwise(split.target_bounds.tolist()), strict=True
        ):
            for target in range(end - start):
                yield Score(example, target, self.corpus.gold_labels[next(gold)], *next(predictions))


def _likeliest_labels(split: Split, scores: Scores) -> Iterator[tuple[int, int, str]]:
    """Yield the rows of stored_likeliest."""
    targets = scores.undecided()
    sentences = split.target_bounds.searchsorted(targets, side="right") - 1
    places = targets - split.target_bounds[sentences]
    labels = (scores.labels[label] for label in scores.likeliest[targets].tolist())
    yield from zip(split.example_ids[sentences].tolist(), places.tolist(), labels, strict=True)
