"""The home folder and the environment variables."""

import logging
import math
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from tracker.errors import UserError
from tracker.files import locked, replacing

HOME_NAME = ".tracker"
BEATS_PER_LEASE = 6
_REDIS_URL = re.compile(r"rediss?://([^@/#?\s]*@)?([\w.-]*|\[[\da-fA-F:]+])(:\d{1,5})?(/\d*)?(\?\S*)?")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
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
            home=_made(home.expanduser().resolve() if home else _default_home()),
        )

    def environment(self) -> dict[str, str]:
        """The environment in which a process that we start has these same settings."""
        return os.environ | {
            "TRACKER_HOME": str(self.home),
            "TRACKER_DATABASE_URL": self.database_url or "",
            "MLFLOW_TRACKING_URI": self.mlflow_uri or "",
            "TRACKER_BROKER_URL": self.broker_url or "",
            "TRACKER_DATA_MIRROR": str(self.data_mirror or ""),
            "TRACKER_HEARTBEAT_SECONDS": str(self.heartbeat_seconds),
            "TRACKER_CACHE_GB": str(self.cache_gb),
        }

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


def existing_home() -> Path | None:
    return home if (home := _default_home()).is_dir() else None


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
