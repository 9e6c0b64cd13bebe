"""Time and memory of importing and mining a pool, and of one ten times as large, with a tiny model."""

import argparse
import json
import time

from benchmarks.harness import peak_memory, scratch_home
from tests.support.data import write_jsonl
from tests.support.entailment import planted_pairs
from tests.support.winograd import save_model


def measured(what, home, *arguments):
    began = time.perf_counter()
    with peak_memory() as peak:
        home.tracker(*arguments)
    print(f"{what}: {time.perf_counter() - began:.0f} s, {peak['bytes'] / 1e9:.2f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1_000_000)
    largest = parser.parse_args().pairs
    with scratch_home() as home:
        home.folder.mkdir()
        labelled, pool = write_jsonl(home.folder / "labelled", planted_pairs(1000, 0)), home.folder / "pool"
        home.tracker("data", "add", "labelled", "--task", "entailment", "--train", labelled)
        home.tracker(
            "submit", "entailment", "--model", save_model(home.folder / "tiny", initializer_range=0.1), "--lr", 0.003
        )
        for count in (largest // 10, largest):
            with pool.open("w") as file:
                for start in range(0, count, 10_000):
                    for number, row in enumerate(planted_pairs(10_000, start, labelled=False), start):
                        # Its number in letters makes each pair different.
                        word = str(number).translate(str.maketrans("0123456789", "bcdefghijk"))
                        file.write(json.dumps(row | {"id": number, "premise": f"X {word} Y"}) + "\n")
            measured(f"importing {count:,}", home, "data", "add", "pool", "--task", "entailment", "--test", pool)
            measured(f"mining {count:,}", home, "submit", "entailment-mine", "--from-run", 1, "--dataset", "pool")


if __name__ == "__main__":
    main()
