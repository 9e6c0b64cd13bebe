"""A place for one job at a time, with a child process that has its imports done."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tracker.runs.environment import Environment
from tracker.runs.lifecycle import Attempt
from tracker.settings import Settings

_CHILD_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
    "PYTHONFAULTHANDLER": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    # Loading a .bin checkpoint would otherwise ask the hub to convert it.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    # On CUDA, torch would send some small products to Triton, which needs a C compiler.
    "TORCH_DISABLE_NATIVE_JIT": "1",
    # By default an idle OpenMP thread spins for milliseconds, starving any other job on the same cores.
    "GOMP_SPINCOUNT": "10000",
    # glibc would hand each large tensor back to the system, and fault its pages in again at the next batch.
    "MALLOC_MMAP_THRESHOLD_": str(128 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
_READ_BYTES = 1 << 20


class Slot:
    def __init__(self, settings: Settings, variables: Mapping[str, str] | None = None) -> None:
        self._settings = settings
        own = Environment.current(settings)
        self._environment = own._replace(variables=own.variables | dict(variables or {}))
        self._child: subprocess.Popen[bytes] | None = None

    def warm(self, preload: Iterable[str]) -> None:
        self._send(preload, None)

    def start(self, preload: Iterable[str], attempt: Attempt, environment: Environment | None = None) -> None:
        """Libraries read their variables when they are imported, so another environment takes another child."""
        if environment and environment != self._environment:
            self.close()
            self._environment = environment
        self._send(preload, [attempt.run_id, attempt.number])

    def poll(self, seconds: float) -> tuple[bytes, int | None]:
        """Wait a while for the job. Gives what it printed and, once it has ended, its exit status."""
        assert self._child is not None
        ready, _, _ = select.select([self._output, self._report], [], [], seconds)
        status = None
        if self._report in ready:
            report = os.read(self._report, 64)
            status = int(report) if report else self._child.wait()
        output = b""
        with suppress(BlockingIOError):
            while len(output) < _READ_BYTES and (more := os.read(self._output, _READ_BYTES)):
                output += more
        return output, status

    def close(self) -> None:
        """End the child and all that it started. The slot can be used again."""
        if self._child is None:
            return
        child, self._child = self._child, None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        for descriptor in (self._requests, self._output, self._report, self._lifeline):
            os.close(descriptor)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _send(self, preload: Iterable[str], attempt: list[int] | None) -> None:
        if self._child is None or self._child.poll() is not None:
            self._spawn()
        # If the child has just died, `poll` will say so.
        with suppress(BrokenPipeError):
            os.write(self._requests, json.dumps({"preload": list(preload), "attempt": attempt}).encode() + b"\n")

    def _spawn(self) -> None:
        self.close()
        # The jobs' temporary files go here, where a kill cannot strand them.
        variables, python, folder, _ = self._environment.moved_with_project(self._settings)
        temporary = variables.get("TMPDIR", "")
        self._scratch = tempfile.mkdtemp(prefix="tracker-", dir=temporary if os.access(temporary, os.W_OK) else None)
        stdin, self._requests = os.pipe()
        lifeline, self._lifeline = os.pipe()
        self._output, stdout = os.pipe()
        self._report, report = os.pipe()
        os.set_blocking(self._output, False)
        arguments = str(lifeline), str(report), self._scratch
        # -P keeps a user's own workers.py or cli.py out of the import path; the new session, their Ctrl-C.
        self._child = subprocess.Popen(
            [python if os.access(python, os.X_OK) else sys.executable, "-P", "-m", "workers.child", *arguments],
            env={**_CHILD_ENVIRONMENT, **variables, **self._settings.environment(), "TMPDIR": self._scratch},
            cwd=folder if os.access(folder, os.X_OK) else None,
            stdin=stdin,
            stdout=stdout,
            stderr=stdout,
            pass_fds=[lifeline, report, *self._settings.descriptors],
            start_new_session=True,
        )
        for descriptor in (stdin, lifeline, stdout, report):
            os.close(descriptor)
