"""Every hardware path, forced on whatever machine this is, at widths that reach it."""

import itertools
import re

import pytest
import torch

from tests.support.winograd import as_problems, head_of, planted_rows, save_model
from workers.models import kernels
from workers.models.device import choose_precision
from workers.winograd import ekfac
from workers.winograd.gradients import linear_layers
from workers.winograd.inputs import quick_twin
from workers.winograd.ranking import Tracer, rank

CPU = torch.device("cpu")


@pytest.fixture
def used_kernels(capfd):
    """Gives a function that lists the kernels of the linear layers that oneDNN has run since it was last called."""
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        yield lambda: re.findall(r"exec,cpu,inner_product,([^,]+)", capfd.readouterr().out)


def layouts(rows, columns):
    big = torch.randn(2 * max(rows, columns), 2 * max(rows, columns))
    return {
        "dense": torch.randn(rows, columns),
        "transposed": torch.randn(columns, rows).T,
        "slice": big[3 : rows + 3, :columns],
        "transposed slice": big[:columns, 3 : rows + 3].T,
        "every other": big[::2, ::2][:rows, :columns],
        "expanded": big[:1, :columns].expand(rows, -1),
    }


def test_product_is_right_and_takes_no_reference_kernel_whatever_the_strides(force_onednn, used_kernels):
    force_onednn(True)
    for left, right in itertools.product(layouts(20, 130).values(), layouts(130, 140).values()):
        torch.testing.assert_close(kernels.product(left, right), left @ right, atol=1e-4, rtol=1e-4)
    used = used_kernels()
    assert len(used) >= 36 and not [name for name in used if name.startswith("ref")]
    inputs, weight, bias = torch.randn(5, 130), torch.randn(140, 130), torch.randn(280)[::2]
    torch.testing.assert_close(
        kernels.onednn_linear(inputs, weight, bias), inputs @ weight.T + bias, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(("architecture", "name"), [("BertForMultipleChoice", "cls"), ("BertForMaskedLM", "blank")])
def test_scores_gradients_and_influences_are_the_same_on_both_paths(
    tmp_path, force_onednn, used_kernels, architecture, name
):
    folder = save_model(tmp_path, architecture, hidden_size=256, intermediate_size=400, initializer_range=0.05)
    problems, results = as_problems(planted_rows(12, 0)), []
    for forced in (False, True):
        force_onednn(forced)
        head = head_of(folder, name)
        encoded = head.encode([problem.question for problem in problems])
        with kernels.quick_kernels(CPU):
            gradients = torch.autograd.grad(head.margins(encoded).sum(), list(head.network.parameters()))
        tracer = Tracer(head, linear_layers(head.network.requires_grad_(False)))
        curvature = ekfac.fit(lambda tracer=tracer: (traced for _, traced in tracer.stream(problems, int)))
        directions = curvature.directions([tracer.batch(encoded[:1])], 100 * curvature.mean_eigenvalue)
        ranking = rank(tracer.stream(problems, int), directions, len(problems), len(problems))
        influences = ranking.influences.gather(0, ranking.example_ids.argsort(0))
        margins = torch.from_numpy(quick_twin(head).all_margins(encoded))
        results.append((margins, torch.cat([each.flatten() for each in gradients]), influences))
        used = used_kernels()
        assert (len(used) > 100) == forced and not [name for name in used if name.startswith("ref")]
    for plain, quick, allowed in zip(*results, (1e-4, 1e-4, 0.02), strict=True):
        assert (quick - plain).norm() < allowed * plain.norm()


def test_a_torch_without_the_private_operators_takes_the_plain_path(force_onednn, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.delattr(torch.cpu, name)
    force_onednn(True)
    left, right = torch.randn(3, 200), torch.randn(200, 200)
    assert torch.equal(kernels.product(left, right), left @ right)
    assert choose_precision("auto", CPU) == torch.float32


@pytest.mark.parametrize("has_units", [False, True])
def test_auto_precision_follows_the_processor(monkeypatch, has_units):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_units)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert choose_precision("auto", CPU) == (torch.bfloat16 if has_units else torch.float32)
