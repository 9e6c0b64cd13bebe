"""Taking runs through their states in this process, with no job."""

from tracker.runs import lifecycle
from tracker.runs.context import RunContext
from tracker.runs.queues import Terms, home_queue
from tracker.runs.submit import Job, submit


def queue(db, experiment="count", force=False, priority=None, **options):
    options = {name: list(each) if isinstance(each, list | range) else [each] for name, each in options.items()}
    return [run.run_id for run in submit(db, [Job("count", options, [experiment])], force, Terms(priority=priority))]


def start(db, run_id):
    return lifecycle.claim(db, run_id, "tester", [home_queue(db.settings)])


def finish(db, attempt, total=0):
    context = RunContext(db, attempt)
    context.add_metrics("test", {"total": total})
    context.finish()


def complete(db, *run_ids):
    """Each run's total is its own number."""
    for run_id in run_ids:
        finish(db, start(db, run_id), run_id)


def fail(db, run_id):
    lifecycle.fail(db, start(db, run_id), "broken")
