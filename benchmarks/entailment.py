"""Entailment on Levy/Holt: training against the transformers Trainer, and mining against the pipeline.

Both sides of each comparison have one precision: bfloat16 where the hardware has units for it, and else float32.
"""

import argparse
import gc
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from sklearn.metrics import average_precision_score

from benchmarks.harness import scratch_home, show
from tests.support.probing import Recorder
from tracker.analysis.entailment.measures import Scored, highest_supported_precision, threshold_for_precision
from tracker.datasets import registry
from tracker.methods.patterns import PatternPair
from tracker.models.pinning import Checkpoint
from workers.entailment.classifier import Classifier
from workers.entailment.sieve import mining_scorer
from workers.models.device import choose_device, choose_precision
from workers.models.finetuning import Recipe
from workers.models.loading import OWN_KERNELS

BATCH_SIZE = 32
DEVICE = choose_device("auto")


def levy_holt(limit):
    """Each split's pairs and labels."""
    with scratch_home() as home:
        home.tracker("data", "pull", "levy-holt")
        db = home.db
        dataset = registry.newest_versions(db)["levy-holt"]
        splits = {name: list(registry.load_examples(db, dataset, name, limit)) for name in ("train", "dev", "test")}
    return {
        name: ([PatternPair.from_parts(each.parts) for each in some], np.array([each.label == "1" for each in some]))
        for name, some in splits.items()
    }


def with_tracker(classifier, pairs, labels, options):
    recipe = Recipe(0, options.lr, BATCH_SIZE, options.epochs, options.precision)
    classifier.tune(classifier.encode(pairs, Counter()), labels, dict, recipe, Recorder())


def with_trainer(classifier, pairs, labels, options):
    from transformers import Trainer, TrainingArguments

    tokenizer = classifier.sequencer.tokenizer
    features = [{**tokenizer(*pair[:2]), "label": int(label)} for pair, label in zip(pairs, labels, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        shared = {"num_train_epochs": options.epochs, "learning_rate": options.lr, "warmup_steps": 0.1}
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": DEVICE.type == "cpu"}
        mixed = options.precision == torch.bfloat16
        arguments = TrainingArguments(folder, per_device_train_batch_size=BATCH_SIZE, bf16=mixed, **shared, **quiet)
        Trainer(classifier.network, arguments, train_dataset=features, processing_class=tokenizer).train()
    classifier.network.eval()


def training(splits, options):
    """The Trainer goes first, since the tracker's setting of the allocator lasts as long as the process."""
    from transformers import Trainer  # noqa: F401

    print("training: both sides in", "mixed bfloat16" if options.precision == torch.bfloat16 else "float32")
    seconds = []
    for train in (with_trainer, with_tracker):
        classifier = Classifier.untrained(Checkpoint(options.model, "main"), "pattern", (), ())
        classifier.network.to(DEVICE)
        # Loading a device's libraries is charged to neither side.
        classifier.margins_of(splits["dev"][0][:BATCH_SIZE], Counter())
        began = time.perf_counter()
        train(classifier, *splits["train"], options)
        seconds.append(time.perf_counter() - began)
        margins = classifier.quickened().margins_of(splits["test"][0], Counter())
        print(f"{train.__name__}: test average precision {average_precision_score(splits['test'][1], margins):.2%}")
    show("training", *seconds[::-1])
    return classifier


def mining(classifier, splits, count, precision):
    """On pairs that all differ, so that scoring a repeated one only once gains nothing."""
    from transformers import pipeline

    quick = classifier.quickened()
    dev = Scored(splits["dev"][1], expit(quick.margins_of(splits["dev"][0], Counter())))
    threshold = threshold_for_precision(dev, min(0.8, highest_supported_precision(dev)))
    pool = list({pair[:2]: pair for pair in splits["test"][0]}.values())[:count]
    texts = [{"text": pair.premise, "text_pair": pair.hypothesis} for pair in pool]
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(Path(folder))
        classify = pipeline("text-classification", folder, device=DEVICE, dtype=precision, model_kwargs=OWN_KERNELS)
    scorer = mining_scorer(classifier, threshold, precision)
    rescored = "; ours scores again in float32 what may be accepted" if precision == torch.bfloat16 else ""
    print(f"mining: both sides in {str(classify.model.dtype).removeprefix('torch.')}{rescored}")
    # As a job's process does. It spares both sides the collector's walks through the imported modules.
    gc.freeze()
    for batch_size in (16, 64, 256, 1024)[: 3 + (DEVICE.type == "cuda")]:
        began = time.perf_counter()
        ours = expit(scorer.margins_of(pool, Counter())) >= threshold
        middle = time.perf_counter()
        answers = classify(texts, batch_size=batch_size)
        show(
            f"mining {len(pool):,} pairs, the pipeline in batches of {batch_size}",
            middle - began,
            time.perf_counter() - middle,
        )
    theirs = np.array([each["score"] if each["label"] == "entailment" else 1 - each["score"] for each in answers])
    print(f"{ours.sum():,} accepted; the two differ on {(ours != (theirs >= threshold)).sum()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--pool", type=int, default=3000)
    parser.add_argument("--limit", type=int, help="examples a split")
    parser.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help="of both sides")
    options = parser.parse_args()
    options.precision, splits = choose_precision(options.precision, DEVICE), levy_holt(options.limit)
    mining(training(splits, options), splits, options.pool, options.precision)


if __name__ == "__main__":
    main()
