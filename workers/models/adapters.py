"""A checkpoint that holds a PEFT adapter beside its base weights. The adapter is merged in, leaving a stock model.

transformers would apply one by itself, but it then no longer reports the base weights that are missing, and for a hub
repository it takes them from another one, unpinned.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from tracker.errors import TrackerError, first_line
from tracker.models.pinning import ADAPTER_PREFIX, Checkpoint

_PEFT_PREFIX = "base_model.model."


@contextmanager
def without_adapter(folder: Path) -> Iterator[Checkpoint]:
    """The folder's other files, as a checkpoint of their own."""
    with TemporaryDirectory(prefix="tracker-") as base:
        for path in folder.iterdir():
            if not path.name.startswith(ADAPTER_PREFIX):
                Path(base, path.name).symlink_to(path)
        yield Checkpoint(base, "")


def merge_adapter(network: Any, folder: Path) -> set[str]:
    """Change the network's weights in place. Returns the names of those that the adapter holds whole, such as a head's.

    The adapter may have been trained under another head than the network's, or under none.
    """
    try:
        return _merge(network, folder)
    # peft raises errors of many kinds for a damaged or unfitting adapter.
    except Exception as error:
        raise TrackerError(
            f"Cannot apply the adapter in {folder}: {first_line(error).rstrip('.')}. The base model is never used in "
            "its place: merge the adapter with peft's merge_and_unload, and save the result in a new folder."
        ) from error


def _merge(network: Any, folder: Path) -> set[str]:
    import peft

    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning:
        raise ValueError(f"{config.peft_type.value} adds to the input, and changes no weights")
    weights = {key.removeprefix(_PEFT_PREFIX): each for key, each in peft.load_peft_weights(str(folder), "cpu").items()}
    body = f"{network.base_model_prefix}."
    if not any(key.startswith(body) for key in weights):
        root, body = network.base_model, ""
    elif network.base_model is network:
        root = nn.ModuleDict({network.base_model_prefix: network})
    else:
        root = network
    _untie_if_changed(network, root, weights)

    own = root.state_dict()
    named = {key: key.replace(".base_layer.", ".") for key in weights}
    whole = {named[key]: weights.pop(key) for key in list(weights) if named[key] in own}
    # A head of another shape is another task's.
    whole = {key: each for key, each in whole.items() if key.startswith(body) or each.shape == own[key].shape}
    root.load_state_dict(whole, strict=False)

    config.task_type = config.modules_to_save = None
    with torch.random.fork_rng(devices=[]):
        adapted = peft.PeftModel(root, config)
    needed = {
        key.removeprefix(_PEFT_PREFIX) for key in peft.get_peft_model_state_dict(adapted, None, "default", False, False)
    }
    # Nothing reads a pooler but a head that is loaded with it.
    misfits = {key for key in needed ^ weights.keys() if key.startswith(body) and not key.startswith(f"{body}pooler.")}
    if misfits:
        raise ValueError(f"its weights and the model's layers differ in {len(misfits)} places, such as {min(misfits)}")
    peft.set_peft_model_state_dict(adapted, {_PEFT_PREFIX + key: weights[key] for key in needed & weights.keys()})
    adapted.merge_and_unload(safe_merge=True)
    network.requires_grad_(True)
    return set(whole) if root is network else set()


def _untie_if_changed(network: Any, root: nn.Module, weights: dict[str, torch.Tensor]) -> None:
    """An adapter of the embeddings leaves a language head that shares their matrix as it was, and the reverse."""
    embeddings, head = network.get_input_embeddings(), network.get_output_embeddings()
    if head is None or head.weight is not embeddings.weight:
        return
    tied = tuple(f"{name}." for name, module in root.named_modules() if module in (embeddings, head))
    if any(key.startswith(tied) for key in weights):
        head.weight = nn.Parameter(head.weight.detach().clone())
        network.config.tie_word_embeddings = False
