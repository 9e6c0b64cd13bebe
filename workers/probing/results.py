"""What an edge-probing run stores. Of several probes, the main one gives the predictions and the layer weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tracker.analysis.pictures import png
from tracker.analysis.probing.drawing import layer_scores_figure, layer_weights_figure
from tracker.datasets.tasks import PROBING_TASKS
from tracker.jobs.edge_probe import EdgeProbeSpec
from tracker.methods.layers import SERIES
from tracker.runs.context import LayerWeight, RunContext, Score
from workers.probing.corpus import Corpus, Split
from workers.probing.fitting import Design
from workers.probing.probe import Probe
from workers.probing.scoring import Scores, describe_weights, expected_layer


@dataclass
class Results:
    spec: EdgeProbeSpec
    context: RunContext
    corpus: Corpus
    layer_names: list[str]
    designs: list[Design]
    main: int

    def add_split(self, split: str, scores: Sequence[Scores]) -> None:
        assert self.context.dataset
        metrics = [each.metrics(PROBING_TASKS[self.context.dataset.task].counts_in_f1) for each in scores]
        first_own = len(metrics) // 2 if self.spec.control else 0
        if self.spec.control:
            for real, control in zip(metrics[:first_own], metrics[first_own:], strict=True):
                control |= {"real_f1": real["f1"], "selectivity": real["f1"] - control["f1"]}
        self.context.add_metrics(split, metrics[self.main])
        self.context.add_label_metrics(split, scores[self.main].by_label())
        self.context.add_scores(self._example_scores(self.corpus.splits[split], scores[self.main]))
        if self.spec.layers in SERIES and not self.spec.from_run:
            self._add_series(split, metrics[first_own:])

    def add_probe(self, split: str, probe: Probe, norms: Sequence[float]) -> None:
        numbers = [layer - self.spec.first_state for layer in probe.layers]
        weights = dict(zip(numbers, probe.layer_weights(), strict=True))
        self.context.add_metrics(split, {**describe_weights(weights), "gamma": probe.gamma.item()})
        layers = map(LayerWeight, self.layer_names[probe.layers.start :], weights.values(), norms)
        self.context.add_layer_weights(self.spec.variant, dict(zip(numbers, layers, strict=True)))
        self.context.add_file("layer_weights.png", png(layer_weights_figure(self._title, weights)))
        self.context.add_model(lambda folder: probe.save(folder, self.corpus.labels[: self.corpus.trained_labels]))

    @property
    def _title(self) -> str:
        assert self.context.model and self.context.dataset
        variant = "" if self.spec.variant == "plain" else f" ({self.spec.variant})"
        return f"{Path(self.context.model.name).name}{variant} on {self.context.dataset.name}, seed {self.spec.seed}"

    def _add_series(self, split: str, by_layer: list[dict[str, float]]) -> None:
        f1 = [metrics["f1"] for metrics in by_layer]
        if self.spec.layers == "cumulative":
            by_layer = by_layer[:1] + [
                after | {"gain": after["f1"] - before["f1"]} for before, after in pairwise(by_layer)
            ]
            if (expected := expected_layer(f1)) is None:
                self.context.note(f"On {split}, all layers score the same as the first, so there is no expected layer.")
            else:
                self.context.add_metrics(split, {"expected_layer": expected})
        self.context.add_layer_metrics(
            split, list(zip(self.layer_names[self.spec.first_state :], by_layer, strict=True))
        )
        figure = layer_scores_figure({self._title: {f"{self.spec.layers}, {split}": f1}})
        self.context.add_file(f"layer_scores_{split}.png", png(figure))

    def _example_scores(self, split: Split, scores: Scores) -> Iterator[Score]:
        gold = iter(split.gold[int(self.designs[self.main].control)].tolist())
        predictions = scores.predictions()
        for example, (start, end) in zip(
            split.example_ids.tolist(), pairwise(split.target_bounds.tolist()), strict=True
        ):
            for target in range(end - start):
                yield Score(example, target, self.corpus.gold_labels[next(gold)], *next(predictions))
