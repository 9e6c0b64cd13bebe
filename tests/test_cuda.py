"""What only a GPU runs. The tests of whole jobs take a GPU too, wherever there is one."""

import copy

import pytest
import torch

from tests.support.probing import Recorder
from tests.support.winograd import as_problems, head_of, planted_rows, save_model
from tests.test_finetuning import NO_DROPOUT, tuned
from workers.models import graphs
from workers.models.finetuning import Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ARCHITECTURES = {"cls": "BertForMultipleChoice", "blank": "BertForMaskedLM"}


def on_gpu(folder, name):
    head = head_of(folder, name)
    head.network.cuda()
    return head


def losses(curves):
    return [point["train"]["loss"] for point in curves.values()]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_replayed_gradients_are_the_stock_models(tmp_path, name):
    head = on_gpu(save_model(tmp_path, ARCHITECTURES[name], **NO_DROPOUT), name)
    stock, replayer = copy.deepcopy(head), graphs.Replayer(head.network.train())
    encoded = sorted(head.encode([each.question for each in as_problems(planted_rows(20, 0))]), key=lambda e: e.length)
    for batch in (encoded[:7], encoded[-16:], encoded[3:8], encoded[::3], encoded[:7]):
        for side in (head, stock):
            side.network.zero_grad()
        with replayer.replaying():
            margins = head.margins(batch)
        expected = stock.margins(batch)
        for each in (margins, expected):
            (each * torch.arange(len(batch)).cuda()).sum().backward()
        gradients = [{name: each.grad for name, each in side.network.named_parameters()} for side in (head, stock)]
        torch.testing.assert_close((margins, gradients[0]), (expected, gradients[1]), atol=1e-3, rtol=1e-3)
    assert 2 <= len(replayer._recordings) < 5


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.05)])
def test_training_follows_the_cpus(tmp_path, precision, tolerance):
    folder = save_model(tmp_path, "BertForMultipleChoice", **NO_DROPOUT)
    expected = tuned(head_of(folder, "cls"), Recipe(0, 1e-3, 8, 2, torch.float32), 40)
    found = tuned(on_gpu(folder, "cls"), Recipe(0, 1e-3, 8, 2, precision), 40)
    assert losses(found) == pytest.approx(losses(expected), abs=tolerance)


def test_each_replay_draws_its_own_dropout(tmp_path):
    head = on_gpu(save_model(tmp_path), "blank")
    batch = head.encode([each.question for each in as_problems(planted_rows(4, 0))])
    with graphs.Replayer(head.network.train()).replaying():
        assert not torch.equal(head.margins(batch), head.margins(batch))


def test_resuming_draws_the_same_dropout(tmp_path):
    folder, recipe = save_model(tmp_path / "model"), Recipe(3, 1e-3, 8, 2, torch.float32)
    expected = tuned(on_gpu(folder, "blank"), recipe, 30, Recorder(tmp_path / "checkpoint", at_step=5))
    found = tuned(on_gpu(folder, "blank"), recipe, 30, Recorder(tmp_path / "checkpoint"))
    assert losses(found) == pytest.approx(losses(expected)[5:], abs=1e-4)


def test_a_batch_beyond_the_memory_goes_in_parts(tmp_path, capsys):
    shape = {"hidden_size": 256, "intermediate_size": 32768, "initializer_range": 0.02}
    folder = save_model(tmp_path, "BertForMultipleChoice", **shape, **NO_DROPOUT)
    recipe = Recipe(0, 1e-5, 64, 2, torch.float32)
    expected = tuned(on_gpu(folder, "cls"), recipe, 64)
    torch.cuda.empty_cache()
    # A limit on this process's allocator alone.
    torch.cuda.set_per_process_memory_fraction(1.4e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        found = tuned(on_gpu(folder, "cls"), recipe, 64)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of GPU memory" in capsys.readouterr().out
    assert losses(found) == pytest.approx(losses(expected), abs=1e-3)
