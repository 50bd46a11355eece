"""What is planned and refused for several drafters in one vLLM."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from specview.engine.backends import VLLM
from specview.engine.vllm.address import ListenAddress
from specview.engine.vllm.installation import Installation
from specview.engine.vllm.plan import plan_launch
from specview.engine.vllm.probe.messages import RESIDENTS
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.engine.machine.gpus.samples import GIB, R9700, amd_card, amd_smi
from tests.engine.preflight.models import DFLASH, EAGLE3, TARGET, folder, launch

NGRAM = Drafting("ngram", None, 4)
MTP = Drafting("mtp", None, 2)
WITH_MTP = TARGET | {"num_nextn_predict_layers": 1}


def racing(tmp_path, more=(), target=TARGET, dflash=DFLASH, keys=None, **changes):
    residents = (
        Drafting("eagle3", folder(tmp_path / "eagle3", EAGLE3), 3, keys or {}),
        Drafting("dflash", folder(tmp_path / "dflash", dflash), 7),
        *more,
    )
    return launch(tmp_path, target, drafting=NO_DRAFTER, residents=residents, race=True, **changes)


def launched(options):
    """The command, and the residents' configs."""
    plan = plan_launch(options, Installation("vllm", "0.36.0"))
    variables = plan.environment(Path("folder"), {})
    return plan.command(ListenAddress("api.sock")), json.loads(variables.get(RESIDENTS, "[]"))


def test_all_are_launched_at_one_k_with_mtp_as_vllms_own(tmp_path):
    options = racing(tmp_path, [NGRAM, MTP], WITH_MTP)
    command, configs = launched(options)
    assert [(each["method"], each["num_speculative_tokens"]) for each in configs] == [
        (method, 7) for method in ("mtp", "eagle3", "dflash", "ngram")
    ]
    assert json.dumps(configs[0]) in command
    assert VLLM.check(options) == []


@pytest.mark.parametrize("drafting", [NO_DRAFTER, NGRAM])
def test_a_launch_that_measures_speed_has_no_residents(tmp_path, drafting):
    options = replace(racing(tmp_path, [NGRAM]), drafting=drafting, kind="measure")
    assert launched(options) == launched(replace(options, residents=(), race=False))
    assert launched(options)[1] == []


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"vllm_args": ("-pp", "2")}, "--pipeline-parallel-size"),
        ({"vllm_args": ("-dp", "2")}, "--data-parallel-size"),
        ({"vllm_args": ("--kv-transfer-config", "{}")}, "--kv-transfer-config"),
        ({"keys": {"draft_sample_method": "probabilistic"}}, "probabilistic"),
        ({"keys": {"enable_adaptive_verification": True}}, "enable_adaptive_verification"),
        ({"more": [Drafting("suffix", None, 3)]}, "suffix cannot be resident"),
        ({"dflash": DFLASH | {"quantization_config": {"bits": 4}}}, "is quantised"),
        ({"dflash": DFLASH | {"hidden_size": 5120}}, "hidden size 5,120"),
        ({"target": TARGET | {"vision_config": {}}}, "takes images"),
        ({"target": TARGET | {"model_type": "deepseek_v4"}}, "for one method"),
        ({"target": TARGET | {"num_nextn_predict_layers": 7}, "more": [MTP]}, "several modules"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, given, named):
    problem = VLLM.check(racing(tmp_path, **given))[0]
    assert named in problem.message and problem.certain and problem.next_step


def test_the_residents_weights_are_added_up(tmp_path, tools):
    amd_smi(tools, amd_card(0, **R9700))
    options = racing(tmp_path)
    for name, gib in (("large", 20), ("eagle3", 5), ("dflash", 5)):
        index = tmp_path / name / "model.safetensors.index.json"
        index.write_text(json.dumps({"metadata": {"total_size": gib * GIB}}))
    [problem] = VLLM.check(options)
    assert "30.0 GiB of weights may not fit" in problem.message
    assert VLLM.check(replace(options, residents=options.residents[:1])) == []
