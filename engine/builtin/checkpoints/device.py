"""Where the models run, in what precision, and how much room there is."""

import ctypes
import gc
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from specview.sessions.errors import UsageError

_DTYPES = {
    "float32": torch.float32,
    "float": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "half": torch.float16,
}


def best_device() -> torch.device:
    if torch.cuda.is_available():  # ROCm too
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU (MPS)"
    return f"CPU ({platform.machine()})"


def pick_dtype(name: str | None, device: torch.device, config: Any) -> torch.dtype:
    """The named dtype. The default is the checkpoint's own, or on a CPU the faster float32."""
    if name in (None, "auto"):
        saved = getattr(config, "dtype", None)
        if device.type != "cpu" and isinstance(saved, torch.dtype):
            return saved
        return torch.float32
    if name not in _DTYPES:
        raise UsageError(
            f"The built-in engine has no dtype '{name}'.", "Pick float32, bfloat16 or float16."
        )
    return _DTYPES[name]


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info()[0]
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # a container's limit
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - int(psutil.Process().memory_info().rss))
    return free


def return_unused_memory() -> None:
    """Gives freed memory back to the system. Loading leaves about a model's worth behind."""
    gc.collect()
    torch.cuda.empty_cache()
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it, and needs it
        ctypes.CDLL(None).malloc_trim(0)
