"""Fitted curvatures on disk. They share the activation cache's bound, and are as safe to delete."""

import json
import os
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from tracker.files import replacing
from tracker.models import cache
from workers.winograd.ekfac import Curvature


def path_of(cache_folder: Path, digest: str) -> Path:
    return cache.activation_root(cache_folder) / f"curvature-{digest[:16]}" / f"{digest}{cache.SHARD_SUFFIX}"


def load(path: Path, device: torch.device) -> Curvature | None:
    with suppress(OSError, SafetensorError), safe_open(path, "pt", str(device)) as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        with suppress(PermissionError):
            os.utime(path)
        return Curvature.from_tensors(tensors, json.loads(file.metadata()["readers"]))
    return None


def save(path: Path, curvature: Curvature, limit_bytes: int) -> bool:
    """False if there is no room for it."""
    tensors = curvature.tensors()
    size = sum(tensor.nbytes for tensor in tensors.values())
    if size <= limit_bytes:
        cache.shrink(path.parent.parent, limit_bytes - size)
        with suppress(OSError, SafetensorError), replacing(path) as draft:
            save_file(tensors, draft, {"readers": json.dumps(curvature.readers)})
    return path.exists()
