"""Dividing a machine into a worker's slots."""

import os
from typing import NamedTuple

from tracker.errors import TrackerError, UserError
from tracker.gpus import NO_KERNELS, Gpu, visible_gpus
from tracker.runs.queues import ANY_WORKER, GPU_WORKERS


class SlotLayout(NamedTuple):
    device: str
    queues: tuple[str, ...]
    environment: dict[str, str]


def lay_out(gpus: str | None, cpu_slots: int | None) -> list[SlotLayout]:
    """One slot a GPU, or else `cpu_slots`. `gpus` is "none", numbers such as "0,1", or None for all."""
    chosen = _chosen_gpus(gpus)
    for gpu in (gpu for gpu in chosen if gpu.lacks_kernels):
        raise TrackerError(f"torch cannot use the {gpu.name}: {gpu.fault.rstrip('.')}. {NO_KERNELS}")
    if chosen and cpu_slots:
        raise UserError("A worker with GPUs has one slot for each. Leave out --slots, or give --gpus none.")
    count = len(chosen) or cpu_slots or 1
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, _cores() // count))) if count > 1 else {}
    if not chosen:
        return [SlotLayout("cpu", (ANY_WORKER,), {"CUDA_VISIBLE_DEVICES": "", **threads})] * count
    return [
        SlotLayout(
            f"cuda:{gpu.selector} ({gpu.name})",
            (GPU_WORKERS, ANY_WORKER),
            {"CUDA_VISIBLE_DEVICES": gpu.selector, **threads},
        )
        for gpu in chosen
    ]


def _chosen_gpus(asked: str | None) -> list[Gpu]:
    if asked is not None and asked.strip().lower() in ("none", ""):
        return []
    visible = visible_gpus()
    if asked is None or asked.strip().lower() == "all":
        return visible
    by_number = {str(number): gpu for number, gpu in enumerate(visible)}
    numbers = dict.fromkeys(part.strip() for part in asked.split(","))
    if numbers.keys() - by_number.keys():
        choice = (
            f"Choose from {','.join(by_number)}, which count within CUDA_VISIBLE_DEVICES" if visible else "Leave it out"
        )
        raise UserError(f"--gpus is '{asked}', but torch finds {len(visible)} GPU(s) here. {choice}.")
    return [by_number[number] for number in numbers]


def _cores() -> int:
    given = os.environ.get("OMP_NUM_THREADS", "")
    if given.isdecimal():
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
