"""The code of a job kind of a user's own: which files it is, their hash, and their commit.

A built-in kind has a version that is raised when its method changes. Nobody raises that of a script at each edit.
"""

import hashlib
import importlib.util
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracker.jobs.spec import JobSpec

_OURS = {"tracker", "workers", "cli"}
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+))", re.MULTILINE)


def code_hash(job: type[JobSpec]) -> str | None:
    """Hash the job's own packages, and those that they import from outside site-packages. None for a built-in kind."""
    own = {name.partition(".")[0] for name in (job.__module__, job.code.partition(":")[0])} - _OURS
    if not own:
        return None
    sources: dict[str, bytes] = {}
    seen, pending = set(own), set(own)
    while pending:
        package = pending.pop()
        for name, path in _files(package, package in own):
            with suppress(OSError):
                sources[name] = path.read_bytes().replace(b"\r\n", b"\n")
                imported = _imported_by(sources[name]) - seen - _OURS - sys.stdlib_module_names
                seen, pending = seen | imported, pending | imported
    whole = hashlib.sha256()
    for name in sorted(sources):
        whole.update(ascii(name).encode() + hashlib.sha256(sources[name]).digest())
    return whole.hexdigest()


def commit_of_code(job: type[JobSpec]) -> str:
    """Return the commit of the checkout that the job's function is in. An installed copy has none."""
    for _, path in _files(job.code.partition(":")[0].partition(".")[0], installed_too=False):
        commit = git_commit(path.parent)
        is_tracked = _git(path.parent, "ls-files", "--", path.name)
        return commit if is_tracked or commit == "none" else f"{commit.removesuffix('-dirty')}-dirty"
    return "none"


def git_commit(folder: Path | None = None) -> str:
    """The commit checked out in a folder, or the working one, with -dirty if tracked files differ from it."""
    lines = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no")
    if not lines or (commit := lines[0].removeprefix(b"# branch.oid ").decode()) == "(initial)":
        return "none"
    return commit + ("-dirty" if any(not line.startswith(b"#") for line in lines) else "")


def forget_edited_modules(since_ns: int) -> None:
    """A process that imported a user's modules ahead of time imports them all again if one has changed since."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    theirs = _OURS | sys.stdlib_module_names | {"__main__", "__mp_main__"}
    own = {name: file for name, file in files.items() if file and name.partition(".")[0] not in theirs}
    own = {name: file for name, file in own.items() if not _is_installed(file)}
    with suppress(OSError):
        if all(Path(file).stat().st_ctime_ns < since_ns for file in own.values()):
            return
    for name in own:
        del sys.modules[name]
    importlib.invalidate_caches()


def _files(package: str, installed_too: bool) -> Iterator[tuple[str, Path]]:
    """Yield a top-level module's or package's sources, each with a name that is the same on any machine."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return
    roots = (spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])) if spec else []
    for root in (Path(str(each)) for each in roots if installed_too or not _is_installed(str(each))):
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            inside = path.relative_to(root)
            if all(part.isidentifier() for part in inside.parent.parts):
                yield f"{package}/{inside}", path


def _imported_by(source: bytes) -> set[str]:
    listed = (each for one, several in _IMPORT.findall(source) for each in (one or several).decode().split(","))
    return {each.split()[0].partition(".")[0] for each in listed if each.strip()} - {""}


def _is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def _git(folder: Path | None, *arguments: str) -> list[bytes]:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=5).stdout.splitlines()
    return []
