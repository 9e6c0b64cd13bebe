import dataclasses
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.servers import free_port, program
from tests.support.tiny_models import save_bert
from tests.test_mlflow import count
from tracker.datasets import catalogue, registry
from tracker.errors import TrackerError, Unreachable, UserError
from tracker.mlflow_view import repair
from tracker.models import folders
from tracker.models.pinning import resolve_model
from tracker.runs.artifact_store import ArtifactStore
from tracker.settings import Settings
from tracker.storage import stored_files, transfer
from tracker.storage.store import open_database


def store_with(db, uri):
    db.settings = dataclasses.replace(db.settings, mlflow_uri=uri)
    return ArtifactStore(db)


def content(store, location):
    with store.fetched(location) as path:
        return path and path.read_bytes()


def test_files_come_back_whole_from_their_parts(db, monkeypatch):
    monkeypatch.setattr(stored_files, "PART_BYTES", 4)
    files = {"a/1/x": b"0123456789", "a/1/empty": b"", "a/10/x": b"other"}
    stored_files.put(db, files)
    assert {name: b"".join(stored_files.parts(db, name)) for name in stored_files.names_under(db, "a")} == files
    stored_files.remove(db, "a/1")
    assert stored_files.names_under(db, "a") == ["a/10/x"]


def test_store_uses_the_server_and_falls_back_on_the_database(db, mlflow_server, tmp_path):
    up, down = store_with(db, mlflow_server.url), store_with(db, f"http://127.0.0.1:{free_port()}")
    folder = tmp_path.name
    for store, name in ((up, "first"), (down, "second")):
        assert store.put(f"{folder}/1/{name}", lambda path, name=name: path.write_text(name)) == len(name)
        assert content(up, f"{folder}/1/{name}") == name.encode()
    assert stored_files.names_under(db, "artifacts") == [f"artifacts/{folder}/1/second"]
    with pytest.raises(Unreachable):
        content(down, f"{folder}/1/first")
    up.remove(f"{folder}/1")
    assert [content(up, f"{folder}/1/{name}") for name in ("first", "second")] == [None, None]


def test_folder_overwritten_after_submit_is_refused_unless_it_was_carried(db, tmp_path):
    pinned = resolve_model(str(save_bert(tmp_path / "model")), tmp_path)[0].weights
    original = (tmp_path / "model/model.safetensors").read_bytes()
    assert folders.on_this_machine(db, pinned) == pinned
    save_bert(tmp_path / "model", seed=1)
    with pytest.raises(TrackerError, match="changed after this run was submitted"):
        folders.on_this_machine(db, pinned)
    save_bert(tmp_path / "model")
    folders.carry(db, pinned)
    save_bert(tmp_path / "model", seed=1)
    assert Path(folders.on_this_machine(db, pinned).source, "model.safetensors").read_bytes() == original


def test_folder_too_large_to_carry_is_refused(db, tiny_bert, monkeypatch):
    monkeypatch.setattr(folders, "MAX_CARRIED_BYTES", 1000)
    with pytest.raises(UserError, match="hub"):
        folders.carry(db, resolve_model(str(tiny_bert), db.settings.home)[0].weights)


def test_sync_fills_an_mlflow_that_has_lost_its_runs(db, mlflow_server, empty_mlflow):
    shutil.copytree(empty_mlflow, db.settings.home / "mlflow")
    count(db)
    assert [repair.bring_up_to_date(db).runs for _ in range(2)] == [1, 0]
    store_with(db, mlflow_server.url)
    assert [dataclasses.astuple(repair.bring_up_to_date(db)) for _ in range(2)] == [(1, 1), (0, 0)]


def test_backup_restores_whole(db, tmp_path, request):
    sample = catalogue.add_sample(db, "sample-relations")
    backup = transfer.back_up(db, None)
    with pytest.raises(UserError, match="exists"):
        transfer.back_up(db, backup)
    url = f"sqlite:///{backup}"
    if not db.is_sqlite:
        url = request.getfixturevalue("postgres").new_database()
        subprocess.run([program("pg_restore"), "--no-owner", "--exit-on-error", f"--dbname={url}", backup], check=True)
    restored = open_database(Settings(tmp_path, url))
    assert list(registry.load_examples(restored, sample, "train")) == list(registry.load_examples(db, sample, "train"))
