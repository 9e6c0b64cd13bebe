"""Joins influence to a run. Queries go in groups that fit in memory, and each group is committed when it is ranked."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import torch
import transformers
from torch.nn import functional

from tracker.analysis.pictures import png
from tracker.analysis.winograd.drawing import influence_figure
from tracker.analysis.winograd.rankings import TopNames
from tracker.datasets.registry import Dataset
from tracker.errors import TrackerError
from tracker.jobs.influence import InfluenceSpec
from tracker.jobs.winograd import CONFIG_KEY
from tracker.runs.context import RunContext
from tracker.schema import winograd as tables
from workers.job_tools import Tally, trained_checkpoint
from workers.models.batching import shuffled
from workers.models.kernels import keep_freed_memory
from workers.winograd import curvature_cache, ekfac, inputs, lissa
from workers.winograd.gradients import Directions, Traced, linear_layers
from workers.winograd.name_skew import count_names, own_name_skew
from workers.winograd.problems import Problem, problems_of
from workers.winograd.queries import Query, choose_queries
from workers.winograd.ranking import Tracer, rank

_TOP_SHARE, _MOST_BY_DEFAULT = 0.08, 3000
_LISSA_BATCH = 8
_MOST_QUERIES_AT_ONCE = 128
_CPU_BYTES_FOR_QUERIES = 5 * 10**9
# Raise it when the meaning of a stored curvature changes.
_CURVATURE_FORMAT = 1

Solver = Callable[[Sequence[Traced]], Directions]


@dataclass(frozen=True)
class Training:
    """The examples that are ranked."""

    context: RunContext
    dataset: Dataset
    size: int
    # How many the model learnt from, which is the n of the influence.
    learnt_from: int

    def problems(self, at_most: int | None = None) -> Iterator[Problem]:
        return problems_of(self.context.examples_of(self.dataset, "train", min(self.size, at_most or self.size)))


def run(spec: InfluenceSpec, context: RunContext) -> None:
    training = _training(spec, context)
    queries, names = choose_queries(spec, context)
    with trained_checkpoint(context) as checkpoint:
        # Only eager attention can be differentiated twice.
        head = inputs.load_trained(context, checkpoint, **({"attn_implementation": "eager"} if spec.depth else {}))
    if head.name != "cls" and not hasattr(head.network.config, CONFIG_KEY):
        raise TrackerError("The model was not fine-tuned on problems, so none has influenced it. Use a winograd run.")
    tracer = Tracer(head, linear_layers(head.network, spec.top_layers))
    if not tracer.layers:
        raise TrackerError("The model's head has no linear layer of its own to take gradients in. Raise --top-layers.")
    top = min(training.size, spec.top or min(_MOST_BY_DEFAULT, math.ceil(_TOP_SHARE * training.size)))
    keep_freed_memory()

    finished = {row.query for row in context.committed(tables.influence_queries)}
    remaining = [query for query in queries if query.number not in finished]
    at_once = _queries_at_once(spec, tracer)
    print(f"Ranking {training.size:,} train examples for {len(remaining):,} queries, up to {at_once} at a time.")
    solve = (
        _lissa(spec, tracer, training)
        if spec.method == "lissa"
        else _ekfac(spec, tracer, training, checkpoint.identity)
    )
    for start in range(0, len(remaining), at_once):
        _rank_group(remaining[start : start + at_once], tracer, solve, training, top)
    context.add_metrics(str(spec.split), {"queries": len(queries)})
    context.add_metrics("train", {"examples": training.size, "top": top})
    _count_names(spec, training, queries, names)


def _training(spec: InfluenceSpec, context: RunContext) -> Training:
    trainer = context.trainer
    dataset = trainer.dataset if trainer else context.dataset
    if not (dataset and dataset.size("train")):
        raise TrackerError("The model has no train split to rank. Give the data that it learnt as --dataset.")
    learnt_from = min(dataset.size("train"), (trainer and trainer.params.get("limit")) or dataset.size("train"))
    if spec.limit and spec.limit < learnt_from:
        context.note(f"--limit ranks {spec.limit:,} of the {learnt_from:,} train examples.")
    return Training(context, dataset, min(learnt_from, spec.limit or learnt_from), learnt_from)


def _queries_at_once(spec: InfluenceSpec, tracer: Tracer) -> int:
    """A query's direction is as large as the layers themselves, and LiSSA holds two."""
    device = tracer.head.network.device
    room = torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else _CPU_BYTES_FOR_QUERIES
    each = sum(layer.weight.nbytes for layer in tracer.layers.values()) * (2 if spec.method == "lissa" else 1)
    return max(1, min(_MOST_QUERIES_AT_ONCE, room // each))


def _ekfac(spec: InfluenceSpec, tracer: Tracer, training: Training, model: str) -> Solver:
    context, size = training.context, min(training.size, spec.fit_examples or training.size)
    origin = [_CURVATURE_FORMAT, model, tracer.head.separator, training.dataset.sha256, size, list(tracer.layers)]
    digest = hashlib.sha256(json.dumps([*origin, transformers.__version__]).encode()).hexdigest()
    path = curvature_cache.path_of(context.settings.cache_folder, digest)

    @cache
    def curvature() -> ekfac.Curvature:
        kept = curvature_cache.load(path, tracer.head.network.device)
        context.record({"curvature": "reused" if kept else "fitted"})
        if kept:
            return kept
        tally = Tally(context, "fitting the curvature", 2 * size)
        fitted = ekfac.fit(lambda: (traced for _, traced in tracer.stream(training.problems(size), tally)))
        if not curvature_cache.save(path, fitted, int(context.settings.cache_gb * 1e9)):
            context.note("The cache has no room for the curvature, so a later run fits it again. See TRACKER_CACHE_GB.")
        return fitted

    def solve(queries: Sequence[Traced]) -> Directions:
        damping = (spec.damping or 0) * curvature().mean_eigenvalue
        if not damping > 0:
            raise TrackerError("The model is so sure of every train example that its curvature is 0. Train it less.")
        context.record({"absolute_damping": damping})
        return curvature().directions(queries, damping)

    return solve


def _lissa(spec: InfluenceSpec, tracer: Tracer, training: Training) -> Solver:
    assert spec.depth and spec.damping and spec.scale
    recursion = lissa.Recursion(spec.depth, spec.damping, spec.scale)
    # The recursion reads no more than this, however large train is.
    questions = [problem.question for problem in training.problems(recursion.depth * _LISSA_BATCH)]

    def loss_at(step: int) -> torch.Tensor:
        training.context.progress("LiSSA", step, recursion.depth)
        batch = [questions[each] for each in shuffled(len(questions), _LISSA_BATCH, spec.seed, step)]
        return functional.softplus(-tracer.head.margins(tracer.head.encode(batch))).mean()

    return lambda queries: lissa.directions(tracer.layers, queries, loss_at, recursion)


def _rank_group(queries: Sequence[Query], tracer: Tracer, solve: Solver, training: Training, top: int) -> None:
    context, encoded = training.context, tracer.head.encode([query.question for query in queries])
    if any(each.shortened for each in encoded):
        context.note("Some queries are longer than the model reads, so it read the text nearest the blank.")
    traced = [tracer.batch([each]) for each in encoded]
    scores = [float(each.margins.double().sigmoid()) for each in traced]
    directions = solve(traced)
    del traced
    tally = Tally(context, f"ranking train for queries {queries[0].number} to {queries[-1].number}", training.size)
    ranking = rank(tracer.stream(training.problems(), tally), directions, training.learnt_from, top)
    described = [
        (number, problem, question.first, question.second, question.text, score)
        for (number, problem, question), score in zip(queries, scores, strict=True)
    ]
    ranked = (
        (query.number, place, *found)
        for query, ids, values in zip(queries, *(each.T.tolist() for each in ranking), strict=True)
        for place, found in enumerate(zip(ids, values, strict=True), 1)
    )
    context.commit_chunk({tables.influence_queries: described, tables.stored_influences: ranked})


def _count_names(spec: InfluenceSpec, training: Training, queries: Sequence[Query], names: list[str]) -> None:
    context = training.context
    context.progress("counting names")
    tops = {
        query.number: [row.example_id for row in context.committed(tables.stored_influences, query=query.number)]
        for query in queries
    }
    counts = count_names(training.problems(), tops, set(names))
    rows = [(query, name, found[0][name], found[1][name]) for query, found in counts.items() for name in names]
    context.add_rows(tables.influence_name_counts, rows)
    imbalance = max(abs(counts[0].as_answer[name] - counts[0].as_distractor[name]) for name in names)
    context.add_metrics("train", {"largest_name_imbalance": imbalance})
    if not imbalance:
        context.note("In train each of these names is the answer as often as the distractor, so train has no skew.")
    pairs = [query.question[1:] for query in queries]
    skew = own_name_skew([counts[query.number] for query in queries], pairs, spec.seed)
    tested = {"own_name_excess": skew.observed - skew.expected, "own_name_p_value": skew.p_value}
    context.add_metrics(
        str(spec.split), {"own_name_net_count": skew.observed} | (tested if len(set(pairs)) > 1 else {})
    )
    metrics = {name: value for (_, name), value in context.metrics.items()}
    shown = TopNames(inputs.title(context), metrics, context.committed(tables.influence_queries), rows)
    context.add_file("influence_names.png", png(influence_figure(shown)))
