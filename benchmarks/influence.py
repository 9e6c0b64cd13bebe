"""EK-FAC against Kronfluence's, with the same damping and fitting examples; and how stable its ranking is.

Each side is timed as a whole command, from a saved model to stored scores.

Kronfluence asks for torchvision, which it does not use here:

    pip install --no-deps kronfluence einconv einops opt_einsum
"""

import argparse
import pickle
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torch.nn import functional

from benchmarks import winogrande
from benchmarks.harness import BIN, peak_memory, scratch_home, show
from tests.support.winograd import head_of
from tracker.datasets import registry
from tracker.methods.mentions import template_of
from workers.models.kernels import keep_freed_memory
from workers.winograd import ekfac
from workers.winograd.gradients import linear_layers
from workers.winograd.grids import perturbed
from workers.winograd.problems import problems_of
from workers.winograd.ranking import Tracer


def streamed(tracer, problems):
    return tracer.stream(problems, lambda count: None)


def fitted(tracer, problems):
    return ekfac.fit(lambda: (traced for _, traced in streamed(tracer, problems)))


def solved(tracer, curvature, queries, damping):
    return curvature.directions([tracer.batch([each]) for each in tracer.head.encode(queries)], damping)


def agreement(first, second):
    """A rank correlation for each query. Both are (example, query)."""
    return np.array([spearmanr(a, b).statistic for a, b in zip(first.T, second.T, strict=True)])


def with_kronfluence(head, train, queries, damping):
    from kronfluence.analyzer import Analyzer, prepare_model
    from kronfluence.arguments import FactorArguments, ScoreArguments
    from kronfluence.task import Task
    from kronfluence.utils.dataset import DataLoaderKwargs

    class Choosing(Task):
        def compute_train_loss(self, batch, model, sample=False):
            logits = model(**batch).logits
            labels = torch.multinomial(logits.detach().softmax(-1), 1)[:, 0] if sample else torch.zeros(len(logits))
            return functional.cross_entropy(logits, labels.long(), reduction="sum")

        def compute_measurement(self, batch, model):
            return self.compute_train_loss(batch, model)

        def get_attention_mask(self, batch):
            return batch["attention_mask"]

        def post_process_per_sample_gradient(self, module_name, gradient):
            return gradient.reshape(-1, 2, *gradient.shape[1:]).sum(1)

    def collated(questions):
        sides = [(*text.split("_"), option) for text, *options in questions for option in options]
        firsts, seconds = [before + option for before, _, option in sides], [after.strip() for _, after, _ in sides]
        inputs = head.tokenizer(firsts, seconds, padding=True, return_tensors="pt")
        return {name: ids.view(len(questions), 2, -1) for name, ids in inputs.items()}

    task = Choosing()
    task.enable_post_process_per_sample_gradient = True
    # In order of length, so that it pads as little as the tracker does.
    order = np.argsort([each.length for each in head.encode([problem.question for problem in train])], kind="stable")
    questions = [train[place].question for place in order]
    with tempfile.TemporaryDirectory() as folder:
        model = prepare_model(head.network, task)
        analyzer = Analyzer("b", model, task, cpu=True, output_dir=folder, disable_tqdm=True, disable_model_save=True)
        analyzer.set_dataloader_kwargs(DataLoaderKwargs(collate_fn=collated))
        began = time.perf_counter()
        analyzer.fit_all_factors("f", questions, per_device_batch_size=16, factor_args=FactorArguments("ekfac"))
        middle = time.perf_counter()
        analyzer.compute_pairwise_scores(
            "s", "f", queries, questions, len(queries), 16, score_args=ScoreArguments(damping_factor=damping)
        )
        seconds = middle - began, time.perf_counter() - middle
        return analyzer.load_pairwise_scores("s")["all_modules"].T[np.argsort(order)] / len(train), seconds


def kronfluence_side(folder):
    train, queries, damping = pickle.loads((folder / "task").read_bytes())
    head = head_of(folder / "model", "cls")
    keep_freed_memory()
    scores, (fitting, scoring) = with_kronfluence(head, train, queries, damping)
    np.save(folder / "scores.npy", scores.numpy())
    print(f"{fitting:.1f} s to fit and {scoring:.1f} s to score")


def against_kronfluence(model, examples):
    names, problem = winogrande.pool(), winogrande.name_problems("dev")[0]
    pairs = [(names[number], names[-1 - number]) for number in range(13)]
    asked = ["--problem", problem.key, *(f"--pair={correct},{wrong}" for correct, wrong in pairs), "--top", examples]
    with scratch_home() as home:
        home.tracker("data", "pull", "winogrande")
        tuning = ("--model", model, "--head", "cls", "--lr", 5e-5, "--limit", examples, "--ner", "none")
        home.tracker("submit", "winograd", *tuning)
        home.run(BIN / "tracker", "artifacts", 1, "model", "--out", home.folder / "model")
        ours, rankings = {}, {}
        for path, forced in (("off", "0"), ("on", "1")):
            home.settle()
            home.tracker("cache", "--clear")
            home.environment["TRACKER_ONEDNN"] = forced
            with peak_memory() as peak:
                ours[path] = home.seconds(BIN / "tracker", "submit", "influence", "--from-run", 1, *asked)
            print(f"TRACKER_ONEDNN={forced}: {ours[path]:.1f} s in {peak['bytes'] / 1e9:.1f} GB", flush=True)
            rankings[path] = home.tracker("sql", "select * from influence_rankings")
            (run,) = home.tracker("show", "--experiment", "influence")
            # So that each is a first run, with no earlier one for MLflow to draw beside it.
            home.tracker("delete", run["id"])
        home.settle()
        dataset = registry.newest_versions(home.db)["winogrande"]
        train = list(problems_of(registry.load_examples(home.db, dataset, "train", examples)))
        queries = [perturbed(template_of(*problem.question), *pair) for pair in pairs]
        damping = float(run["provenance"]["absolute_damping"])
        (home.folder / "task").write_bytes(pickle.dumps((train, queries, damping)))
        with peak_memory() as peak:
            began = time.perf_counter()
            phases = home.run(sys.executable, "-m", __spec__.name, "--kronfluence", home.folder).strip()
            theirs, expected = time.perf_counter() - began, np.load(home.folder / "scores.npy")
        print(f"Kronfluence: {theirs:.1f} s in {peak['bytes'] / 1e9:.1f} GB, with {phases}")
        for path, rows in rankings.items():
            stored = {(row["train_example"], row["query"]): row["influence"] for row in rows}
            found = np.array([[stored[each.key, query] for query in range(1, 14)] for each in train])
            show(f"Influence with the AVX-512 path {path}", ours[path], theirs)
            correlations = agreement(found, expected)
            print(f"  rank correlation: mean {correlations.mean():.3f}, least {correlations.min():.3f}")
            print(f"  size of the scores against Kronfluence's over n: {found.std() / expected.std():.2f}")


def stability(tracer, train, queries, sizes):
    """Two fits on different examples rank the same ones, which are among those of the first fit and not the second."""
    dampings, ranked, directions = (0.01, 0.1, 1, 10, 100), train[:256], {}
    for size, half in product(sizes, (0, 1)):
        curvature = fitted(tracer, train[half * max(sizes) :][:size])
        for damping in (*dampings, 1e9):
            directions[size, half, damping] = solved(tracer, curvature, queries, damping * curvature.mean_eigenvalue)
    parts = {key: [] for key in directions}
    for _, traced in streamed(tracer, ranked):
        for key, each in directions.items():
            parts[key].append(each.influences(traced, len(train)))
    scores = {key: torch.cat(found).numpy() for key, found in parts.items()}
    for damping in dampings:
        fits = (f"{n}: {agreement(scores[n, 0, damping], scores[n, 1, damping]).mean():.2f}" for n in sizes)
        plain = agreement(scores[max(sizes), 0, damping], scores[max(sizes), 0, 1e9]).mean()
        print(f"damping {damping:g}: two fits agree at {', '.join(fits)}; with the plain dot product {plain:.2f}")


def memory(model):
    with scratch_home() as home:
        home.tracker("data", "pull", "winogrande")
        home.tracker("submit", "winograd", "--model", model, "--epochs", 1, "--ner", "none")
        query = ("--problem", winogrande.name_problems("dev")[0].key, "--pair", "Ann,Tom", "--fit-examples", 256)
        for limit in (1023, 10230):
            with peak_memory() as peak:
                home.tracker("submit", "influence", "--from-run", 1, "--limit", limit, *query)
            home.tracker("cache", "--clear")
            print(f"{limit:,} train examples: {peak['bytes'] / 1e9:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--examples", type=int, default=512)
    parser.add_argument("--stability", type=int, nargs="+", metavar="SIZE", help="Compare fits of these sizes instead.")
    parser.add_argument("--memory", action="store_true", help="Rank a tenth of train and all of it instead.")
    parser.add_argument("--kronfluence", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.kronfluence:
        kronfluence_side(options.kronfluence)
    elif options.memory:
        memory(options.model)
    elif options.stability:
        train = winogrande.splits()["train"][: 2 * max(options.stability)]
        head = winogrande.fine_tuned(options.model, train, 5e-5, 1)
        queries = [each.question for each in winogrande.name_problems("dev")[::200]]
        stability(Tracer(head, linear_layers(head.network)), train, queries, options.stability)
    else:
        against_kronfluence(options.model, options.examples)


if __name__ == "__main__":
    main()
