"""What the three jobs take from their run: the model with its head, and verdicts on names."""

import copy
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers

from tracker.errors import TrackerError
from tracker.files import replacing
from tracker.jobs.winograd import CONFIG_KEY, SIGNIFICANCE, name_finder_checkpoint
from tracker.models.pinning import Checkpoint, own_head
from tracker.runs.context import RunContext
from tracker.runs.marks import marked
from workers.job_tools import Tally, device_of
from workers.models.device import describe
from workers.models.loading import load_config, load_tokenizer, load_with_head
from workers.models.packing import quick_copy
from workers.winograd.heads import HEADS, Head
from workers.winograd.names import AreNames, Asked, NameFinder
from workers.winograd.problems import problems_of
from workers.winograd.tuning import p_above_chance

_ZERO_SHOT = {
    "blank": "each option's mean log-probability in the masked blank",
    "causal": "the likelihood of the text after each option",
}
# Raise it when the name finder could give another verdict.
_VERDICTS_FORMAT = 1
# Enough to tell 52% from chance.
_PROBLEMS_FOR_A_VERDICT = 2000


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
        add_verdict(context, tuning["split"], tuning["accuracy"], tuning["p_value"])
    network.to(device).requires_grad_(False)
    return HEADS[name](network, load_tokenizer(checkpoint), separator, asked[0].get("start_token") is not False)


def judge_untested(context: RunContext, head: Head, split: str) -> None:
    """Test a model against chance on the split's problems, unless it carries a verdict from its fine-tuning."""
    if "at_chance" in getattr(head.network.config, CONFIG_KEY, {}):
        return
    answered = (problem.question for problem in problems_of(context.examples(split)) if problem.answer)
    encoded = head.encode(list(islice(answered, _PROBLEMS_FOR_A_VERDICT)))
    correct = head.all_margins(encoded, Tally(context, "testing the model against chance", len(encoded))) > 0
    if encoded:
        add_verdict(context, split, float(correct.mean()), p_above_chance(correct))


def add_verdict(context: RunContext, split: str, accuracy: float, p_value: float) -> bool:
    """Store whether the model is at chance, and return that. A model that was found to be so stays marked."""
    at_chance = p_value >= SIGNIFICANCE
    if not context.metrics.get(("train", "at_chance")):
        context.add_metrics("train", {"at_chance": int(at_chance)})
        if at_chance:
            context.note(
                f"The model is at chance: its {split} accuracy of {accuracy:.1%} cannot be told from 50% "
                f"(binomial p = {p_value:.2f}), so its results say little."
            )
    return at_chance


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
    return marked(f"{Path(str(context.spec.model)).name} on {context.spec.dataset}", context.marks)


def note_shortened(context: RunContext, split: str, count: int) -> None:
    if count:
        context.add_metrics(split, {"shortened_problems": count})
        context.note(
            f"{count:,} {split} problems are longer than the model reads, so it read the text nearest the blank."
        )
