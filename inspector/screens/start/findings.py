"""What this machine has, in a few words each."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from specview.engine.backends import BACKENDS
from specview.engine.gpus.gpu import Gpu
from specview.engine.gpus.readers import first_working
from specview.engine.gpus.visibility import visible


def installed_engines() -> list[str]:
    """The default first. Starts no process, and so is in time for the first frame."""
    return [name for name, backend in BACKENDS.items() if not backend.missing()]


@dataclass(frozen=True)
class Machine:
    versions: dict[str, str]  # of the installed engines
    gpus: list[Gpu]

    @classmethod
    def find(cls, engines: Sequence[str]) -> "Machine":
        versions = {name: BACKENDS[name].version().partition("+")[0] for name in engines}
        return cls(versions, visible(first_working()[1], os.environ))


def found(engines: Sequence[str], machine: Machine | None) -> list[tuple[bool, str]]:
    """Whether each thing is there, and the words for it. `machine` is None while we look."""
    versions, gpus = (machine.versions, machine.gpus) if machine else ({}, [])
    things = [
        (True, f"{backend.title} {versions.get(name, '')}".strip())
        if name in engines
        else (False, f"no {backend.title}")
        for name, backend in BACKENDS.items()
    ]
    no_gpu = "no AMD or NVIDIA GPU" if machine else "looking for GPUs…"
    return [*things, (bool(gpus), _gpus(gpus) or no_gpu)]


def _gpus(gpus: list[Gpu]) -> str:
    kinds = Counter(gpu.name for gpu in gpus)
    return ", ".join(f"{count} × {name}" if count > 1 else name for name, count in kinds.items())
