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
        entries = [
            {
                **(ask("amdsmi_get_gpu_enumeration_info", handle) or {}),
                "gpu": index,
                "asic": ask("amdsmi_get_gpu_asic_info", handle),
                "usage": ask("amdsmi_get_gpu_activity", handle),
                "mem_usage": {
                    key: {"value": ask(f"amdsmi_get_gpu_memory_{call}", handle, vram), "unit": "B"}
                    for key, call in (("used_vram", "usage"), ("total_vram", "total"))
                },
            }
            for index, handle in enumerate(amdsmi.amdsmi_get_processor_handles())
        ]
    finally:
        amdsmi.amdsmi_shut_down()
    print(json.dumps(entries, default=str))


if __name__ == "__main__":
    main()
