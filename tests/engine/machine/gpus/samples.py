"""Made-up readings in the formats that the vendors document, and programs that print them."""

import json
import shlex
import sys

import pytest

GIB = 2**30


def megabytes(value):
    return {"value": value, "unit": "MB"}


def amd_card(index, name="AMD Instinct MI300X", gfx="gfx942", used=283, total=196592, hip=None):
    return {
        "list": {
            "gpu": index,
            "hip_id": index if hip is None else hip,
            "hip_uuid": f"GPU-a{index}",
        },
        "static": {"gpu": index, "asic": {"market_name": name, "target_graphics_version": gfx}},
        "metric": {
            "gpu": index,
            "usage": {"gfx_activity": {"value": 42, "unit": "%"}, "mm_activity": "N/A"},
            "mem_usage": {"total_vram": megabytes(total), "used_vram": megabytes(used)},
        },
    }


R9700 = {"name": "AMD Radeon AI PRO R9700", "gfx": "gfx1201", "total": 32624}
ROCM_SMI = json.dumps(
    {
        "card0": {
            "Unique ID": "0x5d239fe548af74",
            "GPU use (%)": "3",
            "VRAM Total Memory (B)": str(32 * GIB),
            "VRAM Total Used Memory (B)": str(2 * GIB),
            "Card Series": "N/A",
            "Card Model": "0x7551",
            "GFX Version": "gfx1201",
        },
        "card1": {"Card series": "Instinct MI210", "GFX Version": "gfx9010", "GPU use (%)": "N/A"},
        "system": {"Driver version": "6.14.14"},
    }
)
NVIDIA_SMI = (
    "0, GPU-1b2c, 1024, 81559, 37, NVIDIA H100 80GB HBM3\n"
    "1, GPU-9f8e, [N/A], [N/A], [Not Supported], NVIDIA GB10\n"
)
AMDSMI_LIBRARY = """
class AmdSmiException(Exception): pass
class AmdSmiMemoryType: VRAM = 0
def amdsmi_init(): pass
def amdsmi_shut_down(): pass
def amdsmi_get_processor_handles(): return [object()]
def amdsmi_get_gpu_asic_info(handle):
    return {"market_name": "AMD Instinct MI355X", "target_graphics_version": "gfx950"}
def amdsmi_get_gpu_activity(handle): raise AmdSmiException("not supported")
def amdsmi_get_gpu_memory_total(handle, kind): return 288 * 2**30
def amdsmi_get_gpu_memory_usage(handle, kind): return 2**30
"""


def program(folder, name, script):
    path = folder / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def printing(text):
    return f"printf '%s\\n' {shlex.quote(text)}"


def amd_smi(folder, *cards):
    cases = "".join(
        f"{word}) {printing(json.dumps({'gpu_data': [card[word] for card in cards]}))};;\n"
        for word in ("list", "static", "metric")
    )
    return program(folder, "amd-smi", f'case "$1" in\n{cases}esac')


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    """The only folder on PATH, which hides this machine's own GPUs."""
    folder = tmp_path / "tools"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("ROCM_PATH", str(folder))
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    for name in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    return folder
