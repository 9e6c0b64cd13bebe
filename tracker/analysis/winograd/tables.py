"""Tables of perturb and influence runs."""

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tracker.analysis.table import Cell, Grid, Listing
from tracker.analysis.winograd.effects import Floats, NameResults
from tracker.analysis.winograd.rankings import ALL_OF_TRAIN, TopNames
from tracker.analysis.winograd.studies import ZERO_SHOT, only_study
from tracker.errors import UserError
from tracker.jobs.perturb import SENSITIVE
from tracker.schema.winograd import ROLES

_EACH_END = 10
_LEAST_NAMES_TO_RANK = 3
_SHARES = ("insensitive_share", "flip_rate", "same_group_flip_rate", "mixed_flip_rate")
_MEANS = ("mean_abs_score_diff", "mean_abs_change")

Studies = dict[str, NameResults]


def sensitivity(studies: Studies) -> Listing:
    columns = ("problems", "estimated_problems", "gendered_problems", *_MEANS, *_SHARES)
    summaries = {title: results.summary() for title, results in studies.items()}
    records = [{"model": title, **{name: found.get(name) for name in columns}} for title, found in summaries.items()]
    caption = f"Means over problems. A problem is insensitive if |score_diff| < {SENSITIVE}."
    if not all(results.exact for results in studies.values()):
        caption += " Where estimated_problems is not 0, the figures are estimates."
    return Listing(caption, records, dict.fromkeys(_SHARES, "{:.1%}") | dict.fromkeys(_MEANS, "{:.3f}"))


def sensitive_problems(studies: Studies) -> Listing:
    title, results = only_study(studies)
    ranked = list(enumerate(results.most_sensitive(), 1))
    columns = ("problem", "score_diff", "exact", "original_score", "flip_rate", "gendered", "correct_name", "text")
    records = [
        {"rank": place, **{name: getattr(row, name) for name in columns}}
        for place, row in ranked[:_EACH_END] + ranked[_EACH_END:][-_EACH_END:]
    ]
    caption = f"{title}: the most and least sensitive problems. {results.caveat}".rstrip()
    return Listing(caption, records, {"score_diff": "{:+.4f}", "original_score": "{:.3f}", "flip_rate": "{:.1%}"})


def name_effects(studies: Studies) -> Grid:
    title, results = only_study(studies)

    def show(cell: Cell) -> str:
        interval = "" if cell["low"] is None else f" ({cell['low']:+.3f}, {cell['high']:+.3f})"
        return "" if cell["effect"] is None else f"{cell['effect']:+.3f}{interval}"

    caption = f"{title}: mean score in a role less the grid's mean, with 95% intervals over problems. {results.caveat}"
    grid = Grid(caption.rstrip(), "name", "role", ("effect", "low", "high"), show)
    pooled = {role: np.column_stack(results.pooled(role)) for role in ROLES}
    for place in np.argsort(-pooled["as_correct"][:, 0], kind="stable"):
        for role, values in pooled.items():
            cell = dict(zip(grid.numbers, map(_or_none, values[place]), strict=True))
            grid.cells[results.names[place].name, role] = cell | {"exact": int(results.exact)}
    return grid


class _Series(NamedTuple):
    title: str
    results: NameResults
    less_neutral: bool = False

    def values(self, role: str, problems: set[str], names: list[str]) -> Floats:
        means = self.results.pooled(role + "_less_neutral" * self.less_neutral, problems)[0]
        places = {row.name: row.name_id for row in self.results.names}
        return means[[places[name] for name in names]]


def name_agreement(studies: Studies) -> Listing:
    """Each pair of runs is compared on the problems and names that both have."""
    series = [_Series(title, results) for title, results in studies.items()]
    series += [_Series(f"{title} less neutral", results, True) for title, results, _ in series if ZERO_SHOT in title]
    records = [_agreement(a, b) for a, b in combinations(series, 2) if a.results is not b.results]
    records += [record for each in series if (record := _against_pieces(each))]
    if not records:
        raise UserError("This compares two or more perturb runs, and there is only one among these.")
    caption = "Spearman correlations of name effects, on shared problems. Where exact is 0, sampling noise lowers them."
    return Listing(caption, records, dict.fromkeys(ROLES, "{:+.2f}"))


def _against_pieces(series: _Series) -> dict[str, Any] | None:
    """A name's count of pieces is its mean over the mentions that it fills in the role."""
    results = series.results
    # Runs of the first version did not count them at the start of a sentence.
    counted = results.names[0].pieces_at_start is not None
    after_space = np.array([row.pieces for row in results.names])
    at_start = np.array([row.pieces_at_start for row in results.names]) if counted else after_space
    if not (np.ptp(after_space) or np.ptp(at_start)):
        return None
    problems, names = {row.problem for row in results.problems}, [row.name for row in results.names]
    found = {}
    for role in ROLES[:1] if series.less_neutral else ROLES:
        pieces = after_space + results.share_without_space(role) * (at_start - after_space)
        found[role] = _spearman(series.values(role, problems, names), pieces)
    shared = {"problems": len(problems), "names": len(names), "exact": int(results.exact)}
    return {
        "a": series.title,
        "b": "pieces" if counted else "pieces mid-sentence",
        **dict.fromkeys(ROLES),
        **found,
        **shared,
    }


def _agreement(a: _Series, b: _Series) -> dict[str, Any]:
    in_a, in_b = ({(row.problem, row.text): row.exact for row in each.results.problems} for each in (a, b))
    problems = {key for key, _ in in_a.keys() & in_b.keys()}
    names = sorted({row.name for row in a.results.names} & {row.name for row in b.results.names})
    roles = ROLES[:1] if a.less_neutral or b.less_neutral else ROLES
    found = {
        role: _spearman(a.values(role, problems, names), b.values(role, problems, names))
        for role in (roles if problems else ())
    }
    exact = int(all(in_a[key] and in_b[key] for key in in_a.keys() & in_b.keys()))
    shared = {"problems": len(problems), "names": len(names), "exact": exact}
    return {"a": a.title, "b": b.title, **dict.fromkeys(ROLES), **found, **shared}


def _spearman(first: Floats, second: Floats) -> float | None:
    from scipy.stats import spearmanr

    if len(first) < _LEAST_NAMES_TO_RANK or not (np.ptp(first) and np.ptp(second)):
        return None
    return _or_none(spearmanr(first, second).statistic)


def influence(found: TopNames) -> Listing:
    records = []
    for query in found.queries:
        record = {name: getattr(query, name) for name in ("query", "problem", "correct_name", "wrong_name", "score")}
        for role in ("correct", "wrong"):
            counts = found.counts[query.query, record[f"{role}_name"]]
            record[f"{role}_as_answer"], record[f"{role}_as_distractor"] = counts
        records.append(record)
    caption = f"{found.title}: each query's names among its top {found.metrics['top']:,.0f} examples. {found.verdict}"
    return Listing(caption, records, {"score": "{:.3f}"})


def train_names(found: TopNames) -> Listing:
    counts = {name: found.counts[ALL_OF_TRAIN, name] for name in found.names}
    records: list[dict[str, Any]] = [
        {"name": name, "as_answer": answers, "as_distractor": others, "net": answers - others}
        for name, (answers, others) in counts.items()
    ]
    caption = f"{found.title}: each name as an option in all {found.metrics['examples']:,.0f} train examples."
    return Listing(caption, sorted(records, key=lambda record: -record["net"]))


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
