"""What `tracker compare` gives: side b less side a, for each metric."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.analysis.paired import measures
from tracker.analysis.paired.changes import EXAMPLE_COLUMNS, LABEL_COLUMNS, Changes
from tracker.analysis.paired.grouping import Groups
from tracker.analysis.paired.pairing import paired_pictures, paired_scores
from tracker.analysis.paired.remarks import Caveats, on_seeds
from tracker.analysis.paired.resampling import (
    Tally,
    Verdict,
    holm,
    mcnemar_p,
    of_two_runs,
    over_seeds,
)
from tracker.analysis.paired.sides import Side, chosen_sides, differing_parameters
from tracker.errors import UserError, suggest
from tracker.storage.database import Database

COLUMNS = ("metric", "a", "b", "difference", "low", "high", "p_value", "p_holm", "test", "split", "n", "groups")
SIDES = ("runs_a", "runs_b")
CAVEATS = ("marks_a", "marks_b", "layer_a", "layer_b")

log = logging.getLogger(__name__)


class Contrast:
    """One side against the baseline."""

    def __init__(self, db: Database, a: Side, b: Side, split: str | None) -> None:
        self.a, self.b, self._db = a, b, db
        runs = [*a.runs, *b.runs]
        self._of_seeds, self._caveats = len(runs) > 2, (Caveats(db, a), Caveats(db, b))
        self.changes: Changes | None = None
        if all(run.kind == "image-train" for run in runs):
            self.split, pictures, self.groups = paired_pictures(db, runs, split)
            self._tallies = iter([measures.means(pictures, self.groups.numbers)])
            return
        paired = paired_scores(db, runs, split)
        self.split, self.groups = paired.split, paired.groups
        self.changes = Changes(db, paired.scored[: len(a.runs)], paired.scored[len(a.runs) :])
        task = next((run.task for run in runs if run.task != "classification"), None)
        self._tallies = measures.tallies([each.outcomes for each in paired.scored], self.groups.numbers, task)

    @property
    def size(self) -> int:
        return len(self.groups.numbers)

    @property
    def sides(self) -> dict[str, str]:
        return dict(zip(SIDES, map(str, (self.a, self.b)), strict=True))

    @property
    def caveats(self) -> dict[str, str | None]:
        a, b = self._caveats
        return dict(zip(CAVEATS, (a.marks, b.marks, a.layer, b.layer), strict=True))

    def remarks(self) -> Iterator[str]:
        for caveats in self._caveats:
            yield from caveats.remarks(self.split)
        if not self.groups.allow_interval:
            yield f"No interval{'' if self._has_p_value else ' and no p-value'}: {self.groups.shortage()}"
        if self._has_p_value:
            yield from on_seeds(self.a, self.b)

    def parameters(self) -> list[dict[str, Any]]:
        return differing_parameters(self._db, self.a, self.b)

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        shared = {"split": self.split, "n": self.size, "groups": self.groups.count, **self.sides, **self.caveats}
        return [record | shared for tally in self._tallies for record in self._tested(tally)]

    @property
    def _has_p_value(self) -> bool:
        return self.groups.allow_interval if self._of_seeds else self.groups.allow_swapping

    def _tested(self, tally: Tally) -> Iterator[dict[str, Any]]:
        # Always the same draws, so that a comparison can be repeated.
        rng, size_a, groups = np.random.default_rng(0), len(self.a.runs), self.groups.effective
        resampled = tally.bootstrap(rng) if self.groups.allow_interval else {}
        p_values = tally.permutation_p(rng) if self._has_p_value and not self._of_seeds else {}
        for name, observed in tally.observed().items():
            if not self._has_p_value:
                test, verdict = "too few groups", Verdict()
            elif self._of_seeds:
                test, verdict = "seeds and examples", over_seeds(observed, resampled[name], size_a, groups)
            else:
                test, p_value = "permutation, normal limit" if tally.normal else "permutation", p_values[name]
                if name == "accuracy" and (exact := self._mcnemar_p()) is not None:
                    test, p_value = "McNemar", exact
                verdict = Verdict(p_value=p_value)
                if resampled:
                    verdict = of_two_runs(np.diff(resampled[name])[:, 0], p_value, groups)
                    test = test if verdict.p_value == p_value else "bootstrap"
            a, b = float(observed[:size_a].mean()), float(observed[size_a:].mean())
            yield {"metric": name, "a": a, "b": b, "difference": b - a, **verdict._asdict(), "test": test}

    def _mcnemar_p(self) -> float | None:
        assert self.changes
        return _exact_p(self.changes.a[0].outcomes.correct, self.changes.b[0].outcomes.correct, self.groups)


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
        corrected = iter(holm([record["p_value"] for record in records if record["p_value"] is not None]))
        records = [record | {"p_holm": None if record["p_value"] is None else next(corrected)} for record in records]
        return [{name: record[name] for name in (*COLUMNS, *SIDES, *CAVEATS)} for record in records]

    def part(self, name: str) -> tuple[tuple[str, ...], Iterable[dict[str, Any]]]:
        """Its columns and its records. Examples are read as they are asked for."""
        if name == "metrics":
            return (*COLUMNS, *SIDES, *CAVEATS), self.metrics()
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
    contrasts = [Contrast(db, baseline, side, split and split.lower()) for side in sides]
    for remark in dict.fromkeys(remark for contrast in contrasts for remark in contrast.remarks()):
        log.info("%s", remark)
    return Comparison(contrasts, names)


def accuracy_p(first: NDArray[np.bool_], second: NDArray[np.bool_], groups: Groups) -> float | None:
    """Test two runs' accuracy, given the rows that each has right. It is McNemar's test, a group at a time."""
    if not groups.allow_swapping:
        return None
    if (exact := _exact_p(first, second, groups)) is not None:
        return exact
    tally = measures.means([{"accuracy": right.astype(np.float64)} for right in (first, second)], groups.numbers)
    return tally.permutation_p(np.random.default_rng(0))["accuracy"]


def _exact_p(first: NDArray[np.bool_], second: NDArray[np.bool_], groups: Groups) -> float | None:
    """None if the runs differ on two rows of one group, since those are not independent."""
    return mcnemar_p(first, second) if groups.are_independent(first != second) else None
