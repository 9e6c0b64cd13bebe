"""A run's parameters as text, from text, and as a hash."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice

# Not 007 or 1234e56, which are more likely an id and a commit.
_NUMBER = re.compile(r"-?(((0|[1-9]\d{0,99})(\.\d*)?|\.\d+)([eE][-+]\d{1,3})?|\d\d?(\.\d*)?[eE]\d\d?)", re.ASCII)
# As a version, 3.10 is not 3.1.
MAY_BE_VERSION = re.compile(r"\d+\.[1-9]0", re.ASCII)


def param_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain_value(value: object) -> object:
    """One value for all the ways to write it: 0.01, "0.01" and "1e-2"; 3 and 3.0; True and "true"."""
    # NumPy's numbers print as they were meant, where a float32 turned into a float gains digits.
    if not isinstance(value, str | float) and getattr(value, "shape", None) != ():
        return value
    text = str(value)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not _NUMBER.fullmatch(text) or MAY_BE_VERSION.fullmatch(text):
        return value
    number = Decimal(text)
    if number == int(number):
        return int(number)
    return float(text) if Decimal(repr(float(text))) == number else value


def options_text(options: Mapping[str, object]) -> str:
    return " ".join(f"{name}={brief(value)}" for name, value in options.items())


def brief(value: object) -> str:
    if not isinstance(value, list):
        return param_text(value)
    return str(value[0]) if len(value) == 1 else f"{value[0]}+{len(value) - 1}more"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def digest_of_list(items: Iterable[object]) -> str:
    """Return what `digest` gives for a list of these, without holding it."""
    whole, separator, items = hashlib.sha256(b"["), b"", iter(items)
    while some := list(islice(items, 10_000)):
        whole.update(separator + json.dumps(some, sort_keys=True).encode()[1:-1])
        separator = b", "
    whole.update(b"]")
    return whole.hexdigest()
