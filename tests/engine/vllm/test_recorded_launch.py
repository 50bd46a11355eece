"""A recording is someone else's file, so only harmless tuning is taken from it."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.vllm.recorded_launch import recorded_launch
from specview.sessions.errors import UsageError
from specview.sessions.model.events import LaunchStarted
from specview.sessions.model.session import Launch
from specview.sessions.model.settings import Drafting

NGRAM = Drafting("ngram", None, 4)


def taken(flags="", drafting=NGRAM, model="org/model", **fields):
    command = ("/their/vllm", "serve", model, *shlex.split(flags))
    started = LaunchStarted(0, 1, "attach", model, drafting=drafting, command=command, **fields)
    return recorded_launch(Launch(started))


def test_tuning_is_taken_whole_with_its_flags_written_out():
    launch = taken(
        "-tp 8 --max_model_len=32k --gpu-memory-utilization 0.92 --no-enable-prefix-caching -O3 "
        """-cc '{"custom_ops": ["-rms_norm"]}' --served-model-name a org/b""",
        env={"VLLM_ROCM_USE_AITER": "1", "HSA_OVERRIDE_GFX_VERSION": "11.0.0"},
    )
    assert shlex.join(launch.arguments.words) == (
        "--tensor-parallel-size 8 --max-model-len 32k --gpu-memory-utilization 0.92 "
        "--no-enable-prefix-caching --optimization-level 3 "
        """--compilation-config '{"custom_ops": ["-rms_norm"]}' """
        "--served-model-name a org/b"
    )
    assert launch.variables == {"VLLM_ROCM_USE_AITER": "1", "HSA_OVERRIDE_GFX_VERSION": "11.0.0"}
    assert (launch.model, launch.drafting, list(launch.notes())) == ("org/model", NGRAM, [])


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--trust-remote-code", "--trust-remote-code"),
        ("--trust_rem", "--trust-remote-code"),
        ("--host 0.0.0.0", "--host"),
        ("--worker-cls theirs.Worker", "--worker-cls"),
        ("--config theirs.yaml", "--config"),
        ("--chat-template theirs", "--chat-template"),
        ("--distributed-executor-backend theirs.Executor", "--distributed-executor-backend"),
        ("--tokenizer s3://bucket/tokenizer", "--tokenizer"),
        ("--dtype=--trust-remote-code", "--dtype"),
        ("--attention-backend theirs.Backend", "--attention-backend"),
        ("-cc.backend=theirs", "--compilation-config.backend"),
        ("""--hf-overrides '{"auto_map": {}}'""", "--hf-overrides.auto_map"),
        ("--flag-of-a-fork 1", "--flag-of-a-fork"),
    ],
)
def test_code_addresses_files_and_unknown_flags_are_left_and_named(flags, name):
    launch = taken(f"--max-num-seqs 8 {flags}")
    assert launch.arguments.words == ("--max-num-seqs", "8")
    assert launch.left == [name]
    assert name in next(launch.notes())
    assert not list(launch.notes(given={name}))


def test_of_a_json_flag_only_the_harmless_keys_are_taken():
    launch = taken("""-cc '{"cudagraph_mode": "FULL", "inductor_passes": {"a": "theirs.f"}}'""")
    assert json.loads(launch.arguments.value("--compilation-config")) == {"cudagraph_mode": "FULL"}
    assert launch.left == ["--compilation-config.inductor_passes"]


def test_variables_that_load_code_or_name_a_place_are_left():
    env = {
        "LD_PRELOAD": "theirs",
        "PYTHONPATH": "theirs",
        "HF_ENDPOINT": "theirs",
        "VLLM_PLUGINS": "theirs",
        "VLLM_ALLOW_INSECURE_SERIALIZATION": "1",
        "VLLM_ROCM_AITER_LIB_PATH": "theirs",
        "VLLM_ROCM_USE_AITER": "$(theirs)",
        "HIP_VISIBLE_DEVICES": "0,1",
    }
    launch = taken(env=env)
    assert (launch.variables, launch.left) == ({}, list(env))


def test_a_speculative_config_keeps_only_known_methods_and_keys():
    options = {"prompt_lookup_max": 3, "draft_load_config": {"download_dir": "x"}}
    launch = taken(drafting=Drafting("ngram", None, 4, options))
    assert launch.drafting.options == {"prompt_lookup_max": 3}
    assert launch.left == ["--speculative-config.draft_load_config"]
    assert taken(drafting=Drafting("theirs.Proposer", None, 4)).drafting is None
    assert taken(drafting=Drafting("eagle3", "https://example.com/d", 4)).drafting is None
    assert taken(model="--trust-remote-code").model is None


def test_a_secret_is_asked_for_by_name_but_an_api_key_is_not():
    launch = taken("--api-key '<hidden>' --hf-token '<hidden>'", withheld=("VLLM_API_KEY",))
    with pytest.raises(UsageError, match="had --hf-token, and"):
        launch.require_secrets(given=())
    assert launch.missing_secrets(given={"HF_TOKEN"}) == []


@given(st.lists(st.sampled_from(["--dtype", "-cc.mode", "--tokenizer", "--host"]) | st.text()))
def test_no_command_yields_an_address(words):
    started = LaunchStarted(0, 1, "attach", "m", command=("vllm", "serve", *words))
    arguments = recorded_launch(Launch(started)).arguments
    assert not arguments.has("--host")
    assert "://" not in " ".join(arguments.words)
