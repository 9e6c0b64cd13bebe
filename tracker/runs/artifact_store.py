"""Where models and checkpoints live: MLflow's server in a lab, else a folder in the home.

While the server is down they go into the database instead, so an outage neither stops a run nor strands its model on
one machine. A file counts only once a row holds its location.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tracker.errors import TrackerError, Unreachable, redact
from tracker.files import replacing
from tracker.storage import stored_files
from tracker.storage.database import Database

if TYPE_CHECKING:
    import requests

_TIMEOUTS = (5, 60)


def run_folder(run_id: int, uuid: str) -> str:
    return f"{run_id}-{uuid[:8]}"


class ArtifactStore:
    def __init__(self, db: Database) -> None:
        self._db, self._server = db, db.settings.mlflow_server
        self._folder = db.settings.home / "artifacts"

    def put(self, location: str, write: Callable[[Path], None]) -> int:
        """Store what `write` puts at the path it is given, and return its size."""
        if not self._server:
            with replacing(self._folder / location) as draft:
                write(draft)
                return draft.stat().st_size
        with self._scratch_file() as path:
            write(path)
            try:
                self._upload(location, path)
            except TrackerError as error:
                print(f"{error} {Path(location).name} is kept in the database instead.")
                stored_files.put(self._db, {_stored_name(location): path})
            return path.stat().st_size

    @contextmanager
    def fetched(self, location: str) -> Iterator[Path | None]:
        """The file, readable until the block ends, or None if it is nowhere that this machine can see."""
        if (self._folder / location).is_file():
            yield self._folder / location
            return
        with self._scratch_file() as path:
            if stored_files.names_under(self._db, _stored_name(location)):
                stored_files.write_out(self._db, _stored_name(location), path)
            elif self._server:
                with self._request("GET", location, stream=True) as response:
                    if response.ok:
                        with path.open("wb") as file:
                            file.writelines(response.iter_content(1 << 20))
            yield path if path.exists() else None

    def remove(self, location: str) -> None:
        """Remove a file, or a folder of them. What a server's outage leaves behind only takes up room."""
        path = self._folder / location
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
        with suppress(TrackerError):
            stored_files.remove(self._db, _stored_name(location))
            if self._server:
                with self._request("DELETE", location):
                    pass

    def share(self, location: str) -> bool:
        """Copy a file from this home to the server, unless it is there. True if it was copied."""
        path = self._folder / location
        if not (self._server and path.is_file()):
            return False
        with self._request("GET", location, stream=True) as response:
            if response.ok:
                return False
        self._upload(location, path)
        return True

    def _upload(self, location: str, path: Path) -> None:
        with path.open("rb") as file, self._request("PUT", location, data=file) as response:
            if not response.ok:
                raise TrackerError("The MLflow server stores no artifacts; start it with --serve-artifacts.")

    @contextmanager
    def _scratch_file(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="tracker-") as folder:
            yield Path(folder, "file")

    @contextmanager
    def _request(self, method: str, location: str, **options: Any) -> Iterator["requests.Response"]:
        """MLflow's artifact API, called directly: importing its client would cost each job two seconds."""
        import requests

        url, server = f"{self._server}/api/2.0/mlflow-artifacts/artifacts/tracker/{location}", redact(str(self._server))
        try:
            with requests.request(method, url, timeout=_TIMEOUTS, **_credentials(), **options) as response:
                if response.status_code != 404:
                    response.raise_for_status()
                yield response
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if status and status < 500 and status != 429:
                raise TrackerError(f"The MLflow server at {server} refuses artifacts ({status}).") from None
            raise Unreachable(f"Cannot reach the artifacts of the MLflow server at {server}.") from None


def _stored_name(location: str) -> str:
    return f"artifacts/{location}"


def _credentials() -> dict[str, Any]:
    """From the variables that MLflow's own client reads."""

    def variable(name: str) -> str:
        return os.environ.get(f"MLFLOW_TRACKING_{name}", "")

    options: dict[str, Any] = {"cert": variable("CLIENT_CERT_PATH") or None}
    options["verify"] = variable("SERVER_CERT_PATH") or variable("INSECURE_TLS").lower() not in ("true", "1")
    if variable("USERNAME") and variable("PASSWORD"):
        options["auth"] = variable("USERNAME"), variable("PASSWORD")
    elif variable("TOKEN"):
        options["headers"] = {"Authorization": f"Bearer {variable('TOKEN')}"}
    return options
