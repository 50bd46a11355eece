"""One GPU at one moment."""

import math
from dataclasses import dataclass
from typing import Literal

# They borrow system memory, so their VRAM figure is no limit on what fits.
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
        return self.gfx in _SHARED_MEMORY_GFX or any(n in self.name for n in _SHARED_MEMORY_NAMES)


def gibibytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


def amount(value: object, scale: int = 1) -> int | None:
    """The tools write N/A, [N/A] or [Not Supported] for what they cannot read."""
    try:
        number = float(str(value)) * scale
    except ValueError:
        return None
    return round(number) if math.isfinite(number) and 0 <= number <= 2**53 else None


def load_from(percent: object) -> float | None:
    """AMD's driver gives 65535 for a load that it does not know."""
    number = amount(percent)
    return number / 100 if number is not None and number <= 100 else None


def words(value: object) -> str | None:
    text = value.strip() if isinstance(value, str) else ""
    return text if text and text.strip("[]") != "N/A" else None
