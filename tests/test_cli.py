import csv
import io
import json
import subprocess
import sys

import pytest

from cli.main import run
from tests.support.homes import TRACKER
from tracker.errors import redact


@pytest.fixture
def tracker(home, monkeypatch, capsys):
    """Runs a command in this process, and gives its status, stdout and stderr."""
    monkeypatch.chdir(home.cwd)
    for name in ("TRACKER_HOME", "TRACKER_DATA_MIRROR"):
        monkeypatch.setenv(name, home.environment[name])
    for name in ("TRACKER_DATABASE_URL", "TRACKER_BROKER_URL", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("sumary", "Did you mean 'summary'?"),
        ("submit edge-prob", "Did you mean 'edge-probe'?"),
        ("submit edge-probe --dataset sample-relation", "Did you mean 'sample-relations'?"),
        ("submit edge-probe --dataset semeval2010-task8", "tracker data pull semeval2010-task8"),
        ("submit edge-probe --dataset sample-relations --model ./nowhere", "not a folder"),
        ("submit edge-probe --visual blak", "'black', 'zeros', 'mean' or 'none'"),
        ("submit edge-probe --lr fast", "--lr is 'fast', but should be a valid number"),
        ("submit edge-probe --lr nan", "finite"),
        ("submit edge-probe --max-steps 0", "greater than 0"),
        ("submit edge-probe --sede 1", "--seed"),
        ("submit edge-probe --device gpu", "cpu"),
        ("data pull semeval", "semeval"),
        ("data add mine --task relations --train nowhere.txt", "nowhere.txt: no such file"),
        ("data add mine --task relations --train broken.txt", "broken.txt, line 1"),
        ("data add mine --task relations", "--train"),
        ("data add mine --train broken.txt", "--task"),
        ("show 7", "no run 7"),
        ("show 99999999999999999999", "names no run"),
        ("show seven", "Give a number"),
        ("runs --status done", "queued"),
        ("runs --format xml", "json"),
        ("summary --experiment nothing", "Unknown experiment"),
        ("retry", "--failed"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(tracker, home, command, advice):
    (home.cwd / "broken.txt").write_text('1\t"<e1>half</e1> tagged"\nOther\n')
    status, out, err = tracker(*command.split())
    (line,) = (line for line in err.splitlines() if "synthetic sample" not in line)
    assert (status, out) == (2, "")
    assert line.startswith("Error: ") and advice in line


def test_model_that_cannot_be_had_names_its_repository_and_the_way_out(home, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    error = home.run("submit", "edge-probe", "--model", "visualbert", status=2, **offline).stderr.splitlines()[-1]
    assert "uclanlp/visualbert-vqa-coco-pre" in error and "--model PATH" in error
    assert "Did you mean 'bert'" in home.run("submit", "edge-probe", "--model", "brt", status=2, **offline).stderr
    assert home.sql("select * from runs") == []


def test_users_text_stays_text(tracker):
    query = (
        "select '=1+1' as a, '[bold]x' || char(27) || '[2J' as a, -1.5 as n, '-3' as t, '@cmd, \"猫\"' as c, null as z"
    )
    text = "[bold]x\x1b[2J"
    assert json.loads(tracker("sql", query, "--format", "json")[1]) == [
        {"a": "=1+1", "a_2": text, "n": -1.5, "t": "-3", "c": '@cmd, "猫"', "z": None}
    ]
    _, row = csv.reader(io.StringIO(tracker("sql", query, "--format", "csv")[1]))
    assert row == ["'=1+1", text, "-1.5", "-3", '\'@cmd, "猫"', ""]
    assert "[bold]x\\x1b[2J" in tracker("sql", query)[1]


@pytest.mark.parametrize("command", ["runs", "summary", "data list", "cache"])
def test_nothing_to_list_is_an_empty_list(tracker, command):
    assert tracker(*command.split(), "--format", "json")[:2] == (0, "[]\n")


def test_a_closed_pipe_ends_the_output_quietly(home):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n"
    command = ["sh", "-c", '"$0" sql "$1" --format csv | head -2', TRACKER, endless]
    done = subprocess.run(command, env=home.environment, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("i\n1\n", "")


def test_home_is_made_once_and_found_from_below(make_home):
    home = make_home(TRACKER_HOME="")
    assert str(home.folder) in home.run("data", "show", "sample-relations").stderr
    home.cwd /= "deeper"
    home.cwd.mkdir()
    assert home.run("data", "list").stderr == ""
    assert home.json("data", "list")[0]["synthetic"] == 1


def test_listing_and_submitting_load_no_heavy_library(home, tiny_bert):
    script = (
        "import sys; from cli.main import run; from tracker.runs import dispatch; dispatch.announce = lambda *_: None\n"
        f"assert run(['runs']) == run(['submit', 'edge-probe', '--model', {str(tiny_bert)!r}, '--detach']) == 0\n"
        "assert not {'torch', 'transformers', 'mlflow', 'pandas', 'numpy', 'alembic'} & set(sys.modules)"
    )
    home.run("runs")
    done = subprocess.run([sys.executable, "-c", script], env=home.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("at postgresql://me:pw@host/db and redis://:pw@host", "at postgresql://me:***@host/db and redis://:***@host"),
        ("postgresql://me:p@s/s@host/db", "postgresql://me:***@host/db"),
        ("postgresql://host/db?password=pw&sslmode=require", "postgresql://host/db?password=***&sslmode=require"),
        ("http://host:5000/a@b", "http://host:5000/a@b"),
    ],
)
def test_passwords_are_hidden(text, hidden):
    assert redact(text) == hidden


def test_completion_offers_commands_options_and_stored_values(home, make_home):
    def offered(home, line):
        words = {"COMP_WORDS": f"tracker {line}", "COMP_CWORD": str(line.count(" ") + 1)}
        return home.run(_TRACKER_COMPLETE="complete_bash", **words).stdout.split()

    for experiment in ("trial", "t $(date)"):
        home.run("submit", "count", "--experiment", experiment, "--detach")
    assert offered(home, "com") == ["compare"]
    assert offered(home, "submit edge-probe --max") == ["--max-steps"]
    assert offered(home, "submit edge-probe --visual z") == ["zeros"]
    assert offered(home, "summary --experiment t") == ["trial"]
    assert offered(home, "delete ") == ["1"]
    assert offered(new := make_home("new"), "show ") == [] and not new.folder.exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nowhere", "cannot be loaded: ModuleNotFoundError"),
        ("Job = 3", "not a subclass of tracker.JobSpec"),
        ("class Job(JobSpec):\n    kind = 'other'", 'must set kind = "mine", version and code'),
        ("class Job(JobSpec):\n    kind, version, code = 'mine', 1, ''\n    device: str = ''", "the field 'device'"),
    ],
)
def test_a_faulty_plug_in_is_named(home, source, cause):
    (home.cwd / "mine-1.dist-info").mkdir()
    (home.cwd / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (home.cwd / "mine-1.dist-info/entry_points.txt").write_text("[tracker.jobs]\nmine = mine:Job\n")
    (home.cwd / "mine.py").write_text(f"from tracker import JobSpec\n{source}\n")
    assert cause in home.run("submit", "mine", status=1, PYTHONPATH=str(home.cwd)).stderr
