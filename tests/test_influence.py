"""Influence against plain slow mathematics, and against really leaving examples out."""

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from torch.nn import functional

from tests.support.winograd import as_problems, head_of, planted_rows, save_model
from tracker.errors import TrackerError
from tracker.jobs.influence import DEFAULTS
from workers.winograd import curvature_cache, ekfac, lissa
from workers.winograd.gradients import Factors, Traced, linear_layers, trace
from workers.winograd.name_skew import count_names, own_name_skew
from workers.winograd.problems import Problem, Question
from workers.winograd.ranking import Passes, Tracer, rank

TRAIN, QUERIES = as_problems(planted_rows(15, 0)), as_problems(planted_rows(2, 1))
TRAIN.append(Problem(30, "x", "x", "1", Question("Bora met Tom so _ was red .", "Bora", "Tom")))


def tracer_of(folder, name, top=None):
    head = head_of(folder, name)
    return Tracer(head, linear_layers(head.network.requires_grad_(False), top))


def streamed(tracer, problems):
    return tracer.stream(problems, lambda count: None)


def traced_queries(tracer):
    return [tracer.batch([each]) for each in tracer.head.encode([each.question for each in QUERIES])]


def by_example(ranking):
    return ranking.influences.gather(0, ranking.example_ids.argsort(0))


def autograd_gradients(tracer, problem):
    """The margin, and its gradient as a matrix a layer."""
    parameters = [each.requires_grad_() for layer in tracer.layers.values() for each in (layer.weight, layer.bias)]
    margin = tracer.head.margins(tracer.head.encode([problem.question]))[0]
    found = torch.autograd.grad(margin, parameters)
    for each in parameters:
        each.requires_grad_(False)
    matrices = [torch.column_stack(pair).double() for pair in zip(found[::2], found[1::2], strict=True)]
    return margin.detach().double(), dict(zip(tracer.layers, matrices, strict=True))


@pytest.mark.parametrize(("architecture", "name"), [("BertForMultipleChoice", "cls"), ("BertForMaskedLM", "blank")])
def test_ekfac_equals_the_formula_on_whole_gradients(tmp_path, monkeypatch, architecture, name):
    monkeypatch.setattr("workers.winograd.gradients._TILE_NUMBERS", {"cpu": 300})
    tracer = tracer_of(save_model(tmp_path / "model", architecture), name)
    fitted = ekfac.fit(lambda: (traced for _, traced in streamed(tracer, TRAIN)))
    path = curvature_cache.path_of(tmp_path, "digest")
    assert not curvature_cache.save(path, fitted, 1000) and curvature_cache.save(path, fitted, 10**9)
    kept, damping = curvature_cache.load(path, torch.device("cpu")), 0.5 * fitted.mean_eigenvalue
    directions = kept.directions(traced_queries(tracer), damping)
    found = rank(streamed(tracer, TRAIN), directions, len(TRAIN), len(TRAIN))

    train, queries = ([autograd_gradients(tracer, each) for each in some] for some in (TRAIN, QUERIES))
    wrong_train, wrong_query = (
        torch.sigmoid(-torch.stack([margin for margin, _ in some])) for some in (train, queries)
    )
    expected = 0
    for layer in tracer.layers:
        inward, outward = fitted.input_bases[fitted.readers[layer]].double(), fitted.output_bases[layer].double()
        of_train, of_queries = (
            outward @ torch.stack([g[layer] for _, g in some]) @ inward.T for some in (train, queries)
        )
        eigenvalues = torch.einsum("n,noi->oi", wrong_train * (1 - wrong_train), of_train**2) / len(TRAIN)
        expected = expected + torch.einsum("noi,qoi->nq", of_train, of_queries / (eigenvalues + damping))
    expected = expected * wrong_train[:, None] * wrong_query / len(TRAIN)
    torch.testing.assert_close(by_example(found), expected, rtol=1e-3, atol=1e-4 * expected.abs().max())
    top = rank(streamed(tracer, TRAIN), directions, len(TRAIN), 3)
    assert (top.ranks, found.ranks) == ([1, 2, 3, 29, 30, 31], list(range(1, 32)))
    assert torch.equal(top.example_ids, expected.argsort(0, descending=True)[[0, 1, 2, -3, -2, -1]])
    assert rank(streamed(tracer, TRAIN), directions, len(TRAIN), 20).ranks == found.ranks


@pytest.mark.parametrize(("room", "traced_again"), [(10**9, 0), (10**4, 3)])
def test_traces_that_fit_in_memory_are_made_once_and_rank_alike(tmp_path, monkeypatch, room, traced_again):
    tracer = tracer_of(save_model(tmp_path, "BertForMultipleChoice"), "cls")
    plain = ekfac.fit(lambda: (traced for _, traced in streamed(tracer, TRAIN)))
    queries, damping = traced_queries(tracer), plain.mean_eigenvalue
    expected = by_example(rank(streamed(tracer, TRAIN), plain.directions(queries, damping), len(TRAIN), len(TRAIN)))

    passes, counts = Passes(tracer, lambda: TRAIN, len(TRAIN), room), []
    curvature = ekfac.fit(lambda: (traced for _, traced in passes.stream(counts.append)), passes.are_kept)
    directions, calls = curvature.directions(queries, damping, passes.are_kept), []
    monkeypatch.setattr(tracer, "stream", lambda *given, stream=tracer.stream: calls.append(1) or stream(*given))
    for _ in range(3):
        found = by_example(rank(passes.stream(counts.append), directions, len(TRAIN), len(TRAIN)))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * expected.abs().max())
    assert (len(calls), sum(counts)) == (traced_again, 5 * len(TRAIN))


def test_top_layers(tmp_path):
    folder = save_model(tmp_path)
    assert list(tracer_of(folder, "blank", 0).layers) == ["cls.predictions.transform.dense"]
    assert [len(tracer_of(folder, "blank", top).layers) for top in (1, 2, 9, None)] == [7, 13, 13, 13]


@pytest.mark.parametrize(
    ("architecture", "head"),
    [("ElectraForMultipleChoice", "sequence_summary.summary"), ("AlbertForMultipleChoice", "albert.pooler")],
)
def test_top_layers_leave_out_a_projection_of_the_embeddings(tmp_path, architecture, head):
    folder = save_model(tmp_path, architecture, embedding_size=16)
    assert list(tracer_of(folder, "cls", 0).layers) == [head, "classifier"]
    projections = [sum("embedding" in name for name in tracer_of(folder, "cls", top).layers) for top in (1, None)]
    assert projections == [0, 1]


class SmallChooser:
    """One or two linear layers that score each option, trained to the minimum of a loss with an L2 penalty."""

    penalty, size = 0.03, 200

    def __init__(self, layers, correlated, seed):
        torch.manual_seed(seed)
        hidden = [torch.nn.Linear(6, 4), torch.nn.Tanh()] if layers == 2 else []
        self.network = torch.nn.Sequential(*hidden, torch.nn.Linear(4 if hidden else 6, 1)).double()
        options = torch.randn(self.size + 5, 2, 6, dtype=torch.float64)
        worth = options @ torch.randn(6, dtype=torch.float64) + torch.randn(self.size + 5, 2)
        options = options.gather(1, worth.argsort(1, descending=True)[:, :, None].expand_as(options))
        if correlated:
            options = options @ torch.randn(6, 6, dtype=torch.float64)
        self.train, self.queries = options[: self.size], options[self.size :]
        self.shapes = {name: each.shape for name, each in self.network.named_parameters()}
        weights = torch.nn.utils.parameters_to_vector(self.network.parameters()).detach().requires_grad_()
        optimizer, everything = torch.optim.Adam([weights], 0.03), torch.ones(self.size)
        for _ in range(400):
            weights.grad = torch.func.grad(self.objective)(weights.detach(), everything)
            optimizer.step()
        self.weights = self.minimum(weights.detach(), everything)
        torch.nn.utils.vector_to_parameters(self.weights, self.network.requires_grad_(False).parameters())

    def margins(self, options):
        return -self.network(options)[:, :, 0].diff()[:, 0]

    def losses(self, weights, options):
        parts = weights.split([shape.numel() for shape in self.shapes.values()])
        named = {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}
        return functional.softplus(torch.func.functional_call(self.network, named, options)[:, :, 0].diff()[:, 0])

    def objective(self, weights, counted):
        return (self.losses(weights, self.train) * counted).mean() + self.penalty / 2 * weights @ weights

    def hessian(self, weights, counted):
        return torch.func.jacrev(torch.func.grad(self.objective))(weights, counted)

    def minimum(self, weights, counted):
        for _ in range(20):
            if (gradient := torch.func.grad(self.objective)(weights, counted)).norm() < 1e-9:
                return weights
            weights = weights - torch.linalg.solve(self.hessian(weights, counted), gradient)
        raise AssertionError("Newton's method did not converge")

    def traced(self, options):
        return trace(linear_layers(self.network), lambda: self.margins(options))

    def lissa(self, **changes):
        """With the job's defaults."""
        traces = lissa.traces(self.traced(self.train))
        recursion = lissa.Recursion(DEFAULTS["lissa"]["depth"], DEFAULTS["lissa"]["damping"], float(traces.mean()))
        return lissa.directions(
            [self.traced(self.queries)],
            traces,
            lambda places: [self.traced(self.train[places])],
            recursion._replace(**changes),
            0,
        )


@pytest.fixture(scope="module", params=[(1, False, 0), (2, False, 0), (1, True, 1), (2, False, 1)], ids=str)
def small(request):
    return SmallChooser(*request.param)


def test_influence_is_the_rise_in_loss_when_an_example_is_left_out(small):
    before, left_out = small.losses(small.weights, small.queries), range(80)
    retrained = [small.minimum(small.weights, (torch.arange(small.size) != each).double()) for each in left_out]
    rises = torch.stack([small.losses(weights, small.queries) - before for weights in retrained])
    of_train, of_queries = (
        torch.func.jacrev(small.losses)(small.weights, each) for each in (small.train, small.queries)
    )
    without_curvature = pearsonr((of_train @ of_queries.T)[left_out].numpy(), rises.numpy()).statistic.mean()

    train = small.traced(small.train)
    curvature, queries = ekfac.fit(lambda: [train]), [small.traced(small.queries)]
    solved = {
        "ekfac with the true penalty": curvature.directions(queries, small.penalty),
        "ekfac": curvature.directions(queries, DEFAULTS["ekfac"]["damping"] * curvature.mean_eigenvalue),
        "lissa": small.lissa(),
    }
    found = {name: directions.influences(train, small.size)[left_out] for name, directions in solved.items()}
    correlations = {name: pearsonr(each.numpy(), rises.numpy()).statistic.mean() for name, each in found.items()}
    print(f"correlation with retraining: {correlations}; without curvature {without_curvature:.3f}")
    for name in ("ekfac with the true penalty", "lissa"):
        assert correlations[name] > 0.9 and 0.67 < found[name].std() / rises.std() < 1.5
    # At its defaults, LiSSA closes at least half of the gap that the plain dot product leaves.
    assert correlations["lissa"] > (1 + without_curvature) / 2 and correlations["ekfac"] > without_curvature


@pytest.mark.parametrize("confidence", [1, 30])
def test_lissas_defaults_invert_the_curvature_of_a_transformer(tmp_path, confidence):
    """Against a solve on whole gradients. In a confident model, the curvature comes from a few of the examples."""
    tracer = tracer_of(save_model(tmp_path, "BertForMultipleChoice"), "cls", 1)
    tracer.head.network.classifier.weight.mul_(confidence)
    train, queries = ([autograd_gradients(tracer, each) for each in some] for some in (TRAIN, QUERIES))
    (of_train, wrong_train), (of_queries, wrong_query) = (
        (
            torch.stack([torch.cat([each.flatten() for each in gradients.values()]) for _, gradients in some]),
            torch.sigmoid(-torch.stack([margin for margin, _ in some])),
        )
        for some in (train, queries)
    )
    roots = of_train * (wrong_train * (1 - wrong_train) / len(TRAIN)).sqrt()[:, None]
    _, values, basis = torch.linalg.svd(roots, full_matrices=False)
    damping = DEFAULTS["lissa"]["damping"] * (values**2).sum()
    solved = of_queries - (of_queries @ basis.T * values**2 / (values**2 + damping)) @ basis
    weights = wrong_train[:, None] * wrong_query / len(TRAIN) / damping
    expected, without_curvature = (of_train @ each.T * weights for each in (solved, of_queries))

    traced = tracer.batch(tracer.head.encode([each.question for each in TRAIN]))
    traces = lissa.traces(traced)

    def traced_at(places):
        layers = {name: Factors(*(part[places] for part in factors)) for name, factors in traced.layers.items()}
        return [Traced(traced.margins[places], layers)]

    recursion = lissa.Recursion(DEFAULTS["lissa"]["depth"], DEFAULTS["lissa"]["damping"], float(traces.mean()))
    found = lissa.directions(traced_queries(tracer), traces, traced_at, recursion, 0).influences(traced, len(TRAIN))
    ours, plain = (pearsonr(each.numpy(), expected.numpy()).statistic for each in (found, without_curvature))
    print(f"correlation with the solve: {ours.round(3)}; without curvature {plain.round(3)}")
    assert ours.min() > 0.99 > 0.95 > plain.mean()
    assert (found - expected).norm() < 0.1 * expected.norm()


def test_lissa_that_diverges_says_so(small):
    with pytest.raises(TrackerError, match="LiSSA diverged at step"):
        small.lissa(scale=0.01)


def test_own_name_skew_by_hand():
    """Each query's top holds its own pair twice, so only the true pairing of 3! scores as high."""
    pairs = [("Ann", "Tom"), ("Sue", "Bob"), ("Kim", "Lee")]
    train = [Problem(n, "", "", "1", Question("", *pairs[n // 2])) for n in range(6)]
    counts = count_names(train, {1: [0, 1], 2: [2, 3], 3: [4, 5, 0]}, {name for pair in pairs for name in pair})
    assert counts[0].as_answer == {"Ann": 2, "Sue": 2, "Kim": 2} and counts[3].as_distractor == {"Lee": 2, "Tom": 1}
    assert own_name_skew([counts[n] for n in (1, 2, 3)], pairs, 0) == pytest.approx((4, 14 / 9, 1 / 6))


def test_permutation_test_holds_its_level_where_train_is_skewed_but_rankings_ignore_names():
    chance, names, p_values = np.random.default_rng(0), list("abcdefghij"), []
    skewed = np.linspace(1, 9, 10) / 50
    train = [Problem(n, "", "", "1", Question("", *chance.choice(names, 2, False, skewed))) for n in range(300)]
    for seed in range(100):
        counts = count_names(train, {n: chance.choice(300, 40, False).tolist() for n in range(1, 7)}, names)
        pairs = [tuple(chance.choice(names, 2, False)) for _ in range(6)]
        p_values.append(own_name_skew([counts[n] for n in range(1, 7)], pairs, seed).p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.1


def test_ten_times_the_training_set_takes_the_same_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("workers.winograd.ranking._SORTED_TOGETHER", 30)
    tracer = tracer_of(save_model(tmp_path, "BertForMultipleChoice"), "cls")
    fitted = ekfac.fit(lambda: (traced for _, traced in streamed(tracer, TRAIN)))
    directions = fitted.directions(traced_queries(tracer), fitted.mean_eigenvalue)

    def peak_bytes(copies):
        with torch.profiler.profile(profile_memory=True) as profile:
            rank(streamed(tracer, TRAIN[:30] * copies), directions, 30 * copies, 5)
        changes = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
        return np.cumsum([each.nbytes() for each in sorted(changes, key=lambda each: each.start_ns())]).max()

    assert 100_000 < peak_bytes(20) < 1.01 * peak_bytes(2)
