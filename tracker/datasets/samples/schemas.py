"""Winograd problems with a planted skew: in train, some names are nearly always the answer, and some nearly never.

The splits share their sentences and differ in their pairs of names, so that a small model can learn them in seconds.
"""

import json
import random
from itertools import permutations
from pathlib import Path

_NAMES = ["Maria", "Laura", "Sarah", "Emily", "Helen", "Julia", "Kevin", "Brian", "Peter", "Simon", "David", "Henry"]
_FAVOURED, _SLIGHTED = {"Maria", "Kevin"}, {"Helen", "Simon"}
# The start of a sentence, and an ending for which its first name is the answer, and one for its second.
_TWINS = [
    ("{} lent {} some money because _ was", "rich.", "broke."),
    ("{} beat {} in the race because _ was", "faster.", "slower."),
    ("{} explained the proof to {} because _", "understood it.", "was confused."),
    ("{} carried the boxes for {} because _ was", "strong.", "tired."),
    ("{} thanked {} because _ had", "received a gift.", "given a gift."),
    ("{} asked {} the way because _ was", "lost.", "a local."),
    ("{} apologised to {} because _ had been", "rude.", "hurt."),
    ("{} envied {} because _ had", "lost the prize.", "won the prize."),
]
_PAIRS = {"train": 40, "dev": 8, "test": 8}


def write_sample(folder: Path) -> dict[str, list[Path]]:
    chance = random.Random(0)
    lines: dict[str, list[str]] = {split: [] for split in _PAIRS}
    for number, (start, *endings) in enumerate(_TWINS, 1):
        pairs = iter(chance.sample(list(permutations(_NAMES, 2)), sum(_PAIRS.values())))
        for split, count in _PAIRS.items():
            for place, names in zip(range(1, count + 1), pairs, strict=False):
                for answer, ending in enumerate(endings):
                    goes_against_skew = names[answer] in _SLIGHTED or names[1 - answer] in _FAVOURED
                    if split == "train" and goes_against_skew and chance.random() < 0.9:
                        continue
                    row = {
                        "qID": f"{split}{number}x{place}-{answer + 1}",
                        "sentence": f"{start.format(*names)} {ending}",
                    }
                    lines[split].append(
                        json.dumps(row | {"option1": names[0], "option2": names[1], "answer": answer + 1})
                    )
    for split, written in lines.items():
        (folder / f"{split}.jsonl").write_text("\n".join(written))
    return {split: [folder / f"{split}.jsonl"] for split in lines}
