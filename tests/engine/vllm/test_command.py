"""What is launched for a setting."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.drafters.methods import SCHEDULE
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.address import ListenAddress
from specview.engine.vllm.command import deploy_command, speculative_config
from specview.engine.vllm.installation import (
    Installation,
    examine,
    find_vllm,
    vllm_python,
)
from specview.engine.vllm.plan import plan_launch
from specview.engine.vllm_arguments import VllmArguments
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import NO_DRAFTER, Drafting

NGRAM = Drafting("ngram", None, 3)


def planned(drafting=NGRAM, *words, **changes):
    options = EngineOptions("vllm", "model", drafting, vllm_args=words, **changes)
    return plan_launch(options, Installation("vllm", "0.35.0"))


def config_of(plan):
    config = VllmArguments.parse(plan.command(ListenAddress("api.sock"))).value(
        "--speculative-config"
    )
    return config and json.loads(config)


def test_an_inspection_differs_from_a_measurement_at_its_largest_k_in_no_argument():
    measured = planned(Drafting("ngram", None, 4), "--scheduler-cls", "Mine", kind="measure")
    inspected = planned(NGRAM, "--scheduler-cls", "Mine", max_k=4)
    assert inspected.command(ListenAddress("s")) == measured.command(ListenAddress("s"))


def test_the_default_max_k_leaves_room_unless_the_config_pins_the_length():
    assert planned().max_k > 3
    pinned = Drafting("ngram", None, 1, {"synthetic_acceptance_rates": [0.9, 0.5]})
    assert planned(pinned).max_k == 2
    assert config_of(planned(pinned, kind="measure"))["synthetic_acceptance_rates"] == [0.9]


@pytest.mark.parametrize(
    ("drafting", "words", "changes"),
    [
        (Drafting("dflash", "./drafter", 3), (), {}),
        (Drafting("dspark", "./drafter", 3), (), {}),
        (NGRAM, (), {"port": 8000}),
        (Drafting("ngram", None, 3, {"synthetic_acceptance_rates": [0.5] * 5}), (), {"port": 8000}),
        (NGRAM, ("--port", "8000"), {}),
        (NGRAM, ("--uds", "api.sock"), {}),
        (NGRAM, ("--monokernel",), {}),
        (NGRAM, ("--kernel-config.monokernel", "true"), {}),
        (NGRAM, ("--kernel-config", '{"monokernel": true}'), {}),
        (NGRAM, ("--additional-config", '{"decode_backend": "latency_specialized"}'), {}),
        (NGRAM, ("--additional-config.decode_backend=latency_specialized",), {}),
    ],
)
def test_where_headroom_does_harm_only_max_k_gives_it(drafting, words, changes):
    assert config_of(planned(drafting, *words, **changes))["num_speculative_tokens"] == 3
    assert config_of(planned(drafting, *words, max_k=5, **changes))["num_speculative_tokens"] == 5


def test_a_monokernel_that_is_switched_off_leaves_the_headroom():
    assert planned(NGRAM, "--kernel-config", '{"monokernel": false}').max_k == 8


def test_the_users_own_schedule_is_left_alone():
    plan = planned(Drafting("ngram", None, 3, {SCHEDULE: [[1, 4, 3], [5, 64, 1]]}))
    assert plan.max_k == 3 and config_of(plan)[SCHEDULE] == [[1, 4, 3], [5, 64, 1]]


def test_a_measured_launch_is_what_would_be_deployed():
    plan = planned(NGRAM, "-tp", "2", kind="measure", max_k=8)
    assert plan.command(ListenAddress("s")) == [
        *shlex.split(deploy_command(plan.options))[-7:],
        "--uds",
        "s",
    ]
    assert "PYTHONPATH" not in plan.environment(Path("f"), {})
    assert config_of(planned(NO_DRAFTER, kind="measure")) is None


def test_the_suffix_cache_is_off_only_when_measuring():
    plan = planned(Drafting("suffix", None, 8), kind="measure")
    assert config_of(plan)["suffix_decoding_max_cached_requests"] == 0
    assert "cached" not in deploy_command(plan.options)


def test_options_follow_a_change_of_method_except_another_methods_own():
    options = {"prompt_lookup_max": 4, "attention_backend": "TRITON_ATTN", "method": "old"}
    assert speculative_config(Drafting("dflash", "d", 7, options)) == {
        "method": "dflash",
        "model": "d",
        "num_speculative_tokens": 7,
        "attention_backend": "TRITON_ATTN",
    }
    assert "prompt_lookup_max" in speculative_config(Drafting("ngram_gpu", None, 2, options))


@pytest.mark.parametrize(
    ("method", "kept"),
    [
        ("dspark", {"draft_temperature_scale", "draft_lm_head_quantization", "dspark_draft_topk"}),
        ("eagle3", {"draft_temperature_scale", "draft_lm_head_quantization"}),
        ("dflash", {"draft_temperature_scale"}),
        ("single_forward", {"draft_lm_head_quantization"}),
        ("ngram", set()),
        ("ngram_gpu", set()),
        ("custom", {"draft_temperature_scale", "draft_lm_head_quantization", "dspark_draft_topk"}),
    ],
)
def test_a_method_gets_only_the_keys_that_vllm_lets_it_take(method, kept):
    options = {
        "draft_temperature_scale": 0,
        "draft_lm_head_quantization": "fp8",
        "dspark_draft_topk": 64,
    }
    assert speculative_config(Drafting(method, None, 3, options)).keys() & options.keys() == kept


def test_the_users_arguments_win():
    plan = planned(NGRAM, "--dtype=half", "--port", "9", dtype="float32", port=8000)
    command = plan.command(ListenAddress.chosen_by(plan.options))
    assert "float32" not in command and "8000" not in command
    assert (
        VllmArguments.parse(command).value("--host"),
        VllmArguments.parse(command).value("--port"),
    ) == (
        "127.0.0.1",
        "9",
    )


def test_workers_are_kept_on_loopback_unless_the_launch_spans_machines():
    assert planned().environment(Path("f"), {})["VLLM_HOST_IP"] == "127.0.0.1"
    for plan in (planned(NGRAM, "--nnodes", "2"), planned(env={"VLLM_HOST_IP": "own"})):
        assert "VLLM_HOST_IP" not in plan.environment(Path("f"), plan.options.env)


def test_the_deploy_command_survives_a_shell_and_has_no_secret(monkeypatch):
    monkeypatch.setenv("VLLM_ROCM_USE_AITER", "1")
    monkeypatch.setenv("VLLM_API_KEY", "in-the-env")
    options = EngineOptions("vllm", "my $(model); x", NGRAM, vllm_args=("--api-key", "pasted"))
    words = shlex.split(deploy_command(options))
    assert "VLLM_ROCM_USE_AITER=1" in words and "my $(model); x" in words
    assert "pasted" not in words and "in-the-env" not in " ".join(words)


def test_arguments_are_read_in_each_of_vllms_spellings():
    user = VllmArguments.parse(
        ["--max_model_len=9", "-tp", "2", "--seed", "-1", "--api-key", "a", "b"]
    )
    assert (user.value("--max-model-len"), user.value("--seed")) == ("9", "-1")
    assert user.above_one("--tensor-parallel-size") and not user.has("--port")
    assert user.without("--api-key", "--max-model-len").words == ("-tp", "2", "--seed", "-1")


@given(st.lists(st.sampled_from(["--a", "--a=1", "-b", "-1", "", "--", "²"]) | st.text()))
def test_removing_one_flag_keeps_every_other_word_in_order(words):
    user = VllmArguments.parse(words)
    assert user.without("--absent").words == tuple(words)
    assert not user.without("--a").has("--a")
    assert user.above_one("-b") in (True, False)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def test_a_fork_without_the_seams_is_known_as_one_whatever_its_version(tmp_path, monkeypatch):
    script(tmp_path / "vllm/__init__.py", "raise SystemExit('must not be imported')")
    script(tmp_path / "vllm-0.35.0.dist-info/METADATA", "Name: vllm\nVersion: 0.35.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    installation = examine(script(tmp_path / "bin/vllm", f"#!{sys.executable}\n"))
    assert installation.version == "0.35.0" and not installation.hook_points["live_k"]


def test_vllm_is_found_on_path_by_its_file_or_by_its_environment(tmp_path, monkeypatch):
    program = script(tmp_path / "bin/vllm", "#!/bin/sh\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert find_vllm(None) == find_vllm(program) == find_vllm(str(tmp_path)) == program
    with pytest.raises(SpecviewError, match="does not exist"):
        find_vllm(str(tmp_path / "absent"))


def test_the_python_is_read_from_the_script_also_behind_a_shell_line(tmp_path):
    python = script(tmp_path / "my env/bin/python3.12", "")
    long_form = f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"
    assert vllm_python(script(tmp_path / "a", long_form)) == python
    assert vllm_python(script(tmp_path / "b", f"#!{sys.executable} -s\n")) == sys.executable
    assert vllm_python(script(tmp_path / "c", "#!/bin/sh\nexec docker run\n")) is None
