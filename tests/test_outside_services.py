"""A hub, GitHub, Redis, PgBouncer, MLflow and a GPU that are busy, guarded or set up another way."""

import hashlib
import json
import shutil
import subprocess
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
import requests

from tests.conftest import needing
from tests.support import servers
from tests.support.servers import PASSWORD, http_server
from tracker.datasets import catalogue
from tracker.errors import TrackerError, UserError
from tracker.models.pinning import Checkpoint
from tracker.runs.broker import Broker
from tracker.settings import Settings

PROBE = ("submit", "edge-probe", "--dataset", "sample-relations", "--max-steps", 1, "--model", "lab/tiny")


class Hub:
    """Serves one folder as every repository. `refuses` may answer a request with a status instead."""

    def __init__(self, folder):
        self.folder, self.refuses, self.asked = folder, lambda request, name: None, Counter()

    def __call__(self, request):
        name, commit = request.path.partition("?")[0].rpartition("/")[2], {"X-Repo-Commit": "c" * 40}
        self.asked[name] += 1
        if status := self.refuses(request, name):
            return status, {"Retry-After": 0}, b""
        if request.path.startswith("/api/"):
            files = [{"rfilename": path.name} for path in self.folder.iterdir()]
            described = [] if "/tree/" in request.path else {"id": "lab/tiny", "sha": "c" * 40, "siblings": files}
            return 200, {}, json.dumps(described).encode()
        if not (self.folder / name).is_file():
            return 404, commit | {"X-Error-Code": "EntryNotFound"}, b""
        content = (self.folder / name).read_bytes()
        return 200, commit | {"ETag": hashlib.sha256(content).hexdigest()}, content


@pytest.fixture
def hub(home, tiny_bert):
    with http_server(made := Hub(tiny_bert)) as address:
        home.environment = {name: value for name, value in home.environment.items() if not name.startswith("HF_")}
        home.environment |= {"HF_ENDPOINT": address, "HF_HOME": str(home.cwd / "hf"), "HF_HUB_DISABLE_XET": "1"}
        yield made


def test_a_busy_hub_is_waited_for_at_submit_and_in_the_run(home, hub):
    # Submit asks first, then twice to download; the fourth request is the job's first.
    refused = {("config.json", 1), ("config.json", 4), ("model.safetensors", 1)}
    hub.refuses = lambda request, name: 429 if (name, hub.asked[name]) in refused else None
    assert "The Hugging Face hub is busy" in home.run(*PROBE).stderr
    assert hub.asked["config.json"] >= 4 and hub.asked["model.safetensors"] > 1


def test_a_hub_that_stays_busy_is_named_as_the_cause(home, hub):
    hub.refuses = lambda request, name: 429 if name == "model.safetensors" else None
    said = home.run(*PROBE, status=1).stderr
    assert "it answered 429" in said and "try again later" in said and "does not appear to have" not in said


def test_a_private_model_asks_for_the_token_and_takes_it(home, hub, gate):
    hub.refuses = lambda request, name: None if request.headers["Authorization"] == "Bearer hf_test" else 401
    assert "set HF_TOKEN" in home.run(*PROBE, status=2).stderr
    assert "that HF_TOKEN is valid" in home.run(*PROBE, status=2, HF_TOKEN="hf_old").stderr
    home.run("submit", "count", "--gate", gate, "--detach")
    home.run(*PROBE, "--detach", HF_TOKEN="hf_test")
    home.run("cancel", 2)
    gate.unlink()
    assert "set HF_TOKEN" in home.run("retry", 2, status=1).stderr
    home.run("retry", 2, HF_TOKEN="hf_test")


def test_a_pull_retries_and_keeps_what_it_has_verified(db, monkeypatch):
    contents = {f"{n}.csv": f"text,label\nsentence {n},a\n".encode() for n in range(5)}
    files = [catalogue.PinnedFile(name, hashlib.sha256(text).hexdigest(), "test") for name, text in contents.items()]
    entry = replace(catalogue.entry_named("gum"), name="mine", tasks=["classification"], files=files, reader=None)
    asked, gone = Counter(), {"3.csv"}

    def answer(request):
        asked[name := request.path.rpartition("/")[2]] += 1
        troubles = {"0.csv": (429, {"Retry-After": 1}, b""), "1.csv": (503, {}, b"")}
        troubles["2.csv"] = 200, {"Content-Length": 999}, b"cut sh"
        return (
            (404, {}, b"") if name in gone else (asked[name] == 1 and troubles.get(name)) or (200, {}, contents[name])
        )

    waits = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", waits.append)
    with http_server(answer) as address:
        monkeypatch.setattr(catalogue, "RAW_FILES", address)
        with pytest.raises(TrackerError, match="goes on from file 4 of 5"):
            catalogue.pull(db, entry)
        gone.clear()
        ((dataset, _),) = catalogue.pull(db, entry)
    assert dataset.size("test") == 5 and list(asked.values()) == [2, 2, 2, 2, 1] and 1 in waits
    assert not list(db.settings.cache_folder.rglob("*.csv"))


@pytest.fixture
def tls_redis(tmp_path):
    """Its certificate is its own authority, and is for localhost only."""
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    naming = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *naming]
    subprocess.run([needing(lambda: servers.program("openssl")), *request], check=True, capture_output=True)
    with closing(needing(lambda: servers.Redis(certificate, key))) as server:
        server.trusted = f"{server.url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={certificate}"
        yield server


def test_tls_checks_the_certificate_and_the_host(tls_redis, tmp_path):
    def waiting(url):
        return Broker(Settings(tmp_path, broker_url=url)).waiting(["any"])

    for url in (tls_redis.trusted.partition("?")[0], tls_redis.trusted.replace("localhost", "127.0.0.1")):
        with pytest.raises(UserError, match="is not trusted") as refusal:
            waiting(url)
        assert PASSWORD not in str(refusal.value)
    assert waiting(tls_redis.trusted) == waiting(f"{tls_redis.url}?ssl_cert_reqs=none") == 0
    for query, cause in (("socket_timeot=5", "Did you mean 'socket_timeout'"), ("socket_timeout=soon", "cannot be")):
        with pytest.raises(UserError, match=cause):
            waiting(f"{tls_redis.url}?{query}")


def test_a_lab_works_through_tls_and_pgbouncer(lab, tls_redis):
    assert (
        "is not trusted" in lab.user.run("worker", "--gpus", "none", status=2, TRACKER_BROKER_URL=tls_redis.url).stderr
    )
    with closing(needing(lambda: servers.PgBouncer(lab.postgres))) as pooler:
        pooled = pooler.in_front_of(lab.variables["TRACKER_DATABASE_URL"])
        lab.variables |= {"TRACKER_DATABASE_URL": pooled, "TRACKER_BROKER_URL": f"{tls_redis.trusted}&socket_timeout=5"}
        lab.user.environment |= lab.variables
        lab.user.run("db", "upgrade")
        lab.worker("--gpus", "none", "--kind", "count", "--slots", 2)
        lab.user.run("submit", "count", *(f"--seed={seed}" for seed in range(8)))
        lab.assert_all_complete()
        assert lab.user.json("sql", "select count(*) as n from metrics") == [{"n": 8}]
        lab.user.run("db", "compact")
        for url in (f"{pooled}?options=-c%20work_mem%3D8MB", pooled.replace(PASSWORD, "wrong"), f"{pooled}_missing"):
            said = lab.user.run("worker", "--gpus", "none", status=1, TRACKER_DATABASE_URL=url).stderr
            assert "refuses the connection" in said


def test_models_reach_an_mlflow_with_logins(make_home, postgres, tmp_path, empty_mlflow):
    shutil.copytree(empty_mlflow, tmp_path / "server")
    with closing(servers.Mlflow(tmp_path / "server", "--app-name=basic-auth", "--allowed-hosts=127.0.0.1:*")) as server:
        homes, url = {}, postgres.new_database()
        for name in ("author", "reader"):
            login = {"username": name, "password": PASSWORD * 2}
            address = f"{server.url}/api/2.0/mlflow/users/create"
            requests.post(address, json=login, auth=("admin", PASSWORD * 2), timeout=120).raise_for_status()
            variables = {f"MLFLOW_TRACKING_{key.upper()}": value for key, value in login.items()}
            homes[name] = make_home(name, TRACKER_DATABASE_URL=url, MLFLOW_TRACKING_URI=server.url, **variables)
        author, reader = homes.values()

        def check(home, name, **options):
            return next(each for each in home.json("doctor", **options) if each["check"] == name)

        author.run("submit", "count")
        assert author.value("select count(*) from stored_files") == 0 and check(author, "models")["status"] == "ok"
        reader.run("artifacts", 1, "model", "--out", "model")
        assert (reader.cwd / "model/total.txt").read_text() == "6"

        # The experiment is the author's, so the reader's model has to wait in the database.
        reader.run("submit", "count", "--seed", 1)
        assert "so models go into the database" in check(reader, "models", status=1)["detail"]
        author.run("sync")
        assert author.value("select count(*) from stored_files") == 0
        assert len(list(server.folder.rglob("model.zip"))) == 2
        author.run("delete", "1-2")
        assert not list(server.folder.rglob("model.zip"))
        by_another_name = server.url.replace("127.0.0.1", "localhost")
        assert "--allowed-hosts" in check(author, "mlflow", status=1, MLFLOW_TRACKING_URI=by_another_name)["detail"]


def test_a_checkpoint_with_only_a_sentencepiece_model_loads(tmp_path):
    import sentencepiece
    from transformers import AlbertConfig

    from workers.models.loading import load_tokenizer

    text = [f"the {animal} sees a {colour} fish" for animal in ("cat", "dog", "bird") for colour in ("red", "blue")]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text),
        model_prefix=str(tmp_path / "spiece"),
        vocab_size=25,
        control_symbols="[CLS],[SEP],[MASK],<pad>",
        minloglevel=2,
    )
    AlbertConfig().save_pretrained(tmp_path)
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model")).encode(text[0])
    assert load_tokenizer(Checkpoint(str(tmp_path), "")).encode(text[0], add_special_tokens=False) == expected


def test_a_japanese_bert_that_names_no_dictionary_gets_ipadic(tmp_path):
    import torch
    from transformers import BertConfig, BertModel

    from tests.support.tiny_models import SHAPE
    from workers.imaging.vectors import SentenceVectors
    from workers.models.loading import load_tokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "赤い", "自動車", "です"]
    BertModel(BertConfig(vocab_size=len(words), **SHAPE)).save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(words), "utf-8")
    saved = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab", "mecab_kwargs": None}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(saved))
    checkpoint, notes = Checkpoint(str(tmp_path), ""), []
    assert load_tokenizer(checkpoint).tokenize("赤い自動車です") == words[5:]
    assert SentenceVectors(checkpoint, torch.device("cpu"))(["赤い自動車"], [], notes.append).shape == (1, 32)
    assert notes == []


def test_doctor_and_a_worker_run_a_kernel_on_each_gpu(lab, tmp_path):
    (tmp_path / "torch.py").write_text(
        "class cuda:\n    device_count, get_device_name = lambda: 1, lambda n: 'Tesla V100'\n"
        "def ones(*shape, device):\n    raise RuntimeError('CUDA error: no kernel image is available\\nand more')\n"
    )
    device = next(each for each in lab.user.json("doctor", status=1, PYTHONPATH=tmp_path) if each["check"] == "device")
    assert device["detail"] == "Tesla V100 cannot run a kernel: CUDA error: no kernel image is available."
    assert "has kernels for it" in lab.user.run("worker", status=1, PYTHONPATH=tmp_path).stderr


def test_a_job_needs_no_c_compiler(home):
    home.run("submit", "count")
    assert home.value("select value from run_provenance where name = 'no_jit'") == "1"
