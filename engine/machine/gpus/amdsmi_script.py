"""Prints what AMD's amdsmi library says of each GPU, in the shape of `amd-smi --json`.

It runs as a script in any Python, vLLM's included, so it imports nothing of specview. In a process
of its own, a driver that hangs or crashes cannot take the app with it.
"""

import json
from typing import Any


def main() -> None:
    import amdsmi

    def ask(function: str, *arguments: object) -> Any:
        try:
            return getattr(amdsmi, function)(*arguments)
        except (amdsmi.AmdSmiException, AttributeError):  # not on this card, or in this release
            return None

    amdsmi.amdsmi_init()
    try:
        vram = amdsmi.AmdSmiMemoryType.VRAM
        entries = []
        for index, handle in enumerate(amdsmi.amdsmi_get_processor_handles()):
            entry = dict(ask("amdsmi_get_gpu_enumeration_info", handle) or {})
            entry["gpu"] = index
            entry["asic"] = ask("amdsmi_get_gpu_asic_info", handle)
            entry["usage"] = ask("amdsmi_get_gpu_activity", handle)
            used = ask("amdsmi_get_gpu_memory_usage", handle, vram)
            total = ask("amdsmi_get_gpu_memory_total", handle, vram)
            entry["mem_usage"] = {
                "used_vram": {"value": used, "unit": "B"},
                "total_vram": {"value": total, "unit": "B"},
            }
            entries.append(entry)
    finally:
        amdsmi.amdsmi_shut_down()
    print(json.dumps(entries, default=str))


if __name__ == "__main__":
    main()
