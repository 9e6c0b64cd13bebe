"""MLflow's artifact API, called directly: importing its client would cost each job two seconds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tracker.errors import TrackerError, Unreachable, redact
from tracker.mlflow_view.connection import HOST_NOT_ALLOWED, TRAINING_VIEW

if TYPE_CHECKING:
    import requests

_TIMEOUTS = (5, 60)


class Refused(TrackerError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ArtifactServer:
    """A server with logins decides who may touch a file by the experiment that its path begins with."""

    def __init__(self, address: str) -> None:
        self._address, self._shown = address, redact(address)

    def experiment_id(self, name: str) -> str:
        """Return the id of the experiment of that name, which is made if it is not there."""
        # The copier may make it at the same moment.
        for _ in range(2):
            with self._request("GET", "mlflow/experiments/get-by-name", params={"experiment_name": name}) as found:
                if found.ok:
                    return str(found.json()["experiment"]["experiment_id"])
            tags = [{"key": key, "value": value} for key, value in TRAINING_VIEW.items()]
            with self._request("POST", "mlflow/experiments/create", (400,), json={"name": name, "tags": tags}) as made:
                if made.ok:
                    return str(made.json()["experiment_id"])
        raise TrackerError(f"The MLflow server at {self._shown} does not make the experiment '{name}'.")

    @contextmanager
    def file(
        self, method: str, experiment_id: str | None, location: str, **options: Any
    ) -> Iterator["requests.Response"]:
        """A file that is not there gives a response that is not `ok`."""
        path = "/".join(filter(None, ("mlflow-artifacts/artifacts", experiment_id, "tracker", location)))
        with self._request(method, path, stream=True, **options) as response:
            if method == "PUT" and not response.ok:
                raise self._stores_nothing()
            yield response

    @contextmanager
    def _request(
        self, method: str, path: str, expected: tuple[int, ...] = (), **options: Any
    ) -> Iterator["requests.Response"]:
        import requests

        url = f"{self._address}/api/2.0/{path}"
        try:
            with requests.request(method, url, timeout=_TIMEOUTS, **_credentials(), **options) as response:
                if not (response.ok or response.status_code in (404, *expected)):
                    raise self._failure(response)
                yield response
        except requests.RequestException:
            raise self._unreachable() from None

    def _failure(self, response: "requests.Response") -> TrackerError:
        status = response.status_code
        if "--no-serve-artifacts" in response.text:
            return self._stores_nothing()
        if status >= 500 or status == 429:
            return self._unreachable()
        advice = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and that user's right to the experiment"
        advice = HOST_NOT_ALLOWED if "Invalid Host header" in response.text else advice
        return Refused(f"The MLflow server at {self._shown} refuses artifacts ({status}). {advice}.", status)

    def _stores_nothing(self) -> TrackerError:
        return TrackerError(f"The MLflow server at {self._shown} stores no artifacts. Start it with --serve-artifacts.")

    def _unreachable(self) -> Unreachable:
        return Unreachable(f"Cannot reach the artifacts of the MLflow server at {self._shown}.")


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
