"""What tells settings apart, beyond their model and their data."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from tracker.analysis.groups import Group
from tracker.runs.parameters import brief

_OWN_COLUMNS = ("model", "dataset", "seed", "from_run")
_ASKED = re.compile(r"(?:^| )([^ =]+)=")
_HASH = re.compile(r"[0-9a-f]{40,64}")


def differences(groups: Sequence[Group], taken: Collection[str]) -> list[dict[str, Any]]:
    """For each group, its values of what differs within its kind. A name that is `taken` gets a prefix."""
    by_kind = defaultdict(list)
    for group in groups:
        by_kind[group.kind].append(group)
    apart = {}
    for some in by_kind.values():
        values = [_values(group) for group in some]
        names = _telling(some, values)
        for group, own in zip(some, values, strict=True):
            apart[id(group)] = {f"param_{name}" if name in taken else name: _short(own.get(name)) for name in names}
    return [apart[id(group)] for group in groups]


def _values(group: Group) -> dict[str, Any]:
    params = {name: value for name, value in group.request["params"].items() if name not in _OWN_COLUMNS}
    revision = group.request["model"] and group.request["model"]["weights"][1]
    # These come last, since they are shown only where nothing else tells two settings apart.
    parents = ",".join(map(str, dict.fromkeys(group.parent_ids))) or None
    origin = {"model_revision": revision, "job_version": group.job_version, "code": group.request.get("code")}
    return params | {"from_run": parents} | origin


def _telling(groups: Sequence[Group], values: Sequence[dict[str, Any]]) -> list[str]:
    """Whatever a user chose differently, and then as much else as it takes. Defaults often follow from the data."""
    asked = {"code", *(name for group in groups for name in _ASKED.findall(group.options))}
    names = sorted(dict.fromkeys(name for own in values for name in own), key=lambda name: name not in asked)
    keys: list[object] = [(group.model, group.dataset, group.dataset_version) for group in groups]
    chosen, told_apart = [], len(set(keys))
    for name in names:
        if name not in asked and told_apart == len(groups):
            break
        column = [repr(own.get(name)) for own in values]
        finer = list(zip(keys, column, strict=True))
        if len(set(column)) > 1 if name in asked else len(set(finer)) > told_apart:
            chosen.append(name)
            keys, told_apart = list(finer), len(set(finer))
    return chosen


def _short(value: Any) -> Any:
    """A file stands in a run's parameters as its hash."""
    if isinstance(value, list):
        return brief(value)
    return value[:8] if isinstance(value, str) and _HASH.fullmatch(value) else value
