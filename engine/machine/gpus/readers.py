"""Reads this machine's GPUs through the vendors' tools."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specview.engine.machine.gpus.gpu import Gpu, amount, load_from, words
from specview.engine.machine.tools import ask, dig, json_in

SECONDS = 10
_ROCM_SMI = ("--showproductname", "--showuniqueid", "--showuse", "--showmeminfo", "vram", "--json")
_NVIDIA_SMI = (
    "--query-gpu=index,uuid,memory.used,memory.total,utilization.gpu,name",
    "--format=csv,noheader,nounits",
)
_UNITS = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}  # amd-smi's MB is a MiB
# For drivers that give a PCI id in place of a name, or nothing.
_NAMES = {
    "0x74a0": "AMD Instinct MI300A",
    "0x74a1": "AMD Instinct MI300X",
    "0x74a2": "AMD Instinct MI308X",
    "0x74a5": "AMD Instinct MI325X",
    "0x74b5": "AMD Instinct MI300X VF",
    "0x744c": "AMD Radeon RX 7900",
    "0x7550": "AMD Radeon RX 9070",
    "0x7551": "AMD Radeon AI PRO R9700",
}


@dataclass
class GpuReader:
    """One vendor tool: the command that lists the GPUs, and the parser of its output."""

    name: str
    parse: Callable[..., list[Gpu]]
    command: tuple[str, ...]
    once: tuple[tuple[str, ...], ...] = ()  # commands whose answers never change
    failure: str | None = None  # of the last read
    _unchanging: list[str] = field(default_factory=list)  # the outputs of the `once` commands

    @property
    def vendor(self) -> str:
        return "nvidia" if self.name == "nvidia-smi" else "amd"

    def read(self) -> list[Gpu]:
        answer = ask(self.command, SECONDS)
        self.failure = answer.failure
        if not self.parse(answer.output):  # with no GPU, the `once` commands are not worth running
            return []
        if not self._unchanging:
            self._unchanging = [ask(command, SECONDS).output for command in self.once]
        return self.parse(*self._unchanging, answer.output)


def amdsmi_reader(python: str) -> GpuReader:
    script = str(Path(__file__).with_name("amdsmi_script.py"))
    return GpuReader("amdsmi", parse_amd_smi, (python, script))


def readers() -> Iterator[GpuReader]:
    """The installed readers, the cheapest and most exact first. Starts no process."""
    if importlib.util.find_spec("amdsmi"):
        yield amdsmi_reader(sys.executable)
    if tool := _rocm_tool("amd-smi"):
        yield GpuReader(
            "amd-smi",
            parse_amd_smi,
            (tool, "metric", "--usage", "--mem-usage", "--json"),
            ((tool, "static", "--asic", "--json"), (tool, "list", "-e", "--json")),
        )
    if tool := _rocm_tool("rocm-smi"):
        yield GpuReader("rocm-smi", parse_rocm_smi, (tool, *_ROCM_SMI))
    if tool := shutil.which("nvidia-smi"):
        yield GpuReader("nvidia-smi", parse_nvidia_smi, (tool, *_NVIDIA_SMI))


def first_working() -> tuple[GpuReader | None, list[Gpu]]:
    """The first reader that finds a GPU, and its GPUs. Integrated graphics are a last resort."""
    fallback: tuple[GpuReader, list[Gpu]] | None = None
    for reader in readers():
        gpus = reader.read()
        if any(not gpu.shares_memory for gpu in gpus):
            return reader, gpus
        if gpus and fallback is None:
            fallback = (reader, gpus)
    return fallback or (None, [])


def _rocm_tool(name: str) -> str | None:
    folder = os.path.join(os.environ.get("ROCM_PATH") or "/opt/rocm", "bin")
    return shutil.which(name) or shutil.which(name, path=folder)


def parse_amd_smi(*outputs: str) -> list[Gpu]:
    """Joins the outputs of `list`, `static` and `metric` by GPU."""
    joined: dict[int, dict[str, Any]] = {}
    for output in outputs:
        entries = json_in(output)
        if isinstance(entries, dict):  # ROCm 7.0 wraps the list
            entries = entries.get("gpu_data")
        if not isinstance(entries, list):
            continue
        for entry in entries:
            index = amount(dig(entry, "gpu"))
            if index is not None:
                joined.setdefault(index, {}).update(entry)
    return [
        Gpu(
            "amd",
            index,
            name=_name(dig(entry, "asic", "market_name"), dig(entry, "asic", "device_id")),
            gfx=_gfx(dig(entry, "asic", "target_graphics_version")),
            used_bytes=_size(dig(entry, "mem_usage", "used_vram")),
            total_bytes=_size(dig(entry, "mem_usage", "total_vram")),
            load=load_from(_without_unit(dig(entry, "usage", "gfx_activity"))),
            uuid=words(entry.get("hip_uuid")),
            hip_index=amount(entry.get("hip_id")),
        )
        for index, entry in sorted(joined.items())
    ]


def parse_rocm_smi(output: str) -> list[Gpu]:
    document = json_in(output)
    if not isinstance(document, dict):
        return []
    gpus = []
    for card, fields in document.items():
        number = re.fullmatch(r"card([0-9]{1,4})", card)
        if not number or not isinstance(fields, dict):
            continue
        fields = {key.lower(): value for key, value in fields.items()}  # the case varies
        uuid = None
        if unique_id := words(fields.get("unique id")):
            uuid = f"GPU-{unique_id.removeprefix('0x').zfill(16)}"
        gpus.append(
            Gpu(
                "amd",
                int(number[1]),
                name=_name(fields.get("card series"), fields.get("card model")),
                gfx=_gfx(fields.get("gfx version")),
                used_bytes=amount(fields.get("vram total used memory (b)")),
                total_bytes=amount(fields.get("vram total memory (b)")),
                load=load_from(fields.get("gpu use (%)")),
                uuid=uuid,
            )
        )
    return sorted(gpus, key=lambda gpu: gpu.index)


def _without_unit(value: object) -> object:
    return value.get("value") if isinstance(value, dict) else value


def _size(value: object) -> int | None:
    scale = _UNITS.get(str(dig(value, "unit") or "MB"))
    return amount(_without_unit(value), scale) if scale else None


def _name(name: object, device_id: object) -> str:
    """The GPU's name. In place of a generic name or a PCI id, it gives the one from `_NAMES`."""
    given = words(name)
    if given and not given.startswith("0x") and given != "AMD Radeon Graphics":
        return given
    for pci_id in (str(device_id).lower(), given):
        if pci_id and pci_id in _NAMES:
            return _NAMES[pci_id]
    return given or "AMD GPU"


def _gfx(value: object) -> str | None:
    """The GPU's gfx target. Some releases print its last digit in decimal: gfx9010 is gfx90a."""
    match = re.match(r"gfx(?:(90|1[0-2]0)([01][0-9])|[0-9a-f]{3,4})\b", words(value) or "")
    if match is None:
        return None
    family, decimal_stepping = match.groups()
    if family:
        return f"gfx{family}{int(decimal_stepping):x}"
    return match[0]


def parse_nvidia_smi(output: str) -> list[Gpu]:
    gpus = []
    for line in output.splitlines():
        fields = line.split(",", 5)  # the name is last, since it may hold a comma
        index = amount(fields[0])
        if len(fields) == 6 and index is not None:
            _, uuid, used, total, load, name = fields
            gpus.append(
                Gpu(
                    "nvidia",
                    index,
                    words(name) or "NVIDIA GPU",
                    used_bytes=amount(used, _UNITS["MB"]),
                    total_bytes=amount(total, _UNITS["MB"]),
                    load=load_from(load),
                    uuid=words(uuid),
                )
            )
    return gpus
