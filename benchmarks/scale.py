"""Time and memory on EWT and on ten times EWT, with MiniLM so that it takes minutes."""

import json

from benchmarks.harness import BIN, peak_memory, scratch_home, show
from tracker.datasets import registry
from tracker.datasets.records import SPLITS


def write_copies(home, split, copies):
    """Each copy of a sentence ends in a number of its own, so that the cache cannot share it."""
    db, path = home.db, home.folder / f"{split}-{copies}.jsonl"
    (dataset,) = registry.matching(db, "ud-english-ewt/pos")
    with path.open("w") as file:
        for example in registry.load_examples(db, dataset, split):
            targets = [{"span1": [n, n + 1], "label": labels} for n, (_, labels) in enumerate(example.targets)]
            file.writelines(
                json.dumps({"text": f"{example.text} {n}", "targets": targets}) + "\n" for n in range(copies)
            )
    return path


def main():
    with scratch_home() as home:
        home.tracker("data", "pull", "ud-english-ewt")
        for run_id, copies in enumerate((1, 10), 1):
            files = [part for split in SPLITS for part in (f"--{split}", write_copies(home, split, copies))]
            with peak_memory() as peak:
                seconds = home.seconds(BIN / "tracker", "data", "add", f"times-{copies}", "--task", "pos", *files)
            show(f"{copies}x: importing, in {peak['bytes'] / 1e9:.2f} GB", seconds)
            submit = ["submit", "edge-probe", "--model", "minilm", "--dataset", f"times-{copies}", "--max-steps", 200]
            with peak_memory() as peak:
                seconds = home.seconds(BIN / "tracker", *submit)
            show(f"{copies}x: the run, in {peak['bytes'] / 1e9:.2f} GB", seconds)
            show(f"{copies}x: its encoding", float(home.tracker("show", run_id)[0]["provenance"]["encoding_seconds"]))
            home.tracker("cache", "--clear")


if __name__ == "__main__":
    main()
