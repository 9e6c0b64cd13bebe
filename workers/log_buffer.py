"""What a job prints, on its way to the run's log."""

import sqlalchemy as sa

from tracker.runs.logs import append_log
from tracker.schema.runs import runs
from tracker.storage.database import Database

MAX_LOG_BYTES = 10_000_000
_TAIL_BYTES = 20_000


class LogBuffer:
    """Stores whole lines, so that no password is cut in two and missed. Past the limit, only the end is kept."""

    def __init__(self, db: Database, run_id: int) -> None:
        self._db, self._run_id = db, run_id
        self._held = bytearray()
        self._stored = 0
        self._dropped = 0

    def add(self, output: bytes) -> None:
        self._held += output
        if self._dropped or self._stored + len(self._held) > MAX_LOG_BYTES:
            excess = max(0, len(self._held) - _TAIL_BYTES)
            self._dropped += excess
            del self._held[:excess]

    def flush(self, final: bool = False) -> None:
        if self._dropped and not final:
            return
        size = len(self._held) if final else self._held.rfind(b"\n") + 1
        if not size:
            return
        lines = self._held[:size].decode(errors="replace").removesuffix("\n").split("\n")
        # A progress bar redraws its line after a carriage return.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
        if self._dropped:
            lines[0] = f"[{self._dropped:,} bytes of output are left out here]"
        with self._db.write() as connection:
            # A cancelled run may be deleted before its process has ended.
            still_there = (
                sa.select(runs.c.id).where(runs.c.id == self._run_id).with_for_update(read=True, key_share=True)
            )
            append_log(connection, connection.scalars(still_there).all(), "\n".join(lines))
        self._stored += size
        del self._held[:size]
