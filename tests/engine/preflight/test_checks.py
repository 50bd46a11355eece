import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.backends import BACKENDS
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.inference import infer, launch_k
from specview.sessions.model.settings import MAX_K, Drafting
from tests.engine.machine.gpus.samples import GIB, R9700, amd_card, amd_smi
from tests.engine.preflight import models
from tests.engine.preflight.models import DFLASH, DSPARK, EAGLE3, TARGET, launch, speculators

WIDER = {"hidden_size": 5120}


@pytest.mark.parametrize(
    ("given_", "words", "certain"),
    [
        ({"drafter": TARGET | {"vocab_size": 49152}}, "vocabularies differ", True),
        ({"drafter": EAGLE3 | {"vocab_size": 49152}}, "vocabularies differ", False),
        ({"drafter": EAGLE3 | WIDER}, "hidden size 5,120", True),
        ({"drafter": EAGLE3 | WIDER | {"model_type": "new"}}, "hidden size 5,120", False),
        ({"drafter": EAGLE3 | WIDER, "vllm_args": ("--hf_overrides={}",)}, "hidden size", False),
        ({"drafter": DFLASH, "target": TARGET | {"num_hidden_layers": 28}}, "layer 36", True),
        ({"drafter": DFLASH, "target": TARGET | {"num_hidden_layers": 40}}, "on 36 layers", False),
        ({"drafter": DFLASH, "vllm_args": ("--dtype", "half")}, "runs in float16", False),
        ({"drafter": DSPARK, "target": TARGET | {"torch_dtype": "float16"}}, "overflows", False),
        ({"drafter": DSPARK, "method": "eagle3"}, "for dspark, not for eagle3", True),
        ({"drafter": TARGET, "method": "dflash"}, "looks like a drafter for draft_model", False),
        ({"drafter": DFLASH, "k": 3, "max_k": 16}, "draft 15 tokens at once", False),
        ({"drafter": speculators("peagle")}, "P-EAGLE", False),
        ({"method": "mtp"}, "has no MTP head", True),
        ({"method": "mtp", "target": {"model_type": "longcat_flash"}}, "names no MTP", False),
        ({"method": "eagle3"}, "needs a drafter", True),
        ({"target": TARGET | {"num_nextn_predict_layers": 2}, "max_k": 5}, "multiple of 2", True),
        ({"target": DFLASH}, "looks like a drafter, not a target", False),
        ({"model": "/no/such/model"}, "no folder", True),
    ],
)
def test_only_what_cannot_work_is_certain(tmp_path, given_, words, certain):
    [problem] = check(launch(tmp_path, **given_))
    assert words in problem.message
    assert problem.next_step
    assert problem.certain is certain


@pytest.mark.parametrize(
    "given_",
    [
        {"drafter": EAGLE3, "vllm_args": ("--dtype", "half")},
        {
            "drafter": DFLASH,
            "target": TARGET | {"dtype": "float16"},
            "vllm_args": ("--dtype=bfloat16",),
        },
        {"drafter": EAGLE3 | {"hidden_size": 1024, "target_hidden_size": 4096}},
        {"drafter": TARGET | {"hidden_size": 1024}},
        {"drafter": EAGLE3, "target": {"hidden_size": 1152, "text_config": TARGET}},
        {"drafter": DFLASH, "method": "my_own"},
        {"method": "dspark", "target": TARGET | {"dspark_block_size": 5}},
        {"method": "mtp", "target": TARGET | {"mtp_config": {}}},
        {"method": "mtp", "engine": "torch"},
    ],
)
def test_sound_launches_raise_nothing(tmp_path, given_):
    assert check(launch(tmp_path, **given_)) == []


def test_a_drafter_in_the_targets_subfolder_is_not_missing(tmp_path):
    models.folder(tmp_path / "large" / "eagle3", EAGLE3)
    assert check(launch(tmp_path, method="eagle3")) == []


@pytest.mark.parametrize(("model", "warned"), [("Qwen/Qwen3-8B-FP8", 0), ("acme/Tuned-8B", 1)])
def test_a_drafter_that_names_another_target_is_a_warning(tmp_path, hub_cache, model, warned):
    models.cache_model(hub_cache, model, TARGET)
    problems = check(launch(tmp_path, drafter=speculators("eagle3"), model=model))
    assert [("trained for Qwen/Qwen3-8B" in p.message, p.certain) for p in problems] == [
        (True, False)
    ] * warned


@pytest.mark.parametrize(
    ("gib", "flags", "card", "expected"),
    [
        (16, (), R9700, []),
        (31, (), R9700, [("may not fit", False)]),
        (52, (), R9700, [("cannot fit", True)]),
        (52, ("-tp", "2"), R9700, []),
        (52, ("--quantization", "fp8"), R9700, []),
        (52, (), {"gfx": "gfx1151", "total": 512}, []),
        (16, ("--tensor-parallel-size=4",), R9700, [("asks for 4 GPUs", False)]),
        (16, (), R9700 | {"used": 20000}, [("12.3 GiB of 31.9 GiB free", False)]),
        (4, ("--gpu-memory-utilization", "0.3"), R9700 | {"used": 20000}, []),
    ],
)
def test_weights_are_held_against_the_gpus_in_use(tmp_path, tools, gib, flags, card, expected):
    amd_smi(tools, amd_card(0, **card), amd_card(1, **card))
    options = launch(tmp_path, vllm_args=flags)
    index = tmp_path / "large" / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": gib * GIB}}))
    for problem, (words, certain) in zip(check(options), expected, strict=True):
        assert words in problem.message
        assert problem.certain is certain


KEYS = [*DFLASH, *speculators(""), "text_config", "num_nextn_predict_layers", "target_layer_ids"]
CONFIGS = st.dictionaries(
    st.sampled_from(KEYS),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["dflash", ""]),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
        max_leaves=5,
    ),
)


@given(CONFIGS, CONFIGS, st.sampled_from([None, "mtp", "dflash", "dspark", "draft_model"]))
def test_any_config_gives_a_usable_k_and_no_crash(tmp_path, target, drafter, method):
    options = launch(tmp_path, target, drafter or None, method)
    assert 1 <= infer(options).k <= launch_k(options) <= MAX_K
    assert all(problem.message and problem.next_step for problem in check(options))


@pytest.mark.parametrize("content", [b"", b"[1]", b"[" * 100_000, b"\xff\x00\xfe"], ids=len)
def test_a_damaged_config_is_left_to_the_engine(tmp_path, content):
    (tmp_path / "config.json").write_bytes(content)
    assert check(EngineOptions("vllm", str(tmp_path), Drafting("mtp"))) == []


def check(options):
    return BACKENDS[options.engine].check(options)
