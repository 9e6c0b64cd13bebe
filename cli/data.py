"""`tracker data`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from cli import completion
from cli.output import Format, FormatOption, command_group, print_json, print_records, print_rows
from tracker.datasets import catalogue, registry
from tracker.datasets.formats import READERS
from tracker.datasets.formats.reading import ReadOptions
from tracker.datasets.records import SPLITS
from tracker.datasets.registry import Dataset
from tracker.datasets.tasks import TASKS
from tracker.errors import UserError
from tracker.runs.local import connect
from tracker.text import say

app = command_group()
data = command_group(help="Register and inspect data sets.", no_args_is_help=True)
app.add_typer(data, name="data")

Files = Annotated[
    list[Path] | None, typer.Option(metavar="PATH", help="A file, or a folder of files. Can be repeated.")
]
_COLUMNS = ("name", "version", "task", *SPLITS, "targets", "labels", "synthetic", "licence", "citation", "sha256")
_BRIEF = ("name", "version", "task", *SPLITS, "targets", "labels", "licence")
_LABELS_SHOWN = 50


@data.command()
def add(
    name: str,
    task: Annotated[
        list[str],
        typer.Option(
            "--task",
            metavar="TASK",
            help=f"{', '.join(TASKS)}. Several register NAME/TASK.",
            autocompletion=lambda: list(TASKS),
        ),
    ],
    train: Files = None,
    dev: Files = None,
    test: Files = None,
    reader: Annotated[str | None, typer.Option(help=f"{', '.join(READERS)}. By default, told from the file.")] = None,
    upos: Annotated[bool, typer.Option("--upos", help="CoNLL-U: label with universal tags, not XPOS.")] = False,
    tag_column: Annotated[int | None, typer.Option(min=2, help="BIO: which column has the tags, from 1.")] = None,
    sentences: Annotated[
        Path | None, typer.Option(help="SPR2, OntoGUM: the folder of the UD files or trees. By default, nearby.")
    ] = None,
    premise_first: Annotated[
        bool, typer.Option("--premise-first", help="Levy/Holt's layout: the premise is first, not the hypothesis.")
    ] = False,
    positive: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="A label that means entailment; all others then do not. Can be repeated."),
    ] = None,
    caption: Annotated[
        str | None, typer.Option(metavar="TEMPLATE", help='Pictures: make captions of columns, as "{colour} {object}".')
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Pictures: only such rows. Can be repeated.")
    ] = None,
    colour_column: Annotated[str | None, typer.Option(help="Pictures: the column that holds the colour.")] = None,
    object_column: Annotated[str | None, typer.Option(help="Pictures: the column that holds the object.")] = None,
    form: FormatOption = Format.table,
) -> None:
    """Import your own files, whole or not at all. Changed files under an old name make a new version."""
    files = {"train": train or [], "dev": dev or [], "test": test or []}
    options = ReadOptions(
        reader,
        upos,
        tag_column,
        sentences,
        premise_first,
        positive or (),
        caption,
        where or (),
        colour_column,
        object_column,
    )
    _report(registry.add_datasets(connect(), name, task, files, options), form)


@data.command()
def pull(
    name: Annotated[
        str | None,
        typer.Argument(help="Leave it out to list the catalogue.", autocompletion=lambda: list(catalogue.entries())),
    ] = None,
    form: FormatOption = Format.table,
) -> None:
    """Download a public corpus, check it against its pinned sha256, and register it."""
    if name is None:
        listed = [
            {**vars(entry), **entry.credit, "tasks": ", ".join(entry.tasks)} for entry in catalogue.entries().values()
        ]
        brief = ("name", "tasks", "licence", "description")
        print_records(listed, form, (*brief, "citation", "source"), brief)
        return
    entry = catalogue.entry_named(name)
    added = catalogue.pull(connect(), entry)
    if added:
        say(f"Licence: {entry.licence}. Cite: {entry.citation}")
    else:
        say(f"{name} is ready. It is an input of jobs, not a data set.")
    if added or form is not Format.table:
        _report(added, form)


@data.command()
def sample(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    seed: Annotated[int, typer.Option(help="Chooses which colours each vehicle has.")] = 0,
) -> None:
    """Draw a sample of vehicles in colours, with tables of English and Japanese captions for `data add`."""
    from tracker.datasets.samples.vehicles import write_sample

    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UserError(f"{folder} is not empty. Give a new folder.")
        say(f"Wrote {' and '.join(map(str, write_sample(folder, seed).values()))}, with their pictures.")
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Give another folder.") from error


@data.command("list")
def list_datasets(form: FormatOption = Format.table) -> None:
    """List every version of every registered data set."""
    found = registry.all_versions(connect())
    if not found:
        say("No data set is registered. `tracker data pull` lists the public ones; `tracker data add` takes your own.")
    print_records([_record(dataset) for dataset in found], form, _COLUMNS, _BRIEF)


@data.command()
def show(
    name: Annotated[str, typer.Argument(help="NAME or NAME@VERSION.", autocompletion=completion.dataset_names)],
    input_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="Entailment: show only examples, as a model reads them.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="With --input-format: also this model's tokens and segments.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many examples to show.")] = 3,
    form: FormatOption = Format.table,
) -> None:
    """Show a data set's sizes, labels, origin and a few examples."""
    db = connect()
    found = catalogue.find_datasets(db, name)
    if input_format or model:
        from cli.input_preview import show_inputs

        show_inputs(db, found[0], input_format or "pattern", model, limit, form)
        return
    shown: list[dict[str, Any]] = [
        _record(dataset)
        | {name: dataset.details.get(name) for name in ("source", "files", "notes")}
        | {"label_counts": dict(registry.label_counts(db, dataset).most_common())}
        for dataset in found
    ]
    if form is Format.json:
        print_json(shown)
        return
    rows: list[tuple[str, Any]] = []
    for dataset, record in zip(found, shown, strict=True):
        rows += [(field, record[field]) for field in (*_COLUMNS, "source") if record[field] is not None]
        rows += [("file", "{file} ({split}, read as {reader})".format(**file)) for file in record["files"]]
        rows += [("note", note) for note in record["notes"]]
        rows += [(f"label {label}", count) for label, count in record["label_counts"].items()][:_LABELS_SHOWN]
        for example in registry.load_examples(db, dataset, next(iter(dataset.details["splits"])), limit):
            rows.append((f"example {example.key}", example.text))
            if example.parts:
                beside_text = example.parts[2:] if dataset.task == "entailment" else example.parts[:2]
                answer = f": {example.label or 'no answer'}" if TASKS[dataset.task].has_labels else ""
                rows.append(("", f"  {' / '.join(filter(None, beside_text))}{answer}"))
            for spans, labels in example.targets[:3]:
                rows.append(("", f"  {' '.join(f'[{example.text[a:b]}]' for a, b in spans)}: {', '.join(labels)}"))
    print_rows(("field", "value"), [(field, str(value)) for field, value in rows], form)


def _record(dataset: Dataset) -> dict[str, Any]:
    return {
        **{name: getattr(dataset, name) for name in ("name", "version", "task", "synthetic", "sha256")},
        **{split: dataset.size(split) for split in SPLITS},
        **{name: dataset.details.get(name) for name in ("labels", "licence", "citation")},
        "targets": sum(dataset.size(split, "targets") for split in SPLITS),
    }


def _report(added: Sequence[tuple[Dataset, bool]], form: Format) -> None:
    registry.announce(added)
    print_records([_record(dataset) for dataset, _ in added], form, _COLUMNS, _BRIEF)
