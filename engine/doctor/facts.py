"""Everything that doctor sees, before any judgement."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from specview.engine.machine.gpus.gpu import Gpu, visible
from specview.engine.machine.gpus.readers import amdsmi_reader, readers
from specview.engine.vllm.command import behaviour_variables
from specview.engine.vllm.inside_script import version
from specview.engine.vllm.installation import Installation, examine, find_vllm, vllm_python
from specview.sessions.errors import Problem, SpecviewError

_AMD_VENDOR_ID = "0x1002"
_ENGINE_TITLE = "VLLM::"
# The programs that can start an engine process. Under any other parent it is an orphan.
_SERVER_PROGRAM = re.compile(r"python|vllm|ray::", re.IGNORECASE)


@dataclass(frozen=True)
class DeviceFile:
    path: str
    usable: bool  # readable and writable by this user
    group: int


@dataclass(frozen=True)
class Devices:
    """What the kernel shows of AMD GPUs, and the device files through which ROCm reaches them."""

    amd_card: bool  # the kernel knows of one, whether or not it can be used from here
    wsl: bool
    files: tuple[DeviceFile, ...]


@dataclass(frozen=True)
class EngineProcess:
    pid: int
    name: str
    leftover: bool  # the server that started it is gone


def devices(root: Path = Path("/")) -> Devices:
    amd_card = False
    files = []
    for vendor in root.glob("sys/class/drm/*/device/vendor"):
        with contextlib.suppress(OSError):
            if vendor.read_text().strip() == _AMD_VENDOR_ID:
                amd_card = True
    for path in (root / "dev/kfd", *sorted(root.glob("dev/dri/renderD*"))):
        with contextlib.suppress(OSError):
            usable = os.access(path, os.R_OK | os.W_OK)
            files.append(DeviceFile(f"/{path.relative_to(root)}", usable, path.stat().st_gid))
    return Devices(amd_card, wsl=(root / "dev/dxg").exists(), files=tuple(files))


def engine_processes() -> list[EngineProcess]:
    engines = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            title = " ".join(process.cmdline())  # empty for a zombie, which holds no memory
            if title.startswith(_ENGINE_TITLE):
                engines.append(EngineProcess(process.pid, title.split()[0], _is_leftover(process)))
    return engines


def _is_leftover(process: psutil.Process) -> bool:
    """Whether an engine process has lost the server that started it.

    An orphan is adopted by init or a shell. In a container, process 1 may be the server itself.
    """
    for ancestor in (process, *process.parents()):
        title = " ".join(ancestor.cmdline())
        if title.startswith(f"{_ENGINE_TITLE}APIServer"):
            return False
        if not title.startswith(_ENGINE_TITLE):
            return not _SERVER_PROGRAM.search(title.partition(" ")[0])
    return True


@dataclass
class MachineFacts:
    """The machine's devices, GPUs, vLLM installation and environment."""

    devices: Devices
    vllm: Installation | None = None
    no_vllm: Problem | None = None
    gpus: list[Gpu] = field(default_factory=list)
    failed_readers: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)  # without secrets
    engines: list[EngineProcess] = field(default_factory=list)
    builtin: dict[str, str | None] = field(default_factory=dict)  # the built-in engine's packages

    def of_vendor(self, vendor: str) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.vendor == vendor]

    @property
    def visible_gpus(self) -> list[Gpu]:
        amd = visible(self.of_vendor("amd"), self.env)
        nvidia = visible(self.of_vendor("nvidia"), self.env)
        return amd + nvidia

    @property
    def on_rocm(self) -> bool:
        """Whether this is a ROCm machine. Integrated AMD graphics beside an NVIDIA card are not."""
        if self.vllm and self.vllm.hip:
            return True
        amd = self.devices.amd_card or bool(self.of_vendor("amd"))
        return amd and not self.of_vendor("nvidia")

    @property
    def has_builtin(self) -> bool:
        return bool(self.builtin) and all(self.builtin.values())


def gather(vllm_path: str | None) -> MachineFacts:
    facts = MachineFacts(
        devices(),
        env=behaviour_variables(os.environ, also=("ROCM_PATH",)),
        engines=engine_processes(),
        builtin={name: version(name) for name in ("torch", "transformers")},
    )
    try:
        facts.vllm = examine(find_vllm(vllm_path), with_torch=True)
    except SpecviewError as error:
        facts.no_vllm = Problem(error.message, error.next_step, certain=vllm_path is not None)
    python = vllm_python(facts.vllm.program) if facts.vllm else None
    if facts.vllm and python:
        reader = amdsmi_reader(python)  # which is how vLLM finds its GPUs
        facts.gpus = reader.read()
        facts.vllm.amdsmi_failure = reader.failure
        facts.vllm.amdsmi_gpus = None if reader.failure else len(facts.gpus)
    for reader in readers():
        if not facts.of_vendor(reader.vendor):
            facts.gpus += reader.read()
            if reader.failure:
                facts.failed_readers[reader.name] = reader.failure
    return facts
