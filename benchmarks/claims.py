"""What a worker's look and claim cost as the queue grows, on both databases."""

import statistics
import sys
import time

from benchmarks.harness import homes_on_both_databases
from tests.support.homes import PLUGIN
from tests.support.runs import queue, start
from tracker.runs import lifecycle
from tracker.runs.queues import home_queue


def claim_milliseconds(db):
    """Each run is handed back, so that the queue stays as long."""
    times = []
    for _ in range(300):
        began = time.perf_counter()
        lifecycle.take_back(db)
        ((run_id, _),) = lifecycle.claimable(db, [home_queue(db.settings)], limit=1)
        attempt = start(db, run_id)
        times.append(time.perf_counter() - began)
        lifecycle.hand_back(db, attempt, "timed")
    return 1000 * statistics.median(times)


def main():
    sys.path.insert(0, str(PLUGIN))
    for name, home in homes_on_both_databases():
        queue(home.db, seed=range(10))
        short, began = claim_milliseconds(home.db), time.perf_counter()
        queue(home.db, "sweep", steps=1, seed=range(9990))
        submitting = time.perf_counter() - began
        print(
            f"{name}: a claim takes {short:.2f} ms with 10 queued and {claim_milliseconds(home.db):.2f} ms with 10,000."
        )
        print(f"  Submitting them took {submitting:.1f} s.")


if __name__ == "__main__":
    main()
