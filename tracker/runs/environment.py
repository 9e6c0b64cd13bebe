"""Giving a run on this machine the environment of whoever submitted it, without storing a secret.

The whole environment goes to the runner through a socket, and is only ever in memory. A few variables that are known to
be harmless are also kept in the home, for a runner that is started after the submitter has gone.
"""

import json
import os
import secrets
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from tracker.files import replacing
from tracker.runs.parameters import digest
from tracker.settings import Settings

KEPT_VARIABLES = frozenset(
    (
        *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
        *("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "CUBLAS_WORKSPACE_CONFIG"),
        *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TOKENIZERS_PARALLELISM"),
        *("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"),
        *("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHASHSEED", "TMPDIR"),
        *("TRACKER_CACHE_GB", "TRACKER_DATA_MIRROR", "TRACKER_ONEDNN"),
    )
)
# A shell changes these from one command to the next, and a job's process is replaced whenever its variables differ.
_VOLATILE = ("_", "OLDPWD", "SHLVL")
_SOCKET_SECONDS = 2


class Environment(NamedTuple):
    variables: dict[str, str]
    python: str
    folder: str
    # The folder that held the home then.
    project: str

    @classmethod
    def current(cls, settings: Settings) -> Self:
        variables = {name: value for name, value in os.environ.items() if name not in _VOLATILE}
        folder = ""
        with suppress(FileNotFoundError):
            folder = str(Path.cwd())
        return cls(variables, sys.executable, folder, _project(settings))

    def moved_with_project(self, settings: Settings) -> Self:
        """With any path into the project following it to where it is now."""
        old, new = self.project, _project(settings)
        if old == new or Path(old).exists():
            return self

        def moved(paths: str) -> str:
            parts = paths.split(os.pathsep)
            return os.pathsep.join(
                new + each[len(old) :] if f"{each}/".startswith(f"{old}/") else each for each in parts
            )

        variables = {name: moved(value) for name, value in self.variables.items()}
        return type(self)(variables, moved(self.python), moved(self.folder), new)


# Those that this process has submitted with, by their keys.
_submitted: dict[str, Environment] = {}


def remember(settings: Settings) -> str:
    """Return the key under which runs refer to this process's environment."""
    whole = Environment.current(settings)
    kept = whole._replace(variables={name: whole.variables[name] for name in KEPT_VARIABLES & whole.variables.keys()})
    name = digest(kept)[:16]
    if not (path := _path(settings, name)).exists():
        with replacing(path) as draft:
            draft.write_text(json.dumps(kept))
    key = next((key for key, known in _submitted.items() if known == whole), f"{name}:{secrets.token_hex(8)}")
    _submitted[key] = whole
    return key


def listen(runner: str) -> socket.socket | None:
    """Made before the runner starts, so that what is sent meanwhile waits for it. It has no file to copy or strand."""
    with suppress(OSError):
        return socket.create_server(_address(runner), family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
    return None


def offer(runner: str) -> None:
    """Send this process's environments to the runner, if it is alive and this user's."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_SOCKET_SECONDS)
        if _submitted:
            connection.connect(_address(runner))
            if _is_own_user(connection):
                connection.sendall(json.dumps(_submitted).encode())


class Inbox:
    """The runner's side."""

    def __init__(self, settings: Settings, listener: socket.socket | None) -> None:
        self._settings, self._listener = settings, listener
        self._received: dict[str, Environment] = {}
        if listener:
            listener.setblocking(False)

    def receive(self) -> None:
        with suppress(OSError):
            while self._listener:
                connection, _ = self._listener.accept()
                connection.settimeout(_SOCKET_SECONDS)
                with suppress(OSError, ValueError), connection, connection.makefile("rb") as sent:
                    if _is_own_user(connection):
                        self._received |= {key: Environment(*each) for key, each in json.load(sent).items()}

    def look_up(self, key: str | None) -> tuple[Environment, bool]:
        """Return a run's environment, and whether it is the submitter's own throughout."""
        self.receive()
        if key in self._received:
            return self._received[key].moved_with_project(self._settings), True
        own = Environment.current(self._settings)
        with suppress(OSError, ValueError):
            stored = _path(self._settings, (key or "").partition(":")[0]).read_text()
            kept = Environment(*json.loads(stored)).moved_with_project(self._settings)
            others = {name: value for name, value in own.variables.items() if name not in KEPT_VARIABLES}
            return kept._replace(variables=others | kept.variables), False
        return own, False

    def close(self) -> None:
        if self._listener:
            self._listener.close()


def _project(settings: Settings) -> str:
    return str(settings.home.resolve().parent)


def _path(settings: Settings, name: str) -> Path:
    return settings.home / "environments" / f"{Path(name).name}.json"


def _address(runner: str) -> str:
    return f"\0tracker-runner-{digest(runner)[:32]}"


def _is_own_user(connection: socket.socket) -> bool:
    """Anyone on this machine can reach such an address, or take it."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return bool(struct.unpack("3i", credentials)[1] == os.getuid())
