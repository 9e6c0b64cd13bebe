"""The queue that a run waits in decides who may execute it."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from tracker.errors import UserError, suggest
from tracker.settings import Settings

DEVICES = ("auto", "cpu", "cuda")
ANY_WORKER, GPU_WORKERS = "any", "cuda"


def home_queue(settings: Settings) -> str:
    return f"home:{settings.home_id}"


def rivals_of(queue: str) -> list[str]:
    """Return the queues whose runs compete for the slots that serve this one."""
    return [ANY_WORKER, GPU_WORKERS] if queue in (ANY_WORKER, GPU_WORKERS) else [queue]


def queue_for(settings: Settings, device: str) -> str:
    if device not in DEVICES:
        raise UserError(f"Unknown device '{device}'. {suggest(device, DEVICES)}")
    if not settings.broker_url:
        return home_queue(settings)
    return GPU_WORKERS if device == "cuda" else ANY_WORKER


@dataclass(frozen=True)
class Terms:
    """How runs are to be executed. None of it enters their identity, and None leaves a run's own value."""

    device: str | None = None
    priority: int | None = None
    time_limit: float | None = None

    def __post_init__(self) -> None:
        if self.priority is not None and not (isinstance(self.priority, int) and abs(self.priority) < 2**31):
            raise UserError(f"--priority is {self.priority!r}, but it must be a whole number within ±2,147,483,647.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise UserError(f"--time-limit is {self.time_limit:g}, but it must be a number of seconds above 0.")

    @property
    def columns(self) -> dict[str, Any]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return given | ({"time_limit": None} if self.time_limit == math.inf else {})
