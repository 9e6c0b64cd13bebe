"""Joins mining to a run. The pool is streamed, and each stretch is committed with the pairs that it gave."""

import math
from collections import Counter
from itertools import chain, islice

import numpy as np
from scipy.special import expit

from tracker.analysis.entailment import measures
from tracker.analysis.entailment.measures import Scored
from tracker.datasets.records import SPLITS
from tracker.errors import TrackerError
from tracker.jobs.entailment import MiningSpec
from tracker.jobs.shards import is_in_shard
from tracker.runs.context import RunContext
from tracker.schema.entailment import MINING_COUNTS, mined_chunks, stored_mined_pairs
from workers.entailment import evidence
from workers.entailment.classifier import Classifier
from workers.entailment.job import load_trained, note_cuts
from workers.entailment.sieve import Sieve, mining_scorer
from workers.entailment.svm import Svm
from workers.job_tools import Tally
from workers.models.device import choose_precision

# A run's chunks are told by their numbers, so a change here needs a new version of the job.
_CHUNK_PAIRS = 10_000
_POOL = "pool"


def run(spec: MiningSpec, context: RunContext) -> None:
    assert spec.from_run and context.dataset
    dev, test = evidence.of_parent(context)
    threshold = _threshold(spec, context, dev)
    evidence.check_learnt(context, {"dev": dev})
    model = _scorer(context, threshold)
    splits = [spec.split] if spec.split else SPLITS
    total = sum(min(size, spec.limit or size) for size in map(context.dataset.size, splits))
    sizes = [min(_CHUNK_PAIRS, total - start) for start in range(0, total, _CHUNK_PAIRS)]
    finished = {row.chunk for row in context.committed(mined_chunks)}
    own = {number: size for number, size in enumerate(sizes) if is_in_shard(number, spec.shard)}
    done = sum(own[number] for number in finished)
    print(f"Scoring {sum(own.values()) - done:,} pairs; {done:,} were done before.")
    tally = Tally(context, "scoring pairs", sum(own.values()), done)

    pool = chain.from_iterable(map(context.examples, splits))
    for number, size in enumerate(sizes):
        examples = list(islice(pool, size))
        if number in own and number not in finished:
            counts: Counter[str] = Counter(pairs=size)
            scores = expit(model.margins_of(evidence.pairs_of(examples), counts, tally))
            accepted = [(examples[place].id, float(scores[place])) for place in np.flatnonzero(scores >= threshold)]
            counts["accepted"] = len(accepted)
            chunk = [number, *(counts[name] for name in MINING_COUNTS)]
            context.commit_chunk({stored_mined_pairs: accepted, mined_chunks: [chunk]})

    chunks = context.committed(mined_chunks)
    totals = {name: sum(getattr(row, name) for row in chunks) for name in MINING_COUNTS}
    context.add_metrics(_POOL, {name: totals[name] for name in ("pairs", "accepted")})
    note_cuts(context, _POOL, totals)
    _estimate_yield(spec, context, test, threshold, totals["accepted"])


def _scorer(context: RunContext, threshold: float) -> Sieve | Classifier | Svm:
    model = load_trained(context)
    if isinstance(model, Svm):
        return model
    scorer = mining_scorer(model, threshold, choose_precision("auto", model.network.device))
    if isinstance(scorer, Sieve):
        context.note("The pool is sifted in bfloat16, and pairs near the threshold or above are scored in float32.")
    return scorer


def _threshold(spec: MiningSpec, context: RunContext, dev: Scored) -> float:
    if not len(dev.labels):
        raise TrackerError(
            f"The model of run {spec.from_run} was trained on every labelled dev pair, or on its reverse, so none is "
            "left to set a threshold. Score other labelled pairs with `entailment --from-run`, and mine with that run."
        )
    threshold = measures.threshold_for_precision(dev, spec.precision_target)
    if threshold is None:
        most = math.floor(100 * measures.highest_supported_precision(dev))
        lower = f"Lower --precision-target to {most / 100}, label" if most else "Label"
        raise TrackerError(
            f"The dev split of run {spec.from_run} cannot support a precision of {spec.precision_target:.0%}: with "
            f"{measures.MINING_CONFIDENCE:.0%} confidence, its {len(dev.labels):,} pairs that train lacks support at "
            f"most {most}%. {lower} more dev pairs, or mine with a better run."
        )
    at = measures.at_threshold(dev, threshold)
    context.add_metrics("dev", {"threshold": threshold, "precision": at["precision"], "recall": at["recall"]})
    return threshold


def _estimate_yield(spec: MiningSpec, context: RunContext, test: Scored, threshold: float, accepted: int) -> None:
    if not (test.scores >= threshold).any():
        context.note(
            f"No labelled test pair of run {spec.from_run} is above the threshold, so its precision is unknown."
        )
        return
    at, (low, high) = measures.at_threshold(test, threshold), measures.precision_interval(test, threshold)
    shares = {"": at["precision"], "_low": low, "_high": high}
    context.add_metrics("test", {"recall": at["recall"]} | {f"precision{end}": share for end, share in shares.items()})
    context.add_metrics("test", {f"expected_true{end}": share * accepted for end, share in shares.items()})
    context.note(
        f"On test the threshold has a precision of {at['precision']:.1%} (95% interval {low:.1%} to {high:.1%}), so "
        f"about {at['precision'] * accepted:,.0f} of the {accepted:,} accepted pairs are true. "
        "That holds only for a pool like test."
    )
