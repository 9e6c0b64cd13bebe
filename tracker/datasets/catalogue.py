"""Public corpora that `data pull` can bring, and the bundled samples."""

import hashlib
import logging
import shutil
import tarfile
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tracker.datasets import registry
from tracker.datasets.formats.reading import ReadOptions
from tracker.datasets.records import SPLITS
from tracker.datasets.registry import Dataset
from tracker.datasets.samples import patterns, schemas
from tracker.datasets.staging import DEV_SHARE
from tracker.errors import TrackerError, Unreachable, UserError, suggest
from tracker.files import locked
from tracker.settings import Settings
from tracker.storage.database import Database
from tracker.storage.stored_files import load_input, store_input

# The bundled samples, with their tasks. The first of a task is used where no data set of it is registered.
SAMPLES = {
    "sample-relations": "relations",
    "sample-patterns": "entailment",
    "sample-schemas": "winograd",
    "sample-vehicles": "captions",
    "sample-vehicles-ja": "captions",
}
RAW_FILES = "https://raw.githubusercontent.com"
_HERE = Path(__file__).parent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PinnedFile:
    """A mirror holds it as <the entry's folder>/<name>."""

    name: str
    sha256: str
    # Empty for a file that only accompanies the others.
    split: str = ""
    # Its place in the GitHub repository, or that of the .tar.gz which holds it. By default, its name.
    path: str = ""
    # "OWNER/REPOSITORY/COMMIT", where that is not the entry's own.
    origin: str = ""


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    # Empty for an input file that is not a data set.
    tasks: list[str]
    licence: str
    citation: str
    repository: str
    commit: str
    folder: str
    files: list[PinnedFile]
    reader: str | None = None
    # How to make files that are not published as they stand. Only a mirror serves those.
    derived: str = ""
    # The share of train that becomes dev where no file is for dev.
    dev_share: float = DEV_SHARE

    @property
    def credit(self) -> dict[str, str]:
        source = f"https://github.com/{self.repository}/tree/{self.commit}"
        return {"licence": self.licence, "citation": self.citation, "source": source}


@cache
def entries() -> dict[str, Entry]:
    listed = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(_HERE.glob("pinned/*.toml"))}
    return {
        name: Entry(**{"name": name, "folder": name, **fields, "files": [PinnedFile(**f) for f in fields["files"]]})
        for name, fields in listed.items()
    }


def entry_named(name: str) -> Entry:
    if name not in entries():
        raise UserError(f"The catalogue has no '{name}'. {suggest(name, entries())}")
    return entries()[name]


def pull(db: Database, entry: Entry) -> list[tuple[Dataset, bool]]:
    db.check_writable()
    if not entry.tasks:
        input_files(db, entry)
        return []
    with _fetched(db.settings, entry) as paths:
        files = defaultdict(list)
        for file, path in zip(entry.files, paths, strict=True):
            files[file.split].append(path)
        options = ReadOptions(entry.reader)
        return registry.add_datasets(
            db, entry.name, entry.tasks, files, options, entry.credit, dev_share=entry.dev_share
        )


def has_replaced_split(dataset: Dataset) -> bool:
    """Whether the data set was pulled with a published dev split that the catalogue now replaces with its own."""
    entry = entries().get(dataset.name)
    if entry is None or dataset.details.get("source") != entry.credit["source"]:
        return False
    pulled, pinned = {file["split"] for file in dataset.details["files"]}, {file.split for file in entry.files}
    return "dev" in pulled - pinned


def pull_if_absent(db: Database, reference: str) -> None:
    """Pull NAME or NAME/TASK if it is a corpus of the catalogue that is absent, or has a replaced split."""
    name = reference.partition("/")[0]
    if name not in entries():
        return
    entry, found = entries()[name], registry.matching(db, name) or registry.matching(db, reference)
    if all(map(has_replaced_split, found)) and pull(db, entry):
        log.info("Registered %s (%s). Cite: %s", name, entry.licence, entry.citation)


def input_files(db: Database, entry: Entry) -> list[bytes]:
    """The files of an entry that is no data set, fetched on first use and then kept in the database."""
    contents = [content for file in entry.files if (content := load_input(db, file.sha256)) is not None]
    if len(contents) < len(entry.files):
        with _fetched(db.settings, entry) as paths:
            contents = [path.read_bytes() for path in paths]
        for content in contents:
            store_input(db, content)
        log.info("Fetched %s (%s). Cite: %s", entry.name, entry.licence, entry.citation)
    return contents


def add_sample(db: Database, name: str) -> Dataset:
    with TemporaryDirectory(prefix="tracker-") as folder:
        if SAMPLES[name] == "captions":
            from tracker.datasets.samples.vehicles import write_sample

            files = {"train": [write_sample(Path(folder))["ja" if name.endswith("-ja") else "en"]]}
        elif SAMPLES[name] == "relations":
            files = {split: [_HERE / "samples" / "relations" / f"{split}.txt"] for split in SPLITS}
        else:
            files = (patterns if SAMPLES[name] == "entailment" else schemas).write_sample(Path(folder))
        credit = {"source": "Synthetic: model-written and model-labelled for this project, to try commands on."}
        return registry.add_datasets(db, name, [SAMPLES[name]], files, None, credit, synthetic=True)[0][0]


def find_datasets(db: Database, reference: str) -> list[Dataset]:
    """Like `registry.matching`, but a sample needs no registering, and an unknown name is an error."""
    if found := registry.matching(db, reference):
        return found
    if reference in SAMPLES:
        return [add_sample(db, reference)]
    corpus, _, task = reference.partition("/")
    if corpus in entries() and not registry.matching(db, corpus) and task in ("", *entries()[corpus].tasks):
        raise UserError(f"'{reference}' is not registered yet. Bring it with `tracker data pull {corpus}`.")
    if Path(reference).exists():
        raise UserError(f"'{reference}' is a path, not a data set's name. Register it first with `tracker data add`.")
    corpora = [name for name, entry in entries().items() if entry.tasks]
    known = {*registry.newest_versions(db), *corpora, *SAMPLES}
    raise UserError(f"Unknown data set '{reference}'. {suggest(reference, known)}")


@contextmanager
def _fetched(settings: Settings, entry: Entry) -> Iterator[list[Path]]:
    if settings.data_mirror:
        yield [_in_mirror(settings.data_mirror / entry.folder / file.name, file) for file in entry.files]
        return
    if entry.derived:
        raise UserError(
            f"{entry.name} is not published as it stands. {entry.derived} Then register the files with "
            f"`tracker data add`, or put them in {entry.folder}/ under TRACKER_DATA_MIRROR."
        )
    # Files stay there until they are imported, so that a pull that failed goes on where it stopped.
    folder = download_root(settings.cache_folder) / entry.name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f"{entry.name}.lock")):
        yield _downloaded(entry, folder)
        shutil.rmtree(folder, ignore_errors=True)


def download_root(cache_folder: Path) -> Path:
    return cache_folder / "downloads"


def _in_mirror(path: Path, file: PinnedFile) -> Path:
    if not path.is_file():
        raise UserError(f"The mirror has no {path}. Put the file there, or unset TRACKER_DATA_MIRROR.")
    if (found := _sha256(path)) != file.sha256:
        raise UserError(_not_published(str(path), found, file))
    return path


def _downloaded(entry: Entry, folder: Path) -> list[Path]:
    from tracker.datasets.downloads import download, open_session

    with open_session() as session:
        for number, file in enumerate(entry.files):
            if (path := folder / file.name).is_file() and _sha256(path) == file.sha256:
                continue
            url = f"{RAW_FILES}/{file.origin or f'{entry.repository}/{entry.commit}'}/{file.path or file.name}"
            try:
                download(session, url, path)
            except Unreachable as error:
                kept = f" Pulling again goes on from file {number + 1} of {len(entry.files)}." if number else ""
                raise TrackerError(
                    f"{error}{kept} Without internet, set TRACKER_DATA_MIRROR to a folder that holds "
                    f"{entry.folder}/{file.name}. Nothing was imported."
                ) from None
            if url.endswith(".tar.gz"):
                _take_out(path, url)
            if (found := _sha256(path)) != file.sha256:
                path.unlink()
                raise TrackerError(_not_published(url, found, file))
    return [folder / file.name for file in entry.files]


def _sha256(path: Path) -> str:
    with path.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _not_published(origin: str, found: str, file: PinnedFile) -> str:
    return (
        f"{origin} is not the published file: its sha256 is {found}, not {file.sha256}. "
        "Fetch it again, or register it as your own with `tracker data add`. Nothing was imported."
    )


def _take_out(path: Path, origin: str) -> None:
    """Replace an archive with its member of the same name."""
    archive = path.rename(path.with_name(path.name + ".tar.gz"))
    try:
        with tarfile.open(archive) as packed:
            member = next(each for each in packed if each.isfile() and Path(each.name).name == path.name)
            with path.open("wb") as file:
                shutil.copyfileobj(packed.extractfile(member), file)  # type: ignore[arg-type]
    except (tarfile.TarError, EOFError, StopIteration):
        raise TrackerError(f"{origin} does not hold {path.name}. Nothing was imported.") from None
