"""What the worker tells once, at the start. Any of it may be missing in a fork."""

import contextlib
import platform
from typing import Any

import torch


def versions() -> dict[str, str]:
    found = {
        "torch": torch.__version__,
        "rocm": torch.version.hip,
        "cuda": torch.version.cuda,
        "python": platform.python_version(),
    }
    return {name: str(version) for name, version in found.items() if version}


def devices(runner: Any) -> list[str]:
    """This worker's device, once for each rank."""
    with contextlib.suppress(Exception):
        name = str(runner.device.type)
        if name == "cuda":
            properties = torch.cuda.get_device_properties(runner.device)
            gfx = properties.gcnArchName.partition(":")[0] if torch.version.hip else ""
            name = f"{properties.name} ({gfx})" if gfx else properties.name
        return [name] * int(runner.vllm_config.parallel_config.world_size)
    return []


def details(runner: Any) -> dict[str, str]:
    found = {}
    with contextlib.suppress(Exception):
        config = runner.vllm_config
        found["dtype"] = str(config.model_config.dtype).removeprefix("torch.")
        found["async scheduling"] = "on" if config.scheduler_config.async_scheduling else "off"
        found["graphs"] = config.compilation_config.cudagraph_mode.name
    with contextlib.suppress(Exception):
        found |= _attention(runner)
    return found


def _attention(runner: Any) -> dict[str, str]:
    """The forward context has every attention layer: the target's, and so the drafter's."""
    target = {id(module) for module in runner.get_model().modules()}
    backends: dict[str, set[str]] = {}
    for layer in runner.vllm_config.compilation_config.static_forward_context.values():
        with contextlib.suppress(Exception):
            name = layer.get_attn_backend().get_name()
            owner = "attention" if id(layer) in target else "drafter attention"
            backends.setdefault(owner, set()).add(name)
    return {owner: ", ".join(sorted(names)) for owner, names in backends.items()}
