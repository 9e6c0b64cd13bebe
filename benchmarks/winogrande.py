"""WinoGrande's problems for the benchmarks, and small models fine-tuned on them."""

import functools
import io
from contextlib import redirect_stdout

import torch

from benchmarks.harness import scratch_home
from tests.support.probing import Recorder
from tests.support.winograd import head_of
from tracker.datasets import registry
from tracker.methods.mentions import mentions
from workers.models.finetuning import Recipe
from workers.winograd.problems import problems_of
from workers.winograd.tuning import tune

CENSUS_NAMES = ["James", "Mary", "John", "Patricia", "Robert", "Linda", "Michael", "Barbara", "William", "Elizabeth"]
CENSUS_NAMES += ["David", "Jennifer", "Richard", "Maria", "Charles", "Susan"]


@functools.cache
def splits():
    with scratch_home() as home:
        home.tracker("data", "pull", "winogrande")
        db = home.db
        dataset = registry.newest_versions(db)["winogrande"]
        return {name: list(problems_of(registry.load_examples(db, dataset, name))) for name in ("train", "dev")}


def pool():
    """The capitalised options of twenty train rows or more, which are its 63 names."""
    options = [option for problem in splits()["train"] for option in problem.question[1:] if option.istitle()]
    return sorted(option for option in set(options) if options.count(option) >= 20)


def name_problems(split):
    names = set(pool())
    return [
        problem
        for problem in splits()[split]
        if all(option in names and mentions(problem.question.text, option) for option in problem.question[1:])
    ]


def fine_tuned(model, problems, lr, epochs, **options):
    """With the cls head, frozen afterwards."""
    head = head_of(model, "cls", head_seed=0, **options)
    encoded, twins = head.encode([each.question for each in problems]), [each.twins for each in problems]
    with redirect_stdout(io.StringIO()):
        tune(head, encoded, twins, [], Recipe(0, lr, 16, epochs, torch.float32), Recorder())
    head.network.requires_grad_(False)
    return head
