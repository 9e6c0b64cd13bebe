"""The decoder against the paper's table and against stock layers, and its batches."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from workers.imaging.decoder import Decoder
from workers.imaging.deconvolution import cropped, in_tiles, overlap_added, untiled
from workers.imaging.fitting import new_decoder, squared_error
from workers.models.batching import even_batches, evenly_shuffled


def test_parameters_and_shapes_are_the_papers():
    decoder, shapes = Decoder(768), []
    assert sum(each.numel() for each in decoder.parameters() if each.requires_grad) == 9_892_227
    assert sum(each.numel() for name, each in decoder.named_buffers() if "running" in name) == 4480
    layers = decoder.dense[1], decoder.first, decoder.second, decoder.third
    assert [sum(map(torch.numel, each.parameters())) for each in layers] == [590_592, 3_981_568, 5_308_672, 6915]
    for layer in layers:
        layer.register_forward_pre_hook(lambda _, inputs: shapes.append(tuple(inputs[0].shape[1:])))
    assert decoder.plain(torch.randn(2, 768)).shape == (2, 128, 128, 3)
    assert shapes == [(768,), (192, 2, 2), (256, 16, 16), (256, 64, 64)]


@pytest.mark.parametrize(("kernel", "stride", "start", "end"), [(9, 8, 0, 1), (9, 4, 2, 3), (3, 2, 0, 1)])
def test_rearranged_layers_give_the_stock_ones_outputs_and_gradients(kernel, stride, start, end):
    torch.manual_seed(0)
    layer, inputs = nn.ConvTranspose2d(5, 7, kernel, stride), torch.randn(3, 8, 8, 5, requires_grad=True)
    full = layer(inputs.permute(0, 3, 1, 2))
    expected = full[:, :, start:-end, start:-end].permute(0, 2, 3, 1)
    assert torch.equal(cropped(full, layer).permute(0, 2, 3, 1), expected)
    wanted, pull = (inputs, layer.weight, layer.bias), torch.randn_like(expected)
    gradients = torch.autograd.grad(expected, wanted, pull)
    ways = [overlap_added(inputs @ layer.weight.flatten(1), layer)]
    for found in (*ways, *(untiled(in_tiles(inputs, layer, tile)) for tile in (2, 4))):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
        torch.testing.assert_close(torch.autograd.grad(found, wanted, pull), gradients, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize(("mixed", "allowed"), [(False, 2e-3), (True, 0.2)])
def test_whole_decoder_trains_as_the_plain_one(mixed, allowed):
    quick = new_decoder(16, 0)
    plain, vectors, real = copy.deepcopy(quick), torch.randn(3, 16), torch.rand(3, 128, 128, 3)
    expected = plain.plain(vectors)
    with torch.autocast("cpu", torch.bfloat16, mixed):
        found = quick(vectors)
    for drawn in (expected, found):
        squared_error(drawn, real).backward()
    assert (found - expected).std() < allowed / 5 * expected.std()
    for name in ("dense.1", "first", "second", "norms.2", "third"):
        ours, theirs = (each.get_parameter(f"{name}.weight").grad for each in (quick, plain))
        assert (ours - theirs).norm() < allowed * theirs.norm(), name
    torch.testing.assert_close(
        dict(quick.named_buffers()), dict(plain.named_buffers()), atol=allowed / 10, rtol=allowed
    )


def test_an_untrained_decoder_draws_no_grid():
    decoder = new_decoder(16, 0)
    for layer in (decoder.second, decoder.third):
        inside = layer(torch.ones(1, 256, 6, 6).cumsum(1))[0, :, 5:-5, 5:-5]
        assert inside.std((1, 2)).max() < 1e-4 * inside.abs().max()


def test_only_overshoot_in_the_right_direction_is_free():
    drawn = torch.tensor([1.5, -0.5, 1.5, 0.25], requires_grad=True)
    loss = squared_error(drawn, torch.tensor([1.0, 0.0, 0.5, 0.75]))
    assert loss.item() == (1 + 0.25) / 4
    assert torch.autograd.grad(loss, drawn)[0].tolist() == [0, 0, 0.5, -0.25]


@given(st.integers(2, 200), st.integers(2, 40), st.integers(0, 3))
def test_an_epoch_has_every_picture_once_and_no_batch_of_one(count, size, epoch):
    steps = even_batches(count, size)
    batches = [evenly_shuffled(count, size, 0, epoch * steps + step) for step in range(steps)]
    assert sorted(np.concatenate(batches)) == list(range(count))
    assert all(2 <= len(batch) <= max(size, 3) for batch in batches)
