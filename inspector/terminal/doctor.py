"""`specview doctor`, for people and as JSON."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import msgspec

from specview.engine.doctor.facts import Facts
from specview.engine.doctor.rules import problems, what_works
from specview.engine.machine.gpus.gpu import gibibytes
from specview.engine.vllm.installation import Installation
from specview.inspector.terminal.streams import print_document
from specview.sessions.report.document import (
    Block,
    Callout,
    Document,
    FactList,
    Sentence,
    Table,
    section,
)
from specview.sessions.text.figures import UNKNOWN, percent


def print_doctor(facts: Facts) -> None:
    vllm = _vllm(facts.vllm) if facts.vllm else [("program", "none found")]
    variables = [Sentence(f"{name}={value}") for name, value in facts.env.items()]
    found: list[Block] = [
        Callout(
            problem.message,
            "bad" if problem.certain else "caution",
            "error" if problem.certain else "warning",
            [("Fix", problem.next_step)],
        )
        for problem in problems(facts)
    ]
    blocks = [
        *section("vLLM", [FactList(vllm)]),
        *section("GPUs", _gpu_blocks(facts)),
        *section("Environment", variables),
        *section("Problems", found or [Sentence("None found.")]),
        *section("What works here", [Sentence(line, bullet=True) for line in what_works(facts)]),
    ]
    print_document(Document(blocks))


def _vllm(vllm: Installation) -> list[tuple[str, str]]:
    build = f"ROCm {vllm.hip}" if vllm.hip else f"CUDA {vllm.cuda}" if vllm.cuda else "CPU"
    seams = (f"{name.replace('_', ' ')} {_yes(has)}" for name, has in (vllm.seams or {}).items())
    rows = {
        "program": vllm.program,
        "version": vllm.version,
        "gives": vllm.supports,
        "seams": ", ".join(seams),
        "python": vllm.python,
        "torch": vllm.torch and f"{vllm.torch}, a {build} build",
    }
    return [(name, value or UNKNOWN) for name, value in rows.items()]


def _gpu_blocks(facts: Facts) -> list[Block]:
    blocks: list[Block] = []
    if not facts.gpus:
        blocks.append(Sentence("None found through amdsmi, amd-smi, rocm-smi or nvidia-smi."))
    else:
        rows = [
            (
                str(gpu.index),
                gpu.name,
                gpu.gfx or UNKNOWN,
                *(
                    UNKNOWN if size is None else gibibytes(size)
                    for size in (gpu.free_bytes, gpu.total_bytes)
                ),
                percent(gpu.load),
                _yes(gpu in facts.visible_gpus),
            )
            for gpu in facts.gpus
        ]
        blocks.append(
            Table.of(("#", "name", "target", "free", "total", "load", "visible"), rows, "><<>>><")
        )
    if files := facts.devices.files:
        usable = sum(file.usable for file in files)
        blocks.append(Sentence(f"Device files: {usable} of {len(files)} can be read and written."))
    if running := [f"{e.name} ({e.pid})" for e in facts.engines if not e.leftover]:
        blocks.append(Sentence(f"Engines running now: {', '.join(running)}."))
    return blocks


def _yes(value: bool) -> str:
    return "yes" if value else "no"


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
