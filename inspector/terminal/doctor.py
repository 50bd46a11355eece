"""`specview doctor`, for people and as JSON."""

import platform
from dataclasses import asdict
from typing import Any

import msgspec

from specview.engine.doctor.facts import MachineFacts
from specview.engine.doctor.rules import problems, what_works
from specview.engine.machine.gpus.gpu import gibibytes
from specview.engine.vllm.installation import Installation
from specview.inspector.terminal.streams import print_document
from specview.sessions import __version__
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


def print_doctor(facts: MachineFacts) -> None:
    vllm = _vllm_facts(facts.vllm) if facts.vllm else [("program", "none found")]
    variables = [Sentence(f"{name}={value}") for name, value in facts.env.items()]
    callouts: list[Block] = []
    for problem in problems(facts):
        fix = [("Fix", problem.next_step)]
        if problem.certain:
            callouts.append(Callout(problem.message, "bad", "error", fix))
        else:
            callouts.append(Callout(problem.message, "caution", "warning", fix))
    blocks = [
        *section("vLLM", [FactList(vllm)]),
        *section("GPUs", _gpu_blocks(facts)),
        *section("Environment", variables),
        *section("Problems", callouts or [Sentence("None found.")]),
        *section("What works here", [Sentence(line, bullet=True) for line in what_works(facts)]),
    ]
    print_document(Document(blocks))


def _vllm_facts(vllm: Installation) -> list[tuple[str, str]]:
    if vllm.hip:
        build = f"ROCm {vllm.hip}"
    elif vllm.cuda:
        build = f"CUDA {vllm.cuda}"
    else:
        build = "CPU"
    hooks = [
        f"{name.replace('_', ' ')} {_yes(has)}" for name, has in (vllm.hook_points or {}).items()
    ]
    torch = f"{vllm.torch}, a {build} build" if vllm.torch else None
    rows = {
        "program": vllm.program,
        "version": vllm.version,
        "supports": vllm.supports,
        "hook points": ", ".join(hooks),
        "python": vllm.python,
        "torch": torch,
    }
    return [(name, value or UNKNOWN) for name, value in rows.items()]


def _gpu_blocks(facts: MachineFacts) -> list[Block]:
    blocks: list[Block] = []
    if not facts.gpus:
        blocks.append(Sentence("None found through amdsmi, amd-smi, rocm-smi or nvidia-smi."))
    else:
        rows = [
            (
                str(gpu.index),
                gpu.name,
                gpu.gfx or UNKNOWN,
                _memory(gpu.free_bytes),
                _memory(gpu.total_bytes),
                percent(gpu.load),
                _yes(gpu in facts.visible_gpus),
            )
            for gpu in facts.gpus
        ]
        titles = ("#", "name", "target", "free", "total", "load", "visible")
        blocks.append(Table.of(titles, rows, "><<>>><"))
    if files := facts.devices.files:
        usable = sum(file.usable for file in files)
        blocks.append(Sentence(f"Device files: {usable} of {len(files)} can be read and written."))
    running = [f"{engine.name} ({engine.pid})" for engine in facts.engines if not engine.leftover]
    if running:
        blocks.append(Sentence(f"Engines running now: {', '.join(running)}."))
    return blocks


def _memory(size: int | None) -> str:
    return UNKNOWN if size is None else gibibytes(size)


def _yes(value: bool) -> str:
    return "yes" if value else "no"


def as_json(facts: MachineFacts) -> dict[str, Any]:
    """The facts, fit for a public bug report: no secrets, command lines or serial numbers."""
    gpus = [
        {**asdict(gpu), "free_bytes": gpu.free_bytes, "visible": gpu in facts.visible_gpus}
        for gpu in facts.gpus
    ]
    for gpu in gpus:
        del gpu["uuid"]
    return {
        "specview": __version__,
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
