"""The paper's table of accuracies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker.analysis.groups import chosen_runs, grouped
from tracker.analysis.summary import moments
from tracker.analysis.table import Listing
from tracker.errors import UserError
from tracker.jobs.winograd import SIGNIFICANCE
from tracker.runs.marks import marks_text, marks_where
from tracker.schema.results import metrics
from tracker.schema.runs import runs
from tracker.storage.database import Database


def accuracies(db: Database, experiment: str | None, run_ids: Sequence[int]) -> list[dict[str, Any]]:
    """A record for each setting and split with answers."""
    chosen = chosen_runs(db, experiment, run_ids) & (runs.c.kind == "winograd")
    groups, marks, records = grouped(db, chosen), marks_where(db, chosen), []
    for group in groups:
        samples: dict[tuple[str, str], list[float]] = {}
        for _, split, name, value in db.rows(sa.select(metrics).where(metrics.c.run_id.in_(group.run_ids))):
            samples.setdefault((split, name), []).append(value)
        for split in ("dev", "test"):
            if (split, "accuracy") in samples:
                overall, on_names = moments(samples[split, "accuracy"]), samples.get((split, "name_accuracy"))
                records.append(
                    {
                        "model": f"{Path(str(group.model)).name} {group.options}".rstrip(),
                        "dataset": group.dataset,
                        "split": split,
                        "accuracy": overall.mean,
                        "sd": overall.sd,
                        "name_accuracy": on_names and moments(on_names).mean,
                        "name_problems": on_names and int(samples[split, "name_problems"][0]),
                        "n": overall.n,
                        "at_chance": sum(p >= SIGNIFICANCE for p in samples[split, "p_value"]),
                        "marks": marks_text(marks, group.run_ids),
                    }
                )
    if not records:
        raise UserError("There is no succeeded winograd run with an accuracy among these. `tracker runs` lists them.")
    return records


def table(records: list[dict[str, Any]]) -> Listing:
    caption = "Accuracy as the mean of n seeds, of which at_chance cannot be told from 50% by a binomial test."
    return Listing(caption, records, dict.fromkeys(("accuracy", "sd", "name_accuracy"), "{:.1%}"))
