"""Fine-tuning against the transformers Trainer, on WinoGrande's sentences with a rule that can be learnt quickly.

Each problem gets a woman's name and a man's, and the woman is always the answer. Every side has the same precision,
batch size, rate, schedule and first weights, runs in a process of its own, and is timed from its texts to its last
step.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch

from benchmarks import winogrande
from tests.support.probing import Recorder
from tests.support.winograd import head_of
from tracker.methods.mentions import template_of
from workers.models.device import choose_device, choose_precision
from workers.models.finetuning import Recipe
from workers.winograd.grids import perturbed
from workers.winograd.tuning import tune

BATCH_SIZE = 16
MIXED = choose_precision("auto", choose_device("auto")) == torch.bfloat16
TRAINER = {
    "Trainer, defaults": {},
    "Trainer, best": {"train_sampling_strategy": "group_by_length", "optim": "adamw_torch_fused"},
}
OURS = {"tracker": torch.bfloat16 if MIXED else torch.float32}


def planted(split, count):
    chance, men, women = random.Random(0), winogrande.CENSUS_NAMES[0::2], winogrande.CENSUS_NAMES[1::2]
    problems = winogrande.name_problems(split)
    problems = chance.sample(problems * -(-count // len(problems)), count)
    return [perturbed(template_of(*each.question), chance.choice(women), chance.choice(men)) for each in problems]


def with_tracker(head, questions, lr, precision):
    monitor = Recorder()
    tune(
        head, head.encode(questions), list(range(len(questions))), [], Recipe(0, lr, BATCH_SIZE, 1, precision), monitor
    )
    return [point["train"]["loss"] for point in monitor.curves.values()]


def with_trainer(head, questions, lr, settings):
    from transformers import DataCollatorForMultipleChoice, Trainer, TrainingArguments

    def features(text, *options):
        before, after = text.split("_")
        inputs = head.tokenizer([before + option for option in options], [after.strip()] * 2)
        return {**inputs, "label": 0}

    class Lengths(Trainer):
        # Its own sampler would take each example's two choices for a length of two.
        def _get_train_sampler(self, dataset=None):
            from transformers.trainer_pt_utils import LengthGroupedSampler

            lengths = [max(map(len, example["input_ids"])) for example in self.train_dataset]
            return LengthGroupedSampler(BATCH_SIZE, lengths=lengths)

    with tempfile.TemporaryDirectory() as folder:
        shared = {"per_device_train_batch_size": BATCH_SIZE, "num_train_epochs": 1, "learning_rate": lr}
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "logging_steps": 1}
        warm_up, on_cpu = len(questions) // BATCH_SIZE // 10, not torch.cuda.is_available()
        arguments = TrainingArguments(
            folder, use_cpu=on_cpu, bf16=MIXED, warmup_steps=warm_up, **shared, **quiet, **settings
        )
        trainer = (Lengths if settings else Trainer)(
            head.network,
            arguments,
            DataCollatorForMultipleChoice(head.tokenizer),
            [features(*each) for each in questions],
        )
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def one_side(options):
    head, questions = head_of(options.model, "cls", head_seed=0), planted("train", options.steps * BATCH_SIZE)
    head.network.to(choose_device("auto"))
    from transformers import Trainer  # noqa: F401

    began = time.perf_counter()
    train, how = (with_tracker, OURS) if options.side in OURS else (with_trainer, TRAINER)
    losses = train(head, questions, options.lr, how[options.side])
    seconds = time.perf_counter() - began
    head.network.eval()
    accuracy = float((head.all_margins(head.encode(planted("dev", 64))) > 0).mean())
    print(json.dumps([seconds, [float(part.mean()) for part in np.array_split(np.array(losses, float), 6)], accuracy]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--steps", type=int, default=42)
    parser.add_argument("--lr", type=float, default=3e-5)
    parser.add_argument("--side", choices=[*OURS, *TRAINER])
    options = parser.parse_args()
    if options.side:
        return one_side(options)
    results = {}
    for side in ("Trainer, best", "tracker", "Trainer, defaults"):
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--side", side]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        results[side] = json.loads(output.splitlines()[-1])
    for side, (seconds, curve, accuracy) in results.items():
        losses, ratio = " ".join(f"{loss:.3f}" for loss in curve), seconds / results["tracker"][0]
        print(f"{side}: {seconds:.1f} s, {ratio:.2f}x; loss by sixths {losses}; dev {accuracy:.0%}")
    return None


if __name__ == "__main__":
    main()
