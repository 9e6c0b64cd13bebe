"""Job kinds, built in or not, are the entry points of the group `tracker.jobs`."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from tracker.datasets.tasks import TASKS
from tracker.errors import TrackerError, UserError, first_line, suggest
from tracker.jobs.spec import JobSpec

_TAKEN = {"experiment", "device", "detach", "force", "dry_run", "form", "format", "wait", "help", "name", "optional"}
_TAKEN |= {"priority", "time_limit"}


@cache
def job_kinds() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="tracker.jobs")}


def spec_class(kind: str) -> type[JobSpec]:
    if kind not in job_kinds():
        raise UserError(f"Unknown job kind '{kind}'. {suggest(kind, job_kinds())}")
    return _loaded(job_kinds()[kind])


@cache
def _loaded(entry: EntryPoint) -> type[JobSpec]:
    def fault(cause: str) -> TrackerError:
        return TrackerError(f"The job kind '{entry.name}' ({entry.value}) {cause}. Mend or uninstall its package.")

    try:
        job = entry.load()
    except Exception as error:
        raise fault(f"cannot be loaded: {type(error).__name__}: {first_line(error)}") from error
    if not (isinstance(job, type) and issubclass(job, JobSpec)):
        raise fault("is not a subclass of tracker.JobSpec")
    if getattr(job, "kind", None) != entry.name or not (hasattr(job, "version") and hasattr(job, "code")):
        raise fault(f'must set kind = "{entry.name}", version and code')
    for name in sorted(job.model_fields.keys() & _TAKEN):
        raise fault(f"has the field '{name}', a name that submit itself uses")
    for task in sorted(set(job.tasks) - TASKS.keys()):
        raise fault(f"takes the unknown task '{task}'")
    return job
