"""The process in which jobs run, started ahead of time by a Slot.

It reads requests on stdin: modules to import and, perhaps, an attempt to run. Where it is safe, each attempt runs in a
fork, so that the imports are paid for once; otherwise this process runs it and exits, and the slot starts another.
"""

import gc
import importlib
import json
import os
import shutil
import signal
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from typing import NoReturn

from tracker.jobs.source import forget_edited_modules
from tracker.settings import Settings
from workers import job_process


def main() -> None:
    lifeline, report, scratch = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    _die_with_parent(lifeline, scratch)
    started, settings = time.time_ns(), Settings.from_environment()
    requests = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for line in requests:
        request = json.loads(line)
        _preload(request["preload"])
        if not request["attempt"]:
            continue
        if not _can_fork():
            _run_and_exit(settings, started, request["attempt"])
        with warnings.catch_warnings():
            # The thread that Python warns of only waits on the lifeline, and holds no lock.
            warnings.simplefilter("ignore", DeprecationWarning)
            job = os.fork()
        if job == 0:
            os.close(report)
            _die_with_parent(lifeline, scratch)
            _run_and_exit(settings, started, request["attempt"])
        os.write(report, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))
    # The requests end with the parent too, and the watching thread must be left to clear up.
    threading.Event().wait()


def _preload(modules: list[str]) -> None:
    # Imports make many objects and no garbage, so collecting meanwhile only slows them.
    gc.disable()
    for module in modules:
        # If it is broken, the job's own import fails too, and that is stored with its traceback.
        with suppress(Exception):
            importlib.import_module(module)
    # Else each full collection walks the imported modules, and in a fork copies every page of them.
    gc.freeze()
    gc.enable()


def _can_fork() -> bool:
    """CUDA does not survive a fork, and neither do macOS's system libraries."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.is_available())


def _run_and_exit(settings: Settings, started_ns: int, attempt: list[int]) -> NoReturn:
    status = 1
    try:
        forget_edited_modules(started_ns)
        status = job_process.run_attempt(settings, *attempt)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _die_with_parent(lifeline: int, scratch: str) -> None:
    """Nothing is ever written to the lifeline: it ends when the slot's process does, however that dies."""

    def wait() -> None:
        os.read(lifeline, 1)
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    main()
