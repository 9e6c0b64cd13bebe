"""The commands as methods, for notebooks and scripts. Records come back as pandas frames."""

import logging
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.analysis import papers
from tracker.analysis.summary import summarise
from tracker.datasets import catalogue, registry
from tracker.datasets.formats import predictions
from tracker.datasets.formats.reading import ReadOptions
from tracker.errors import TrackerError, UserError
from tracker.runs import dispatch, following, lifecycle, local, queries, selection
from tracker.runs.artifacts import export_artifact
from tracker.runs.deletion import delete_runs, drop_models
from tracker.runs.logs import read_log
from tracker.runs.queries import RunDetails
from tracker.runs.queues import Terms
from tracker.runs.study import read_study, with_their_data
from tracker.runs.submit import Job, submit
from tracker.settings import Settings
from tracker.storage.query import read_only_query
from tracker.text import show_remarks

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from tracker.analysis.paired.comparison import Comparison

Location = str | PathLike[str]
# Numbers, or ranges such as "4-9".
Runs = int | str | Iterable[int | str]
Names = str | Iterable[str]


@dataclass(frozen=True)
class Compared:
    """The four parts of `tracker compare`."""

    _found: "Comparison"

    @property
    def metrics(self) -> "DataFrame":
        return _frame(*self._found.part("metrics"))

    @property
    def parameters(self) -> "DataFrame":
        return _frame(*self._found.part("parameters"))

    @property
    def labels(self) -> "DataFrame":
        return _frame(*self._found.part("labels"))

    @property
    def examples(self) -> "DataFrame":
        return _frame(*self._found.part("examples"))

    def __repr__(self) -> str:
        return str(self.metrics.to_string())

    def _repr_html_(self) -> str:
        return str(self.metrics.to_html())


class Tracker:
    """A home, found as the command line finds it. Mistakes raise UserError, and failed runs TrackerError."""

    def __init__(self, home: Location | None = None) -> None:
        if not logging.getLogger("tracker").handlers:
            show_remarks()
        self._db = local.connect(Settings.from_environment(Path(home) if home else None))

    @property
    def home(self) -> Path:
        return self._db.settings.home.resolve()

    def add_data(
        self,
        name: str,
        task: Names,
        train: Location | Iterable[Location] = (),
        dev: Location | Iterable[Location] = (),
        test: Location | Iterable[Location] = (),
        **options: Any,
    ) -> list[str]:
        """`options` are those of `tracker data add`. Returns each data set as NAME@VERSION."""
        files = {
            split: list(map(Path, _several(given))) for split, given in (("train", train), ("dev", dev), ("test", test))
        }
        options |= {name: _several(options[name]) for name in ("positive", "where") if name in options}
        options |= {"sentences": Path(options["sentences"])} if options.get("sentences") else {}
        return registry.announce(registry.add_datasets(self._db, name, _several(task), files, ReadOptions(**options)))

    def pull_data(self, name: str) -> list[str]:
        return registry.announce(catalogue.pull(self._db, catalogue.entry_named(name)))

    def submit(
        self,
        kind: str,
        *,
        experiment: Names = (),
        wait: bool = True,
        force: bool = False,
        device: str = "auto",
        priority: int | None = None,
        time_limit: float | None = None,
        **options: Any,
    ) -> list[int]:
        """`options` are the kind's, with _ for -, and a list is a sweep. Returns the runs."""
        return self._submit(
            [Job(kind, _options(options), _several(experiment))], wait, force, Terms(device, priority, time_limit)
        )

    def submit_study(
        self,
        file: Location,
        *,
        experiment: Names = (),
        wait: bool = True,
        force: bool = False,
        device: str = "auto",
        priority: int | None = None,
        time_limit: float | None = None,
        **overrides: Any,
    ) -> list[int]:
        jobs = with_their_data(self._db, read_study(Path(file), _options(overrides)))
        named = [replace(job, experiments=_several(experiment) or job.experiments) for job in jobs]
        return self._submit(named, wait, force, Terms(device, priority, time_limit))

    def wait(self, runs: Runs = (), *, experiment: str | None = None) -> "DataFrame":
        run_ids = self._named(runs, experiment)
        following.follow(self._db, run_ids)
        return _frame(queries.LISTED, self._succeeded(run_ids))

    def cancel(self, runs: Runs = (), *, experiment: str | None = None) -> list[int]:
        cancelled = lifecycle.cancel(self._db, self._named(runs, experiment))
        dispatch.keep_going(self._db)
        return cancelled

    def retry(
        self,
        runs: Runs | None = None,
        *,
        experiment: str | None = None,
        wait: bool = True,
        priority: int | None = None,
        time_limit: float | None = None,
    ) -> list[int]:
        """By default, every failed run, or an experiment's."""
        chosen = queries.failed_runs(self._db, experiment) if runs is None else self._named(runs, experiment)
        retried = dispatch.retry(self._db, chosen, Terms(None, priority, time_limit))
        dispatch.announce(self._db, retried)
        if wait:
            self.wait(retried)
        return retried

    def delete(self, runs: Runs = (), *, experiment: str | None = None, with_dependents: bool = False) -> list[int]:
        return delete_runs(self._db, self._named(runs, experiment), with_dependents)

    def drop_models(self, runs: Runs = (), *, experiment: str | None = None) -> list[int]:
        """Delete runs' models and checkpoints, and keep their results."""
        return drop_models(self._db, self._named(runs, experiment))

    def runs(self, *, status: str | None = None, experiment: str | None = None) -> "DataFrame":
        return _frame(queries.LISTED, queries.list_runs(self._db, None, status, experiment))

    def show(self, run: int) -> RunDetails:
        return queries.shown_details(self._db, int(run))

    def logs(self, run: int) -> str:
        return "\n".join(text for _, text in read_log(self._db, *self._named(int(run))))

    def artifact(self, run: int, name: str, out: Location | None = None) -> Path:
        return export_artifact(self._db, int(run), name, None if out is None else Path(out))

    def sql(self, query: str) -> "DataFrame":
        import pandas as pd

        with read_only_query(self._db, query) as (columns, rows):
            return pd.DataFrame.from_records(list(rows), columns=columns, coerce_float=True)

    def summary(
        self, runs: Runs = (), *, experiment: str | None = None, split: Names = (), metric: Names = ()
    ) -> "DataFrame":
        run_ids = self._known(runs)
        found = summarise(self._db, experiment, _several(split), _several(metric), run_ids)
        selection.say_what_is_left_out(self._db, experiment, run_ids)
        return _frame(found.columns, found.records())

    def compare(self, a: Runs, b: Runs, *, split: str | None = None, metric: Names = ()) -> Compared:
        """Each side is a run, the runs of several seeds, or an experiment."""
        from tracker.analysis.paired.comparison import compare

        return Compared(compare(self._db, _several(a), _several(b), split, _several(metric)))

    def table(self, name: str, runs: Runs = (), *, experiment: str | None = None, **options: Any) -> "DataFrame":
        options |= {"against": self._known(options["against"])} if "against" in options else {}
        table = papers.make_table(self._db, name, experiment, self._known(runs), **options)
        header, *rows = table.as_numbers()
        frame = _frame(header, [dict(zip(header, row, strict=True)) for row in rows])
        frame.attrs["caption"] = table.caption
        return frame

    def figure(self, name: str, runs: Runs = (), *, experiment: str | None = None, **options: Any) -> "Figure":
        return _shown_in_notebooks(papers.make_figure(self._db, name, experiment, self._known(runs), **options))

    def grid(self, run: int, problem: str | None = None) -> "Figure":
        from tracker.analysis.winograd.drawing import grid_figure
        from tracker.analysis.winograd.studies import problem_grid

        return _shown_in_notebooks(grid_figure(problem_grid(self._db, int(run), problem)))

    def report(self, out: Location, runs: Runs = (), *, experiment: str | None = None) -> Path:
        from tracker.analysis.report.page import write_report

        write_report(self._db, Path(out), experiment, self._known(runs))
        return Path(out)

    def import_file(
        self,
        file: Location,
        *,
        model: str | None = None,
        dataset: str | None = None,
        seed: int = 0,
        experiment: Names = (),
        params: Mapping[str, str | float] | None = None,
        split: str = "test",
    ) -> int:
        from tracker.runs.imported import import_predictions

        run = import_predictions(self._db, Path(file), split, model, dataset, seed, _several(experiment), params)
        return int(self._succeeded([run.run_id])[0]["id"])

    def record(
        self,
        rows: "Iterable[Mapping[str, Any]] | DataFrame",
        *,
        model: str,
        dataset: str | None = None,
        seed: int = 0,
        experiment: Names = (),
        params: Mapping[str, str | float] | None = None,
        split: str = "test",
        metrics: Mapping[str, float] | None = None,
    ) -> int:
        """Like `import_file`, of a script's own predictions. `metrics` are stored beside those worked out here."""
        from tracker.runs.imported import Origin, record_predictions

        found = predictions.from_records(rows, split)
        command = shlex.join(sys.orig_argv).encode(errors="replace").decode()
        own = {(found.split, name): float(value) for name, value in (metrics or {}).items()}
        origin = Origin(model, command, model, dataset, int(seed), _several(experiment), params or {}, own)
        return int(self._succeeded([record_predictions(self._db, found, origin).run_id])[0]["id"])

    def _submit(self, jobs: Sequence[Job], wait: bool, force: bool, terms: Terms) -> list[int]:
        submitted = submit(self._db, jobs, force, terms)
        run_ids, started = [run.run_id for run in submitted], [run.run_id for run in submitted if run.started]
        following.set_going(self._db, run_ids, started, following.log_progress if wait else None)
        if wait:
            self._succeeded(run_ids)
        return run_ids

    def _succeeded(self, run_ids: Sequence[int]) -> list[dict[str, Any]]:
        records, stopped = following.outcomes(self._db, run_ids)
        if stopped:
            raise TrackerError("\n".join(stopped))
        return records

    def _named(self, runs: Runs, experiment: str | None = None) -> list[int]:
        names = _run_names(runs)
        return selection.named_runs(self._db, names, experiment) if names or experiment is not None else []

    def _known(self, runs: Runs) -> list[int]:
        return selection.runs_with_results(self._db, _run_names(runs))


def _run_names(runs: Runs) -> list[int | str]:
    given = _several(runs)
    if not all(isinstance(run, int) or (isinstance(run, str) and selection.is_run_list(run)) for run in given):
        raise UserError(f"A run is named by its number, not {runs!r}. For an experiment, give experiment=.")
    return given


def _several(given: Any) -> list[Any]:
    """One value or many, with NumPy's as Python's."""
    given = given.tolist() if hasattr(given, "tolist") else given
    some = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [fspath(each) if isinstance(each, PathLike) else getattr(each, "item", lambda e=each: e)() for each in some]


def _options(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    options = {name: _several(values) for name, values in given.items() if values is not None}
    for name in (name for name, values in options.items() if not values):
        raise UserError(f"{name} is an empty list, so there would be no run.")
    return options


def _frame(first_columns: Sequence[str], records: Iterable[Mapping[str, Any]]) -> "DataFrame":
    import pandas as pd

    records = list(records)
    return pd.DataFrame(
        records, columns=list(dict.fromkeys([*first_columns, *(key for each in records for key in each)]))
    )


def _shown_in_notebooks(figure: "Figure") -> "Figure":
    """Jupyter knows how to show a figure only once pyplot has drawn one."""
    from tracker.analysis.pictures import png

    figure._repr_png_ = lambda: png(figure)  # type: ignore[attr-defined]
    return figure
