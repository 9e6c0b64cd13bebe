"""Study files: sweeps and chained jobs in TOML, submitted as one."""

import logging
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tracker.datasets import catalogue
from tracker.datasets.formats.lines import numbered_lines
from tracker.errors import FileError, TrackerError, UserError, excerpt, suggest
from tracker.jobs.registry import spec_class
from tracker.models.pinning import EVERY_PRESET
from tracker.runs.submit import Job
from tracker.storage.database import Database

RECIPES = Path(__file__).parent.parent / "studies"
MAX_BYTES = 1_000_000
_KEYS = ("experiment", "defaults", "job")

Options = dict[str, list[Any]]

log = logging.getLogger(__name__)


def read_study(path: Path, overrides: Mapping[str, Sequence[object]] | None = None) -> list[Job]:
    """A file, or a bundled recipe by name. `overrides` replace options in the jobs that have no parent."""
    if not path.is_file():
        recipes = {recipe.stem: recipe for recipe in RECIPES.glob("*.toml")}
        if (name := str(path).removesuffix(".toml")) not in recipes:
            raise FileError(path, None, f"no such file or bundled recipe. {suggest(name, recipes)}")
        path = recipes[name]
    if path.stat().st_size > MAX_BYTES:
        raise FileError(path, None, f"a study file holds at most {MAX_BYTES:,} bytes.")
    text = "\n".join(line for _, line in numbered_lines(path))
    replacing = {_key(name): list(values) for name, values in (overrides or {}).items()}
    try:
        return _jobs(path, _table(tomllib.loads(text), "the file"), replacing)
    except tomllib.TOMLDecodeError as error:
        raise FileError(path, None, f"not valid TOML: {error}.") from None
    except RecursionError:
        raise FileError(path, None, "its values are nested too deeply.") from None
    except (UserError, ValueError) as error:
        raise FileError(path, None, str(error)) from None


def with_their_data(db: Database, jobs: Sequence[Job]) -> list[Job]:
    """Register the catalogue's corpora that the jobs name. An optional job is left out if its data cannot be had."""
    kept: dict[str, Job] = {}
    for job in jobs:
        try:
            for reference in job.options.get("dataset", ()):
                catalogue.pull_if_absent(db, str(reference))
        except TrackerError as error:
            if not job.optional:
                raise
            log.info("Leaving out the optional job '%s': %s", job.name, error)
            continue
        if kept.keys() >= set(job.after):
            kept[job.name] = job
        else:
            log.info("Leaving out the job '%s' too, which builds on it.", job.name)
    return list(kept.values())


def _jobs(path: Path, top: dict[str, Any], overrides: Options) -> list[Job]:
    for key in top.keys() - _KEYS:
        raise UserError(f"unknown key {excerpt(key)}; options go under [defaults] or [[job]]. {suggest(key, _KEYS)}")
    if not top.get("job") or not isinstance(top["job"], list):
        raise UserError('it has no jobs. Begin each with [[job]], then kind = "edge-probe" and its options.')
    defaults = {"experiment": _values("experiment", top.get("experiment", path.stem))}
    defaults |= _options(top.get("defaults", {}), "[defaults]")
    jobs: dict[str, Job] = {}
    for number, table in enumerate(top["job"], 1):
        job = _job({"name": [number], **_options(table, f"job {number}")}, defaults, overrides, path.parent)
        if job.name in jobs or not job.name:
            raise UserError(f"job {number} needs a name of its own, not {excerpt(job.name)}.")
        for parent in set(job.after) - jobs.keys():
            cause = f"job '{job.name}' builds on {excerpt(parent)}, which is no job above it."
            raise UserError(f"{cause} {suggest(parent, jobs)}")
        jobs[job.name] = job
    known = {field for job in jobs.values() for field in spec_class(job.kind).model_fields}
    for key in sorted((defaults.keys() - {"kind", "experiment"} | overrides.keys()) - known):
        raise UserError(f"none of its jobs has the option {excerpt(key)}. {suggest(key, known)}")
    return list(jobs.values())


def _job(own: Options, defaults: Options, overrides: Options, folder: Path) -> Job:
    name, kind = _single(own.pop("name")), _single(own.pop("kind", defaults.get("kind", [])))
    experiments, optional = own.pop("experiment", defaults["experiment"]), own.pop("optional", None) == [True]
    if not kind:
        raise UserError(f"job '{name}' needs one kind, such as kind = \"edge-probe\".")
    spec = spec_class(kind)
    # A chained job takes what it does not name from its parent.
    defaults, overrides = (
        {key: values for key, values in options.items() if key in spec.model_fields and "from_run" not in own}
        for options in (defaults, overrides)
    )
    options = defaults | own
    for key in options.keys() & spec.paths:
        options[key] = [_located(value, folder) for value in options[key]]
    after = [parent for parent in options.get("from_run", ()) if isinstance(parent, str)]
    if after and len(after) != len(options.pop("from_run")):
        raise UserError(f"job '{name}' builds on both jobs and run numbers. Give one or the other.")
    return Job(kind, options | overrides, list(map(str, experiments)), name, after, optional)


def _key(written: str) -> str:
    return written.strip().removeprefix("--").lower().replace("-", "_")


def _table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{where} must be a table of keys and values.")
    keys = [_key(key) for key in value]
    if len(set(keys)) < len(keys):
        raise UserError(f"{where} gives {excerpt(max(keys, key=keys.count))} twice.")
    return dict(zip(keys, value.values(), strict=True))


def _options(value: object, where: str) -> Options:
    return {key: _values(key, given) for key, given in _table(value, where).items()}


def _values(key: str, given: object) -> list[Any]:
    values = given if isinstance(given, list) else [given]
    if not values or not all(isinstance(value, str | int | float) for value in values):
        raise UserError(f"{excerpt(key)} must be a value or a list of values, found {excerpt(given)}.")
    return values


def _single(values: list[Any]) -> str:
    return str(values[0]) if len(values) == 1 else ""


def _located(value: object, folder: Path) -> object:
    """A path is taken from the study's own folder."""
    if isinstance(value, str) and value and value.lower() not in EVERY_PRESET and (folder / value).exists():
        return str((folder / value).absolute())
    return value
