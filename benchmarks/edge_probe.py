"""One seed of BERT from a cold cache, through the command line, against scripts of the same steps and precision."""

import argparse
import json
import sys
import time

from benchmarks.harness import BIN, peak_memory, scratch_home, show
from tracker.datasets import registry
from tracker.datasets.records import SPLITS

BASELINES = {
    "afresh": "encoding every batch afresh (scaled from 20 steps)",
    "cached": "a script with cached activations",
    "cached-sorted": "that script, encoding in order of length",
}


def export(home, name):
    db = home.db
    (dataset,) = registry.matching(db, name)
    data = {split: [[e.text, e.targets] for e in registry.load_examples(db, dataset, split)] for split in SPLITS}
    path = home.folder / "data.json"
    path.write_text(json.dumps(data))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="semeval2010-task8", help="A catalogue corpus, as NAME or NAME/TASK.")
    parser.add_argument("--baseline", choices=BASELINES, action="append", help="By default, all.")
    parser.add_argument("--time-steps", type=int, help="Train the cached baselines for this long only, and scale.")
    options, job_options = parser.parse_known_args()
    with scratch_home() as home:
        home.tracker("data", "pull", options.dataset.partition("/")[0])
        submit = [
            BIN / "tracker",
            "submit",
            "edge-probe",
            "--model",
            "bert",
            "--dataset",
            options.dataset,
            *job_options,
        ]
        with peak_memory() as peak:
            ours = home.seconds(*submit)
        (run,) = home.tracker("show", 1)
        steps, validate_every = int(run["metrics"]["train"]["steps"]), run["params"]["validate_every"]
        print(f"{steps} steps in {run['provenance']['precision']}; test: {run['metrics']['test']}")
        print(f"Encoding took {run['provenance']['encoding_seconds']} s.")
        print(f"Peak memory of all processes, mapped files aside: {peak['bytes'] / 1e9:.2f} GB")
        show("One seed, cold cache", ours)
        if not options.time_steps:
            show("Another seed, warm cache", home.seconds(*submit, "--seed", 1))
        show("The same submit again", home.seconds(*submit, repeats=5))
        home.tracker("cache", "--clear")

        script = [sys.executable, "-m", "benchmarks.plain_probe", export(home, options.dataset)]
        script += ["--precision", run["provenance"]["precision"]]
        for mode in options.baseline or BASELINES:
            timed = steps if mode == "afresh" else min(steps, options.time_steps or steps)
            began = time.perf_counter()
            result = json.loads(home.run(*script, mode, "--steps", timed, "--validate-every", validate_every))
            seconds = time.perf_counter() - began + result.get("training_seconds", 0) * (steps / timed - 1)
            show(f"Against {BASELINES[mode]}", ours, result.pop("seconds", seconds))
            print(f"  {result}", flush=True)


if __name__ == "__main__":
    main()
