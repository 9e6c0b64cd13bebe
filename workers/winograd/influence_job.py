"""Joins influence to a run. Queries go in groups that fit in memory, and each group is committed when it is ranked."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import torch
import transformers

from tracker.analysis.pictures import png
from tracker.analysis.winograd.drawing import influence_figure
from tracker.analysis.winograd.rankings import TopNames
from tracker.datasets.registry import Dataset
from tracker.errors import TrackerError
from tracker.jobs.influence import MOST_KEPT_BY_DEFAULT, InfluenceSpec
from tracker.jobs.winograd import CONFIG_KEY
from tracker.runs.context import RunContext
from tracker.schema import winograd as tables
from workers.job_tools import Tally, trained_checkpoint
from workers.models.batching import Indices
from workers.models.kernels import keep_freed_memory
from workers.winograd import curvature_cache, ekfac, inputs, lissa
from workers.winograd.gradients import Directions, Traced, linear_layers
from workers.winograd.name_skew import count_names, own_name_skew
from workers.winograd.problems import Problem, problems_of
from workers.winograd.queries import Query, choose_queries
from workers.winograd.ranking import Passes, Tracer, rank

_TOP_SHARE = 0.08
_MOST_QUERIES_AT_ONCE = 128
_MOST_CPU_BYTES = 5 * 10**9
# Raise it when the meaning of a stored curvature changes.
_CURVATURE_FORMAT = 2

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
    with trained_checkpoint(context) as checkpoint:
        head = inputs.load_trained(context, checkpoint)
    if head.name != "cls" and not hasattr(head.network.config, CONFIG_KEY):
        raise TrackerError("The model was not fine-tuned on problems, so none has influenced it. Use a winograd run.")
    queries, names = choose_queries(spec, context, head.tokenizer)
    inputs.judge_untested(context, head, str(spec.split))
    tracer = Tracer(head, linear_layers(head.network, spec.top_layers))
    if not tracer.layers:
        raise TrackerError("The model's head has no linear layer of its own to take gradients in. Raise --top-layers.")
    top = min(training.size, spec.top or min(MOST_KEPT_BY_DEFAULT, math.ceil(_TOP_SHARE * training.size)))
    keep_freed_memory()

    finished = {row.query for row in context.committed(tables.influence_queries)}
    remaining = [query for query in queries if query.number not in finished]
    at_once, spare_bytes = _memory_plan(spec, tracer, len(remaining))
    print(f"Ranking {training.size:,} train examples for {len(remaining):,} queries, up to {at_once} at a time.")
    # Keeping the traces is worth the memory only where the fit reads the very examples that are ranked.
    is_fitted_on_all = training.size <= (spec.fit_examples or 0)
    passes = Passes(tracer, training.problems, training.size, spare_bytes if is_fitted_on_all else 0)
    solve = (
        _lissa(spec, tracer, training)
        if spec.method == "lissa"
        else _ekfac(spec, tracer, training, passes, checkpoint.identity)
    )
    for start in range(0, len(remaining), at_once):
        _rank_group(remaining[start : start + at_once], tracer, solve, training, passes, top)
    context.add_metrics(str(spec.split), {"queries": len(queries)})
    context.add_metrics("train", {"examples": training.size, "top": top})
    _count_names(spec, training, queries, names, top)


def _training(spec: InfluenceSpec, context: RunContext) -> Training:
    trainer = context.trainer
    dataset = trainer.dataset if trainer else context.dataset
    if not (dataset and dataset.size("train")):
        raise TrackerError("The model has no train split to rank. Give the data that it learnt as --dataset.")
    learnt_from = min(dataset.size("train"), (trainer and trainer.params.get("limit")) or dataset.size("train"))
    if spec.limit and spec.limit < learnt_from:
        context.note(f"--limit ranks {spec.limit:,} of the {learnt_from:,} train examples.")
    return Training(context, dataset, min(learnt_from, spec.limit or learnt_from), learnt_from)


def _memory_plan(spec: InfluenceSpec, tracer: Tracer, queries: int) -> tuple[int, int]:
    """Return how many queries go together, and the bytes that they leave for keeping traces.

    A query's direction is as large as the layers themselves, and LiSSA holds three.
    """
    device = tracer.head.network.device
    if device.type == "cuda":
        room = torch.cuda.mem_get_info(device)[0] // 3
    else:
        room = min(_MOST_CPU_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3)
    each = sum(layer.weight.nbytes for layer in tracer.layers.values()) * (3 if spec.method == "lissa" else 1)
    at_once = max(1, min(_MOST_QUERIES_AT_ONCE, room // each))
    return at_once, max(0, room - min(at_once, queries) * each)


def _ekfac(spec: InfluenceSpec, tracer: Tracer, training: Training, passes: Passes, model: str) -> Solver:
    context, size = training.context, min(training.size, spec.fit_examples or training.size)
    origin = [_CURVATURE_FORMAT, model, tracer.head.separator, training.dataset.sha256, size, list(tracer.layers)]
    digest = hashlib.sha256(json.dumps([*origin, transformers.__version__]).encode()).hexdigest()
    path = curvature_cache.path_of(context.settings.cache_folder, digest)

    @cache
    def fitted() -> tuple[ekfac.Curvature, bool]:
        """With whether the traces that `passes` keeps are now in its eigenbasis."""
        cached = curvature_cache.load(path, tracer.head.network.device)
        context.record({"curvature": "reused" if cached else "fitted"})
        if cached:
            return cached, False
        tally = Tally(context, "fitting the curvature", 2 * size)
        sample = passes if size == training.size else Passes(tracer, lambda: training.problems(size), size, 0)
        curvature = ekfac.fit(lambda: (traced for _, traced in sample.stream(tally)), sample.are_kept)
        if not curvature_cache.save(path, curvature, int(context.settings.cache_gb * 1e9)):
            context.note("The cache has no room for the curvature, so a later run fits it again. See TRACKER_CACHE_GB.")
        return curvature, sample.are_kept

    def solve(queries: Sequence[Traced]) -> Directions:
        curvature, for_rotated = fitted()
        damping = (spec.damping or 0) * curvature.mean_eigenvalue
        _check_curvature(damping)
        context.record({"absolute_damping": damping})
        return curvature.directions(queries, damping, for_rotated)

    return solve


def _lissa(spec: InfluenceSpec, tracer: Tracer, training: Training) -> Solver:
    assert spec.depth and spec.damping
    context, depth, damping = training.context, spec.depth, spec.damping
    # The recursion reads no more than this, however large train is.
    encoded = tracer.head.encode([problem.question for problem in training.problems(depth * lissa.BATCH)])
    traces, tally = torch.empty(len(encoded), dtype=torch.float64), Tally(context, "scaling LiSSA", len(encoded))
    for places, traced in tracer.batches(encoded):
        traces[places] = lissa.traces(traced).cpu()
        tally(len(places))
    _check_curvature(float(traces.mean()))
    recursion = lissa.Recursion(depth, damping, spec.scale or float(traces.mean()))
    context.record({"scale": recursion.scale, "absolute_damping": damping * recursion.scale})

    def traced_at(places: Indices) -> Iterator[Traced]:
        return (traced for _, traced in tracer.batches([encoded[place] for place in places]))

    return lambda queries: lissa.directions(
        queries, traces, traced_at, recursion, spec.seed, Tally(context, "LiSSA", depth)
    )


def _check_curvature(size: float) -> None:
    if not size > 0:
        raise TrackerError("The model is so sure of every train example that its curvature is 0. Train it less.")


def _rank_group(
    queries: Sequence[Query], tracer: Tracer, solve: Solver, training: Training, passes: Passes, top: int
) -> None:
    context, encoded = training.context, tracer.head.encode([query.question for query in queries])
    if any(each.shortened for each in encoded):
        context.note("Some queries are longer than the model reads, so it read the text nearest the blank.")
    places, traced = zip(*tracer.batches(encoded), strict=True)
    queries = [queries[place] for some in places for place in some]
    scores = torch.cat([batch.margins for batch in traced]).double().sigmoid().tolist()
    directions = solve(traced)
    del traced
    numbers = [query.number for query in queries]
    tally = Tally(context, f"ranking train for queries {min(numbers)} to {max(numbers)}", training.size)
    ranking = rank(passes.stream(tally), directions, training.learnt_from, top)
    described = [
        (number, problem, question.first, question.second, question.text, score)
        for (number, problem, question), score in zip(queries, scores, strict=True)
    ]
    ranked = (
        (query.number, *found)
        for query, ids, values in zip(queries, ranking.example_ids.T, ranking.influences.T, strict=True)
        for found in zip(ranking.ranks, ids.tolist(), values.tolist(), strict=True)
    )
    context.commit_chunk({tables.influence_queries: described, tables.stored_influences: ranked})


def _count_names(spec: InfluenceSpec, training: Training, queries: Sequence[Query], names: list[str], top: int) -> None:
    context = training.context
    context.progress("counting names")
    tops = {
        query.number: [row.example_id for row in context.committed(tables.stored_influences, query=query.number)[:top]]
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
