"""Looking after the cache and the database."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cli.output import Format, FormatOption, command_group, print_rows
from tracker.datasets.catalogue import download_root
from tracker.errors import TrackerError
from tracker.mlflow_view import repair
from tracker.models.cache import activation_root, shards, shrink
from tracker.models.folders import carried_root
from tracker.runs.local import connect
from tracker.settings import Settings, check_writable
from tracker.storage import compaction, store, transfer
from tracker.storage.database import Database
from tracker.text import say

app = command_group()
database = command_group(help="Look after the database.", no_args_is_help=True)
app.add_typer(database, name="db")


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete it. No result is lost.")] = False,
    form: FormatOption = Format.table,
) -> None:
    """Show this home's cached activations and curvatures."""
    settings = Settings.from_environment()
    root = activation_root(settings.cache_folder)
    if clear:
        check_writable(settings.home)
        shrink(root, 0)
        for folder in (carried_root(settings.cache_folder), download_root(settings.cache_folder)):
            shutil.rmtree(folder, ignore_errors=True)
    sizes: Counter[str] = Counter()
    for shard in shards(root):
        sizes[shard.path.parent.name] += shard.size
    say(f"{sizes.total() / 1e9:.2f} of {settings.cache_gb:g} GB used in {root}")
    print_rows(("encoder", "bytes"), sizes.most_common(), form)


@database.command()
def upgrade() -> None:
    """Bring the schema up to this release. SQLite is backed up first."""
    db = Database(Settings.from_environment())
    say(f"The database at {db} {'is now' if store.upgrade(db) else 'was already'} up to date.")


@database.command()
def backup(
    out: Annotated[Path | None, typer.Option(help="By default, a new file in the home's backups/.")] = None,
) -> None:
    """Copy the database to a file, while runs go on. Trained models are in the artifact store, not in it."""
    print(transfer.back_up(store.as_it_is(Settings.from_environment()), out))


@database.command()
def restore(file: Annotated[Path, typer.Argument(help="A file that `db backup` wrote.")]) -> None:
    """Put a backup in the place of the home's SQLite file, or into an empty PostgreSQL database."""
    db = Database(Settings.from_environment())
    kept = transfer.restore(db, file)
    say(f"Restored {db}.{f' What it held before is in {kept}.' if kept else ''} `tracker sync` updates MLflow.")


@database.command()
def compact() -> None:
    """Give the room of deleted runs back to the disk, and remove files that no run refers to."""
    from tracker.runs.deletion import remove_leftovers

    db = connect()
    db.check_writable()
    before = compaction.size_of(db)
    with db.spare_room():
        removed = remove_leftovers(db)
        compaction.compact(db)
    after = compaction.size_of(db)
    say(f"The database went from {before / 1e6:,.1f} to {after / 1e6:,.1f} MB. Removed {removed} leftover file(s).")


@database.command()
def copy(url: Annotated[str, typer.Argument(help="postgresql://USER:PASSWORD@HOST/DATABASE, an empty one.")]) -> None:
    """Copy this home's whole history to a lab's PostgreSQL, and to the server that MLFLOW_TRACKING_URI names."""
    source = connect()
    target = Database(replace(source.settings, database_url=url))
    say(f"Copied {transfer.copy_rows(source, target)} run(s), and every data set, to {target}.")
    finish = "set TRACKER_DATABASE_URL and MLFLOW_TRACKING_URI, then run `tracker sync` from this home"
    if not source.settings.mlflow_server:
        say(f"No MLflow server is set, so the models are still only in this home. To copy them, {finish}.")
        return
    try:
        synced = repair.bring_up_to_date(target)
    except TrackerError as error:
        raise TrackerError(f"{error} To finish, {finish}.") from None
    say(f"Copied {synced.runs} run(s) and {synced.models} model file(s) to MLflow.")
