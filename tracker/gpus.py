"""The GPUs that torch can use, asked of another process so that this one never starts CUDA."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

from tracker.errors import TrackerError

# A build of torch lists a GPU that it has no kernels for, so one is run.
_ASK = """
import json, torch

def fault(device):
    try:
        square = torch.ones(8, 8, device=device)
        (square @ square + 1).sum().item()
    except Exception as error:
        return str(error).strip().partition("\\n")[0] or type(error).__name__
    return ""

print(json.dumps([(torch.cuda.get_device_name(n), fault(f"cuda:{n}")) for n in range(torch.cuda.device_count())]))
"""
NO_KERNELS = "Install a build of torch that has kernels for it, such as the CUDA 12.6 one for a V100."


class Gpu(NamedTuple):
    # The value of CUDA_VISIBLE_DEVICES that shows this one alone.
    selector: str
    name: str
    # Why it could not run a kernel, or empty.
    fault: str = ""

    @property
    def lacks_kernels(self) -> bool:
        """As against being full or taken, which passes."""
        return bool(self.fault) and not ("out of memory" in self.fault or "busy" in self.fault)


def visible_gpus() -> list[Gpu]:
    """In torch's order, within any CUDA_VISIBLE_DEVICES that a scheduler has set."""
    done = subprocess.run([sys.executable, "-P", "-c", _ASK], capture_output=True, text=True)
    if done.returncode:
        raise TrackerError(f"torch cannot list the GPUs: {done.stderr.strip().rpartition(chr(10))[2]}")
    found = json.loads(done.stdout.splitlines()[-1])
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    selectors = [part.strip() for part in given.split(",")] if given else map(str, range(len(found)))
    return [Gpu(selector, *gpu) for selector, gpu in zip(selectors, found, strict=False)]
