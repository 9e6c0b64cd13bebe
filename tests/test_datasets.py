import functools
import http.server
import shutil
import tarfile
import threading
from unittest.mock import Mock

import pytest

from tests.support.data import planted_records, write_jsonl
from tests.support.reading import saved
from tracker.datasets import catalogue, registry, side_by_side, staging
from tracker.datasets.records import SPLITS
from tracker.errors import TrackerError, UserError
from tracker.settings import Settings
from tracker.storage.query import read_only_query
from tracker.storage.store import open_database


def rows(db, query):
    with read_only_query(db, query) as (_, found):
        return [tuple(row) for row in found]


def add(db, name, task="relations", **splits):
    files = {split: [write_jsonl(db.settings.home / f"{split}.jsonl", records)] for split, records in splits.items()}
    return registry.add_datasets(db, name, [task], files)[0]


def test_versions_follow_contents_not_bytes(db, tmp_path):
    records = planted_records(20, 0)
    first, is_new = add(db, "mine", train=records)
    assert (first.version, is_new) == (1, True)
    resaved = tmp_path / "other name.txt"
    resaved.write_bytes(b"\xef\xbb\xbf" + (tmp_path / "train.jsonl").read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert registry.add_datasets(db, "mine", ["relations"], {"train": [resaved]}) == [(first, False)]
    assert add(db, "mine", train=records[1:])[0].version == 2
    back, _ = add(db, "mine", train=records)
    assert (back.version, back.sha256) == (3, first.sha256)
    assert rows(db, "select version, count(*) from examples group by version order by 1") == [(1, 20), (2, 19), (3, 20)]
    assert [[found.version for found in registry.matching(db, name)] for name in ("mine", "mine@2")] == [[3], [2]]


def test_a_broken_last_line_imports_nothing(db):
    with pytest.raises(UserError, match=r"test.jsonl, line 3: .* Nothing was imported"):
        add(db, "mine", train=planted_records(20, 0), test=[*planted_records(2, 1), {"text": "no targets"}])
    assert rows(db, "select (select count(*) from datasets), (select count(*) from stored_examples)") == [(0, 0)]


def test_dev_takes_15_percent_in_whole_groups(db):
    target = {"span1": [0, 1], "label": "x"}
    records = [{"text": f"sentence {number // 2}", "targets": [target]} for number in range(200)]
    dataset, _ = add(db, "twice", "pos", train=records, test=records[:6])
    assert [dataset.size(split) for split in ("train", "dev", "test")] == [170, 30, 6]
    texts = {
        split: {example.text for example in registry.load_examples(db, dataset, split)} for split in ("train", "dev")
    }
    assert not texts["train"] & texts["dev"]
    shared = [int(note.split()[0]) for note in dataset.details["notes"] if "and test" in note]
    assert sum(shared) == 3


def test_limit_is_a_nested_sample_in_file_order(db):
    dataset, _ = add(db, "mine", test=planted_records(100, 0))
    few, more = ([int(example.key) for example in registry.load_examples(db, dataset, "test", n)] for n in (10, 30))
    assert few == sorted(few) != list(range(1, 11))
    assert len(few) == 10 and set(few) < set(more)


def test_text_and_spans_come_back_from_sql_unchanged(db):
    text = "😀 =1+1 back\\slash 'quoted' \"x\" 猫 \\N %s :name"
    records = [{"id": "a\tb", "text": text, "targets": [{"span1": [2, 4], "span2": [5, 6], "label": ["y", "x"]}]}]
    add(db, "odd", "spr", test=[*records, *records, {"text": "bare", "targets": []}])
    assert rows(db, "select example, text, label from examples order by 1") == [
        ("3", "bare", ""),
        ("a\tb", text, "x|y"),
        ("a\tb#2", text, "x|y"),
    ]
    assert rows(db, "select distinct span1, span2 from targets") == [("back\\slash 'quoted'", "猫")]


def test_several_tasks_and_a_folder(db, tmp_path):
    (tmp_path / "corpus/part").mkdir(parents=True)
    for seed, name in enumerate(["a.jsonl", "part/b.jsonl"]):
        write_jsonl(tmp_path / "corpus" / name, planted_records(5, seed))
    (tmp_path / "corpus/.DS_Store").write_bytes(b"\0")
    registry.add_datasets(db, "both", ["relations", "SPANS"], {"test": [tmp_path / "corpus"]})
    assert [(each.name, each.size("test")) for each in registry.matching(db, "both")] == [
        ("both/relations", 10),
        ("both/spans", 10),
    ]


@pytest.mark.parametrize(
    ("task", "target", "cause"),
    [
        ("pos", {"span1": [0, 1], "span2": [1, 2], "label": "x"}, "line 1: a target has 2 span.*'pos' needs 1"),
        ("spans", {"span1": [0, 1], "label": "a|b"}, "line 1: the label 'a|b' holds"),
        ("coref", {"span1": [0, 1], "span2": [1, 2], "label": "yes"}, "labels 0 and 1"),
        ("relation", {"span1": [0, 1], "label": "x"}, "Did you mean 'relations'"),
    ],
)
def test_data_that_does_not_fit_its_task_is_refused(db, task, target, cause):
    with pytest.raises(UserError, match=cause):
        add(db, "mine", task, train=[{"text": "a b", "targets": [target]}])


def test_every_catalogue_entry_pulls_from_the_mirror(tmp_path, shared):
    db = open_database(Settings(tmp_path, data_mirror=shared))
    pulled = {each.name: each for entry in catalogue.entries().values() for each, _ in catalogue.pull(db, entry)}
    published = {
        "semeval2010-task8": ([6800, 1200, 2717], [6800, 1200, 2717]),
        "jiant-spr2": ([2226, 291, 276], [4925, 630, 582]),
        "spr2": ([2226, 291, 276], [4928, 632, 582]),
        "ud-english-ewt/pos": ([12544, 2001, 2077], [204577, 25147, 25094]),
        "ud-english-ewt/dependencies": ([12544, 2001, 2077], [204577, 25147, 25094]),
        "propbank-ewt/srl": ([3142, 1974, 2062], [20888, 9600, 9345]),
        "wnut17": ([3394, 1009, 1287], [1975, 836, 1079]),
    }
    for name, counts in published.items():
        assert tuple([pulled[name].size(split, unit) for split in SPLITS] for unit in ("examples", "targets")) == counts
    for name in ("gum/constituents", "gum/coref"):
        assert [pulled[name].size(split) for split in SPLITS] == [3707, 438, 491]
    assert pulled["semeval2010-task8"].details["licence"] == "CC BY 3.0"
    assert rows(db, "select count(*) from stored_files") == [(3,)]


def test_pull_takes_a_file_out_of_its_archive(tmp_path, shared, monkeypatch):
    entry = catalogue.entry_named("spr2")

    def download(_session, url, path):
        path.parent.mkdir(exist_ok=True)
        if url.endswith("protoroles_eng_udewt.tar.gz"):
            with tarfile.open(path, "w:gz", compresslevel=1) as archive:
                archive.add(shared / "spr2" / path.name, f"./some/folder/{path.name}")
        else:
            assert "/UD_English-EWT/17a19823" in url
            shutil.copyfile(shared / "spr2/ud" / url.rpartition("/")[2], path)

    monkeypatch.setattr("tracker.datasets.downloads.download", download)
    db = open_database(Settings(tmp_path))
    assert catalogue.pull(db, entry)[0][0].size("test", "targets") == 582
    with pytest.raises(UserError, match="not published as it stands"):
        catalogue.pull(db, catalogue.entry_named("propbank-ewt"))


def test_rows_go_to_the_split_that_they_name(db, tmp_path):
    lines = [
        f"{word} runs,{word},N,{split}" for word, split in zip("abcd", ("train", "Train", "val", "test"), strict=True)
    ]
    table = saved(tmp_path, "\n".join(["text,span,label,split", *lines]))
    other = saved(tmp_path, "text,span,label\nx y,x,N\ny z,z,N\nz x,z,N", "other.csv")

    def sizes(**files):
        (dataset, _), *_ = registry.add_datasets(db, "mine", ["spans"], {name: [path] for name, path in files.items()})
        return [dataset.size(split) for split in SPLITS], " ".join(dataset.details["notes"])

    assert sizes(train=table) == sizes(train=table, dev=table, test=table) == ([2, 1, 1], "")
    assert sizes(test=table)[0] == [0, 0, 1]
    counts, notes = sizes(train=table, test=other)
    assert counts == [2, 1, 3] and "1 examples belong to test" in notes


def test_pull_downloads_the_pinned_commit_and_checks_it(db, shared, tmp_path, monkeypatch):
    entry = catalogue.entry_named("jiant-spr2")
    served = [tmp_path / "site" / entry.repository / entry.commit / file.path for file in entry.files]
    for file, path in zip(entry.files, served, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shared / entry.folder / file.name, path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(catalogue, "RAW_FILES", f"http://127.0.0.1:{server.server_port}")
        assert catalogue.pull(db, entry)[0][0].size("train") == 2226
        served[-1].write_text("changed")
        with pytest.raises(TrackerError, match="not the published file"):
            catalogue.pull(db, entry)
        served[-1].unlink()
        with pytest.raises(TrackerError, match=r"404.*TRACKER_DATA_MIRROR.*jiant-edges/spr2/edges.test.json"):
            catalogue.pull(db, entry)
        server.shutdown()
    assert len(registry.all_versions(db)) == 1


def test_tasks_staged_side_by_side_give_the_same_versions_and_errors(db, tmp_path, monkeypatch):
    path, tasks = tmp_path / "trees.conllu", ["pos", "dependencies"]
    tree = "1\tCats{0}\t_\tNOUN\tNNS\t_\t{1}\tnsubj\t_\t_\n2\tpurr\t_\tVERB\tVBP\t_\t0\troot\t_\t_\n\n"
    path.write_text("".join(tree.format(number, 2) for number in range(150)))
    alone = registry.add_datasets(db, "alone", tasks, {"train": [path]})
    monkeypatch.setattr(side_by_side, "_LEAST_BYTES", 0)
    monkeypatch.setattr(side_by_side.os, "cpu_count", lambda: 2)
    with monkeypatch.context() as patched:
        patched.setattr(staging, "_Stager", here := Mock(wraps=staging._Stager))
        both = registry.add_datasets(db, "both", tasks, {"train": [path]})
    assert [call.args[0].name for call in here.call_args_list] == ["pos"]
    for (one, _), (other, _) in zip(alone, both, strict=True):
        assert (one.sha256, one.details) == (other.sha256, other.details)
        first, second = ([each[1:] for each in registry.load_examples(db, of, "train")] for of in (one, other))
        assert first == second != []
    path.write_text(tree.format(0, 2) + tree.format(1, 7))
    with pytest.raises(UserError, match=r"line 4: the head is '7'.*Nothing was imported"):
        registry.add_datasets(db, "broken", tasks, {"train": [path]})
    assert len(registry.all_versions(db)) == 4 and not list(db.settings.home.glob(".*.staging"))
