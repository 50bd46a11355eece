"""The keys of `specview doctor --json`."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import msgspec

from specview.engine.doctor.facts import Facts
from specview.engine.doctor.rules import problems, what_works


def as_json(facts: Facts) -> dict[str, Any]:
    """Fit for a public bug report: no secrets, command lines or serial numbers."""
    gpus = [
        {**asdict(gpu), "free_bytes": gpu.free_bytes, "visible": gpu in facts.visible_gpus}
        for gpu in facts.gpus
    ]
    for gpu in gpus:
        del gpu["uuid"]
    return {
        "specview": version("specview"),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "vllm": msgspec.to_builtins(facts.vllm),
        "gpus": gpus,
        "devices": msgspec.to_builtins(facts.devices),
        "env": facts.env,
        "engines": msgspec.to_builtins(facts.engines),
        "builtin": facts.builtin,
        "problems": msgspec.to_builtins(problems(facts)),
        "works": what_works(facts),
    }
