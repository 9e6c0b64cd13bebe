"""The baselines: edge probing as a researcher would write it, sharing no code with the tracker.

It reads a JSON file of {split: [[text, [[spans, labels], ...]], ...]}, with spans in characters.
"""

import argparse
import json
import random
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

BATCH = 32


class Probe(nn.Module):
    def __init__(self, layers, width, spans, labels):
        super().__init__()
        self.weights, self.gamma = nn.Parameter(torch.zeros(layers)), nn.Parameter(torch.ones(1))
        self.dropout = nn.Dropout(0.2)
        self.projections = nn.ModuleList(nn.Linear(width, 256) for _ in range(spans))
        self.attentions = nn.ModuleList(nn.Linear(256, 1) for _ in range(spans))
        self.classifier = nn.Sequential(
            nn.Linear(256 * spans, 256), nn.Tanh(), nn.LayerNorm(256), nn.Dropout(0.3), nn.Linear(256, labels)
        )

    def forward(self, states, rows, spans):
        """`states` is (sentence, piece, layer, width); target t has the pieces spans[t] of sentence rows[t]."""
        mixed = self.dropout(self.gamma * (self.weights.softmax(0) @ states))
        pooled = []
        for number, (project, attend) in enumerate(zip(self.projections, self.attentions, strict=True)):
            starts, ends = spans[:, number, :1], spans[:, number, 1:]
            places = starts + torch.arange(int((ends - starts).max()))
            members = project(mixed)[rows[:, None], torch.minimum(places, ends - 1)]
            attention = attend(members).squeeze(2).masked_fill(places >= ends, -torch.inf).softmax(1)
            pooled.append((attention[:, :, None] * members).sum(1))
        return self.classifier(torch.cat(pooled, 1))


class Study:
    def __init__(self, model, data, ignored, dtype):
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.encoder = AutoModel.from_pretrained(model, dtype=dtype).eval()
        names = sorted(
            {name for split in data.values() for _, targets in split for _, some in targets for name in some}
        )
        self.labels = {name: number for number, name in enumerate(names)}
        self.counted = torch.tensor([name != ignored for name in names])
        self.splits = {name: [self.sentence(*each) for each in split if each[1]] for name, split in data.items()}
        config = self.encoder.config
        spans = self.splits["train"][0]["spans"].shape[1]
        self.probe = Probe(config.num_hidden_layers + 1, config.hidden_size, spans, len(names))
        self.optimizer = torch.optim.Adam(self.probe.parameters(), 1e-4, amsgrad=True)

    def sentence(self, text, targets):
        encoded = self.tokenizer(text, return_offsets_mapping=True)
        gold, spans = torch.zeros(len(targets), len(self.labels)), []
        for number, (characters, names) in enumerate(targets):
            inside = [[n for n, (a, b) in enumerate(encoded.offset_mapping) if a < e and b > s] for s, e in characters]
            spans.append([[pieces[0], pieces[-1] + 1] for pieces in inside])
            gold[number, [self.labels[name] for name in names]] = 1
        return {"ids": torch.tensor(encoded.input_ids), "spans": torch.tensor(spans), "gold": gold}

    @torch.no_grad()
    def encode(self, batch):
        ids = pad_sequence([sentence["ids"] for sentence in batch], batch_first=True)
        mask = pad_sequence([torch.ones_like(sentence["ids"]) for sentence in batch], batch_first=True)
        return torch.stack(self.encoder(ids, attention_mask=mask, output_hidden_states=True).hidden_states, 2)

    def cache(self, sort):
        """Keep in memory only the pieces inside spans, which is the fastest a plain script can train from."""
        sentences = [sentence for split in self.splits.values() for sentence in split]
        if sort:
            sentences.sort(key=lambda sentence: len(sentence["ids"]))
        for start in range(0, len(sentences), BATCH):
            batch = sentences[start : start + BATCH]
            for sentence, states in zip(batch, self.encode(batch), strict=True):
                keep = torch.zeros(len(states), dtype=torch.bool)
                for first, last in sentence["spans"].flatten(0, 1).tolist():
                    keep[first:last] = True
                sentence["states"] = states[keep]
                sentence["spans"] = torch.cat([torch.zeros(1, dtype=torch.long), keep.cumsum(0)])[sentence["spans"]]

    def forward(self, batch):
        cached = "states" in batch[0]
        states = pad_sequence([each["states"] for each in batch], batch_first=True) if cached else self.encode(batch)
        rows = torch.cat([torch.full((len(sentence["gold"]),), row) for row, sentence in enumerate(batch)])
        spans, gold = (torch.cat([sentence[part] for sentence in batch]) for part in ("spans", "gold"))
        with torch.autocast("cpu", torch.bfloat16, states.dtype == torch.bfloat16):
            return self.probe(states, rows, spans).float(), gold

    def step(self, batch):
        self.probe.train()
        self.optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(*self.forward(batch)).backward()
        nn.utils.clip_grad_norm_(self.probe.parameters(), 5.0)
        self.optimizer.step()

    @torch.no_grad()
    def f1(self, sentences):
        self.probe.eval()
        outputs = [self.forward(sentences[start : start + BATCH]) for start in range(0, len(sentences), BATCH)]
        predicted, gold = (torch.cat(part)[:, self.counted] > 0 for part in zip(*outputs, strict=True))
        return float(2 * (predicted & gold).sum() / (predicted.sum() + gold.sum()))

    def batches(self):
        train = list(self.splits["train"])
        while True:
            random.shuffle(train)
            yield from (train[start : start + BATCH] for start in range(0, len(train), BATCH))

    def fit(self, steps, validate_every):
        """The reference schedule, run for a given number of steps so that both sides do the same work."""
        best, best_state, waited = 0.0, None, 0
        for step, batch in zip(range(1, steps + 1), self.batches(), strict=False):
            self.step(batch)
            if step % validate_every and step != steps:
                continue
            score = self.f1(self.splits["dev"])
            if score > best or not best:
                best, waited = score, 0
                best_state = {name: value.clone() for name, value in self.probe.state_dict().items()}
            elif (waited := waited + 1) % 5 == 0:
                self.optimizer.param_groups[0]["lr"] /= 2
        self.probe.load_state_dict(best_state)
        centre = self.probe.weights.detach().softmax(0) @ torch.arange(len(self.probe.weights)).float()
        return {"f1": self.f1(self.splits["test"]), "center_of_gravity": float(centre)}

    def time_afresh(self, steps, validate_every):
        """Seconds for the whole job with no cache, scaled from 20 training steps and 5 scoring batches."""
        batches = self.batches()
        self.step(next(batches))
        began = time.perf_counter()
        for _ in range(20):
            self.step(next(batches))
        a_step, began = (time.perf_counter() - began) / 20, time.perf_counter()
        # Scoring can go in order of length, so it is timed on sentences of the median length.
        dev = sorted(self.splits["dev"], key=lambda sentence: len(sentence["ids"]))
        sample = dev[max(0, len(dev) // 2 - 80) :][: 5 * BATCH]
        self.f1(sample)
        a_sentence = (time.perf_counter() - began) / len(sample)
        scored = steps // validate_every * len(dev) + len(self.splits["test"])
        return {"seconds": steps * a_step + scored * a_sentence, "seconds_a_step": a_step}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("mode", choices=["afresh", "cached", "cached-sorted"])
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--validate-every", type=int, required=True)
    parser.add_argument("--ignore", default="Other")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    options = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    study = Study(
        options.model, json.loads(options.data.read_text()), options.ignore, getattr(torch, options.precision)
    )
    if options.mode == "afresh":
        print(json.dumps(study.time_afresh(options.steps, options.validate_every)))
        return
    began = time.perf_counter()
    study.cache(sort=options.mode == "cached-sorted")
    encoded = time.perf_counter()
    result = study.fit(options.steps, options.validate_every)
    print(
        json.dumps({**result, "encoding_seconds": encoded - began, "training_seconds": time.perf_counter() - encoded})
    )


if __name__ == "__main__":
    main()
