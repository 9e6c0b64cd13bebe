"""How often --screen's intervals hold the exact score_diff, on real problems with a small masked model."""

import argparse

import numpy as np

from benchmarks import winogrande
from tests.support.winograd import head_of
from tracker.jobs.perturb import screening_rounds
from tracker.methods.mentions import template_of
from workers.winograd.grids import Screening, score_grid
from workers.winograd.inputs import quick_twin


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--problems", type=int, default=100)
    options = parser.parse_args()
    # Zero-shot, since so small a model learns nothing from fine-tuning, and would give every pair nearly one score.
    head = quick_twin(head_of(options.model, "blank"))
    names, problems = winogrande.pool(), winogrande.name_problems("dev")
    screening, rows = Screening(screening_rounds(len(names)), expand_above=1), []
    for seed, problem in enumerate(problems[:: len(problems) // options.problems][: options.problems]):
        asked, few, every = (head, template_of(*problem.question), problem.question, names), [], []
        low, high = score_grid(*asked, screening, np.random.default_rng(seed), few.append).interval()
        whole = score_grid(*asked, None, None, every.append)
        exact = whole.changes.mean()
        rows.append((low <= exact <= high, sum(every) / sum(few), (high - low) / 2, abs(exact), whole.scores.std()))
    covered, saving, *sizes = np.array(rows).T
    print(
        f"{len(names)} names: {covered.sum():.0f} of {len(rows)} intervals cover, with {saving.min():.1f}x fewer inputs"
    )
    print("means: half-width {:.4f}, |score_diff| {:.4f}, spread {:.4f}".format(*np.mean(sizes, 1)))


if __name__ == "__main__":
    main()
