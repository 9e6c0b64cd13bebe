"""The home folder and the environment variables."""

import logging
import math
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from tracker.anchors import anchored, descriptors_of
from tracker.errors import UserError
from tracker.files import locked, replacing

HOME_NAME = ".tracker"
BEATS_PER_LEASE = 6
_INHERITED_HOME = "TRACKER_HOME_DESCRIPTOR"
_REDIS_URL = re.compile(r"rediss?://([^@/#?\s]*@)?([\w.-]*|\[[\da-fA-F:]+])(:\d{1,5})?(/\d*)?(\?\S*)?")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    # An anchor where there can be one. Resolve it to show it, and for nothing else.
    home: Path
    database_url: str | None = None
    mlflow_uri: str | None = None
    broker_url: str | None = None
    data_mirror: Path | None = None
    heartbeat_seconds: float = 10.0
    cache_gb: float = 20.0

    @classmethod
    def from_environment(cls, home: Path | None = None) -> "Settings":
        mirror = os.environ.get("TRACKER_DATA_MIRROR")
        return cls(
            database_url=os.environ.get("TRACKER_DATABASE_URL") or None,
            mlflow_uri=os.environ.get("MLFLOW_TRACKING_URI") or None,
            broker_url=_broker_url(),
            data_mirror=Path(mirror).expanduser().resolve() if mirror else None,
            heartbeat_seconds=_positive_number("TRACKER_HEARTBEAT_SECONDS", cls.heartbeat_seconds),
            cache_gb=_positive_number("TRACKER_CACHE_GB", cls.cache_gb),
            home=anchored(_inherited_home() or _made(home.expanduser().resolve() if home else _default_home())),
        )

    def environment(self) -> dict[str, str]:
        """The variables that give these settings to a process that we start, if it inherits `descriptors`."""
        return {
            "TRACKER_HOME": str(self.home.resolve()),
            _INHERITED_HOME: "".join(map(str, self.descriptors)),
            "TRACKER_DATABASE_URL": self.database_url or "",
            "MLFLOW_TRACKING_URI": self.mlflow_uri or "",
            "TRACKER_BROKER_URL": self.broker_url or "",
            "TRACKER_HEARTBEAT_SECONDS": str(self.heartbeat_seconds),
        }

    @property
    def descriptors(self) -> list[int]:
        return descriptors_of(self.home)

    @property
    def home_is_deleted(self) -> bool:
        return not (self.home.exists() and self.home.stat().st_nlink)

    @property
    def lease_seconds(self) -> float:
        return BEATS_PER_LEASE * self.heartbeat_seconds

    @property
    def cache_folder(self) -> Path:
        return self.home / "cache"

    @property
    def mlflow_server(self) -> str | None:
        uri = self.mlflow_uri or ""
        return uri.rstrip("/") if uri.startswith(("http://", "https://")) else None

    @cached_property
    def home_id(self) -> str:
        """Names this home in a shared database, and survives a move of the folder."""
        path = self.home / "id"
        if not path.exists():
            check_writable(self.home)
            with locked(self.home / "id.lock"):
                if not path.exists():
                    with replacing(path) as draft:
                        draft.write_text(uuid4().hex[:12])
        return path.read_text().strip()


def _broker_url() -> str | None:
    url = os.environ.get("TRACKER_BROKER_URL")
    if url and not _REDIS_URL.fullmatch(url):
        raise UserError(
            "TRACKER_BROKER_URL is not a Redis URL. Use redis://:PASSWORD@HOST:6379/0, "
            "with any @ / # ? in the password percent-encoded."
        )
    return url or None


def _positive_number(variable: str, default: float) -> float:
    text = os.environ.get(variable)
    if not text:
        return default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise UserError(f"{variable} is {text!r}. Set it to a number above 0, such as {default:g}.")
    return value


def check_writable(path: Path) -> None:
    if not os.access(path, os.W_OK):
        raise UserError(f"{path} is read-only, so nothing can be changed there. Work in a copy of the home.")


def existing_home() -> Path | None:
    return home if (home := _default_home()).is_dir() else None


def _inherited_home() -> Path | None:
    """The folder may have moved since our parent named it. Whatever a job starts does not inherit it."""
    descriptor = os.environ.pop(_INHERITED_HOME, "")
    return Path(f"/proc/self/fd/{descriptor}") if descriptor else None


def _default_home() -> Path:
    if named := os.environ.get("TRACKER_HOME"):
        return Path(named).expanduser().resolve()
    here = Path.cwd()
    candidates = (folder / HOME_NAME for folder in (here, *here.parents))
    return next((path for path in candidates if path.is_dir()), here / HOME_NAME)


def _made(home: Path) -> Path:
    if not home.is_dir():
        try:
            home.mkdir(parents=True, exist_ok=True)
            (home / ".gitignore").write_text("*\n")
        except OSError as error:
            raise UserError(
                f"Cannot make the home {home}: {error.strerror}. Set TRACKER_HOME to a folder that you can write."
            ) from error
        log.info("Made a new home for results in %s", home)
    return home
