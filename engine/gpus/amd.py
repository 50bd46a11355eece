"""Parses the JSON of amd-smi, of rocm-smi, and of our script over the amdsmi library."""

import re
from typing import Any

from specview.engine.gpus.gpu import Gpu, amount, load_from, words
from specview.engine.tools import dig, json_in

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


def parse_amd_smi(*outputs: str) -> list[Gpu]:
    """Joins the outputs of `list`, `static` and `metric` by GPU."""
    joined: dict[int, dict[str, Any]] = {}
    for output in outputs:
        document = json_in(output)
        entries = document.get("gpu_data") if isinstance(document, dict) else document  # 7.0 wraps
        for entry in entries if isinstance(entries, list) else ():
            if (index := amount(dig(entry, "gpu"))) is not None:
                joined.setdefault(index, {}).update(entry)
    return [
        Gpu(
            "amd",
            index,
            _name(dig(entry, "asic", "market_name"), dig(entry, "asic", "device_id")),
            _gfx(dig(entry, "asic", "target_graphics_version")),
            _size(dig(entry, "mem_usage", "used_vram")),
            _size(dig(entry, "mem_usage", "total_vram")),
            load_from(_bare(dig(entry, "usage", "gfx_activity"))),
            words(entry.get("hip_uuid")),
            amount(entry.get("hip_id")),
        )
        for index, entry in sorted(joined.items())
    ]


def parse_rocm_smi(output: str) -> list[Gpu]:
    document = json_in(output)
    gpus = []
    for card, fields in document.items() if isinstance(document, dict) else ():
        number = re.fullmatch(r"card([0-9]{1,4})", card)
        if not number or not isinstance(fields, dict):
            continue
        field = {key.lower(): value for key, value in fields.items()}.get  # the case varies
        unique = words(field("unique id"))
        gpus.append(
            Gpu(
                "amd",
                int(number[1]),
                _name(field("card series"), field("card model")),
                _gfx(field("gfx version")),
                amount(field("vram total used memory (b)")),
                amount(field("vram total memory (b)")),
                load_from(field("gpu use (%)")),
                unique and f"GPU-{unique.removeprefix('0x').zfill(16)}",
            )
        )
    return sorted(gpus, key=lambda gpu: gpu.index)


def _bare(value: object) -> object:
    return value.get("value") if isinstance(value, dict) else value


def _size(value: object) -> int | None:
    scale = _UNITS.get(str(dig(value, "unit") or "MB"))
    return amount(_bare(value), scale) if scale else None


def _name(name: object, device_id: object) -> str:
    given = words(name)
    if given and not given.startswith("0x") and given != "AMD Radeon Graphics":
        return given
    return _NAMES.get(str(device_id).lower()) or _NAMES.get(given or "") or given or "AMD GPU"


def _gfx(value: object) -> str | None:
    """Some releases print the stepping in decimal, so that gfx90a reads gfx9010."""
    found = re.match(r"gfx[0-9a-f]{3,4}\b", words(value) or "")
    return found and {"gfx9010": "gfx90a"}.get(found[0], found[0])
