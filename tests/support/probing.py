"""Edge probing's parts put together without a database."""

import re
from contextlib import nullcontext

import torch

from tracker.datasets.records import Example, Target
from tracker.models.pinning import resolve_model
from workers.models.encoder import Encoder
from workers.models.loading import load_encoder_network, load_tokenizer
from workers.probing.activations import Activations
from workers.probing.corpus import Corpus


def encoder_of(folder, dtype=torch.float32):
    model, _ = resolve_model(str(folder), folder.parent)
    return Encoder(load_encoder_network(model, dtype), load_tokenizer(model.tokenizer))


def examples_of(records):
    """From records in jiant's form."""
    examples = []
    for number, record in enumerate(records):
        words = [word.span() for word in re.finditer(r"\S+", record["text"])]
        targets = [
            Target(
                tuple((words[target[name][0]][0], words[target[name][1] - 1][1]) for name in target if name != "label"),
                tuple(target["label"]) if isinstance(target["label"], list) else (target["label"],),
            )
            for target in record["targets"]
        ]
        examples.append(Example(number, str(number), record["text"], tuple(targets)))
    return examples


def prepared(encoder, cache, limit=10**9, **splits):
    corpus = Corpus(encoder, {name: examples_of(records) for name, records in splits.items()})
    activations = Activations(encoder, corpus.table)
    activations.fill(corpus.needed_pieces(), cache / "encoder", limit, lambda done, total: None)
    return corpus, activations


class Recorder:
    """A training monitor. It saves one checkpoint, at the step asked for, and resumes from it if it exists."""

    def __init__(self, checkpoint=None, at_step=None):
        self.checkpoint, self.at_step, self.step, self.curves = checkpoint, at_step, 0, {}

    def progress(self, phase, done=None, total=None):
        self.step = done

    def log_curves(self, step, values):
        self.curves[step] = values

    def checkpoint_due(self):
        return self.step == self.at_step

    def save_checkpoint(self, step, write):
        write(self.checkpoint)

    def last_checkpoint(self):
        return nullcontext(self.checkpoint if self.checkpoint and self.checkpoint.exists() else None)
