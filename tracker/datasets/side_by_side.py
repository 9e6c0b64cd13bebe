"""Staging several tasks of a large corpus at once, in a process each."""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tracker.datasets.formats.reading import ReadOptions
from tracker.datasets.sources import Source
from tracker.datasets.staging import Staging, stage

# Below this, reading takes less time than starting a process.
_LEAST_BYTES = 1 << 20


def stage_tasks(
    folder: Path,
    sources: Mapping[str, Sequence[Source]],
    options: ReadOptions,
    notes: Sequence[str],
    dev_share: float,
) -> dict[str, Staging]:
    jobs = {
        task: partial(stage, task, folder / task, files, options, notes, dev_share) for task, files in sources.items()
    }
    large = [task for task, files in sources.items() if sum(each.path.stat().st_size for each in files) > _LEAST_BYTES]
    with ExitStack() as processes:
        helpers = {}
        for task in large[1:] if (os.cpu_count() or 1) > 1 else ():
            (request := folder / f"{task}.request").write_bytes(pickle.dumps(jobs[task]))
            # Not multiprocessing: it would fork a user's threads, or import their script again.
            command = [sys.executable, "-P", "-m", __name__, str(request)]
            helper = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            helpers[task] = processes.enter_context(helper)
            processes.callback(helper.kill)
        staged = {}
        for task, job in jobs.items():
            answer = helpers[task].communicate()[0] if task in helpers else b""
            # What a helper failed at is done here, so that its error is raised as any other.
            if not answer:
                (folder / task).unlink(missing_ok=True)
            staged[task] = pickle.loads(answer) if answer else job()
        return staged


if __name__ == "__main__":
    gc.set_threshold(200_000)
    sys.stdout.buffer.write(pickle.dumps(pickle.loads(Path(sys.argv[1]).read_bytes())()))
