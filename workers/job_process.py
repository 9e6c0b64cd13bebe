"""One attempt, as seen from inside the job's own process."""

import os
import pkgutil
import platform
import sys
import time
import traceback
from importlib.metadata import version

import tracker
from tracker.errors import TrackerError, Unreachable, first_line
from tracker.runs import lifecycle
from tracker.runs.context import RunContext
from tracker.runs.lifecycle import Attempt, AttemptLost
from tracker.settings import Settings
from tracker.storage.database import Database

SERVICE_UNREACHABLE = os.EX_TEMPFAIL
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy")


def run_attempt(run_id: int, number: int) -> int:
    """Run the job and record how it ended. Returns the process's exit status."""
    db, attempt = Database(Settings.from_environment()), Attempt(run_id, number)
    try:
        try:
            _run_job(RunContext(db, attempt))
        except Unreachable:
            raise
        except TrackerError as error:
            lifecycle.fail(db, attempt, str(error))
        except (Exception, SystemExit) as error:
            lifecycle.fail(
                db, attempt, f"{type(error).__name__}: {first_line(error)}\n{traceback.format_exc()}".strip()
            )
    except AttemptLost:
        pass
    except Unreachable as error:
        print(error)
        return SERVICE_UNREACHABLE
    finally:
        db.close()
    return 0


def _run_job(context: RunContext) -> None:
    job = pkgutil.resolve_name(context.spec.code)
    versions = {f"{name}_version": version(name) for name in _LIBRARIES if name in sys.modules}
    versions |= {"tracker_version": tracker.__version__, "python_version": platform.python_version()}
    context.record({**versions, "host": platform.node()})
    began = time.monotonic()
    job(context.spec, context)
    context.record({"job_seconds": f"{time.monotonic() - began:.3f}"})
    context.finish()
