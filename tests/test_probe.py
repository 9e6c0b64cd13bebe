import math
import random

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer
from torch.nn import functional

from tests.support.data import planted_records
from tests.support.probing import Recorder, encoder_of, prepared
from tracker.datasets.tasks import PROBING_TASKS
from tracker.errors import TrackerError
from workers.models.batching import shuffled
from workers.models.dropout import draw_mask, kept
from workers.models.training import Learner, Plateau, Schedule, train
from workers.probing.control import control_labels, type_draw
from workers.probing.fitting import Design, Recipe, fit_probes
from workers.probing.probe import Probe, layers_read, logits_of, mixed_by_product
from workers.probing.scoring import describe_weights, expected_layer, mean_norms, score

CPU = torch.device("cpu")


def overlapping_records(count, labels="abc"):
    """One piece a word; several targets a sentence, with spans that overlap and any number of labels."""
    chance = random.Random(count)

    def span(length):
        return sorted(chance.sample(range(length + 1), 2))

    records = []
    for _ in range(count):
        words = chance.choices(["the", "red", "cat", "sees", "dog"], k=chance.randint(1, 9))
        targets = [
            {
                "span1": span(len(words)),
                "span2": span(len(words)),
                "label": sorted(chance.sample(labels, chance.randint(0, 2))),
            }
            for _ in range(chance.randint(1, 4))
        ]
        records.append({"text": " ".join(words), "targets": targets})
    return records


def plain_logits(probe, encoder, records):
    """The method as written, one target at a time."""
    logits = []
    for record in records:
        states = encoder.states([encoder.tokenizer.encode(record["text"])])
        layers = [states[number][0, 1:].float() for number in probe.layers]
        layers = [functional.layer_norm(layer, (32,)) if probe.mix_norm else layer for layer in layers]
        mixed = probe.gamma * sum(s * h for s, h in zip(probe.layer_logits.softmax(0), layers, strict=True))
        for target in record["targets"]:
            pooled = []
            for number, (start, end) in enumerate((target["span1"], target["span2"])):
                projected = mixed[start:end] @ probe.projections[number].weight + probe.projections[number].bias
                pooled.append((projected @ probe.attentions[number]).softmax(0) @ projected)
            hidden = probe.norm((torch.cat(pooled) @ probe.hidden.weight + probe.hidden.bias).tanh())
            logits.append(hidden @ probe.output.weight + probe.output.bias)
    return torch.stack(logits)


def fit(encoder, corpus, activations, recipe, monitor=None, designs=None):
    return fit_probes(encoder, corpus, activations, designs or [Design(range(3))], recipe, monitor or Recorder())


@pytest.mark.parametrize("layers", [[range(3)], [range(1, 2), range(1, 3), range(2, 3)]])
@pytest.mark.parametrize(
    ("mix_norm", "dtype", "tolerance"),
    [(False, torch.float32, 1e-4), (True, torch.float32, 1e-4), (False, torch.bfloat16, 0.05)],
)
def test_logits_and_gradients_equal_a_plain_implementation(tiny_bert, tmp_path, layers, mix_norm, dtype, tolerance):
    encoder, records = encoder_of(tiny_bert, dtype), overlapping_records(12)
    corpus, activations = prepared(encoder, tmp_path, train=records)
    torch.manual_seed(0)
    probes = [Probe(own, 32, 2, 3, mix_norm) for own in layers]
    for probe in probes:
        torch.nn.init.normal_(probe.layer_logits)
    order = np.array([7, 2, 11, 0, 5])
    batch = corpus.splits["train"].batch(order, CPU)
    ours = logits_of(probes, activations.of(batch.pieces, layers_read(probes)), batch.spans)[:, : len(batch.targets)]
    plain = torch.stack([plain_logits(probe, encoder, [records[n] for n in order]) for probe in probes])
    torch.testing.assert_close(ours, plain, atol=tolerance, rtol=0)
    parameters = [each for probe in probes for each in probe.parameters()]
    gradients = (torch.autograd.grad(logits.exp().sum(), parameters) for logits in (ours, plain))
    for found, expected in zip(*gradients, strict=True):
        # A scalar's gradient is a sum of terms that cancel, so its error is not small beside it.
        assert (found - expected).norm() <= tolerance * max(expected.norm(), 5 * (expected.numel() < 4))


def test_the_mix_that_gpus_take_is_the_weighted_sum():
    states, weights = torch.randn(5, 4, 8), [torch.tensor([2.0]), torch.tensor([0.5, -1.0])]
    expected = torch.stack([2 * states[:, 0], 0.5 * states[:, 2] - states[:, 3]])
    torch.testing.assert_close(mixed_by_product(weights, [range(1), range(2, 4)], states), expected)


def test_dropout_keeps_the_mean_and_drops_its_share():
    torch.manual_seed(0)
    first, second = (kept(draw_mask(999, 501, 0.2), 0.2, torch.ones(())) for _ in range(2))
    assert first.unique().tolist() == [0, 1.25]
    assert float((first == 0).float().mean()) == pytest.approx(0.2, abs=0.003)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.04, abs=0.002)


def test_metrics_equal_scikit_learns(tiny_bert, tmp_path):
    encoder, test = encoder_of(tiny_bert), overlapping_records(400, "abcz")
    corpus, activations = prepared(encoder, tmp_path, train=overlapping_records(30), test=test)
    torch.manual_seed(0)
    probe = Probe(range(3), 32, 2, corpus.trained_labels)
    (scores,) = score([probe], [0], corpus, corpus.splits["test"], activations)
    predicted, confidence = zip(*scores.predictions(), strict=True)
    plain = plain_logits(probe, encoder, test).detach().sigmoid()
    assert list(predicted) == [[label for label, p in zip("abc", row, strict=True) if p > 0.5] for row in plain]
    assert list(confidence) == pytest.approx(plain.amax(1).tolist(), abs=1e-5)

    binarise = MultiLabelBinarizer(classes=list("abcz")).fit_transform
    gold, ours = binarise([target["label"] for record in test for target in record["targets"]]), binarise(predicted)
    metrics = scores.metrics(lambda label: label != "a")
    micro = precision_recall_fscore_support(gold, ours, labels=[1, 2, 3], average="micro")
    assert [metrics[name] for name in ("precision", "recall", "f1")] == pytest.approx(micro[:3])
    assert metrics["accuracy"] == pytest.approx(accuracy_score(gold, ours))
    for name, values in zip(
        ("precision", "recall", "f1", "support"),
        precision_recall_fscore_support(gold, ours, zero_division=0),
        strict=True,
    ):
        assert [scores.by_label()[label][name] for label in "abcz"] == pytest.approx(values)
    # After a layer norm with unit gain, a state's norm is the root of its width.
    assert mean_norms(corpus.splits["test"], activations, range(3)) == pytest.approx([math.sqrt(32)] * 3, rel=1e-3)


@pytest.mark.parametrize(
    ("task", "counted"),
    [
        ("relations", ["0", "1", "ARG0", "R-ARG0", "C-V"]),
        ("srl", ["Other", "0", "1", "ARG0"]),
        ("coref", ["Other", "1", "ARG0", "R-ARG0", "C-V"]),
    ],
)
def test_labels_that_count_towards_f1(task, counted):
    assert list(filter(PROBING_TASKS[task].counts_in_f1, ["Other", "0", "1", "ARG0", "R-ARG0", "C-V"])) == counted


def test_weight_statistics_by_hand():
    assert describe_weights({0: 0.5, 1: 0, 2: 0.25, 3: 0.25}) == {"center_of_gravity": 1.25, "kl_from_uniform": 0.5}
    # Gains of 0.3, -0.1 and 0.2, unclipped: (0.3 - 0.2 + 0.6) / 0.4.
    assert expected_layer([0.5, 0.8, 0.7, 0.9]) == pytest.approx(1.75)
    assert expected_layer([0.5, 0.8, 0.5]) is None


def test_control_labels_are_as_frequent_as_the_real_ones():
    draws = np.array([type_draw(f"word{number}") for number in range(20_000)])
    labels = control_labels(draws, {7: 60, 2: 30, 5: 10})
    assert [(labels == label).mean() for label in (7, 2, 5)] == pytest.approx([0.6, 0.3, 0.1], abs=0.015)


def test_an_epoch_sees_each_sentence_once():
    first, second = ([shuffled(10, 4, 7, step).tolist() for step in steps] for steps in (range(3), range(3, 6)))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(10))
    assert first != second


def test_probes_learn_a_planted_rule_and_resume_exactly(tiny_bert, tmp_path):
    encoder = encoder_of(tiny_bert)
    corpus, activations = prepared(encoder, tmp_path, train=planted_records(200, 0), dev=planted_records(50, 1))

    def fit_two(monitor, seed=0):
        recipe = Recipe(seed, 1e-3, 32, max_steps=95, validate_every=10, mix_norm=False, counts_in_f1=lambda _: True)
        return fit(encoder, corpus, activations, recipe, monitor, [Design(range(3)), Design(range(1), name="first")])

    whole, resumed = Recorder(tmp_path / "checkpoint", at_step=13), Recorder(tmp_path / "checkpoint")
    for (probe, standing), (again, standing_again) in zip(fit_two(whole), fit_two(resumed), strict=True):
        assert standing.best_score == 1
        assert standing_again.best_step == standing.best_step
        torch.testing.assert_close(again.state_dict(), probe.state_dict(), atol=0, rtol=0)
    assert list(whole.curves) == [*range(10, 100, 10), 95]
    assert resumed.curves == {step: point for step, point in whole.curves.items() if step > 13}
    assert not torch.equal(fit_two(Recorder(), seed=1)[1][0].gamma, probe.gamma)


def test_probes_trained_together_equal_each_trained_alone(tiny_bert, tmp_path):
    encoder = encoder_of(tiny_bert)
    corpus, activations = prepared(encoder, tmp_path, train=planted_records(200, 0), dev=planted_records(50, 1))
    recipe = Recipe(0, 3e-4, 32, max_steps=200, validate_every=1, mix_norm=False, counts_in_f1=lambda _: True)
    designs = [Design(layers, name=str(layers)) for layers in (range(1), range(3), range(2, 3))]
    together = fit(encoder, corpus, activations, recipe, designs=designs)
    assert len({standing.step for _, standing in together}) > 1
    for design, (probe, standing) in zip(designs, together, strict=True):
        ((alone, own),) = fit(encoder, corpus, activations, recipe, designs=[design])
        assert (standing.step, standing.best_step, standing.lr) == (own.step, own.best_step, own.lr)
        torch.testing.assert_close(probe.state_dict(), alone.state_dict(), atol=1e-4, rtol=0)


def test_training_batch_too_large_for_the_gpu_is_split_with_the_same_result(tiny_bert, tmp_path, monkeypatch):
    encoder = encoder_of(tiny_bert)
    corpus, activations = prepared(encoder, tmp_path, train=overlapping_records(64), dev=overlapping_records(20))
    recipe = Recipe(0, 1e-3, 32, max_steps=10, validate_every=5, mix_norm=False, counts_in_f1=lambda _: True)
    whole, split, refused = Recorder(), Recorder(), []
    ((expected, _),) = fit(encoder, corpus, activations, recipe, whole)

    def with_room_for_40_pieces(probes, states, *rest):
        if len(states) > 40:
            refused.append(len(states))
            raise torch.OutOfMemoryError
        return logits_of(probes, states, *rest)

    for module in ("fitting", "scoring"):
        monkeypatch.setattr(f"workers.probing.{module}.logits_of", with_room_for_40_pieces)
    ((found, _),) = fit(encoder, corpus, activations, recipe, split)
    assert max(refused) > 80
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    assert split.curves[10]["train"]["loss"] == pytest.approx(whole.curves[10]["train"]["loss"], rel=1e-5)


def scripted_training(scores, gradient=-1.0):
    """One weight that each step raises by the rate, validated after each step with the next score."""
    model, monitor, remaining = torch.nn.Linear(1, 1, bias=False), Recorder(), iter(scores)
    torch.nn.init.zeros_(model.weight)
    schedule = Schedule(len(scores), validate_every=1, clip=5.0, plateau=Plateau("f1", halve_after=5, stop_after=20))
    learner = Learner(model, torch.optim.SGD(model.parameters(), 1.0))
    train([learner], lambda *_: [gradient * model.weight[0]], lambda _: [{"f1": next(remaining)}], schedule, monitor)
    return model.weight.item(), learner.standing, [point["train"]["lr"] for point in monitor.curves.values()]


def test_reference_schedule():
    weight, standing, rates = scripted_training([0.0] * 30 + [0.5, 0.6] + [0.6] * 50)
    assert (standing.best_step, standing.step, weight) == (32, 52, 32)
    assert rates == [1.0] * 37 + [0.5] * 5 + [0.25] * 5 + [0.125] * 5


def test_gradient_is_clipped_at_five():
    assert scripted_training([0.5], gradient=-100)[0] == pytest.approx(5)


def test_divergence_fails_with_its_cause():
    with pytest.raises(TrackerError, match="diverged"):
        scripted_training([0.5], gradient=math.nan)
