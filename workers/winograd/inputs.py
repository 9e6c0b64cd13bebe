"""What the three jobs take from their run: the model with its head, and verdicts on names."""

import copy
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers

from tracker.errors import TrackerError
from tracker.files import replacing
from tracker.jobs.winograd import CONFIG_KEY, name_finder_checkpoint
from tracker.models.pinning import Checkpoint, own_head
from tracker.runs.context import RunContext
from workers.job_tools import device_of
from workers.models.device import describe
from workers.models.loading import load_config, load_tokenizer, load_with_head
from workers.models.packing import quick_copy
from workers.winograd.heads import HEADS, Head
from workers.winograd.names import AreNames, Asked, NameFinder

_ZERO_SHOT = {
    "blank": "each option's mean log-probability in the masked blank",
    "causal": "the likelihood of the text after each option",
}
# Raise it when the name finder could give another verdict.
_VERDICTS_FORMAT = 1


def load_trained(context: RunContext, checkpoint: Checkpoint, **options: Any) -> Head:
    """With the head that it has, in float32. Says how it scores, and if its training ended at chance."""
    context.progress("loading the model")
    config, device = load_config(checkpoint).to_dict(), device_of(context)
    if (name := own_head(config)) is None:
        raise TrackerError(f"{checkpoint.source} has no head that can choose an option. A random head is never used.")
    network = load_with_head(checkpoint, getattr(transformers, HEADS[name].auto_class), **options)
    tuning = config.get(CONFIG_KEY)
    asked = (context.spec.model_dump(), *(ancestor.params for ancestor in context.ancestors), tuning or {})
    separator = next((each["separator"] for each in asked if each.get("separator")), "after")
    zero_shot = tuning is None and name in _ZERO_SHOT
    context.record({**describe(device, torch.float32), "head": name, "zero_shot": int(zero_shot)})
    if zero_shot:
        context.note(f"The model is scored zero-shot, by {_ZERO_SHOT[name]}.")
    if tuning and tuning.get("at_chance"):
        context.note(chance_warning(tuning["split"], tuning["accuracy"], tuning["p_value"]))
        context.add_metrics("train", {"at_chance": 1})
    return HEADS[name](network.to(device).requires_grad_(False), load_tokenizer(checkpoint), separator)


def chance_warning(split: str, accuracy: float, p_value: float) -> str:
    return (
        f"The fine-tuned model is at chance: its {split} accuracy of {accuracy:.1%} cannot be told from 50% "
        f"(binomial p = {p_value:.2f}), so its results say little. Try --head blank, a larger model or another seed."
    )


def quick_twin(head: Head) -> Head:
    """`head` itself keeps the stock model."""
    twin = copy.copy(head)
    twin.network = quick_copy(head.network)
    return twin


def name_finder(context: RunContext, pinned: str) -> AreNames:
    """Its verdicts are kept in the cache, so that later runs on the same problems do not load it."""
    checkpoint = name_finder_checkpoint(pinned)
    loaded = cache(lambda: NameFinder(context.loadable(checkpoint), device_of(context)))

    def are_names(asked: Sequence[Asked]) -> list[bool]:
        if not asked:
            return []
        digest = hashlib.sha256(json.dumps([_VERDICTS_FORMAT, checkpoint.identity, asked]).encode()).hexdigest()
        path = context.settings.cache_folder / "names" / digest
        with suppress(OSError):
            return list(map(bool, path.read_bytes()))
        context.progress("finding names")
        verdicts = loaded()(asked)
        with suppress(OSError), replacing(path) as draft:
            draft.write_bytes(bytes(verdicts))
        return verdicts

    return are_names


def title(context: RunContext) -> str:
    at_chance = context.metrics.get(("train", "at_chance"))
    return f"{Path(str(context.spec.model)).name} on {context.spec.dataset}{' (at chance)' if at_chance else ''}"


def note_shortened(context: RunContext, split: str, count: int) -> None:
    if count:
        context.add_metrics(split, {"shortened_problems": count})
        context.note(
            f"{count:,} {split} problems are longer than the model reads, so it read the text nearest the blank."
        )
