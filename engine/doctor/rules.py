"""Turns what doctor saw into problems, each with its fix."""

from collections.abc import Iterator

from specview.engine.doctor.facts import MachineFacts
from specview.engine.machine.gpus.gpu import VARIABLES
from specview.engine.vllm.installation import NEWEST, OLDEST, Installation, parse_version
from specview.engine.vllm.memory_checks import busy_gpus
from specview.sessions.errors import Problem

DOCUMENTED_GFX = (
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1250",
    "gfx1100",
    "gfx1101",
    "gfx1150",
    "gfx1151",
    "gfx1200",
    "gfx1201",
)
INSTALL_ROCM = (
    "Use the vllm/vllm-openai-rocm image, or install vLLM from the ROCm wheel index on its "
    "installation page, in a fresh Python 3.12 environment."
)
_DOCKER_DEVICES = "--device /dev/kfd --device /dev/dri"

# The probe can show rejected text without these.
_OPTIONAL_HOOK_POINTS = ("live_k", "worker_extension", "scheduler_class")


def problems(facts: MachineFacts) -> list[Problem]:
    """Every problem on this machine, starting with those that would stop a launch."""
    all_problems = []
    if facts.no_vllm:
        all_problems.append(facts.no_vllm)
    if facts.vllm:
        all_problems += _installation_problems(facts.vllm, facts.on_rocm)
        all_problems += _release_problems(facts.vllm)
    if facts.on_rocm:
        all_problems += _rocm_problems(facts)
    all_problems += _gpu_problems(facts)
    pids = " ".join(str(engine.pid) for engine in facts.engines if engine.leftover)
    if pids:
        message = f"vLLM engine processes have outlived their server, and keep its memory: {pids}."
        all_problems.append(Problem(message, f"If they are yours, run `kill {pids}`."))
    return sorted(all_problems, key=lambda problem: not problem.certain)


def what_works(facts: MachineFacts) -> list[str]:
    """A line for each way in which specview can be used on this machine."""
    works = []
    blocked = any(problem.certain for problem in problems(facts))
    if facts.vllm and facts.visible_gpus and not blocked:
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


def _installation_problems(vllm: Installation, on_rocm: bool) -> Iterator[Problem]:
    reinstall = INSTALL_ROCM if on_rocm else "Install vLLM afresh, or name another with --vllm."
    if vllm.wrapped and vllm.failure:
        yield Problem(f"`{vllm.program} --version` fails: {vllm.failure}", reinstall, certain=True)
    elif vllm.wrapped:
        yield Problem(
            f"{vllm.program} is not a Python script, so its torch and hook points "
            "were not checked.",
            "For those, name the vllm program that it starts with --vllm.",
        )
    elif vllm.python and not vllm.package:
        message = f"The Python behind {vllm.program} has no vllm package."
        yield Problem(message, reinstall, certain=True)
    elif vllm.failure:
        what = "torch" if vllm.python else "Python"
        yield Problem(f"vLLM's {what} does not work: {vllm.failure}", reinstall, certain=True)


def _release_problems(vllm: Installation) -> Iterator[Problem]:
    version = parse_version(vllm.version or "")
    known_releases = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
    missing = [
        name
        for name, present in (vllm.hook_points or {}).items()
        if not present and name not in _OPTIONAL_HOOK_POINTS
    ]
    if missing:
        yield Problem(
            f"This vLLM lacks hook points that the probe needs ({', '.join(missing)}), "
            "so rejected text may not show.",
            f"Use a release from {known_releases}. `specview attach` needs no probe.",
        )
    elif version and not OLDEST <= version <= NEWEST:
        yield Problem(
            f"vLLM {vllm.version} is outside the releases that specview knows ({known_releases}).",
            "The probe is still tried, and counters stand in if it fails.",
        )


def _gpu_problems(facts: MachineFacts) -> Iterator[Problem]:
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
            f"No GPU that specview can identify is left visible by {settings}.",
            f"Unset that, or use numbers from 0 to {len(facts.gpus) - 1}.",
            certain="MIG-" not in settings,  # the tools' lists have no MIG slices
        )
    elif vllm and vllm.torch_gpus == 0 and (vllm.hip or not facts.on_rocm):
        yield Problem(
            f"vLLM's torch {vllm.torch} sees no GPU.",
            "Use a torch that is built for this GPU and for the installed driver.",
            certain=bool(vllm.hip or vllm.cuda),
        )
    yield from busy_gpus(facts.visible_gpus)


def _rocm_problems(facts: MachineFacts) -> Iterator[Problem]:
    """Problems that are specific to ROCm, after vLLM's platforms/rocm.py and its install page."""
    access = [] if facts.devices.wsl else list(_access_problems(facts))
    yield from access
    yield from _variable_problems(facts)
    yield from _gfx_target_problems(facts)
    if facts.vllm and facts.vllm.torch:
        yield from _torch_build_problems(facts.vllm)
        if facts.vllm.hip and not access and not facts.devices.wsl:
            yield from _amdsmi_problems(facts.vllm)


def _access_problems(facts: MachineFacts) -> Iterator[Problem]:
    files = facts.devices.files
    kfd = [file for file in files if file.path == "/dev/kfd"]
    render = [file for file in files if file not in kfd]
    unusable = [file for file in files if not file.usable]
    if not kfd or not render:
        cause = "/dev/dri has no render device" if kfd else "/dev/kfd is missing"
        yield Problem(
            f"{cause}, so ROCm cannot reach a GPU.",
            f"In Docker, add {_DOCKER_DEVICES}. On the host, load the amdgpu driver.",
            certain=facts.vllm is not None,
        )
    elif unusable:
        group_ids = sorted({file.group for file in unusable})
        groups = " ".join(f"--group-add {group}" for group in group_ids)
        can_reach_a_gpu = kfd[0].usable and any(file.usable for file in render)
        yield Problem(
            f"This user cannot read and write {', '.join(file.path for file in unusable)}.",
            f"Run `sudo usermod -aG video,render $USER` and log in again. In Docker, add {groups}; "
            "in rootless podman, --group-add keep-groups.",
            certain=not can_reach_a_gpu,
        )


def _variable_problems(facts: MachineFacts) -> Iterator[Problem]:
    hip = facts.env.get("HIP_VISIBLE_DEVICES")
    cuda = facts.env.get("CUDA_VISIBLE_DEVICES")
    if hip and cuda and hip != cuda:
        yield Problem(
            f"HIP_VISIBLE_DEVICES is {hip} and CUDA_VISIBLE_DEVICES is {cuda}: vLLM refuses that.",
            "Run `unset CUDA_VISIBLE_DEVICES`, or make the two equal.",
            certain=True,
        )
    if facts.env.get("ROCR_VISIBLE_DEVICES") and (hip or cuda):
        yield Problem(
            "ROCR_VISIBLE_DEVICES is set too, so the other visibility variable counts within the "
            "GPUs that it leaves.",
            "Set only one of them, unless you mean that.",
        )
    aiter_wanted = facts.env.get("VLLM_ROCM_USE_AITER", "").lower() in ("1", "true")
    if aiter_wanted and facts.vllm and facts.vllm.aiter is False:
        yield Problem(
            "VLLM_ROCM_USE_AITER is on, but vLLM's environment has no aiter.",
            "Unset it, or use an image that has AITER.",
        )


def _gfx_target_problems(facts: MachineFacts) -> Iterator[Problem]:
    amd = facts.of_vendor("amd")
    first_gfx = amd[0].gfx if amd else None
    used = sorted({gpu.gfx for gpu in facts.visible_gpus if gpu.gfx})
    if first_gfx and any(gfx != first_gfx for gfx in used):
        yield Problem(
            f"vLLM picks its kernels for the first GPU ({first_gfx}) whatever is visible, "
            f"and the visible GPUs are {', '.join(used)}.",
            "Set HIP_VISIBLE_DEVICES to GPUs of one kind. If that is not the first GPU's kind, "
            "give a container only their /dev/dri/renderD* files.",
        )
    built = facts.vllm.torch_targets if facts.vllm and facts.vllm.hip else None
    for gfx in used:
        if gfx not in DOCUMENTED_GFX:
            yield Problem(
                f"{gfx} is not among the GPUs that vLLM documents ({', '.join(DOCUMENTED_GFX)}).",
                "If it is the processor's own graphics, leave it out of HIP_VISIBLE_DEVICES. "
                "Otherwise vLLM may need a build from source.",
            )
        elif built and not any(gfx in name or "generic" in name for name in built):
            yield Problem(
                f"This torch was built for {', '.join(built)}, not for {gfx}.",
                f"Use an image or wheel that is built for {gfx}.",
            )


def _torch_build_problems(vllm: Installation) -> Iterator[Problem]:
    if vllm.hip:
        return
    build = "CUDA" if vllm.cuda else "CPU"
    message = f"vLLM's torch {vllm.torch} is a {build} build, not ROCm."
    if not (vllm.python or "").startswith("3.12."):
        message += (
            f" ROCm wheels are for Python 3.12 only; on {vllm.python} the installer takes another."
        )
    yield Problem(message, INSTALL_ROCM, certain=bool(vllm.cuda))


def _amdsmi_problems(vllm: Installation) -> Iterator[Problem]:
    if not vllm.amdsmi_gpus:
        yield Problem(
            f"amdsmi finds no GPU in vLLM's Python ({vllm.amdsmi_failure or 'its list is empty'}), "
            "so vLLM will stop with `Failed to infer device type`.",
            "Install the amdsmi of your ROCm release there: `pip install /opt/rocm/share/amd_smi`.",
            certain=True,
        )
