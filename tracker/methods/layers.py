"""A model's layers, and which of them each probe of a run mixes."""

import re
from typing import Any

from tracker.errors import UserError

SERIES = ("each", "cumulative")
_CHOICE = re.compile(r"mix|each|cumulative|(\d{1,4})(?:-(\d{1,4}))?")
_DEPTH_FIELDS = ("encoder_layers", "num_hidden_layers", "num_layers", "n_layer", "n_layers")


def layer_names(config: dict[str, Any]) -> list[str]:
    """Of every state that the model gives, as far as its configuration tells; otherwise empty."""
    if config["model_type"] == "lxmert":
        parts = {"language": config.get("l_layers", 9), "cross": config.get("x_layers", 5)}
    else:
        parts = {"layer": next((config[name] for name in _DEPTH_FIELDS if type(config.get(name)) is int), 0)}
    names = [f"{part} {number + 1}" for part, count in parts.items() for number in range(count)]
    return ["embeddings", *names] if names else []


def checked_choice(text: str) -> str:
    found = _CHOICE.fullmatch(text.strip().lower())
    if not found or (found[2] and int(found[2]) < int(found[1])):
        raise ValueError("should be mix, each, cumulative, a layer such as 0, or a range such as 0-4")
    if not found[1]:
        return found[0]
    return describe_layers(range(int(found[1]), int(found[2] or found[1]) + 1))


def probed_layers(choice: str, count: int) -> list[range]:
    """One range a probe."""
    if choice == "mix":
        return [range(count)]
    if choice in SERIES:
        return [range(layer if choice == "each" else 0, layer + 1) for layer in range(count)]
    first, _, last = choice.partition("-")
    if int(last or first) >= count:
        raise UserError(f"--layers is {choice}, but the model's layers are 0 to {count - 1}.")
    return [range(int(first), int(last or first) + 1)]


def describe_layers(layers: range) -> str:
    return str(layers[0]) if len(layers) == 1 else f"{layers[0]}-{layers[-1]}"
