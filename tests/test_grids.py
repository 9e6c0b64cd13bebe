from collections import Counter, namedtuple
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.winograd import NAMES, NAMES_63, as_problems, head_of, planted_rows, save_model
from tracker.analysis.winograd.effects import NameResults
from tracker.errors import TrackerError
from tracker.jobs.perturb import first_pass_size, screening_rounds
from tracker.methods.mentions import template_of
from workers.winograd.grids import Grid, Screening, balanced_pairs, largest_error, score_grid
from workers.winograd.problems import Question

QUESTION = Question("Ann met Tom so _ was red .", "Ann", "Tom")


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    return head_of(save_model(tmp_path_factory.mktemp("model")), "blank")


def grid_of(head, question, names, screening=None, seed=0):
    scored = []
    template, chance = template_of(*question), np.random.default_rng(seed)
    return score_grid(head, template, question, names, screening, chance, scored.append), sum(scored)


def test_the_original_pair_is_left_out_only_if_it_is_in_the_pool(head):
    assert len(grid_of(head, QUESTION, NAMES)[0].margins) == 8 * 7 - 1
    assert len(grid_of(head, QUESTION, NAMES[1:])[0].margins) == 7 * 6
    swapped = grid_of(head, QUESTION, ["Ann", "Tom"])[0]
    assert (swapped.correct.tolist(), swapped.wrong.tolist()) == ([1], [0])


@given(st.integers(6, 70), st.integers(0, 99), st.data())
def test_sample_has_each_name_equally_often_in_each_role(size, seed, data):
    left_out = tuple(data.draw(st.permutations(range(size)))[:2])
    correct, wrong = balanced_pairs(size, 3, left_out, np.random.default_rng(seed))
    assert Counter(correct.tolist()) == Counter(wrong.tolist()) == dict.fromkeys(range(size), 3)
    pairs = set(zip(correct.tolist(), wrong.tolist(), strict=True))
    assert len(pairs) == 3 * size and left_out not in pairs and (correct != wrong).all()


def test_screening_scores_a_twentieth_or_else_the_same_whole_grid(head):
    whole, all_inputs = grid_of(head, QUESTION, NAMES_63)
    sample, few_inputs = grid_of(head, QUESTION, NAMES_63, Screening(screening_rounds(63), 1))
    expanded, expanded_inputs = grid_of(head, QUESTION, NAMES_63, Screening(screening_rounds(63), 0))
    assert (all_inputs, expanded_inputs, few_inputs) == (3906, 3906, first_pass_size(63, True))
    # The two that are checked against the stock model count too.
    assert all_inputs >= 20 * (few_inputs + 2)
    assert sample.expand_above == 1
    assert (whole.exact, expanded.exact, sample.exact) == (True, True, False)
    assert expanded.margins == pytest.approx(whole.margins, abs=1e-5)
    assert whole.interval() == (whole.changes.mean(),) * 2


def test_intervals_cover_the_exact_value(head):
    """Each of ten real grids is sampled thirty times. benchmarks.screening does so for a hundred problems."""
    covered, chance = [], np.random.default_rng(0)
    for problem in as_problems(planted_rows(5, 3)):
        whole = grid_of(head, problem.question, NAMES_63[:40])[0]
        margins, own = np.zeros((40, 40), np.float32), tuple(map(NAMES.index, problem.question[1:]))
        margins[whole.correct, whole.wrong] = whole.margins
        for _ in range(30):
            pairs = balanced_pairs(40, 3, own, chance)
            low, high = Grid(40, *pairs, margins[pairs], whole.original_margin, 1559, False).interval()
            covered.append(low <= whole.changes.mean() <= high)
    assert 0.91 < np.mean(covered) < 1


def test_a_wrong_score_fails_the_run(head):
    grid, template = grid_of(head, QUESTION, NAMES)[0], template_of(*QUESTION)
    assert largest_error(head, grid, template, QUESTION, NAMES, np.random.default_rng(0)) < 1e-5
    grid = replace(grid, margins=grid.margins + 0.2)
    with pytest.raises(TrackerError, match="differs by"):
        largest_error(head, grid, template, QUESTION, NAMES, np.random.default_rng(0))


def test_pooled_effects_have_t_intervals_in_which_twins_count_once():
    effects = np.random.default_rng(0).normal(size=(6, 2, 3))
    row = namedtuple("row", "problem twins correct_is_first")
    problems = [row(str(n), str(n // 2), n % 2) for n in range(6)]
    means, low, high = NameResults(["a", "b"], problems, effects.reshape(-1, 3).tolist()).pooled("as_first")
    as_first = np.array([effects[n, :, 1 - n % 2] for n in range(6)])
    expected = stats.ttest_1samp(as_first.reshape(3, 2, 2).mean(1), 0).confidence_interval()
    assert np.array([means, low, high]) == pytest.approx(np.array([as_first.mean(0), *expected]))
