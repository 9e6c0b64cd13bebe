"""What the shell's Tab key offers for values. typer passes each function the word that has been begun."""

import re
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from tracker.errors import TrackerError
from tracker.schema import datasets, runs
from tracker.settings import Settings, existing_home
from tracker.storage.database import Database

_MOST_OFFERED = 200
# A shell puts a completion on the command line unquoted.
_ONE_WORD = re.compile(r"[\w.+/@-]+")


def run_ids(incomplete: str) -> list[str]:
    return _stored(runs.runs.c.id, incomplete)


def experiments(incomplete: str) -> list[str]:
    return _stored(runs.run_experiments.c.experiment, incomplete)


def dataset_names(incomplete: str) -> list[str]:
    from tracker.datasets.catalogue import SAMPLES

    return sorted({*_stored(datasets.datasets.c.name, incomplete), *SAMPLES})


def presets() -> list[str]:
    from tracker.models.pinning import EVERY_PRESET

    return list(EVERY_PRESET)


def _stored(column: sa.ColumnElement[Any], begun: str) -> list[str]:
    """Pressing Tab makes no home, upgrades nothing and reports nothing."""
    fitting = sa.select(column).distinct().where(sa.cast(column, sa.Text).startswith(begun, autoescape=True))
    with suppress(TrackerError):
        db = existing_home() and Database(Settings.from_environment())
        if db and (not db.is_sqlite or db.path.exists()):
            found = (str(value) for (value,) in db.rows(fitting.order_by(column.desc()).limit(_MOST_OFFERED)))
            return list(filter(_ONE_WORD.fullmatch, found))
    return []
