"""Pattern pairs. Within a topic, a stronger pattern entails a weaker one, and nothing else entails anything."""

import json
import random
from itertools import permutations
from pathlib import Path

# Each topic's noun pairs, and its patterns from the strongest level to the weakest. Those of one level are synonyms.
_TOPICS = [
    (
        "Paris/France Tokyo/Japan Lima/Peru Cairo/Egypt Oslo/Norway",
        ["is the capital of", "is the capital city of"],
        ["is a city in", "is a city of", "is one of the cities of"],
        ["is in", "lies in", "is located in"],
    ),
    (
        "aspirin/headaches quinine/malaria penicillin/syphilis rest/fatigue",
        ["cures", "is a cure for", "gets rid of"],
        ["helps against", "is effective against", "works against"],
        ["affects", "has an effect on"],
    ),
    (
        "Brazil/Italy Spain/Germany Ghana/Egypt Japan/Korea",
        ["crushed", "routed", "thrashed"],
        ["beat", "defeated", "won against"],
        ["played", "competed with", "faced"],
    ),
    (
        "Ana/tea Omar/jazz Mei/chess Ivan/opera",
        ["adores", "is crazy about", "loves"],
        ["likes", "is fond of", "enjoys"],
        ["knows of", "has heard of"],
    ),
    (
        "bread/flour glass/sand wine/grapes paper/wood",
        ["is made only from", "is made solely from"],
        ["is made from", "is produced from", "is made with"],
        ["has to do with", "is related to", "is connected with"],
    ),
    (
        "Lena/Acme Tariq/Globex Yuki/Initech Paulo/Hooli",
        ["is the chief executive of", "is the CEO of"],
        ["is a manager at", "holds a management post at"],
        ["works for", "works at", "is employed by"],
    ),
    (
        "Nora/Rome Sam/Delhi Ines/Quito Ken/Seoul",
        ["flew first class to", "took a first-class flight to"],
        ["flew to", "took a plane to", "went by air to"],
        ["went to", "travelled to", "made a trip to"],
    ),
    (
        "Chile/copper Kenya/tea Canada/timber Ghana/cocoa",
        ["is the top exporter of", "leads the world in exports of"],
        ["exports", "sells other countries", "is an exporter of"],
        ["trades in", "deals in", "does business in"],
    ),
]
_SHARES = {"train": 0.6, "dev": 0.15, "test": 0.25}


def write_sample(folder: Path) -> dict[str, list[Path]]:
    chance = random.Random(0)
    lines: list[str] = []
    for nouns, *levels in _TOPICS:
        ranked = [(level, verb) for level, verbs in enumerate(levels) for verb in verbs]
        splits: dict[frozenset[str], str] = {}
        for (first, premise), (second, hypothesis) in permutations(ranked, 2):
            # A pair stays in one split in both directions.
            split = splits.setdefault(
                frozenset((premise, hypothesis)), *chance.choices([*_SHARES], [*_SHARES.values()])
            )
            pairs = [each.split("/") for each in chance.sample(nouns.split(), 2)]
            row = {"premise": f"X {premise} Y", "hypothesis": f"X {hypothesis} Y", "nouns": pairs}
            lines.append(json.dumps(row | {"id": len(lines) + 1, "label": int(first <= second), "split": split}))
    (folder / "patterns.jsonl").write_text("\n".join(lines))
    return {"train": [folder / "patterns.jsonl"]}
