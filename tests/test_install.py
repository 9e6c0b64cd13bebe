"""The tracker as users install it: outside the checkout, and beside modules of their own with our packages' names."""

import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def test_installed_from_a_git_url_it_probes_and_reports(home, tiny_bert, tmp_path):
    """pip builds a wheel on the way. Only the libraries come from this environment, to save minutes."""
    for name in ("tracker", "workers", "cli", "migrations"):
        shutil.copytree(ROOT / name, (clone := tmp_path / "clone") / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm all"):
        subprocess.run(["git", *command.split()], cwd=clone, check=True)
    venv.create(folder := tmp_path / "environment")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", f"git+{clone.as_uri()}"], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    (home.cwd / "migrations").mkdir()
    for name in ("cli.py", "workers.py", "migrations/__init__.py", "migrations/env.py"):
        (home.cwd / name).write_text("raise SystemExit('the user’s own module was imported')")

    def run(*command):
        done = subprocess.run(command, cwd=home.cwd, env=home.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "succeeded" in run(folder / "bin/tracker", "submit", "edge-probe", "--model", tiny_bert, "--max-steps", "5")
    script = "import tracker; tracker.Tracker().report('report.html'); print(tracker.__file__)"
    assert run(folder / "bin/python", "-c", script).startswith(str(packages))
    assert "Edge probing" in (home.cwd / "report.html").read_text()


def test_make_pins_a_torch_that_the_package_allows_and_nothing_needs_torchvision():
    wanted = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    ranges = {each.name: each.specifier for each in wanted}
    (pinned,) = re.findall(r"^torch==(.+)", (ROOT / "constraints.txt").read_text(), re.M)
    assert pinned in ranges["torch"] and "==" not in str(ranges["torch"]) and "torchvision" not in ranges
    assert not list(ROOT.glob("*.lock"))
