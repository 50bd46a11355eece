"""Turns what doctor saw into problems, each with its fix."""

from collections.abc import Iterator

from specview.engine.doctor.facts import Facts
from specview.engine.doctor.installed import InstalledVllm
from specview.engine.doctor.rocm_rules import INSTALL_ROCM, rocm_problems
from specview.engine.gpus.gpu import VARIABLES
from specview.engine.preflight.problem import Problem
from specview.engine.vllm.memory import busy_gpus
from specview.engine.vllm.releases import NEWEST, OLDEST, parse_version


def problems(facts: Facts) -> list[Problem]:
    """Those that would stop a launch come first."""
    found = [facts.no_vllm] if facts.no_vllm else []
    if facts.vllm:
        found += _installation(facts.vllm, facts.on_rocm)
        found += _release(facts.vllm)
    if facts.on_rocm:
        found += rocm_problems(facts)
    found += _gpus(facts)
    if pids := " ".join(str(engine.pid) for engine in facts.engines if engine.leftover):
        message = f"vLLM engine processes have outlived their server, and keep its memory: {pids}."
        found.append(Problem(message, f"If they are yours, run `kill {pids}`."))
    return sorted(found, key=lambda problem: not problem.certain)


def what_works(facts: Facts) -> list[str]:
    works = []
    if facts.vllm and facts.visible_gpus and not any(p.certain for p in problems(facts)):
        works.append(
            "`specview run MODEL` and `sweep` on vLLM: nothing seen here stands against it"
        )
    if facts.has_builtin:
        works.append("`specview run --engine torch`: real speculation on small models, CPU too")
    else:
        works.append("`specview run --engine torch`, after `pip install 'specview[torch]'`")
    return [
        *works,
        "`specview attach URL`: live acceptance from a vLLM server that runs elsewhere",
        "`specview learn`, `replay`, `report`, `advise`, `compare`, `export`: no model needed",
    ]


def _installation(vllm: InstalledVllm, on_rocm: bool) -> Iterator[Problem]:
    reinstall = INSTALL_ROCM if on_rocm else "Install vLLM afresh, or name another with --vllm."
    if vllm.wrapped and vllm.failure:
        yield Problem(f"`{vllm.program} --version` fails: {vllm.failure}", reinstall, certain=True)
    elif vllm.wrapped:
        yield Problem(
            f"{vllm.program} is not a Python script, so its torch and seams were not checked.",
            "For those, name the vllm program that it starts with --vllm.",
        )
    elif vllm.python and not vllm.package:
        message = f"The Python behind {vllm.program} has no vllm package."
        yield Problem(message, reinstall, certain=True)
    elif vllm.failure:
        what = "torch" if vllm.python else "Python"
        yield Problem(f"vLLM's {what} does not work: {vllm.failure}", reinstall, certain=True)


def _release(vllm: InstalledVllm) -> Iterator[Problem]:
    version = parse_version(vllm.version or "")
    known = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
    if missing := [
        name for name, has in (vllm.seams or {}).items() if not has and name != "live_k"
    ]:
        yield Problem(
            f"This vLLM lacks seams that the probe needs ({', '.join(missing)}), "
            "so rejected text may not show.",
            f"Use a release from {known}. `specview attach` needs no probe.",
        )
    elif version and not OLDEST <= version <= NEWEST:
        yield Problem(
            f"vLLM {vllm.version} is outside the releases that specview knows ({known}).",
            "The probe is still tried, and counters stand in if it fails.",
        )


def _gpus(facts: Facts) -> Iterator[Problem]:
    vllm = facts.vllm
    if not facts.gpus:
        for name, failure in facts.failed_readers.items():
            yield Problem(f"{name} fails: {failure}", "Check that it matches the loaded driver.")
        if vllm and not vllm.torch_gpus and not facts.on_rocm:
            yield Problem(
                "No GPU was found, and vLLM needs one unless it is built for a CPU.",
                "In Docker, pass the GPU's devices. Without a GPU, use --engine torch.",
            )
    elif not facts.visible_gpus:
        settings = ", ".join(f"{name}={facts.env[name]}" for name in VARIABLES if name in facts.env)
        yield Problem(
            f"No GPU that can be named here is left visible by {settings}.",
            f"Unset that, or use numbers from 0 to {len(facts.gpus) - 1}.",
            certain="MIG-" not in settings,
        )
    elif vllm and vllm.torch_gpus == 0 and (vllm.hip or not facts.on_rocm):
        yield Problem(
            f"vLLM's torch {vllm.torch} sees no GPU.",
            "Use a torch that is built for this GPU and for the installed driver.",
            certain=bool(vllm.hip or vllm.cuda),
        )
    yield from busy_gpus(facts.visible_gpus)
