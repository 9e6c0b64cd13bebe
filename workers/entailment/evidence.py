"""The labelled pairs that a run may judge a model by, and the verdict on whether the model learnt."""

from collections.abc import Iterable, Mapping, Sequence

from tracker.analysis.entailment import measures
from tracker.analysis.entailment.measures import Scored
from tracker.datasets.records import Example
from tracker.methods.patterns import PatternPair
from tracker.runs.context import RunContext
from tracker.schema.results import metrics as stored_metrics
from workers.entailment.overlap import Overlap, overlaps

# By how much dev's share of pairs with one of train's main patterns may exceed test's.
_MOST_FAMILIARITY_GAP = 0.5


def pairs_of(examples: Iterable[Example]) -> list[PatternPair]:
    return [PatternPair.from_parts(example.parts) for example in examples]


def overlaps_with_train(context: RunContext, labelled: Mapping[str, Sequence[Example]]) -> dict[str, Overlap]:
    """Compare dev and test with the whole train split that the model was or will be trained on, and report on it."""
    dataset = context.trainer.dataset if context.trainer else context.dataset
    assert dataset
    train = (PatternPair(*example.parts[:2]) for example in context.examples_of(dataset, "train"))
    found = overlaps({name: pairs_of(examples) for name, examples in labelled.items()}, train)
    dev, test = found["dev"], found["test"]
    if seen := int(dev.seen.sum()):
        context.add_metrics("dev", {"pairs_in_train": seen})
        context.note(
            f"{seen:,} of the {len(dev.seen):,} labelled dev pairs, or their reverses, are in the model's train split, "
            "so they count in no metric and choose nothing."
        )
    familiar = dev.familiar[~dev.seen]
    if len(familiar) and len(test.familiar) and familiar.mean() - test.familiar.mean() > _MOST_FAMILIARITY_GAP:
        context.note(
            f"Dev is easier than test: {familiar.mean():.0%} of its pairs are about a pattern that is common in "
            f"train, against {test.familiar.mean():.0%}. So what dev chooses will do worse on test. To split by "
            "pattern, pull the data again, or add it with both files as --train; then train again."
        )
    return found


def clustered(scored: Scored, overlap: Overlap) -> Scored:
    return Scored(scored.labels, scored.scores, overlap.families, overlap.groups)


def of_parent(context: RunContext) -> tuple[Scored, Scored]:
    """Return the --from-run run's scores on the dev pairs that are new to its model, and on test."""
    parent = context.ancestors[0]
    assert parent.dataset
    rows = {name: [row for row in context.scores_of(parent.id, name) if row.label] for name in ("dev", "test")}
    examples = {
        name: [each for each in context.examples_of(parent.dataset, name, parent.params.get("limit")) if each.label]
        for name in rows
    }
    found = overlaps_with_train(context, examples)
    dev, test = (clustered(Scored.from_rows(rows[name]), found[name]) for name in rows)
    return dev.only(~found["dev"].seen), test


def check_learnt(context: RunContext, scored: Mapping[str, Scored]) -> None:
    """Store `at_chance`: the verdict of the first split that has both labels, or that of any run built on."""
    verdicts = []
    for name, found in scored.items():
        if found.labels.any() and not found.labels.all():
            p_value = measures.p_above_chance(found)
            context.add_metrics(name, {"p_value": p_value})
            verdicts.append(p_value >= measures.SIGNIFICANCE)
            if verdicts[0]:
                context.note(
                    f"The model is at chance: it does not rank {name}'s positives above its negatives "
                    f"(p = {p_value:.2f})."
                )
            break
    for ancestor in context.ancestors:
        # Every version of the job has stored the p-value, but not the verdict.
        for row in context.committed(stored_metrics, run_id=ancestor.id, name="p_value"):
            verdicts.append(row.value >= measures.SIGNIFICANCE)
            if verdicts[-1]:
                context.note(f"Run {ancestor.id} found the model at chance, so these results say little.")
    if verdicts:
        context.add_metrics("train", {"at_chance": int(any(verdicts))})
    else:
        context.note("Neither dev nor test has new pairs with both labels, so nothing shows whether the model learnt.")
