"""From the paths that a user gives to the files that each task is read from."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracker.datasets.formats import READERS, choose_reader
from tracker.datasets.formats.winogrande import paired_answers
from tracker.datasets.records import SPLITS, split_named
from tracker.errors import FileError, UserError

_ABOUT_THE_CORPUS = re.compile(r"(readme|licen[cs]e|copying|changelog)(\.\w+)?|.*\.md|thumbs\.db|desktop\.ini", re.I)
_CAPTION_TABLE = re.compile(r"(metadata|captions)\.(csv|tsv|jsonl)(\.gz)?", re.I)
_ONTONOTES_GOLD = ("gold_conll", "gold_conll.gz")


class Source(NamedTuple):
    split: str
    path: Path
    reader: str
    answers: Path | None = None


def find_sources(
    files: Mapping[str, Sequence[Path]], tasks: Sequence[str], reader: str | None
) -> tuple[dict[str, list[Source]], list[str]]:
    """Each task's files, and remarks on what was left out of folders."""
    remarks: list[str] = []
    if list(tasks) == ["captions"]:
        files = _caption_tables(files, remarks)
    by_task: dict[str, list[Source]] = {task: [] for task in tasks}
    for split in SPLITS:
        seen: set[Path] = set()
        listed = [(given, _files_at(given)) for given in files.get(split, ())]
        answers = paired_answers([path for _, paths in listed for path in paths]) if "winograd" in tasks else {}
        for given, everything in listed:
            wanted = _data_among(everything) if given.is_dir() else everything
            found = [
                Source(split, path, choose_reader(path, reader, tasks[0]), answers.get(path))
                for path in wanted
                if path not in answers.values()
            ]
            if not found:
                continue
            useful = [source for source in found if by_task.keys() & READERS[source.reader].tasks]
            if not useful:
                gives = ", ".join(READERS[found[0].reader].tasks)
                cause = f"the {found[0].reader} format gives {gives}, not {' or '.join(tasks)}. Check --task."
                raise FileError(found[0].path, None, cause)
            if left := sorted(set(everything) - {source.path for source in useful} - set(answers.values())):
                remarks.append(f"{len(left):,} file(s) in {given.name} are not its data, such as {left[0].name}.")
            for source in useful:
                if source.path.resolve() in seen:
                    raise FileError(source.path, None, "is given twice for one split. Give it once.")
                seen.add(source.path.resolve())
                for task in by_task.keys() & READERS[source.reader].tasks:
                    by_task[task].append(source)
    for task, sources in by_task.items():
        if not sources:
            raise UserError(f"None of these files is in a format that gives the task '{task}'.")
    return by_task, [remark.encode(errors="replace").decode() for remark in remarks]


def _caption_tables(files: Mapping[str, Sequence[Path]], remarks: list[str]) -> dict[str, list[Path]]:
    """A folder stands for its metadata files. Given as train, its test/ and the like go to splits that have no file."""
    tables: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for split in SPLITS:
        for given in files.get(split, ()):
            found = _files_at(given)
            if given.is_dir():
                found = [path for path in found if _CAPTION_TABLE.fullmatch(path.name)]
            if not found:
                raise FileError(
                    given, None, "has no metadata.csv or metadata.jsonl. Name the table of pictures itself."
                )
            for path in found:
                own = _split_of_folder(path.relative_to(given)) or split
                if own == split or (split == "train" and not files.get(own)):
                    tables[own].append(path)
                elif split == "train" and not any(path.resolve().is_relative_to(each.resolve()) for each in files[own]):
                    remarks.append(f"{path.relative_to(given)} is left out, since --{own} names other files.")
            if not tables[split] and split != "train":
                raise FileError(given, None, f"has folders for other splits, but none for {split}.")
    return tables


def _split_of_folder(path: Path) -> str | None:
    for folder in path.parts[:-1]:
        with suppress(ValueError):
            return split_named(folder)
    return None


def _files_at(path: Path) -> list[Path]:
    """The file itself, or those under a folder in name order, hidden ones aside."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        cause = "is not a regular file. Save it to one first." if path.exists() else "no such file. Check the path."
        raise FileError(path, None, cause)
    found = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found:
        raise FileError(path, None, "the folder holds no files.")
    return found


def _data_among(files: list[Path]) -> list[Path]:
    """OntoNotes keeps skeletons and automatic parses of the same sentences beside the gold files."""
    gold = [file for file in files if file.name.endswith(_ONTONOTES_GOLD)]
    return gold or [file for file in files if not _ABOUT_THE_CORPUS.fullmatch(file.name)] or files
