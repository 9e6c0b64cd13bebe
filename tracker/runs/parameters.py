"""A run's parameters as text, and as a hash."""

import hashlib
import json
from collections.abc import Mapping


def param_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def options_text(options: Mapping[str, object]) -> str:
    return " ".join(f"{name}={brief(value)}" for name, value in options.items())


def brief(value: object) -> str:
    if not isinstance(value, list):
        return param_text(value)
    return str(value[0]) if len(value) == 1 else f"{value[0]}+{len(value) - 1}more"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
