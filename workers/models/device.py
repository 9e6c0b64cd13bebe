"""Choosing the device and the precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tracker.errors import TrackerError


def choose_device(asked: str) -> torch.device:
    if asked == "cuda" and not torch.cuda.is_available():
        raise TrackerError("--device cuda was asked for, but torch finds no GPU here. Submit again with --device cpu.")
    # cuDNN's attention is no faster on short texts, and takes half a second to compile for each new shape of batch.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu")


def choose_precision(asked: str, device: torch.device) -> torch.dtype:
    if asked == "auto":
        return torch.bfloat16 if _has_bfloat16_units(device) else torch.float32
    return {"float32": torch.float32, "bfloat16": torch.bfloat16}[asked]


def describe(device: torch.device, dtype: torch.dtype) -> dict[str, str]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    return {"device": device.type, "device_name": name, "precision": str(dtype).removeprefix("torch.")}


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(count, before)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _has_bfloat16_units(device: torch.device) -> bool:
    """Without them bfloat16 is emulated, and slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # They are private to torch. A release without them gets float32.
    checks = (getattr(torch.cpu, name, None) for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"))
    return any(check() for check in checks if check)
