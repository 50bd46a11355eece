"""`specview doctor`, for people and as JSON."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import msgspec
from rich.text import Text

from specview.engine.doctor.facts import Facts
from specview.engine.doctor.rules import problems, what_works
from specview.engine.gpus.gpu import gibibytes
from specview.engine.vllm.installation import Installation
from specview.inspector.printing.page import Cell, Page
from specview.inspector.printing.streams import stdout
from specview.sessions.figures import UNKNOWN, percent


def print_doctor(facts: Facts) -> None:
    page = Page(stdout())
    page.heading("vLLM")
    page.facts(_vllm(facts.vllm) if facts.vllm else [("program", "none found")])
    _print_gpus(page, facts)
    if facts.env:
        page.heading("Environment")
        for name, value in facts.env.items():
            page.say(f"{name}={value}")
    page.heading("Problems")
    found = problems(facts)
    for problem in found:
        page.problem("error" if problem.certain else "warning", problem.message)
        page.say(problem.next_step, Text(f"{'fix':<9}", "dim"))
        if problem is not found[-1]:
            page.gap()
    if not found:
        page.say("None found.")
    page.heading("What works here")
    for line in what_works(facts):
        page.say(line, "• ")


def _vllm(vllm: Installation) -> list[tuple[str, Cell]]:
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


def _print_gpus(page: Page, facts: Facts) -> None:
    page.heading("GPUs")
    if not facts.gpus:
        page.say("None found through amdsmi, amd-smi, rocm-smi or nvidia-smi.")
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
        page.table(("#", "name", "target", "free", "total", "load", "visible"), rows, "><<>>><")
    if files := facts.devices.files:
        usable = sum(file.usable for file in files)
        page.say(f"Device files: {usable} of {len(files)} can be read and written.")
    if running := [f"{e.name} ({e.pid})" for e in facts.engines if not e.leftover]:
        page.say(f"Engines running now: {', '.join(running)}.")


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
