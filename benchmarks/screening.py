"""How often --screen's intervals hold the exact score_diff: unsure and confident models, and simulated grids."""

import argparse
import tomllib
from importlib.resources import files
from itertools import product

import numpy as np
from scipy.special import logit

from benchmarks import winogrande
from benchmarks.harness import scratch_home
from tests.support.screening import Whole, by_default, coverage, simulated, students_width
from tests.support.winograd import head_of
from tracker.jobs.perturb import first_pass_size
from tracker.methods.mentions import template_of
from tracker.runs.local import connect
from tracker.runs.queries import rows_of
from tracker.schema import winograd as tables
from workers.winograd.grids import score_grid
from workers.winograd.inputs import quick_twin


def whole_grid(names, correct, wrong, margins, original_margin, original_names):
    square = np.zeros((len(names), len(names)), np.float32)
    square[correct, wrong] = margins
    own = tuple(map(names.index, original_names)) if set(original_names) <= set(names) else None
    return Whole(square, original_margin, own)


def zero_shot_grids(model, count):
    """So small a model learns nothing from fine-tuning, and would then give every pair nearly one score."""
    head, names, problems = quick_twin(head_of(model, "blank")), winogrande.pool(), winogrande.name_problems("dev")
    for problem in problems[:: len(problems) // count][:count]:
        grid = score_grid(head, template_of(*problem.question), problem.question, names, None, None)
        yield whole_grid(names, grid.correct, grid.wrong, grid.margins, grid.original_margin, problem.question[1:])


def stored_grids(db, run_id):
    names = [row.name for row in rows_of(db, tables.stored_names, run_id=run_id)]
    for problem in rows_of(db, tables.stored_problems, run_id=run_id, exact=1):
        pairs = rows_of(db, tables.stored_pair_margins, run_id=run_id, problem_id=problem.problem_id)
        *_, correct, wrong, margins = zip(*pairs, strict=True)
        original = logit(problem.original_score), (problem.correct_name, problem.wrong_name)
        yield whole_grid(names, correct, wrong, margins, *original)


def demo_grids():
    studies = files("tracker") / "studies"
    jobs = {job.pop("name", None): job for job in tomllib.loads((studies / "demo.toml").read_text())["job"]}
    grids = jobs["grids"] | {"from-run": 1, "names": studies / jobs["grids"]["names"]}
    with scratch_home() as home:
        for job in (jobs["fine-tune"], grids):
            kind = job.pop("kind")
            home.tracker("submit", kind, *(f"--{name}={value}" for name in job for value in np.ravel([job[name]])))
        return list(stored_grids(home.db, 2))


def report(title, wholes, screens, rng):
    covered, if_stopped, stopped = np.array([coverage([whole] * screens, rng) for whole in wholes]).T
    samples = [whole.sample(rng) for whole in wholes for _ in range(10)]
    samples = [by_default(sample) or sample for sample in samples]
    width, students = np.mean([(np.ptp(sample.interval()), students_width(sample)) for sample in samples], 0)
    size = len(wholes[0].margins)
    print(
        f"{title}: {len(wholes)} grids of {size} names, "
        f"with {first_pass_size(size, False) / first_pass_size(size, True):.1f}x fewer inputs. "
        f"Each is covered {min(covered):.1%} to {max(covered):.1%} of the time, {np.mean(covered):.1%} on average. "
        f"Of {stopped.sum():.0f} screens that stay estimates by default, {if_stopped @ stopped / stopped.sum():.1%}. "
        f"The mean half-width is {width / 2:.4f}, against {students / 2:.4f} for Student's interval alone."
    )


def report_simulated(screens, rng):
    settings = [(63, *rest, 0) for rest in product((0, 2.5, 5, 7.5, 10), (1, 2), (1, 2))]
    settings += [(size, margin, 2, 2, offset) for size in (12, 63) for margin, offset in ((-10, 0), (10, -8), (4, 4))]
    for setting in [*settings, (12, 0, 1, 1, 0), (200, 10, 2, 2, 0)]:
        covered, if_stopped, stopped = coverage((simulated(rng, *setting) for _ in range(screens)), rng)
        print(
            "{} names, margin {}, names' sd {}, pairs' sd {}, original {:+}:".format(*setting),
            f"{covered:.1%} covered, and {if_stopped:.1%} of the {stopped} that stay estimates",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2", help="The unsure model.")
    parser.add_argument("--problems", type=int, default=10, help="Of the unsure model.")
    parser.add_argument("--screens", type=int, default=200, help="Of each grid, or of each simulated setting.")
    parser.add_argument("--run", type=int, action="append", help="This home's perturb runs, in place of the demo's.")
    parser.add_argument("--only", choices=("unsure", "confident", "simulated"))
    options, rng = parser.parse_args(), np.random.default_rng(1)
    if options.only in (None, "unsure"):
        report(options.model, list(zero_shot_grids(options.model, options.problems)), options.screens, rng)
    if options.only in (None, "confident"):
        stored = {f"run {run_id}": list(stored_grids(connect(), run_id)) for run_id in options.run or ()}
        for title, wholes in (stored or {"the demo": demo_grids()}).items():
            report(title, wholes, options.screens, rng)
    if options.only in (None, "simulated"):
        report_simulated(options.screens, rng)


if __name__ == "__main__":
    main()
