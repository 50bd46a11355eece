"""Everything that doctor sees, before any judgement."""

import os
from dataclasses import dataclass, field
from importlib import metadata

from specview.engine.doctor.installed import InstalledVllm, look_inside
from specview.engine.doctor.machine import Devices, EngineProcess, devices, engine_processes
from specview.engine.gpus.gpu import Gpu, visible
from specview.engine.gpus.readers import readers
from specview.engine.preflight.problem import Problem
from specview.engine.vllm.environment import behaviour_variables
from specview.engine.vllm.program import find_vllm
from specview.sessions.errors import SpecviewError


@dataclass
class Facts:
    devices: Devices
    vllm: InstalledVllm | None = None
    no_vllm: Problem | None = None
    gpus: list[Gpu] = field(default_factory=list)
    failed_readers: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)  # without secrets
    engines: list[EngineProcess] = field(default_factory=list)
    builtin: dict[str, str | None] = field(default_factory=dict)  # its packages' versions

    def of_vendor(self, vendor: str) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.vendor == vendor]

    @property
    def visible_gpus(self) -> list[Gpu]:
        return [gpu for v in ("amd", "nvidia") for gpu in visible(self.of_vendor(v), self.env)]

    @property
    def on_rocm(self) -> bool:
        """A processor's AMD graphics beside an NVIDIA card do not make a ROCm machine."""
        if self.vllm and self.vllm.hip:
            return True
        amd = self.devices.amd_card or bool(self.of_vendor("amd"))
        return amd and not self.of_vendor("nvidia")

    @property
    def has_builtin(self) -> bool:
        return bool(self.builtin) and all(self.builtin.values())


def gather(vllm_path: str | None) -> Facts:
    facts = Facts(
        devices(),
        env=behaviour_variables(os.environ, also=("ROCM_PATH",)),
        engines=engine_processes(),
        builtin={name: _version(name) for name in ("torch", "transformers")},
    )
    try:
        facts.vllm, facts.gpus = look_inside(find_vllm(vllm_path))
    except SpecviewError as error:
        facts.no_vllm = Problem(error.message, error.next_step, certain=vllm_path is not None)
    for reader in readers():
        if not facts.of_vendor(reader.vendor):
            facts.gpus += reader.read()
            if reader.failure:
                facts.failed_readers[reader.name] = reader.failure
    return facts


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
