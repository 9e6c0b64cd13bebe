"""A job with no model, registered as any plug-in is, that can be told to go slowly or to go wrong."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Literal

from tracker.jobs.spec import JobSpec


class CountSpec(JobSpec):
    """Count, slowly."""

    kind = "count"
    version = int(os.environ.get("COUNT_JOB_VERSION", "1"))
    code = "counting_job:run"
    parents = ("count",)
    headline = ("total",)

    steps: int = 3
    pause: float = 0.0
    # The job waits at its middle step for as long as this file exists.
    gate: str | None = None
    fault: Literal["raise", "die", "exit", "nan", "chatter", "spawn", "pool", "leak", "late"] | None = None
    # The bytes of ballast in its model.
    weight: int = 0
    # The fault happens only while this file exists.
    fault_while: str | None = None


def run(spec, context):
    print(f"pid {os.getpid()}")
    variables = {"visible_devices": "CUDA_VISIBLE_DEVICES", "threads": "OMP_NUM_THREADS"}
    variables |= {"no_conversion": "DISABLE_SAFETENSORS_CONVERSION", "no_jit": "TORCH_DISABLE_NATIVE_JIT"}
    context.record({name: os.environ.get(variable) for name, variable in variables.items()})
    context.record({"folder": Path.cwd().name, "token_length": len(os.environ.get("COUNT_TOKEN", ""))})
    if spec.fault_while is None or Path(spec.fault_while).exists():
        go_wrong(spec.fault, context)
    total = spec.seed
    if spec.from_run:
        with context.parent_model() as folder:
            total = int((folder / "total.txt").read_text())
    with context.last_checkpoint() as path:
        done, total = map(int, path.read_text().split()) if path else (0, total)
    for step in range(done + 1, spec.steps + 1):
        total += step
        context.log_curves(step, {"train": {"total": total}})
        if step == 1 or context.checkpoint_due():
            context.save_checkpoint(step, lambda path, state=f"{step} {total}": path.write_text(state))
        context.progress("counting", step, spec.steps)
        while spec.gate and step == (spec.steps + 1) // 2 and Path(spec.gate).exists():
            context.progress("at the gate")
            time.sleep(0.05)
        time.sleep(spec.pause)
    context.add_metrics("test", {"total": total})
    context.add_label_metrics("test", {label: {"f1": 0.5} for label in ("PRP$", "PRP#", "Cause-Effect(e1,e2)", "../.")})
    context.add_file("total.txt", str(total).encode())
    context.add_model(lambda folder: (folder / "total.txt").write_text(str(total) + " " * spec.weight))
    if spec.fault == "late":
        raise ZeroDivisionError("after its model was saved")


def go_wrong(fault, context):
    if fault == "raise":
        raise ZeroDivisionError("the job's own mistake")
    if fault == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "exit":
        os._exit(0)
    if fault == "nan":
        context.add_metrics("test", {"loss": float("nan")})
    if fault == "chatter":
        print("10%\r100%\n\x1b[31mred\0")
        sys.stdout.write(("x" * 99 + "\n") * 120_000)
        print("the last line")
    if fault == "spawn":
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
    if fault == "pool":
        with multiprocessing.Pool(1) as pool:
            print("the pool gave", pool.map(abs, [-1, -2]))
    if fault == "leak":
        raise ConnectionError(" ".join(value for name, value in os.environ.items() if name.endswith(("_URL", "_URI"))))
