"""Going back to a backup, and a `db copy` that is interrupted."""

import psycopg
import pytest

from tests.support.servers import wait_until

STORED = "select id, status, uuid, value from runs left join metrics on run_id = id order by id"


def test_a_backup_taken_while_a_run_goes_on_is_restored_and_resumes(home, gate, database_url, request):
    home.environment |= {"TRACKER_DATABASE_URL": database_url or "", "TRACKER_HEARTBEAT_SECONDS": "0.5"}
    home.run("submit", "count", "--seed", 1)
    home.run("submit", "count", "--from-run", 1, "--gate", gate, "--detach")
    home.wait_for(2, "phase = 'at the gate'")
    backup, at_backup = home.run("db", "backup").stdout.strip(), home.sql(STORED)
    assert ("in use" if database_url else "going on") in home.run("db", "restore", backup, status=2).stderr
    gate.unlink()
    home.run("submit", "count", "--seed", 9)
    home.wait_until_quiet()
    vars(home).pop("db").close()
    if database_url:
        home.environment["TRACKER_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    else:
        (home.folder / "tracker.db").write_bytes(b"damaged" * 1000)
    (home.cwd / "notes.txt").write_text("not a backup")
    home.run("db", "restore", "notes.txt", status=1)
    home.run("db", "restore", backup)
    assert home.sql(STORED) == at_backup
    assert database_url or next(home.folder.glob("backups/before-restore-*/tracker.db")).read_bytes()[:7] == b"damaged"
    assert home.json("wait", 2)[0]["total"] == 13
    assert [(run["id"], run["total"]) for run in home.json("submit", "count", "--from-run", 2)] == [(3, 19)]


@pytest.mark.parametrize("killed", ["among the rows", "before MLflow"])
def test_an_interrupted_copy_is_run_again_and_gives_no_number_twice(make_home, postgres, mlflow_server, killed):
    laptop, url = make_home("laptop").without_mlflow(), postgres.new_database()
    laptop.run("submit", "count", "--seed", 0, "--seed", 1, "--seed", 2, "--experiment", f"copy {killed}")
    laptop.run("delete", 3)
    laptop.wait_until_quiet()
    lab = make_home("lab", TRACKER_DATABASE_URL=url, MLFLOW_TRACKING_URI=mlflow_server.url)
    lab.run("db", "upgrade")
    copying = {"MLFLOW_TRACKING_URI": mlflow_server.url, "PYTHONPATH": lab.environment["PYTHONPATH"]}
    with psycopg.connect(url) as holder:
        if killed == "among the rows":
            holder.execute("lock table metrics in share mode")
        copier = laptop.start("db", "copy", url, **copying)
        blocked = "select count(*) from pg_locks where not granted and relation = 'metrics'::regclass"
        wait_until(lambda: holder.execute(blocked).fetchone()[0] or lab.sql(STORED))
        copier.kill()
        copier.wait()
    assert len(lab.sql(STORED)) == (0 if killed == "among the rows" else 2)
    laptop.run("db", "copy", url, **copying)
    assert lab.sql(STORED) == laptop.sql(STORED) and len(mlflow_server.runs()[lab.sql(STORED)[0][2]]) == 1
    assert [(run["id"], run["total"]) for run in lab.json("submit", "count", "--from-run", 2)] == [(4, 13)]
    assert "is not empty" in laptop.run("db", "copy", url, status=2, **copying).stderr
