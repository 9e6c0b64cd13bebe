"""Giving out a run's figures and models."""

import logging
import shutil
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from tracker.errors import TrackerError, UserError, suggest
from tracker.files import replacing
from tracker.runs.artifact_store import ArtifactStore
from tracker.runs.queries import RunDetails, listed_ids, run_details
from tracker.schema.columns import one_of
from tracker.schema.results import stored_artifacts
from tracker.schema.runs import run_provenance, runs
from tracker.storage.database import Database

# In a run's provenance: when its model was dropped.
MODEL_DROPPED = "model_dropped"

log = logging.getLogger(__name__)


def export_artifact(db: Database, run_id: int, name: str, out: Path | None) -> Path:
    """Write a file or a model's folder, and return where. Only a file that `out` itself names is ever replaced."""
    details = run_details(db, run_id)
    if name == "model" and MODEL_DROPPED in details.provenance:
        raise _dropped(run_id)
    if name not in details.artifacts:
        raise UserError(f"Run {run_id} has no artifact '{name}'. {suggest(name, details.artifacts)}")
    named = sa.select(stored_artifacts).where(stored_artifacts.c.run_id == run_id, stored_artifacts.c.name == name)
    artifact = db.rows(named)[0]
    path = Path(name) if out is None else out / name if out.is_dir() and artifact.location is None else out
    try:
        if artifact.location is None:
            if path != out and path.exists() and path.read_bytes() != artifact.content:
                raise UserError(f"{path} exists. To replace it, name it with --out.")
            _write_file(path, artifact.content)
        else:
            if path.exists() and (path.is_file() or any(path.iterdir())):
                raise UserError(f"{path} is in the way. Give --out a new or empty folder.")
            _unpack(db, details, name, artifact.location, path)
    except OSError as error:
        raise _unwritable(path, error) from error
    return path


def export_from_each(db: Database, run_ids: Sequence[int], name: str, folder: Path) -> Iterator[Path]:
    """Write the artifact of each run that has it to FOLDER/RUN/NAME."""
    named = sa.select(stored_artifacts.c.run_id).where(stored_artifacts.c.name == name)
    having = {run_id for (run_id,) in db.rows(named.where(one_of(stored_artifacts.c.run_id, run_ids)))}
    if not having:
        raise UserError(f"None of the runs {listed_ids(run_ids)} has an artifact '{name}'.")
    if lacking := [run_id for run_id in run_ids if run_id not in having]:
        log.info("These runs have no '%s': %s.", name, listed_ids(lacking))
    return (export_artifact(db, run_id, name, folder / str(run_id) / name) for run_id in sorted(having))


def refuse_dropped_models(connection: sa.Connection, parent_ids: Collection[int]) -> None:
    """A new run cannot build on a run whose model was dropped, however far up that is."""
    while parent_ids:
        dropped = sa.select(run_provenance.c.run_id).where(run_provenance.c.name == MODEL_DROPPED)
        if run_id := connection.scalar(dropped.where(one_of(run_provenance.c.run_id, parent_ids)).limit(1)):
            raise _dropped(run_id)
        has_model = sa.exists().where(stored_artifacts.c.run_id == runs.c.id, stored_artifacts.c.name == "model")
        above = sa.select(runs.c.parent_id).where(
            one_of(runs.c.id, parent_ids), runs.c.parent_id.is_not(None), ~has_model
        )
        parent_ids = set(connection.scalars(above))


def pack(folder: Path, archive: Path) -> None:
    # Not compressed: weights do not shrink.
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(folder.rglob("*")):
            packed.write(path, path.relative_to(folder))


def write_out(path: Path, content: bytes) -> None:
    """To where the user's --out says."""
    try:
        _write_file(path, content)
    except OSError as error:
        raise _unwritable(path, error) from error


def _dropped(run_id: int) -> UserError:
    return UserError(f"The model of run {run_id} was dropped. Submit that run with --force to train it again.")


def _unwritable(path: Path, error: OSError) -> UserError:
    return UserError(f"Cannot write {path}: {error.strerror}. Choose another --out.")


def _write_file(path: Path, content: bytes) -> None:
    # A pipe or a device such as /dev/stdout is written to, not replaced.
    if path.is_symlink() or (path.exists() and not path.is_file()):
        path.write_bytes(content)
        return
    with replacing(path) as draft:
        draft.write_bytes(content)


def _unpack(db: Database, details: RunDetails, name: str, location: str, folder: Path) -> None:
    with ArtifactStore(db).fetched(location) as archive:
        if archive is None:
            raise TrackerError(
                f"'{name}' of run {details.run['id']} is not in this home or on its MLflow server. It was saved by "
                f"{details.run['worker']}: run `tracker sync` in that home, with MLFLOW_TRACKING_URI set to a server."
            )
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as draft, zipfile.ZipFile(archive) as packed:
            packed.extractall(draft)
            for path in list(Path(draft).iterdir()):
                shutil.move(path, folder)
