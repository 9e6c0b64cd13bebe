"""Showing runs: their progress while they go, and their records afterwards."""

import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import typer

from cli.output import Format, print_records
from tracker.errors import TrackerError
from tracker.runs.following import log_progress, outcomes
from tracker.runs.marks import explain_marks
from tracker.runs.queries import LISTED
from tracker.runs.watch import RunState
from tracker.storage.database import Database
from tracker.text import printable, say

_BARS = 8


def show_progress(updates: Iterator[list[RunState]], total: int) -> None:
    (_show_bars if sys.stderr.isatty() else log_progress)(updates, total)


def report(db: Database, run_ids: Sequence[int], form: Format, reused: Collection[int] | None = None) -> None:
    """Print runs with their notes and the causes of failures. Exits with 1 if any failed or was cancelled."""
    records, stopped = outcomes(db, run_ids)
    for cause in stopped:
        say(cause)
    if reused is not None:
        for record in records:
            record["reused"] = int(record["id"] in reused)
    print_runs(records, form, ("id", "status", "reused") if reused is not None else ("id", "status"), ())
    if stopped:
        raise typer.Exit(TrackerError.exit_status)


def print_runs(records: Sequence[dict[str, Any]], form: Format, first: Sequence[str], last: Sequence[str]) -> None:
    others = (*LISTED, *first, "marks")
    results = [*(name for name in dict.fromkeys(chain.from_iterable(records)) if name not in others), "marks"]
    columns = [*first, *(name for name in LISTED if name not in first), *results]
    if form is Format.table and (explained := explain_marks(record["marks"] for record in records)):
        say(explained)
    if "replaced_by" in last and any(record["replaced_by"] for record in records):
        say("A run with replaced_by is left out of summaries, tables and figures, since that newer run repeats it.")
    print_records(records, form, columns, [*first, "model", "dataset", "options", "seed", *results, *last])


def _show_bars(updates: Iterator[list[RunState]], total: int) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as progress:
        overall = progress.add_task("", total=total)
        bars: dict[tuple[int, str | None], TaskID] = {}
        for states in updates:
            running = {(state.id, state.phase): state for state in states if state.status == "running"}
            for key in bars.keys() - running.keys():
                progress.remove_task(bars.pop(key))
            for key, state in list(running.items())[:_BARS]:
                if key not in bars:
                    bars[key] = progress.add_task(printable(f"run {state.id}: {state.phase}"), total=state.total)
                progress.update(bars[key], completed=state.done or 0, total=state.total)
            done = total - len(states)
            progress.update(overall, completed=done, description=f"{done} of {total} runs done", refresh=True)
