"""Whether an encoder's layers can be mixed as they are."""

import torch

from workers.models.encoder import Encoder

MAX_SCALE_RATIO = 10
# The same text for every run, so that a model is treated alike on every task, sample and choice of layers.
_SENTENCES = (
    "The committee met on Tuesday, but nobody had read the report.",
    "She said that her brother would never sell the old house.",
    "Prices rose by 12 percent after heavy rain flooded the northern farms.",
    "Why do small birds sing so loudly in the morning?",
)


def scale_ratio(encoder: Encoder) -> float:
    """Return the largest scale over the smallest, among the layers' and the 1 that a probe's first weights suit.

    A layer has two scales: its root mean square, and its median feature's standard deviation. They lie far apart where
    a few huge features drown the rest.
    """
    start, room = len(encoder.prefix), encoder.max_length - len(encoder.prefix) - len(encoder.suffix)
    sentences = [encoder.tokenizer.encode(text, add_special_tokens=False)[:room] for text in _SENTENCES]
    layers = torch.stack(encoder.states([[*encoder.prefix, *ids, *encoder.suffix] for ids in sentences])).float()
    states = torch.cat([layers[:, row, start : start + len(ids)] for row, ids in enumerate(sentences)], dim=1)
    sizes, spreads = states.square().mean(2).sqrt().median(1).values, states.std(1).median(1).values
    scales = torch.cat([sizes, spreads, sizes.new_ones(1)])
    return float(scales.max() / scales.min())
