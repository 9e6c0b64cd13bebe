"""Giving out a run's figures and models."""

import shutil
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from tracker.errors import TrackerError, UserError, suggest
from tracker.files import replacing
from tracker.runs.artifact_store import ArtifactStore
from tracker.runs.queries import RunDetails, run_details
from tracker.schema.results import stored_artifacts
from tracker.storage.database import Database


def export_artifact(db: Database, run_id: int, name: str, out: Path | None) -> Path:
    """Write a file or a model's folder, and return where. Only a file that `out` itself names is ever replaced."""
    details = run_details(db, run_id)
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
