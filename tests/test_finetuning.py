import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from transformers import get_linear_schedule_with_warmup

from tests.support.probing import Recorder
from tests.support.winograd import as_problems, head_of, planted_rows, save_model
from workers.models.batching import GroupedBatches
from workers.models.finetuning import Recipe
from workers.models.kernels import quick_kernels
from workers.winograd.problems import Question
from workers.winograd.tuning import p_above_chance, tune

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def tuned(head, recipe, pairs, monitor=None):
    train, dev = as_problems(planted_rows(pairs, 0)), as_problems(planted_rows(50, 1))
    monitor = monitor or Recorder()
    train_encoded, dev_encoded = (head.encode([each.question for each in some]) for some in (train, dev))
    tune(head, train_encoded, [each.twins for each in train], dev_encoded, recipe, monitor)
    return monitor.curves


def test_equals_a_plain_loop_on_the_same_batches(tmp_path):
    head = head_of(save_model(tmp_path, "BertForMultipleChoice", **NO_DROPOUT), "cls")
    plain, rows = copy.deepcopy(head.network).train(), planted_rows(40, 0)
    curves = tuned(head, Recipe(0, 1e-3, 8, 2, torch.float32), 40)

    problems = as_problems(rows)
    lengths = np.array([each.length for each in head.encode([each.question for each in problems])])
    batches = GroupedBatches(lengths, np.unique([each.twins for each in problems], return_inverse=True)[1], 8, 0)
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0)
    schedule = get_linear_schedule_with_warmup(optimizer, 2, 20)
    for step in range(20):
        batch = [rows[each] for each in batches.at(step)]
        sides = [(*row["sentence"].split("_"), row[option]) for row in batch for option in ("option1", "option2")]
        inputs = head.tokenizer([a + o for a, _, o in sides], [b.strip() for _, b, _ in sides], padding=True)
        inputs = {name: torch.tensor(ids).view(len(batch), 2, -1) for name, ids in inputs.items()}
        loss = plain(**inputs, labels=torch.tensor([int(row["answer"]) - 1 for row in batch])).loss
        assert curves[step + 1]["train"] == pytest.approx({"loss": loss.item(), "lr": schedule.get_last_lr()[0]}, 1e-4)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    assert [step for step, point in curves.items() if point["dev"]] == [10, 20]
    tables = [each.get_input_embeddings().weight for each in (head.network, plain)]
    torch.testing.assert_close(*tables, atol=1e-4, rtol=0)


def test_validation_reads_trained_words_and_unseen_ones_as_the_stock_model_does(tmp_path):
    head = head_of(save_model(tmp_path, "BertForMultipleChoice"), "cls")
    train, dev = ([Question(f"Ann met Tom so _ was {word} .", "Ann", "Tom")] * 4 for word in ("red", "blue"))
    train, dev, monitor = head.encode(train), head.encode(dev), Recorder()
    before = head.network.get_input_embeddings().weight.clone()
    tune(head, train, list("abcd"), dev, Recipe(0, 1e-2, 2, 2, torch.float32), monitor)
    assert monitor.curves[4]["dev"]["loss"] == pytest.approx(np.logaddexp(0, -head.plain_margin(dev[0])), abs=1e-5)
    moved = (head.network.get_input_embeddings().weight != before).any(1).nonzero()[:, 0].tolist()
    assert set(moved) == set(train[0].first.ids) != set(dev[0].first.ids)


def test_cls_head_learns_a_planted_rule_in_both_precisions(tmp_path):
    folder, ends = save_model(tmp_path, "BertModel", initializer_range=0.1, **NO_DROPOUT), []
    for precision in (torch.float32, torch.bfloat16):
        curves = tuned(head_of(folder, "cls", 0), Recipe(0, 2e-3, 16, 8, precision), 400)
        losses = [point["train"]["loss"] for point in curves.values()]
        assert losses[0] == pytest.approx(np.log(2), abs=0.03)
        ends.append((curves[max(curves)]["dev"]["accuracy"], losses[-1] < 0.05))
    assert ends == [(1, True), (1, True)]


def test_resuming_ends_with_the_same_weights(tmp_path):
    folder, recipe = save_model(tmp_path / "model"), Recipe(3, 1e-3, 8, 2, torch.float32)
    whole, resumed = head_of(folder, "blank"), head_of(folder, "blank")
    expected = tuned(whole, recipe, 30, Recorder(tmp_path / "checkpoint", at_step=5))
    found = tuned(resumed, recipe, 30, Recorder(tmp_path / "checkpoint"))
    assert found == {step: point for step, point in expected.items() if step > 5}
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), atol=0, rtol=0)


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 40)), min_size=1), st.integers(1, 9), st.integers(0, 9))
def test_an_epoch_has_every_example_once(items, size, seed):
    batches = GroupedBatches(*np.array(items).T, size, seed)
    for epoch in (1, 0):
        some = [batches.at(epoch * batches.an_epoch + step) for step in range(batches.an_epoch)]
        assert sorted(np.concatenate(some)) == list(range(len(items)))
        assert sum(len(batch) != size for batch in some) <= 1


def test_batches_hold_twins_and_little_padding():
    lengths = np.random.default_rng(0).integers(15, 45, 2000).repeat(2)
    batches = GroupedBatches(lengths, np.arange(4000) // 2, 16, 0)
    first, second = ([batches.at(250 * epoch + step) for step in range(250)] for epoch in (0, 1))
    assert all(len(set(batch // 2)) == 8 for batch in first)
    assert sum(16 * lengths[batch].max() for batch in first) < 1.02 * lengths.sum()
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quick_dropout_is_dropout(dtype):
    states = torch.ones(400, 501, dtype=dtype, requires_grad=True)
    with quick_kernels(states.device):
        dropped, same = torch.nn.Dropout(0.1)(states), torch.nn.Dropout(0.1).eval()(states)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert dropped.max().item() == pytest.approx(1 / 0.9, rel=0.004)
    assert torch.equal(torch.autograd.grad(dropped.sum(), states)[0], dropped) and torch.equal(same, states)


@pytest.mark.parametrize(("right", "total"), [(0, 5), (5, 5), (660, 1267), (700, 1267)])
def test_binomial_test_is_scipys(right, total):
    expected = binomtest(right, total, alternative="greater").pvalue
    assert p_above_chance(np.arange(total) < right) == pytest.approx(expected)
