from dataclasses import replace

import msgspec
import pytest

from specview.engine.doctor.facts import DeviceFile, Devices, EngineProcess, MachineFacts
from specview.engine.doctor.rules import problems, what_works
from specview.engine.machine.gpus.gpu import Gpu
from specview.engine.vllm.installation import Installation
from tests.engine.machine.gpus.samples import GIB

R9700 = Gpu("amd", 0, "AMD Radeon AI PRO R9700", "gfx1201", GIB, 32 * GIB)
BUILT_IN_GRAPHICS = Gpu("amd", 1, "AMD Radeon Graphics", "gfx1036", 0, GIB)
GRAPHICS_FIRST = [replace(BUILT_IN_GRAPHICS, index=0), replace(R9700, index=1)]
KFD, RENDER = DeviceFile("/dev/kfd", True, 109), DeviceFile("/dev/dri/renderD128", True, 109)
VLLM = Installation(
    "/opt/venv/bin/vllm",
    "0.35.0+rocm720",
    hook_points={"draft_text": True},
    package="/opt/venv/vllm",
    python="3.12.3",
    torch="2.13.0",
    hip="7.2",
    torch_gpus=1,
    torch_targets=["gfx942", "gfx1201"],
    aiter=False,
    amdsmi_gpus=1,
)
SOUND = MachineFacts(Devices(True, False, (KFD, RENDER)), VLLM, gpus=[R9700])


def vllm(**changes):
    return {"vllm": msgspec.structs.replace(VLLM, **changes)}


def files(*listed, wsl=False):
    return {"devices": Devices(True, wsl, listed)}


def visible(**values):
    return {"env": {f"{name}_VISIBLE_DEVICES": value for name, value in values.items()}}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        visible(HIP="0", CUDA="0"),
        visible(HIP="0") | {"gpus": [R9700, BUILT_IN_GRAPHICS]},
        files(wsl=True) | vllm(amdsmi_gpus=None),
        vllm(version="0.23.1rc1", hook_points={"live_k": False}),
        vllm(hip=None, cuda="13.0") | {"gpus": [BUILT_IN_GRAPHICS, Gpu("nvidia", 0, "RTX 5090")]},
        {"engines": [EngineProcess(7, "VLLM::EngineCore", False)]},
    ],
)
def test_a_sound_machine_has_no_problem(changes):
    facts = replace(SOUND, **changes)
    assert problems(facts) == []
    assert "on vLLM" in what_works(facts)[0]


@pytest.mark.parametrize(
    ("changes", "cause", "fix", "certain"),
    [
        (vllm(hip=None, cuda="13.0", python="3.13.1"), "on 3.13.1", "Python 3.12", True),
        (vllm(amdsmi_gpus=None, amdsmi_failure="no module"), "no module", "amd_smi", True),
        (vllm(torch_gpus=0), "sees no GPU", "driver", True),
        (vllm(torch_targets=["gfx942"]), "not for gfx1201", "built for gfx1201", False),
        (vllm(torch=None, failure="libcudart.so.13"), "libcudart", "ROCm wheel", True),
        (vllm(version="0.19.0"), "outside the releases", "counters", False),
        (vllm(hook_points={"draft_text": False}), "draft_text", "attach", False),
        (files(RENDER), "/dev/kfd is missing", "--device /dev/kfd", True),
        (files(replace(KFD, usable=False), RENDER), "/dev/kfd", "--group-add 109", True),
        (visible(HIP="0", CUDA="1"), "refuses", "unset", True),
        (visible(HIP="3"), "HIP_VISIBLE_DEVICES=3", "from 0 to 0", True),
        (visible(HIP="0", ROCR="0"), "counts within", "only one", False),
        ({"env": {"VLLM_ROCM_USE_AITER": "1"}}, "no aiter", "Unset", False),
        (visible(HIP="1") | {"gpus": GRAPHICS_FIRST}, "(gfx1036)", "renderD", False),
        ({"gpus": [BUILT_IN_GRAPHICS]}, "gfx1036 is not among", "from source", False),
        ({"gpus": [replace(R9700, used_bytes=16 * GIB)]}, "16.0 GiB", "utilization 0.47", False),
        ({"engines": [EngineProcess(7, "VLLM::EngineCore", True)]}, "outlived", "kill 7", False),
    ],
)
def test_each_fault_gives_one_problem_with_its_fix(changes, cause, fix, certain):
    facts = replace(SOUND, **changes)
    [problem] = problems(facts)
    assert cause in problem.message
    assert fix in problem.next_step
    assert problem.certain is certain
    assert ("on vLLM" in what_works(facts)[0]) is not certain
