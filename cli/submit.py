"""`tracker submit`. A job kind's options, and their help, come from its spec."""

import inspect
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperGroup

from cli import completion
from cli.options import Detach, Experiments, Priority, TimeLimit
from cli.output import Format, FormatOption, command_group, print_records
from cli.waiting import report, show_progress
from tracker.errors import UserError
from tracker.jobs.registry import job_kinds, spec_class
from tracker.jobs.spec import option_name
from tracker.runs.estimates import duration_text
from tracker.runs.following import set_going
from tracker.runs.local import connect
from tracker.runs.queues import DEVICES, Terms
from tracker.runs.study import read_study, with_their_data
from tracker.runs.submit import Job, preview, submit
from tracker.storage.database import Database
from tracker.text import say


class Kinds(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(job_kinds())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if ctx.resilient_parsing and cmd_name not in job_kinds():
            return None
        job = spec_class(cmd_name)

        def command(**options: Any) -> None:
            submit_kind(cmd_name, **options)

        common = list(inspect.signature(submit_kind).parameters.values())[1:-1]
        parameters = [_parameter(name, field) for name, field in job.model_fields.items()] + common
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        single = command_group()
        collected = f" Those of {' and '.join(map(option_name, job.lists))} go into one run." if job.lists else ""
        single.command(cmd_name, help=job.__doc__, epilog=f"Repeat an option to sweep over its values.{collected}")(
            command
        )
        return typer.main.get_command(single)


app = command_group()
group = command_group(cls=Kinds, no_args_is_help=True)
app.add_typer(group, name="submit")

Device = Annotated[str, typer.Option(metavar="|".join(DEVICES), help="auto takes a GPU if any.")]
Force = Annotated[bool, typer.Option("--force", help="Run again even what has been run before.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what is new and what is reused, and queue nothing.")]
_COMPLETED: dict[str, Callable[..., list[str]]] = {
    "model": completion.presets,
    "dataset": completion.dataset_names,
    "from_run": completion.run_ids,
}
_PREVIEWED: tuple[str, ...] = ("job", "id", "status", "reused", "kind", "model", "dataset", "options", "seed")
_PREVIEWED += ("work", "disk_bytes", "seconds")


@group.callback(invoke_without_command=True)
def submit_study(
    context: typer.Context,
    file: Annotated[Path | None, typer.Option(help="A study file, or a bundled recipe such as edge-probing.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="Replace an option. Repeat to sweep.")
    ] = None,
    experiment: Annotated[list[str] | None, typer.Option(metavar="NAME", help="In place of the study's own.")] = None,
    device: Device = "auto",
    priority: Priority = None,
    time_limit: TimeLimit = None,
    detach: Detach = False,
    force: Force = False,
    dry_run: DryRun = False,
    form: FormatOption = Format.table,
) -> None:
    """Queue runs of a job, or a whole study, and wait for them."""
    if context.invoked_subcommand:
        has_terms = Terms(device, priority, time_limit) != Terms("auto")
        if any((file, overrides, experiment, detach, force, dry_run, has_terms, form is not Format.table)):
            raise UserError(f"Give either --file, or {context.invoked_subcommand} first and then its options.")
        return
    if file is None:
        raise UserError(f"Name a job kind ({', '.join(job_kinds())}), or a study with --file.")
    replacing: dict[str, list[str]] = {}
    for name, is_pair, value in (text.partition("=") for text in overrides or ()):
        if not is_pair:
            raise UserError(f"--set takes OPTION=VALUE, such as --set model=bert, not '{name}'.")
        replacing.setdefault(name, []).append(value)
    jobs, db = read_study(file, replacing), connect()
    jobs = [replace(job, experiments=experiment or job.experiments) for job in with_their_data(db, jobs)]
    _submit_and_wait(db, jobs, Terms(device, priority, time_limit), detach, force, dry_run, form)


def submit_kind(
    kind: str,
    *,
    experiment: Experiments = None,
    device: Device = "auto",
    priority: Priority = None,
    time_limit: TimeLimit = None,
    detach: Detach = False,
    force: Force = False,
    dry_run: DryRun = False,
    form: FormatOption = Format.table,
    **options: Any,
) -> None:
    given = {name: values for name, values in options.items() if values}
    _submit_and_wait(
        connect(),
        [Job(kind, given, experiment or ())],
        Terms(device, priority, time_limit),
        detach,
        force,
        dry_run,
        form,
    )


def _submit_and_wait(
    db: Database, jobs: list[Job], terms: Terms, detach: bool, force: bool, dry_run: bool, form: Format
) -> None:
    if dry_run:
        records = preview(db, jobs, force)
        new, done = (sum(record["status"] == status for record in records) for status in ("new", "succeeded"))
        say(f"{new} run(s) would be new, {done} reused, and {len(records) - new - done} resumed or waited for.")
        _say_totals([record for record in records if record["status"] != "succeeded"])
        print_records(records, form, _PREVIEWED, _PREVIEWED)
        return
    with _first_ctrl_c_only():
        submitted = submit(db, jobs, force, terms)
        run_ids, started = [run.run_id for run in submitted], [run.run_id for run in submitted if run.started]
        set_going(db, run_ids, started, None if detach else show_progress)
    report(db, run_ids, form, reused={run.run_id for run in submitted if run.reused})


def _say_totals(to_do: list[dict[str, Any]]) -> None:
    sizes, times = ([each[name] for each in to_do if each[name] is not None] for name in ("disk_bytes", "seconds"))
    if sizes:
        largest, total = max(sizes) / 1e6, sum(sizes) / 1e6
        say(f"Disk: up to about {largest:,.0f} MB for one run, and at the very most {total:,.0f} MB for all.")
    if times:
        say(f"Going by earlier runs, {len(times)} of the {len(to_do)} take about {duration_text(sum(times))} in all.")


@contextmanager
def _first_ctrl_c_only() -> Iterator[None]:
    """An impatient second Ctrl-C must not interrupt the cancelling."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, interrupt)
    yield
    signal.signal(signal.SIGINT, previous)


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """Values stay strings here: the spec is the one place that checks them."""
    option, description = option_name(name), field.description or ""
    annotation: Any
    if field.annotation in (bool, bool | None):
        annotation = Annotated[list[bool] | None, typer.Option(f"{option}/--no-{option[2:]}", help=description)]
    else:
        default = "" if field.is_required() or field.default is None else f"  [default: {field.default}]"
        choices = _metavar(field.annotation).split("|")
        info = typer.Option(
            option,
            metavar="|".join(choices),
            help=description + default,
            show_default=False,
            autocompletion=(lambda: choices) if len(choices) > 1 else _COMPLETED.get(name),
        )
        annotation = Annotated[list[str] | None, info]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _metavar(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "|".join(map(str, get_args(annotation)))
    if inner := get_args(annotation):
        return _metavar(inner[0])
    return {int: "N", float: "X"}.get(annotation, "TEXT")
