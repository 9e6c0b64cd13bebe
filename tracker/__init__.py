"""The light core: storage, data sets, job specs and runs. Importing it loads no model library."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["JobSpec", "RunContext", "Score", "Tracker", "TrackerError", "UserError"]

if TYPE_CHECKING:
    from tracker.api import Tracker
    from tracker.errors import TrackerError, UserError
    from tracker.jobs.spec import JobSpec
    from tracker.runs.context import RunContext, Score
else:
    _HOMES = {"Tracker": "api", "JobSpec": "jobs.spec", "RunContext": "runs.context", "Score": "runs.context"}

    def __getattr__(name: str) -> Any:
        """Imported on use, since every command starts by importing this package."""
        if name not in __all__:
            raise AttributeError(f"module 'tracker' has no attribute '{name}'")
        return getattr(importlib.import_module(f"tracker.{_HOMES.get(name, 'errors')}"), name)
