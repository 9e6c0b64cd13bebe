"""Training the decoder against the same network in plain PyTorch, on the sample of vehicles.

Both have the same precision, first weights, batches, rate and loss, and a process of their own.
"""

import argparse
import json
import subprocess
import sys
import time

import torch
from torch import nn

from benchmarks.harness import scratch_home
from tests.support.probing import Recorder
from tracker.datasets import catalogue, registry
from workers.imaging.fitting import BETAS, WARM_UP_SHARE, fit, new_decoder, squared_error
from workers.imaging.gallery import Gallery
from workers.models.batching import even_batches, evenly_shuffled
from workers.models.device import choose_precision
from workers.models.finetuning import Recipe

LR, BATCH_SIZE, PRECISION = 2e-3, 16, choose_precision("auto", torch.device("cpu"))


class Plain(nn.Module):
    def __init__(self, decoder):
        super().__init__()
        self.dense, self.first, self.second, self.third = decoder.dense, decoder.first, decoder.second, decoder.third
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, (192, 256, 256)))

    def forward(self, vectors):
        states = self.norms[0](self.dense(vectors).view(-1, 2, 2, 192).permute(0, 3, 1, 2).contiguous())
        states = self.norms[1](self.first(states)[:, :, :-1, :-1]).relu()
        states = self.norms[2](self.second(states)[:, :, 2:-3, 2:-3]).relu()
        return self.third(states)[:, :, :-1, :-1]


def with_tracker(decoder, vectors, pictures, epochs):
    monitor = Recorder()
    fit(decoder, vectors, pictures, lambda epoch: {}, "dev", Recipe(0, LR, BATCH_SIZE, epochs, PRECISION), monitor)
    return [point["train"]["loss"] for point in monitor.curves.values()]


def with_pytorch(decoder, vectors, pictures, epochs):
    network, targets = Plain(decoder), torch.from_numpy(pictures).permute(0, 3, 1, 2).contiguous() / 255
    steps = epochs * even_batches(len(vectors), BATCH_SIZE)
    optimizer, warm_up, losses = torch.optim.Adam(network.parameters(), LR, BETAS), int(WARM_UP_SHARE * steps), []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = LR * (
            step / warm_up if step < warm_up else (steps - step) / (steps - warm_up)
        )
        batch = evenly_shuffled(len(vectors), BATCH_SIZE, 0, step)
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, torch.bfloat16 == PRECISION):
            loss = squared_error(network(vectors[batch]).float(), targets[batch])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses).view(epochs, -1).mean(1).tolist()


def one_side(train, epochs):
    with scratch_home() as home:
        home.folder.mkdir()
        db = home.db
        examples = list(registry.load_examples(db, catalogue.add_sample(db, "sample-vehicles"), "train", 48))
    gallery = Gallery(examples, ["train"] * len(examples))
    # A drawn vector for each colour and each object stands in for the encoder, which neither side trains.
    torch.manual_seed(0)
    parts = {name: torch.randn(768) for cell in gallery.cells for name in cell}
    vectors = torch.stack([parts[colour] + parts[name] for colour, name in gallery.cells])
    decoder = new_decoder(768, 0)
    # torch loads its compiler with the first optimiser.
    torch.optim.Adam(decoder.parameters())
    began = time.perf_counter()
    losses = train(decoder, vectors, gallery.pictures, epochs)
    print(json.dumps([time.perf_counter() - began, losses]))


def main():
    sides = {"tracker": with_tracker, "plain": with_pytorch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--side", choices=sides)
    options = parser.parse_args()
    if options.side:
        one_side(sides[options.side], options.epochs)
        return
    ours = None
    for side in sides:
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--side", side]
        seconds, losses = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        ours = ours or seconds
        print(f"{side}: {seconds:.1f} s, {seconds / ours:.2f}x; loss by epoch", *(f"{each:.4f}" for each in losses))


if __name__ == "__main__":
    main()
