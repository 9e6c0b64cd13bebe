"""What the runner and the worker both set up: a log with no passwords in it, and a way to be told to stop."""

import gc
import logging
import signal
import threading

from tracker.errors import redact


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.name.startswith(("celery", "kombu")) and record.levelno < logging.ERROR:
            # Celery prints a traceback for each lost connection, though it then reconnects.
            record.exc_info = record.exc_text = None
        return redact(super().format(record))


def start_service() -> threading.Event:
    """Returns the event that SIGTERM and SIGINT set."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("workers").setLevel(logging.INFO)
    # Importing MLflow makes many objects and no garbage.
    gc.set_threshold(200_000)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, since the handler may have interrupted code that holds the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping
