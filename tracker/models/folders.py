"""A model given as a folder: checking that it is still the one pinned, and carrying it to other machines."""

import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tracker.errors import TrackerError, UserError
from tracker.models.pinning import Checkpoint, folder_files, folder_revision
from tracker.storage import stored_files
from tracker.storage.database import Database

MAX_CARRIED_BYTES = 4 * 10**9
_KEPT_UNUSED_SECONDS = 7 * 24 * 3600

log = logging.getLogger(__name__)


def carry(db: Database, checkpoint: Checkpoint) -> None:
    """Put a folder's files in the database, once, for workers that cannot see this disk."""
    if not checkpoint.is_folder or stored_files.names_under(db, _stored_name(checkpoint)):
        return
    folder = Path(checkpoint.source)
    if not _is_intact(db, checkpoint):
        raise UserError(f"The model folder {folder} is gone or has changed, so workers cannot get it. Submit again.")
    files = folder_files(folder)
    size = sum(path.stat().st_size for path in files)
    if size > MAX_CARRIED_BYTES:
        raise UserError(
            f"The model in {folder} takes {size / 1e9:.1f} GB, and at most {MAX_CARRIED_BYTES / 1e9:g} GB is carried "
            "to workers. Put it on the Hugging Face hub (a private repository will do) and give its id."
        )
    log.info("Copying %s (%.0f MB) into the database for the workers.", folder, size / 1e6)
    stored_files.put(db, {f"{_stored_name(checkpoint)}/{path.relative_to(folder)}": path for path in files})
    if not _is_intact(db, checkpoint):
        stored_files.remove(db, _stored_name(checkpoint))
        raise UserError(f"The files in {folder} changed while they were being copied. Submit again.")


def on_this_machine(db: Database, checkpoint: Checkpoint) -> Checkpoint:
    """The same checkpoint, at a place where this machine can read it."""
    if not checkpoint.is_folder or _is_intact(db, checkpoint):
        return checkpoint
    if moved := _moved_with_project(db, checkpoint):
        return moved
    root = carried_root(db.settings.cache_folder)
    copy = checkpoint._replace(source=str(root / checkpoint.revision))
    if not _is_intact(db, copy):
        names = stored_files.names_under(db, _stored_name(checkpoint))
        if not names:
            raise TrackerError(
                f"The model folder {checkpoint.source} is gone, or changed after this run was submitted. "
                "Put it back and retry, or submit again."
            )
        root.mkdir(parents=True, exist_ok=True)
        _remove_long_unused(root)
        with TemporaryDirectory(dir=root) as draft:
            # File by file, since another slot may be filling or reading the same folder.
            for name in names:
                path = Path(copy.source, Path(name).relative_to(_stored_name(checkpoint)))
                path.parent.mkdir(parents=True, exist_ok=True)
                stored_files.write_out(db, name, Path(draft, path.name))
                Path(draft, path.name).replace(path)
    os.utime(copy.source)
    return copy


def carried_root(cache_folder: Path) -> Path:
    return cache_folder / "models"


def _moved_with_project(db: Database, checkpoint: Checkpoint) -> Checkpoint | None:
    """Look for the folder at the same place under the project as it is named now. Its hash tells that it is the one."""
    parts, project = Path(checkpoint.source).parts, db.settings.home.resolve().parent
    candidates = (checkpoint._replace(source=str(project.joinpath(*parts[cut:]))) for cut in range(1, len(parts)))
    found = next((each for each in candidates if _is_intact(db, each)), None)
    # Through the home's anchor, since the project may move again while the model is read.
    return found and found._replace(source=str(db.settings.home / ".." / Path(found.source).relative_to(project)))


def _stored_name(checkpoint: Checkpoint) -> str:
    return f"models/{checkpoint.revision}"


def _is_intact(db: Database, checkpoint: Checkpoint) -> bool:
    with suppress(OSError):
        return folder_revision(Path(checkpoint.source), db.settings.cache_folder) == checkpoint.revision
    return False


def _remove_long_unused(root: Path) -> None:
    for folder in root.iterdir():
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_UNUSED_SECONDS:
                shutil.rmtree(folder)
