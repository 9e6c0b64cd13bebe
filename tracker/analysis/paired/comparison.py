"""What `tracker compare` gives: side b less side a, for each metric."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tracker.analysis.paired import measures
from tracker.analysis.paired.changes import EXAMPLE_COLUMNS, LABEL_COLUMNS, Changes
from tracker.analysis.paired.pairing import paired_pictures, paired_scores
from tracker.analysis.paired.resampling import Tally, Verdict, holm, mcnemar_p, over_seeds, percentile_interval
from tracker.analysis.paired.sides import Side, chosen_sides, differing_parameters
from tracker.errors import UserError, suggest
from tracker.storage.database import Database

COLUMNS = ("metric", "a", "b", "difference", "low", "high", "p_value", "p_holm", "test", "split", "n", "groups")
SIDES = ("runs_a", "runs_b")


class Contrast:
    """One side against the baseline."""

    def __init__(self, db: Database, a: Side, b: Side, split: str | None) -> None:
        self.a, self.b, self._db = a, b, db
        runs = [*a.runs, *b.runs]
        self.changes: Changes | None = None
        if all(run.kind == "image-train" for run in runs):
            self.split, pictures = paired_pictures(db, runs, split)
            self._tallies = iter([measures.means(pictures)])
            self.size = self.groups = len(pictures[0]["mse"])
            return
        paired = paired_scores(db, runs, split)
        self.split, self.size, self.groups = paired.split, len(paired.groups), int(paired.groups.max()) + 1
        self.changes = Changes(db, paired.scored[: len(a.runs)], paired.scored[len(a.runs) :])
        task = next((run.task for run in runs if run.task != "classification"), None)
        self._tallies = measures.tallies([each.outcomes for each in paired.scored], paired.groups, task)

    @property
    def sides(self) -> dict[str, str]:
        return dict(zip(SIDES, map(str, (self.a, self.b)), strict=True))

    def parameters(self) -> list[dict[str, Any]]:
        return differing_parameters(self._db, self.a, self.b)

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        shared = {"split": self.split, "n": self.size, "groups": self.groups, **self.sides}
        return [record | shared for tally in self._tallies for record in self._tested(tally)]

    def _tested(self, tally: Tally) -> Iterator[dict[str, Any]]:
        # Always the same draws, so that a comparison can be repeated.
        chance, size_a = np.random.default_rng(0), len(self.a.runs)
        of_seeds = len(tally.sums) > 2
        resampled = tally.bootstrap(chance)
        p_values = {} if of_seeds else tally.permutation_p(chance)
        for name, observed in tally.observed().items():
            if of_seeds:
                test, verdict = "seeds and examples", over_seeds(observed, resampled[name], size_a, chance)
            else:
                test, p_value = "permutation, normal limit" if tally.normal else "permutation", p_values[name]
                if name == "accuracy" and self.changes and self.groups == self.size:
                    test = "McNemar"
                    p_value = mcnemar_p(self.changes.a[0].outcomes.correct, self.changes.b[0].outcomes.correct)
                verdict = Verdict(*percentile_interval(np.diff(resampled[name])[:, 0]), p_value)
            a, b = float(observed[:size_a].mean()), float(observed[size_a:].mean())
            tested = dict(zip(Verdict._fields, map(float, verdict), strict=True))
            yield {"metric": name, "a": a, "b": b, "difference": b - a, **tested, "test": test}


_PARTS: dict[str, tuple[tuple[str, ...], Callable[[Contrast], Iterable[dict[str, Any]]]]] = {
    "parameters": (("parameter", "a", "b"), Contrast.parameters),
    "labels": (LABEL_COLUMNS, lambda each: each.changes.labels() if each.changes else ()),
    "examples": (EXAMPLE_COLUMNS, lambda each: each.changes.examples() if each.changes else ()),
}


@dataclass(frozen=True)
class Comparison:
    contrasts: list[Contrast]
    # Only these metrics, if any are named.
    names: Sequence[str] = ()

    def metrics(self) -> list[dict[str, Any]]:
        """`p_holm` is corrected for all of these records."""
        records = [record for contrast in self.contrasts for record in contrast.metrics]
        known = {record["metric"] for record in records}
        for name in set(self.names) - known:
            raise UserError(f"These runs cannot be compared on '{name}'. {suggest(name, known)}")
        records = [record for record in records if record["metric"] in (self.names or known)]
        corrected = holm([record["p_value"] for record in records])
        return [
            {name: (record | {"p_holm": p_holm})[name] for name in (*COLUMNS, *SIDES)}
            for record, p_holm in zip(records, corrected, strict=True)
        ]

    def part(self, name: str) -> tuple[tuple[str, ...], Iterable[dict[str, Any]]]:
        """Its columns and its records. Examples are read as they are asked for."""
        if name == "metrics":
            return (*COLUMNS, *SIDES), self.metrics()
        columns, records_of = _PARTS[name]
        return (*columns, *SIDES), (record | each.sides for each in self.contrasts for record in records_of(each))


def compare(
    db: Database,
    a: Sequence[int | str],
    b: Sequence[int | str],
    split: str | None = None,
    names: Sequence[str] = (),
    one_by_one: bool = False,
) -> Comparison:
    """`one_by_one` compares each run of `b` by itself, where otherwise its seeds go together."""
    baseline, others = chosen_sides(db, a, b)
    sides = [Side([run]) for side in others for run in side.runs] if one_by_one else others
    return Comparison([Contrast(db, baseline, side, split and split.lower()) for side in sides], names)
