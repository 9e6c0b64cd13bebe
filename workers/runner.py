"""The home's runner: executes its queue one run after another, then exits. `tracker.runs.local` starts it."""

import logging
import platform
import sys
import threading
import time
from contextlib import closing

from tracker.errors import Unreachable
from tracker.runs import lifecycle, local
from tracker.runs.queues import home_queue
from tracker.settings import Settings
from tracker.storage.database import Database
from workers.copier import Copier
from workers.execute import Executor
from workers.service import start_service
from workers.slot import Slot

_OUTAGE_PATIENCE_SECONDS = 600

log = logging.getLogger(__name__)


def drain(db: Database, lock: int, stopping: threading.Event) -> None:
    queue = home_queue(db.settings)
    executor = Executor(db, platform.node(), [queue], stopping)
    copier = Copier(db, holder=queue)
    copier.start()
    down_since: float | None = None
    with closing(Slot(db.settings)) as slot:
        while not stopping.is_set():
            try:
                if ready := lifecycle.claimable(db, [queue], limit=1):
                    executor.execute(ready[0][0], slot, claimed=copier.wake)
                    copier.wake()
                elif not copier.is_idle:
                    stopping.wait(0.02)
                elif lifecycle.take_back(db, queue):
                    continue
                elif local.release_if(db.settings, lock, lambda: not local.has_work(db)):
                    break
                else:
                    copier.wake()
                    stopping.wait(0.1)
            except Unreachable as error:
                log.warning("%s", error)
                down_since = down_since or time.monotonic()
                if time.monotonic() - down_since > _OUTAGE_PATIENCE_SECONDS:
                    break
                stopping.wait(1)
            else:
                down_since = None
    copier.stop()


def main() -> None:
    stopping = start_service()
    drain(Database(Settings.from_environment()), int(sys.argv[1]), stopping)


if __name__ == "__main__":
    main()
