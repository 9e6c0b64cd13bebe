"""The paper's table 4."""

from statistics import fmean
from typing import Any

from tracker.analysis.entailment.measures import SIGNIFICANCE
from tracker.analysis.entailment.results import Contender, Contenders
from tracker.analysis.paired.comparison import accuracy_p
from tracker.analysis.summary import moments
from tracker.analysis.table import Listing
from tracker.errors import UserError

MARKS = "*†‡§"
_MEASURES = ("recall", "precision", "f1", "average_precision", "recall_at_80_precision", "tuned_f1")


def entailment(contenders: Contenders) -> Listing:
    if len(contenders.against) > len(MARKS):
        raise UserError(f"A table has marks for {len(MARKS)} runs. Give --against fewer.")
    records = [_record(contenders, each) for each in contenders.best]
    caption = f"Means of n seeds; each row is the best of `tried` settings by dev {contenders.select}."
    for mark, other in zip(MARKS, contenders.against, strict=False):
        caption += f" {mark}: F is lower than that of run {other.runs[0].id} ({other.title}),"
        caption += " and accuracy differs at 5% by McNemar's test of one seed, in which a repeated pair is one draw."
    forms = dict.fromkeys((*_MEASURES, "f1_sd", "average_precision_sd"), "{:.2%}")
    forms |= {name: "{:.2g}" for name in records[0] if name.startswith("p_against")}
    return Listing(caption, records, forms, marks_column="run_marks")


def _record(contenders: Contenders, row: Contender) -> dict[str, Any]:
    record = {"model": row.model, "input_format": row.params.get("input_format")}
    record |= {"dataset": row.runs[0].dataset, "split": row.split}
    record |= {name: fmean(sample) if (sample := row.sample(name)) else None for name in _MEASURES}
    record |= {f"{name}_sd": moments(row.sample(name) or [0]).sd for name in ("f1", "average_precision")}
    tests = [_against(contenders, row, other) for other in contenders.against]
    record["marks"] = "".join(mark for mark, (worse, _) in zip(MARKS, tests, strict=False) if worse)
    record |= {f"p_against_{other.runs[0].id}": p for other, (_, p) in zip(contenders.against, tests, strict=True)}
    record |= {name: row.params.get(name) for name in ("lr", "epochs")}
    record |= {"tried": row.tried, "n": len(row.runs), "runs": ",".join(str(run.id) for run in row.runs)}
    return record | {"run_marks": row.marks}


def _against(contenders: Contenders, row: Contender, other: Contender) -> tuple[bool, float | None]:
    """Whether the row's run of the same seed, or else its first, is significantly worse; and the p-value."""
    place = next((place for place, run in enumerate(row.runs) if run.seed == other.runs[0].seed), 0)
    (ids, own), (other_ids, theirs) = (contenders.scores(run, row.split) for run in (row.runs[place], other.runs[0]))
    if ids != other_ids or row.runs[place].id == other.runs[0].id:
        return False, None
    p_value = accuracy_p(own.correct, theirs.correct, contenders.groups(ids))
    is_lower = row.sample("f1")[place] < other.sample("f1", row.split)[0]
    return is_lower and p_value is not None and p_value < SIGNIFICANCE, p_value
