"""One attempt, as seen from inside the job's own process."""

import errno
import os
import pkgutil
import platform
import sys
import time
import traceback
from importlib.metadata import version

import tracker
from tracker.errors import HOW_TO_MAKE_ROOM, TrackerError, Unreachable, first_line
from tracker.runs import lifecycle
from tracker.runs.code_changes import record_code
from tracker.runs.context import RunContext, StartAgain
from tracker.runs.lifecycle import Attempt, AttemptLost
from tracker.settings import Settings
from tracker.storage.database import Database
from tracker.storage.sqlite_file import is_disk_full

SERVICE_UNREACHABLE = os.EX_TEMPFAIL
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy")


def run_attempt(settings: Settings, run_id: int, number: int) -> int:
    """Run the job and record how it ended. Returns the process's exit status."""
    db, attempt = Database(settings), Attempt(run_id, number)
    try:
        try:
            try:
                _run_job(db, attempt)
            except StartAgain as why:
                _run_job(db, attempt, str(why))
        except Unreachable:
            raise
        except TrackerError as error:
            lifecycle.fail(db, attempt, str(error))
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            if os.strerror(errno.ENOSPC) in str(error) or is_disk_full(settings.home / "artifacts"):
                cause = f"The disk is full ({cause}). {HOW_TO_MAKE_ROOM} Then retry the run."
            lifecycle.fail(db, attempt, f"{cause}\n{traceback.format_exc()}".strip())
    except AttemptLost:
        pass
    except Unreachable as error:
        print(error)
        return SERVICE_UNREACHABLE
    finally:
        db.close()
    return 0


def _run_job(db: Database, attempt: Attempt, *notes: str) -> None:
    context = RunContext(db, attempt)
    for note in notes:
        context.note(note)
    job = pkgutil.resolve_name(context.spec.code)
    record_code(db, attempt, context)
    versions = {f"{name}_version": version(name) for name in _LIBRARIES if name in sys.modules}
    versions |= {"tracker_version": tracker.__version__, "python_version": platform.python_version()}
    context.record({**versions, "host": platform.node()})
    began = time.monotonic()
    job(context.spec, context)
    context.record({"job_seconds": f"{time.monotonic() - began:.3f}"})
    context.finish()
