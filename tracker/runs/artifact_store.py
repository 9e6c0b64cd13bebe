"""Where models and checkpoints live: MLflow's server in a lab, else a folder in the home.

While the server is down they go into the database instead, so an outage neither stops a run nor strands its model on
one machine. A file counts only once a row holds its location.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from tracker.errors import TrackerError
from tracker.files import DRAFT_SUFFIX, replacing
from tracker.runs.artifact_server import ArtifactServer, Refused
from tracker.schema.files import uploads
from tracker.storage import stored_files
from tracker.storage.database import Database

MODEL_FILE = "model.zip"
_IN_DATABASE = "artifacts"


def run_folder(run_id: int, uuid: str) -> str:
    return f"{run_id}-{uuid[:8]}"


class ArtifactStore:
    def __init__(self, db: Database, experiment: str = "Default") -> None:
        """What is sent to a server goes under `experiment`, and is as private as that is."""
        self._db, self._experiment = db, experiment
        self._server = ArtifactServer(db.settings.mlflow_server) if db.settings.mlflow_server else None
        self.folder = db.settings.home / "artifacts"

    def put(self, location: str, write: Callable[[Path], None]) -> int:
        """Store what `write` puts at the path it is given, and return its size."""
        if not self._server:
            with replacing(self.folder / location) as draft:
                write(draft)
                return draft.stat().st_size
        with _scratch_file() as path:
            write(path)
            try:
                self._upload(self._server, location, path)
            except TrackerError as error:
                print(f"{error} {Path(location).name} is kept in the database instead.")
                stored_files.put(self._db, {f"{_IN_DATABASE}/{location}": path})
            return path.stat().st_size

    @contextmanager
    def fetched(self, location: str) -> Iterator[Path | None]:
        """The file, readable until the block ends, or None if it is nowhere that this machine can see."""
        if (self.folder / location).is_file():
            yield self.folder / location
            return
        with _scratch_file() as path:
            name = f"{_IN_DATABASE}/{location}"
            if stored_files.names_under(self._db, name):
                stored_files.write_out(self._db, name, path)
            # `share` may have moved it to the server while it was being read.
            if self._server and not stored_files.names_under(self._db, name):
                path.unlink(missing_ok=True)
                with self._server.file("GET", self._uploaded_under(location), location) as response:
                    if response.ok:
                        with path.open("wb") as file:
                            file.writelines(response.iter_content(1 << 20))
            yield path if path.exists() else None

    def remove(self, location: str) -> None:
        """Remove a file, or a folder of them. What a server's outage leaves behind, `db compact` removes."""
        path = self.folder / location
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
        with suppress(TrackerError):
            stored_files.remove(self._db, f"{_IN_DATABASE}/{location}")
            if self._server:
                self._remove_uploads(self._server, location)

    def remove_unfinished(self, attempt_folder: str) -> None:
        """Remove what an attempt that did not succeed has left, but for its checkpoint."""
        self.remove(f"{attempt_folder}/{MODEL_FILE}")
        for draft in (self.folder / attempt_folder).glob(f".*{DRAFT_SUFFIX}"):
            draft.unlink(missing_ok=True)

    def share(self, location: str) -> bool:
        """Send a file of this home, or of the database, to the server, unless it is there. True if it was sent."""
        in_database = stored_files.names_under(self._db, f"{_IN_DATABASE}/{location}")
        if not (self._server and (in_database or (self.folder / location).is_file())):
            return False
        if not in_database and (experiment_id := self._uploaded_under(location)):
            with suppress(Refused), self._server.file("GET", experiment_id, location) as response:
                if response.ok:
                    return False
        with self.fetched(location) as path:
            if path is None:
                return False
            self._upload(self._server, location, path)
        stored_files.remove(self._db, f"{_IN_DATABASE}/{location}")
        return True

    def in_database(self) -> list[str]:
        """Return the locations of the files that no server took."""
        return [name.removeprefix(f"{_IN_DATABASE}/") for name in stored_files.names_under(self._db, _IN_DATABASE)]

    def uploaded(self) -> list[str]:
        return [location for (location,) in self._db.rows(sa.select(uploads.c.location))]

    def _upload(self, server: ArtifactServer, location: str, path: Path) -> None:
        experiment_id = server.experiment_id(self._experiment)
        with path.open("rb") as file, server.file("PUT", experiment_id, location, data=file):
            pass
        with self._db.write(lock=f"upload {location}") as connection:
            connection.execute(uploads.delete().where(uploads.c.location == location))
            connection.execute(uploads.insert().values(location=location, experiment_id=experiment_id))

    def _uploaded_under(self, location: str) -> str | None:
        found = self._db.rows(sa.select(uploads.c.experiment_id).where(uploads.c.location == location))
        return found[0].experiment_id if found else None

    def _remove_uploads(self, server: ArtifactServer, location: str) -> None:
        within = stored_files.at_or_under(uploads.c.location, location)
        found = {each for (each,) in self._db.rows(sa.select(uploads.c.experiment_id).where(within))}
        # An earlier release's files are under no experiment.
        for experiment_id in found or [None]:
            with server.file("DELETE", experiment_id, location):
                pass
        if found:
            with self._db.write() as connection:
                connection.execute(uploads.delete().where(within))


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with TemporaryDirectory(prefix="tracker-") as folder:
        yield Path(folder, "file")
