import errno
import fcntl
import os
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.support.data import planted_records
from tests.support.probing import encoder_of, prepared
from tracker.errors import TrackerError
from tracker.models import cache
from workers.probing import activations as activations_module

RECORDS = planted_records(60, 0)
ROW_BYTES = 3 * 32 * 4 + 8


@pytest.fixture
def encoder(tiny_bert, monkeypatch):
    """With batches and shards so small that a few sentences make several of each."""
    monkeypatch.setattr(activations_module, "SHARD_BYTES", 20_000)
    made = encoder_of(tiny_bert)
    made.positions_a_batch = 60
    return made


@pytest.fixture
def expected(tiny_bert):
    """The states of the pieces of words 1, 2 and 5, each sentence encoded alone."""
    model, tokenizer, rows = AutoModel.from_pretrained(tiny_bert), AutoTokenizer.from_pretrained(tiny_bert), []
    for record in RECORDS:
        encoded = tokenizer(record["text"].split(), is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            states = torch.stack(model(**encoded, output_hidden_states=True).hidden_states, 2)[0]
        rows.append(states[[word in (1, 2, 5) for word in encoded.word_ids()]])
    return torch.cat(rows)


def checked(encoder, folder, expected, **options):
    corpus, activations = prepared(encoder, folder, train=RECORDS, **options)
    torch.testing.assert_close(activations.of(corpus.splits["train"].pieces, range(3)), expected, atol=1e-5, rtol=0)
    return activations


def cached_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_each_sentence_is_encoded_once_for_all_runs_and_tasks(encoder, expected, tmp_path):
    distinct = len({record["text"] for record in RECORDS})
    first, _ = prepared(encoder, tmp_path, train=RECORDS[:20])[::-1]
    assert first.encoded + checked(encoder, tmp_path, expected).encoded == distinct
    assert len(cache.shards(tmp_path)) > 3
    assert checked(encoder, tmp_path, expected).encoded == 0
    other_task = [{"text": record["text"], "targets": [{"span1": [0, 7], "label": "x"}]} for record in RECORDS]
    assert prepared(encoder, tmp_path, train=other_task[::-1])[1].encoded == 0


@pytest.mark.parametrize("share", [1.1, 0.4, 0.0])
def test_a_tight_limit_holds_and_changes_no_state(encoder, expected, tmp_path, share):
    limit = int(share * len(expected) * ROW_BYTES)
    assert (checked(encoder, tmp_path, expected, limit=limit).uncached > 0) == (share < 1)
    assert cached_bytes(tmp_path) <= limit


def test_the_longest_unused_shards_make_room(encoder, expected, tmp_path):
    (tmp_path / "other").mkdir()
    for age, name in enumerate(["old", "recent"]):
        (tmp_path / f"other/{name}.states").write_bytes(bytes(500_000))
        os.utime(tmp_path / f"other/{name}.states", (age, age))
    checked(encoder, tmp_path, expected, limit=1_050_000)
    assert [path.stem for path in (tmp_path / "other").iterdir()] == ["recent"]


def test_cut_short_shard_is_not_read(encoder, expected, tmp_path):
    checked(encoder, tmp_path, expected)
    first, second, *_ = cache.shards(tmp_path)
    os.truncate(first.path, first.size - 1)
    os.truncate(second.path, second.size - ROW_BYTES)
    assert checked(encoder, tmp_path, expected).encoded > 0


def test_cache_can_be_deleted_under_a_running_job(encoder, expected, tmp_path):
    corpus, activations = prepared(encoder, tmp_path / "cache", train=RECORDS)
    shutil.rmtree(tmp_path / "cache")
    torch.testing.assert_close(activations.of(corpus.splits["train"].pieces, range(3)), expected, atol=1e-5, rtol=0)


def test_only_abandoned_drafts_are_cleared(tmp_path):
    (tmp_path / "encoder").mkdir()
    for name in (".dead.draft", ".live.draft"):
        (tmp_path / "encoder" / name).write_bytes(b"rows")
    with (tmp_path / "encoder/.live.draft").open() as live:
        fcntl.flock(live, fcntl.LOCK_EX)
        cache.shrink(tmp_path, 0)
    assert [path.name for path in (tmp_path / "encoder").iterdir()] == [".live.draft"]


def test_full_disk_is_said_plainly_and_leaves_no_part_of_a_shard(encoder, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(activations_module.Activations, "_encode", full)
    with pytest.raises(TrackerError, match=r"disk is full.*TRACKER_CACHE_GB"):
        prepared(encoder, tmp_path, train=RECORDS)
    assert not list((tmp_path / "encoder").iterdir())


def test_batch_too_large_for_the_gpu_is_split_with_the_same_result(encoder, expected, tmp_path, monkeypatch):
    states, sizes = encoder.states, []

    def with_room_for_two(sequences):
        sizes.append(len(sequences))
        if len(sequences) > 2:
            raise torch.OutOfMemoryError
        return states(sequences)

    monkeypatch.setattr(encoder, "states", with_room_for_two)
    checked(encoder, tmp_path, expected)
    assert max(sizes) > 4


def test_target_at_word_700_of_900_is_read_in_a_window_that_holds_it(encoder, tiny_bert, tmp_path):
    words = np.random.default_rng(0).choice(["the", "red", "dog", "sees"], 900).tolist()
    words[700] = "cat"
    corpus, activations = prepared(
        encoder, tmp_path, train=[{"text": " ".join(words), "targets": [{"span1": [700, 701], "label": "x"}]}]
    )
    assert (corpus.counts["train"]["windowed_sentences"], activations.encoded) == (1, 1)
    # Windows hold 62 words and start every 31: word 700 is nearest the middle of the one from 682.
    ids = AutoTokenizer.from_pretrained(tiny_bert)(" ".join(words[682:744]), return_tensors="pt")
    with torch.no_grad():
        states = torch.cat(AutoModel.from_pretrained(tiny_bert)(**ids, output_hidden_states=True).hidden_states)
    torch.testing.assert_close(
        activations.of(corpus.splits["train"].pieces, range(3))[0], states[:, 1 + 700 - 682], atol=1e-5, rtol=0
    )
