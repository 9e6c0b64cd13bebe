"""Joins edge probing to a run."""

import hashlib
import json
import re
import time
from collections import Counter
from pathlib import Path

import safetensors.torch
import torch
import transformers

from tracker.datasets.records import SPLITS
from tracker.datasets.tasks import PROBING_TASKS
from tracker.errors import TrackerError
from tracker.jobs.edge_probe import EdgeProbeSpec
from tracker.methods.layers import describe_layers, probed_layers
from tracker.models.cache import activation_root
from tracker.models.pinning import Model
from tracker.runs.context import RunContext
from tracker.schema.results import metrics
from workers.models.device import choose_device, choose_precision, describe
from workers.models.encoder import Encoder, blank_regions
from workers.models.loading import load_encoder_network, load_tokenizer
from workers.models.packing import pack_linear_layers
from workers.models.training import Standing
from workers.probing.activations import Activations
from workers.probing.corpus import Corpus
from workers.probing.fitting import Design, Recipe, fit_probes
from workers.probing.probe import Probe
from workers.probing.results import Results
from workers.probing.scales import MAX_SCALE_RATIO, scale_ratio
from workers.probing.scoring import mean_norms, score

# Raise it when the meaning of a cached row changes.
_CACHE_FORMAT = 2
_ADJUSTMENTS = {
    "windowed_sentences": "sentences are longer than the model reads at once, so it read them in overlapping windows",
    "unknown_words": "words have no pieces under this tokenizer, so each became the unknown token",
    "widened_spans": "spans begin or end inside a piece, so they take in the whole piece",
}


def run(spec: EdgeProbeSpec, context: RunContext) -> None:
    model, dataset = context.model, context.dataset
    assert model and dataset and spec.max_steps and spec.validate_every
    counts_in_f1 = PROBING_TASKS[dataset.task].counts_in_f1
    trained, labels = _parents_probe(context) if spec.from_run else (None, None)
    encoder, mix_norm = _prepare_encoder(spec, context, trained.mix_norm if trained else spec.mix_norm)
    corpus = _read_corpus(spec, encoder, context, labels)
    activations = _encode(spec, model, encoder, corpus, context)

    if trained:
        designs, probes, main = [Design(trained.layers)], [trained.to(encoder.device)], 0
        frequencies, still_improving = [_parents_frequencies(context)], [_parent_was_still_improving(context)]
    else:
        designs = _designs(spec, encoder)
        recipe = Recipe(
            spec.seed, spec.lr, spec.batch_size, spec.max_steps, spec.validate_every, mix_norm, counts_in_f1
        )
        fitted = fit_probes(encoder, corpus, activations, designs, recipe, context)
        probes = [probe for probe, _ in fitted]
        main = _main_probe(spec, designs, [standing for _, standing in fitted], context)
        frequencies = [corpus.train_frequencies(labelling) for labelling in range(1 + spec.control)]
        still_improving = [standing.still_improving for _, standing in fitted]
        _say_what_chose(corpus, context)

    context.progress("scoring")
    scored: list[str] = [name for name in ("dev", "test") if name in corpus.splits] or ["train"]
    labellings = [design.control for design in designs]
    scores = {name: score(probes, labellings, corpus, corpus.splits[name], activations) for name in scored}
    results = Results(spec, context, corpus, encoder.layer_names, designs, main, frequencies, still_improving)
    results.store(scores, probes[main], mean_norms(corpus.splits[scored[0]], activations, probes[main].layers))


def _designs(spec: EdgeProbeSpec, encoder: Encoder) -> list[Design]:
    """With a control task, the real probes come first and their controls after them."""
    first = spec.first_state
    chosen = probed_layers(spec.layers, len(encoder.layer_names) - first)
    designs = []
    for control in (False, True) if spec.control else (False,):
        for layers in chosen:
            parts = ["real"] * (spec.control and not control) + [f"layers {describe_layers(layers)}"] * (
                len(chosen) > 1
            )
            designs.append(Design(range(layers.start + first, layers.stop + first), control, " ".join(parts)))
    return designs


def _main_probe(spec: EdgeProbeSpec, designs: list[Design], standings: list[Standing], context: RunContext) -> int:
    """The one whose predictions and weights are the run's: that of the best single layer on dev, or else the last."""
    real = [number for number, design in enumerate(designs) if not design.control]
    main = max(real, key=lambda number: standings[number].best_score) if spec.layers == "each" else real[-1]
    main += len(real) if spec.control else 0
    context.add_metrics("train", {"steps": standings[main].step, "best_step": standings[main].best_step})
    return main


def _say_what_chose(corpus: Corpus, context: RunContext) -> None:
    if "dev" not in corpus.splits:
        context.note("There are no dev targets, so the train split chose when to stop.")
    elif shared := corpus.dev_sentences_in_train:
        context.add_metrics("dev", {"sentences_in_train": shared})
        chooser = f"the other {len(corpus.validation):,}" if corpus.validation else "the train split"
        context.note(f"{shared:,} dev sentences are also in train. They are scored, but {chooser} made every choice.")


def _prepare_encoder(spec: EdgeProbeSpec, context: RunContext, mix_norm: bool | None) -> tuple[Encoder, bool]:
    """Return the encoder, and whether its layers are normalised. Unless `mix_norm` says, their scales decide."""
    encoder = _load_encoder(spec, context, spec.random_encoder and mix_norm is not None)
    if mix_norm is None:
        ratio = scale_ratio(encoder)
        mix_norm = ratio > MAX_SCALE_RATIO
        context.record({"layer_scale_ratio": f"{ratio:.1f}"})
        if mix_norm:
            context.note(
                f"The model's layers differ in scale by {ratio:,.0f} times, which is over {MAX_SCALE_RATIO}, so each "
                "is normalised; --no-mix-norm turns that off."
            )
        # An untrained encoder is a baseline for the trained one, so it is the trained one that was measured.
        if spec.random_encoder:
            del encoder
            encoder = _load_encoder(spec, context, untrained=True)
    context.record({"mix_norm": int(mix_norm), "decoder": int(encoder.is_decoder)})
    return encoder, mix_norm


def _load_encoder(spec: EdgeProbeSpec, context: RunContext, untrained: bool) -> Encoder:
    context.progress("loading the model")
    device = choose_device(context.device)
    dtype = choose_precision(spec.precision, device)
    context.record(describe(device, dtype))
    if spec.precision == "auto" and dtype != torch.float32:
        context.note("States are in bfloat16, which this hardware is faster at; --precision float32 turns that off.")
    model = context.loadable_model()
    network = load_encoder_network(model, dtype, untrained).to(device)
    # Asking for float32 is asking for what transformers itself gives, to the last digits.
    if spec.precision != "float32":
        pack_linear_layers(network, network.config.model_type)
    features = boxes = None
    if spec.visual == "zeros":
        features, boxes = blank_regions(network)
    elif spec.features:
        regions = safetensors.torch.load(context.input_file(spec.features))
        features, boxes = regions["features"], regions["boxes"]
    return Encoder(network, load_tokenizer(model.tokenizer), features, boxes, spec.start_token)


def _parents_probe(context: RunContext) -> tuple[Probe, list[str]]:
    with context.parent_model() as folder:
        return Probe.load(folder)


def _parents_frequencies(context: RunContext) -> dict[tuple[str, ...], int]:
    """Return how often each set of labels occurs among the targets that the parent's probe was trained on."""
    first = context.ancestors[-1]
    assert first.dataset
    examples = context.examples_of(first.dataset, "train", first.params.get("limit"))
    return Counter(labels for example in examples for _, labels in example.targets)


def _parent_was_still_improving(context: RunContext) -> bool:
    rows = context.committed(metrics, run_id=context.ancestors[-1].id, split="train", name="still_improving")
    return any(row.value for row in rows)


def _read_corpus(spec: EdgeProbeSpec, encoder: Encoder, context: RunContext, labels: list[str] | None) -> Corpus:
    context.progress("reading the data")
    examples = {split: context.examples(split) for split in (("dev", "test") if labels else SPLITS)}
    corpus = Corpus(encoder, examples, labels, spec.control)
    if not (corpus.trained_labels and corpus.splits):
        raise TrackerError("None of the examples has a labelled target. Raise --limit, or check the data set.")
    if unseen := corpus.labels[corpus.trained_labels :]:
        shown = ", ".join(unseen[:5]) + (", ..." if len(unseen) > 5 else "")
        context.note(f"{len(unseen):,} label(s) never occur in train, so their targets count as misses: {shown}")
    for split, counts in corpus.counts.items():
        for name, count in (+counts).items():
            context.add_metrics(split, {name: count})
            context.note(f"{count:,} {split} {_ADJUSTMENTS[name]}.")
    return corpus


def _encode(spec: EdgeProbeSpec, model: Model, encoder: Encoder, corpus: Corpus, context: RunContext) -> Activations:
    # All that a state depends on, besides the ids in its window.
    origin = [model.identity, spec.visual, spec.features, str(encoder.dtype), encoder.device.type]
    # Another release of torch may draw other weights from the same seed.
    origin += [f"random {torch.__version__}"] if spec.random_encoder else []
    digest = hashlib.sha256(json.dumps([*origin, transformers.__version__, _CACHE_FORMAT]).encode()).hexdigest()
    name = re.sub(r"[^\w.-]", "_", Path(model.weights.source).name)[:60].lstrip(".")
    folder = activation_root(context.settings.cache_folder) / f"{name}-{digest[:16]}"

    activations = Activations(encoder, corpus.table)
    limit = int(context.settings.cache_gb * 1e9)
    began = time.monotonic()
    activations.fill(
        corpus.needed_pieces(), folder, limit, lambda done, total: context.progress("encoding", done, total)
    )
    print(f"Encoded {activations.encoded:,} sentences into the cache.")
    context.record({"sentences_encoded": activations.encoded, "encoding_seconds": f"{time.monotonic() - began:.1f}"})
    if activations.uncached:
        context.note(
            f"{activations.uncached:,} sentences did not fit the cache of {context.settings.cache_gb:g} GB, so they "
            "were encoded again at each use. Raise TRACKER_CACHE_GB to go faster."
        )
    return activations
