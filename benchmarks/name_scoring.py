"""Exact scoring of name pairs against float32 transformers, on the same sentences."""

import argparse
import time

import numpy as np
import torch
from scipy.special import expit

from benchmarks.winogrande import name_problems, pool
from tests.support.winograd import head_of
from tracker.methods.mentions import template_of
from workers.models.device import choose_device
from workers.models.kernels import keep_freed_memory
from workers.winograd.grids import perturbed, score_grid
from workers.winograd.inputs import quick_twin


@torch.inference_mode()
def plain_margins(head, questions, batch_size, **padding):
    """As WinoGrande's script scores: both options of a batch of problems through the stock model."""
    margins = []
    for start in range(0, len(questions), batch_size):
        some = questions[start : start + batch_size]
        sides = [(*text.split("_"), option) for text, *options in some for option in options]
        firsts, seconds = [before + option for before, _, option in sides], [after.strip() for _, after, _ in sides]
        inputs = head.tokenizer(firsts, seconds, return_tensors="pt", **padding).to(head.network.device)
        logits = head.network(**{name: ids.view(len(some), 2, -1) for name, ids in inputs.items()}).logits
        margins += (logits[:, 0] - logits[:, 1]).tolist()
    return np.array(margins)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--problems", type=int, default=3)
    parser.add_argument("--names", type=int, default=9)
    parser.add_argument("--batch-size", type=int, action="append", help="Of the baseline with dynamic padding.")
    parser.add_argument("--sample", type=int, default=64, help="Pairs of a grid that such a baseline scores.")
    options = parser.parse_args()
    # As in a job's process. The baselines gain from it too.
    keep_freed_memory()
    # A drawn head costs what a trained one does.
    plain = head_of(options.model, "cls", head_seed=0)
    plain.network.to(choose_device("auto"))
    quick, names = quick_twin(plain), pool()[: options.names]
    baselines = {
        f"dynamic padding, batches of {size}": (size, {"padding": True})
        for size in options.batch_size or (8, 16, 32, 64)
    }
    baselines["padding to 80, batches of 16"] = 16, {"padding": "max_length", "max_length": 80}
    rates, error = {name: [0, 0.0] for name in ("tracker", *baselines)}, 0.0

    def timed(name, compute, *arguments, **keywords):
        began = time.perf_counter()
        found = compute(*arguments, **keywords)
        rates[name][0] += 2 * len(getattr(found, "margins", found))
        rates[name][1] += time.perf_counter() - began
        return found

    for number, problem in enumerate(name_problems("dev")[:: 700 // options.problems][: options.problems]):
        template = template_of(*problem.question)
        if not number:
            score_grid(quick, template, problem.question, names[:4], None, None)
        for name, (size, padding) in baselines.items():
            # Ours is timed beside each baseline, since the machine's speed drifts.
            grid = timed("tracker", score_grid, quick, template, problem.question, names, None, None)
            questions = [perturbed(template, names[a], names[b]) for a, b in zip(grid.correct, grid.wrong, strict=True)]
            count = size if "max_length" in padding else options.sample
            margins = timed(name, plain_margins, plain, questions[:count], size, **padding)
            error = max(error, abs(expit(margins) - grid.scores[:count]).max())
    ours = rates["tracker"][0] / rates["tracker"][1]
    for name, (sequences, seconds) in rates.items():
        print(f"{name}: {sequences / seconds:.1f} sequences a second, {ours * seconds / sequences:.2f}x")
    print(f"largest difference in a score: {error:.1e}")


if __name__ == "__main__":
    main()
