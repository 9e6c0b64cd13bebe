"""Every benchmark, one after the other, and then each ratio again with its baseline. It takes hours on 2 cores."""

import argparse
import re
import subprocess
import sys

# Each one's module, with the options that docs/performance.md was measured with.
BENCHMARKS = {
    command.split()[0]: command
    for command in (
        *(
            "startup",
            "readers",
            "compare",
            "many_runs",
            "workers",
            "claims",
            "name_scoring --problems 2",
            "fine_tuning",
        ),
        *("entailment", "mining_scale", "screening", "grid_storage", "influence", "image_training --epochs 10", "soak"),
        *("edge_probe --time-steps 1000", "many_probes --steps 2000", "scale"),
    )
}
BENCHMARKS["edge_probe_pos"] = (
    "edge_probe --dataset ud-english-ewt/pos --max-steps 12000 --baseline cached-sorted --time-steps 1000"
)
_RATIO = re.compile(r"[:,] [\d.,]+x\b")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Only these, of: {', '.join(BENCHMARKS)}.")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)}")
    ratios, failed = [], []
    for name in names:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, "-u", "-m", *f"benchmarks.{BENCHMARKS[name]}".split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                ratios += [f"{name:15} {line.strip()}"] * bool(_RATIO.search(line))
        failed += [name] * bool(process.returncode)
    print("\n== ratios", *ratios, sep="\n")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
