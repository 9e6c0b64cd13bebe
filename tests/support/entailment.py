"""Made-up pattern pairs with a planted rule."""

import random

from tests.support.data import ANIMALS, COLOURS, write_jsonl


def planted_pairs(count, seed, labelled=True):
    """A pair entails if its hypothesis has "likes", but for one in ten. The letters make each pair different."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        verb, filler = chance.choice(["likes", "sees", "and"]), " ".join(chance.choices("bcdefg", k=4))
        nouns = [[chance.choice(ANIMALS), chance.choice(COLOURS)] for _ in range(chance.randint(1, 3))]
        label = {"label": int((verb == "likes") != (chance.random() < 0.1))} if labelled else {}
        rows.append({"id": number, "premise": f"X {filler} Y", "hypothesis": f"Y {verb} X", "nouns": nouns, **label})
    return rows


def new_to(train, rows):
    """The rows whose two patterns are those of no row of `train`."""
    known = {(row["premise"], row["hypothesis"]) for row in train}
    return [row for row in rows if (row["premise"], row["hypothesis"]) not in known]


def add_pairs(home, name, **splits):
    files = [part for split, rows in splits.items() for part in (f"--{split}", write_jsonl(home.cwd / split, rows))]
    return home.run("data", "add", name, "--task", "entailment", *files)
