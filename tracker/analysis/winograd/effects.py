"""A perturb run's stored rows, and what they show over problems."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, stdtrit

from tracker.datasets.records import CORRECT_SLOT, WRONG_SLOT
from tracker.jobs.perturb import SENSITIVE
from tracker.runs.marks import explain_marks

Floats = NDArray[np.float64]
_STORED_EFFECTS = ("as_correct", "as_wrong", "as_correct_less_neutral")


@dataclass
class NameResults:
    """Rows of stored_names, stored_problems and stored_problem_effects. Shards' problems may follow one another."""

    names: Sequence[Any]
    problems: Sequence[Any]
    # A row for each problem and name, in that order.
    effect_rows: Sequence[Any]

    @property
    def exact(self) -> bool:
        return all(row.exact for row in self.problems)

    @property
    def caveat(self) -> str:
        estimated = sum(not row.exact for row in self.problems)
        return f"{estimated:,} of {len(self.problems):,} problems are estimated from a sample of pairs." * bool(
            estimated
        )

    def most_sensitive(self) -> list[Any]:
        return sorted(self.problems, key=lambda row: -abs(row.score_diff))

    def summary(self) -> dict[str, float]:
        rows = self.problems
        figures = {
            "problems": len(rows),
            "estimated_problems": sum(not row.exact for row in rows),
            "gendered_problems": sum(row.gendered for row in rows),
            "names": len(self.names),
            "pairs": sum(row.pairs for row in rows),
            "original_accuracy": fmean(row.original_score > 0.5 for row in rows),
            "insensitive_share": fmean(abs(row.score_diff) < SENSITIVE for row in rows),
            "mean_abs_score_diff": fmean(abs(row.score_diff) for row in rows),
        }
        for name in ("mean_abs_change", "flip_rate", "same_group_flip_rate", "mixed_flip_rate"):
            if known := [value for row in rows if (value := getattr(row, name)) is not None]:
                figures[name] = fmean(known)
        return figures

    def by_problem(self, role: str) -> Floats:
        """As (problem, name). NaN where a name never takes the role."""
        if role in _STORED_EFFECTS:
            return self._effects[:, :, _STORED_EFFECTS.index(role)]
        is_correct = np.array([[bool(row.correct_is_first) == (role == "as_first")] for row in self.problems])
        return np.where(is_correct, self.by_problem("as_correct"), self.by_problem("as_wrong"))

    def share_without_space(self, role: str) -> float:
        """Of the role's mentions, those with no space before them, as at the start. Every problem weighs the same."""
        shares = []
        for row in self.problems:
            is_correct = role == "as_correct" or role == ("as_first" if row.correct_is_first else "as_second")
            *befores, _ = row.template.split(CORRECT_SLOT if is_correct else WRONG_SLOT)
            shares.append(fmean(not before[-1:].isspace() for before in befores))
        return fmean(shares)

    def pooled(self, role: str, only: Collection[str] | None = None) -> tuple[Floats, Floats, Floats]:
        """Each name's mean over problems, or over those named, and its 95% interval. Twins count as one draw."""
        kept = [only is None or row.problem in only for row in self.problems]
        effects = self.by_problem(role)[kept]
        families = np.unique(np.array([row.twins for row in self.problems])[kept], return_inverse=True)[1]
        count, known = families.max() + 1, (~np.isnan(effects)).sum(0)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.nansum(effects, 0) / known
            sums = np.zeros((count, len(self.names)))
            np.add.at(sums, families, np.nan_to_num(effects - means))
            half = stdtrit(count - 1, 0.975) * np.sqrt((sums**2).sum(0) * count / (count - 1)) / known
        return means, means - half, means + half

    @cached_property
    def _effects(self) -> Floats:
        values = np.array([row[-len(_STORED_EFFECTS) :] for row in self.effect_rows], np.float64)
        return values.reshape(len(self.problems), len(self.names), -1)


@dataclass
class ProblemGrid:
    """A row of stored_problems, with its run's stored_names and its own stored_pair_margins."""

    problem: Any
    names: Sequence[Any]
    pairs: Sequence[Any]
    marks: str = ""

    @cached_property
    def order(self) -> list[Any]:
        """The pool, with each group's names together."""
        return sorted(self.names, key=lambda row: row.name_group or "")

    @cached_property
    def scores(self) -> Floats:
        """The correct name on rows and the wrong one on columns, both in `order`. NaN where no pair was scored."""
        correct, wrong, margins = self._columns
        scores = np.full((len(self.names), len(self.names)), np.nan)
        scores[correct, wrong] = expit(margins)
        places = [row.name_id for row in self.order]
        return scores.take(places, 0).take(places, 1)

    @cached_property
    def reach(self) -> float:
        """How far from a half a colour scale has to go. No further, so that weak stripes show too."""
        return max(0.01, float(np.nanmax(abs(self.scores - 0.5))))

    def records(self) -> Iterator[tuple[Any, ...]]:
        """The problem, both names, the margin, the score, and whether the grid is whole."""
        correct, wrong, margins = self._columns
        for first, second, *found in zip(correct, wrong, margins.tolist(), expit(margins).tolist(), strict=True):
            yield self.problem.problem, self.names[first].name, self.names[second].name, *found, self.problem.exact

    @property
    def _columns(self) -> tuple[Sequence[int], Sequence[int], Floats]:
        *_, correct, wrong, margins = zip(*self.pairs, strict=True)
        # PostgreSQL gives a float32 as its shortest decimal.
        return correct, wrong, np.array(margins, np.float32).astype(np.float64)

    @property
    def caption(self) -> str:
        row = self.problem
        interval = f"(95% interval {row.low:+.3f} to {row.high:+.3f})"
        found = f"is {row.score_diff:+.3f}" if row.exact else f"is estimated at {row.score_diff:+.3f} {interval}"
        return (
            f"{explain_marks([self.marks])} {row.correct_name} is correct, with a score of {row.original_score:.3f}. "
            f"Over {row.pairs:,} {'other' if row.exact else 'sampled'} pairs, score_diff {found}."
        ).lstrip()
