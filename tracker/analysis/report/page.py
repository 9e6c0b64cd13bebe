"""Putting the page together, with every run's provenance at its end."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
import sqlalchemy as sa

import tracker
from tracker.analysis.groups import chosen_runs
from tracker.analysis.report.blocks import PALETTE
from tracker.analysis.report.sections import sections
from tracker.errors import UserError
from tracker.runs.artifacts import write_out
from tracker.runs.marks import explain_marks, marks_of
from tracker.runs.queries import listed_ids
from tracker.runs.selection import left_out
from tracker.schema.columns import one_of
from tracker.schema.datasets import datasets
from tracker.schema.runs import run_notes, run_params, run_provenance, runs
from tracker.storage.database import Database
from tracker.text import printable

MAX_RUNS = 10_000
_LONGEST_VALUE = 300


def write_report(db: Database, out: Path, experiment: str | None = None, run_ids: Sequence[int] = ()) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out must end in .html, but it is {out}.")
    found = db.rows(sa.select(runs).where(chosen_runs(db, experiment, run_ids)).order_by(runs.c.id).limit(MAX_RUNS + 1))
    if not found:
        raise UserError("There are no succeeded runs to report on. `tracker runs` lists the runs.")
    if len(found) > MAX_RUNS:
        raise UserError(f"A report takes at most {MAX_RUNS:,} runs. Choose some with --experiment.")
    # By number, so that a run that ends meanwhile is in no part of the page.
    numbers = [run.id for run in found]
    used = sa.select(datasets).where(datasets.c.id.in_({run.dataset_id for run in found})).order_by(datasets.c.id)
    marks = {run_id: ", ".join(phrases) for run_id, phrases in marks_of(db, numbers).items()}
    page = _template().render(
        title=experiment or "Results",
        written=datetime.now(UTC),
        version=tracker.__version__,
        sections=list(sections(db, one_of(runs.c.id, numbers))),
        runs=found,
        marks=marks,
        marked=listed_ids(list(marks)),
        marks_explained=explain_marks(marks.values()),
        facts=_facts(db, numbers),
        datasets=db.rows(used),
        left_out=list(left_out(db, experiment, run_ids)),
        palette=PALETTE,
        longest=_LONGEST_VALUE,
    )
    write_out(out, page.encode())


def _facts(db: Database, run_ids: Sequence[int]) -> dict[str, dict[int, dict[Any, str]]]:
    facts: dict[str, dict[int, dict[Any, str]]] = {}
    for table in (run_params, run_provenance, run_notes):
        facts[table.name] = defaultdict(dict)
        for run_id, name, value in db.plain_rows(
            table.select().where(one_of(table.c.run_id, run_ids)).order_by(*table.primary_key)
        ):
            facts[table.name][run_id][name] = value
    return facts


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        # A mark that reverses the direction of text would otherwise reorder what follows it on the page.
        finalize=lambda value: printable(value, keep="\n\t") if type(value) is str else value,
    )
    environment.filters["basename"] = lambda model: Path(model or "").name
    return environment.get_template("page.html")
