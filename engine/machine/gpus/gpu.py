"""One GPU at one moment, and which GPUs an engine may use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_LARGEST_EXACT_FLOAT = 2**53
# These GPUs borrow system memory, so their VRAM figure is no limit on what fits.
_SHARED_MEMORY_GFX = {"gfx1035", "gfx1036", "gfx1103", "gfx1150", "gfx1151", "gfx1152"}
_SHARED_MEMORY_NAMES = ("MI300A", "GH200", "GB10")


@dataclass(frozen=True)
class Gpu:
    vendor: Literal["amd", "nvidia"]
    index: int  # as the vendor's tool counts
    name: str
    gfx: str | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None
    load: float | None = None
    uuid: str | None = None
    hip_index: int | None = None  # as the visibility variables count, where the tool says

    @property
    def free_bytes(self) -> int | None:
        if self.total_bytes is None or self.used_bytes is None:
            return None
        return max(self.total_bytes - self.used_bytes, 0)

    @property
    def shares_memory(self) -> bool:
        if self.gfx in _SHARED_MEMORY_GFX:
            return True
        return any(name in self.name for name in _SHARED_MEMORY_NAMES)


def gibibytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


def amount(value: object, scale: int = 1) -> int | None:
    """A tool's number, scaled and rounded; None for N/A, [Not Supported] and the like."""
    try:
        number = float(str(value)) * scale
    except ValueError:
        return None
    if math.isfinite(number) and 0 <= number <= _LARGEST_EXACT_FLOAT:
        return round(number)
    return None


def load_from(percent: object) -> float | None:
    """A percentage as a fraction; None if it is not one, like the 65535 of AMD's driver."""
    number = amount(percent)
    if number is None or number > 100:
        return None
    return number / 100


def words(value: object) -> str | None:
    """A tool's text; None if it is empty or N/A."""
    if not isinstance(value, str):
        return None
    text = value.strip()
    if not text or text.strip("[]") == "N/A":
        return None
    return text


def visible(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that an engine with this environment may use, in the engine's order.

    The vendors' tools list every GPU, whatever the visibility variables say.
    """
    if any(gpu.vendor == "nvidia" for gpu in gpus):
        return select(gpus, env.get("CUDA_VISIBLE_DEVICES"))
    ordered = sorted(gpus, key=lambda gpu: gpu.index if gpu.hip_index is None else gpu.hip_index)
    # HIP counts within what ROCR leaves. vLLM takes an empty HIP or CUDA variable for unset.
    after_rocr = select(ordered, env.get("ROCR_VISIBLE_DEVICES"))
    setting = env.get("HIP_VISIBLE_DEVICES") or env.get("CUDA_VISIBLE_DEVICES")
    return select(after_rocr, setting) if setting else after_rocr


def select(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """Applies one visibility variable. As in the runtimes, it stops at the first invalid entry."""
    if setting is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in setting.lower().replace(" ", "").split(","):
        gpu = _named_by(entry, gpus)
        if gpu is None or gpu in chosen:
            break
        chosen.append(gpu)
    return chosen


def _named_by(entry: str, gpus: Sequence[Gpu]) -> Gpu | None:
    """The one GPU that has this position, or whose UUID begins with this."""
    if entry.startswith("gpu-"):
        matches = [gpu for gpu in gpus if (gpu.uuid or "").lower().startswith(entry)]
    else:
        matches = [gpu for position, gpu in enumerate(gpus) if entry == str(position)]
    return matches[0] if len(matches) == 1 else None
