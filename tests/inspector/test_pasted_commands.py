"""Commands as people bring them. command_cases/ holds checkpoints' configs and the right plans."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants

from specview.engine.backends import VLLM
from specview.engine.preflight.inference import launch_k
from specview.engine.vllm.reading import changed
from specview.inspector.cli.commands.run import run_plan_from
from specview.inspector.cli.main import main, parse
from specview.sessions.model.events import LaunchStarted
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.support.made_up import made_up_run, record

CASES = Path(__file__).with_name("command_cases")
NGRAM = """'{"method": "ngram", "num_speculative_tokens": 3}'"""


@pytest.fixture(autouse=True)
def among_the_cases(monkeypatch):
    monkeypatch.chdir(CASES)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def options_of(line):
    return run_plan_from(parse(["run", *shlex.split(line)]))[0].options


@pytest.mark.parametrize(
    "case", json.loads((CASES / "expected.json").read_text()), ids=lambda case: case["right"][:40]
)
def test_each_case_gets_its_plan(capsys, case):
    assert main([case["run"][0], "--json", *case["run"][1:]]) == 0
    printed = capsys.readouterr()
    launches = json.loads(printed.out)["launches"]
    planned = [[launch["method"], launch["k"]] for launch in launches]
    assert planned == case.get("launches", planned)
    assert {k for _, k in planned} <= set(case.get("ks_within", range(99)))
    assert re.search(case.get("baseline", ""), launches[0]["command"])
    assert "spec" not in launches[0]["command"]
    for pattern in case.get("says", ()):
        assert re.search(pattern, printed.out + printed.err)
    for pattern in case["never_says"]:
        assert not re.search(pattern, printed.out + printed.err)


@pytest.mark.parametrize(
    "line",
    [
        f"-- vllm serve org/m -tp 2 -sc {NGRAM}",
        f"-- serve -tp 2 org/m --speculative_config={NGRAM}",
        "-- org/m -tp 2 --spec-me ngram --spec-t 3",
        "org/m -- vllm serve org/m -tp 2 -sc.model ngram -sc.num-speculative-tokens=3",
        f"-- python3 -m vllm.entrypoints.openai.api_server --model=org/m -tp 2 -sc {NGRAM}",
        f"-- python -u -m vllm.entrypoints.cli.main serve org/m -tp 2 -sc {NGRAM}",
        f"-- {shlex.quote(f'vllm serve org/m -tp 2 -sc {NGRAM}')}",
    ],
)
def test_every_spelling_gives_the_same_launch(line):
    options = options_of(line)
    assert (options.engine, options.model, options.vllm_args) == ("vllm", "org/m", ("-tp", "2"))
    assert options.drafting == Drafting("ngram", None, 3)


def test_the_variables_and_the_program_of_a_pasted_command_are_used_and_saved(capsys):
    line = "-- R4D_ATTN=1 HF_TOKEN=hunter22 /opt/v/bin/vllm serve org/m --spec-method ngram"
    options = options_of(f"--save-profile p {line}")
    assert options.vllm == "/opt/v/bin/vllm"
    assert options.env == {"R4D_ATTN": "1", "HF_TOKEN": "hunter22"}
    assert "HF_TOKEN" in capsys.readouterr().err
    again = options_of("--profile p org/other")
    assert (again.model, again.vllm, again.env) == ("org/other", options.vllm, {"R4D_ATTN": "1"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_fills_in_what_the_command_line_leaves_open(tmp_path, capsys, encoding):
    lines = ["model: org/m", "max_model_len: 9", "dtype: half", "seed: 1", "enforce-eager: true"]
    lines += ["async-scheduling: false", "speculative-config:", "  method: deepseek_mtp"]
    (path := tmp_path / "serve.yaml").write_bytes("\r\n".join(lines).encode(encoding))
    options = options_of(f"--dtype float32 -k 2 -- --config {path} --seed 2")
    assert (options.model, options.drafting) == ("org/m", Drafting("mtp", None, 2))
    assert options.vllm_args == ("--max_model_len", "9", "--enforce-eager", "--seed", "2")
    assert "async-scheduling" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("api-key: hunter22: x", "line 1"),
        ("- a", "no keys"),
        ("services: {vllm: {}}", "compose"),
        ("enforce-eager: yes please", "does not take"),
        ("a: " + "[" * 5000, "nested"),
        ("a: &a [*a]", "Circular"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            "MB",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_config_file_is_refused_with_its_cause(tmp_path, capsys, content, cause):
    (path := tmp_path / "serve.yaml").write_text(content)
    assert main(["run", "--dry-run", "org/m", "--", "--config", str(path)]) == 2
    error = capsys.readouterr().err
    assert cause in error and "hunter22" not in error


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("org/m --max-model-len 9", "--max-model-len is vLLM's"),
        ("org/m --hf-tok hunter22", "go after --"),
        ("org/m --concurency 2", "Did you mean --concurrency"),
        ("vllm serve org/m", "goes after --"),
        ("org/a -- vllm serve org/b", "Two models"),
        ("-- vllm serve -tp 2", "names no model"),
        ("-- --config gone.yaml", "no file gone.yaml"),
        ("-- docker exec box vllm serve org/m", "--launcher"),
        ("-- poetry run vllm serve org/m", "`poetry run`"),
        ("-- python -m sglang.launch_server --model-path org/m", "vLLM's own command"),
        ("-- bash start.sh", "--vllm PATH"),
        ("-- vllm bench serve --model org/m", "`vllm bench serve`"),
        ("-- 'vllm serve org/m --api-key hunter22$KEY'", "only a shell"),
        ("""-- 'vllm serve "$MODEL"'""", "only a shell"),
        ("-- 'vllm serve org/m > log'", "only a shell"),
        ("-- vllm serve org/m ' --seed' 1", "no space after it"),
        ("-- vllm serve org/m \N{EM DASH}enforce-eager", "two hyphens"),
        ("org/m -- -sc {method: ngram, k: 3}", "not a JSON object"),
        (f"org/m -- -sc {NGRAM} --spec-tokens 2", "exclude each other"),
    ],
)
def test_a_command_that_cannot_be_taken_says_how_to_write_it(capsys, line, words):
    assert main(["run", *shlex.split(line)]) == 2
    error = capsys.readouterr().err
    assert words in error and "hunter22" not in error


@pytest.mark.parametrize(
    "line",
    [f"--speculative-config {{}} --speculative-config {NGRAM}", f"-- -sc.x 1 -sc {{}} -sc {NGRAM}"],
)
def test_the_last_of_two_configs_counts_and_says_so(capsys, line):
    assert options_of(f"org/m --engine vllm {line}").drafting.k == 3
    assert "more than once" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "k", "launched"),
    [
        (f"org/m -- -sc {NGRAM}", 3, 3),
        (f"org/m --speculative-config {NGRAM}", 3, 3),
        ("org/m -- --config serve-string.yaml", 1, 1),
        ("./three-layer-mtp -- --spec-method mtp", 3, 3),
        ("./speculator-eagle3", 3, 3),
        ("org/m --method ngram -k 3", 3, 8),
        ("org/m --method ngram -k 3 -- -sc.prompt_lookup_max 4", 3, 8),
    ],
)
def test_only_a_k_of_ours_gets_room(line, k, launched):
    options = options_of(f"--engine vllm {line}")
    assert (options.drafting.k, launch_k(options)) == (k, launched)


def test_a_dry_run_of_run_shows_the_launch_and_the_refusal(capsys):
    line = "run --dry-run --max-k 4 -- vllm serve ./plain-qwen3 --spec-method mtp --spec-tokens 2"
    assert main(line.split()) == 0
    printed = capsys.readouterr()
    assert '"num_speculative_tokens": 4' in printed.out and "mtp k=2" in printed.out
    assert "would refuse: ./plain-qwen3 has no MTP head" in printed.err


def test_the_flags_of_an_old_guide_are_named(capsys):
    assert main(shlex.split("run --dry-run -- vllm serve org/m --speculative_model org/d")) == 0
    assert "no longer takes --speculative-model" in capsys.readouterr().err


def test_a_config_that_names_no_method_leaves_it_to_vllm():
    options = options_of("""-- vllm serve org/m -sc '{"model": "/in/container"}' --spec-t 3""")
    assert '"method"' not in VLLM.deploy_command(options)
    assert '"method": "eagle3"' in VLLM.deploy_command(changed(options, {}, ["--spec-me=eagle3"]))


def test_a_max_k_below_the_configs_k_is_named(capsys):
    assert options_of(f"--max-k 2 -- vllm serve org/m -sc {NGRAM}").drafting.k == 3
    assert "k of 3 is above --max-k 2" in capsys.readouterr().err


@pytest.mark.parametrize("words", ["report", "report --json", "export --format jsonl --redact"])
def test_what_an_older_recording_failed_to_hide_is_hidden_when_it_is_read(tmp_path, capsys, words):
    url, loader = "https://host/m?X-Amz-Signature=hush", {"s3_access_key_id": "hush"}
    _, *events = made_up_run()
    command = ("vllm", "serve", url, "--api-k", "hush", "-O3", json.dumps(loader))
    launch = LaunchStarted(0, 1, "vllm", url, command=command, drafting=Drafting(options=loader))
    assert main([*words.split(), str(record(tmp_path / "old.jsonl", [launch, *events]))]) == 0
    printed = capsys.readouterr().out
    assert "https://host/m" in printed and "hush" not in printed


def test_a_checkpoint_cannot_pass_a_flag_off_as_its_target(tmp_path, capsys):
    config = (CASES / "speculator-eagle3/config.json").read_text()
    (tmp_path / "config.json").write_text(config.replace("Qwen/Qwen3-8B", "--trust-remote-code"))
    assert main(["run", "--dry-run", "--engine", "vllm", str(tmp_path)]) == 1
    assert "not a hub id" in capsys.readouterr().err


def test_a_drafter_in_a_subfolder_is_checked_and_does_not_follow_a_change_of_method():
    options = options_of("./with-subfolder --engine vllm --method eagle3 -k 3")
    assert VLLM.check(options) == [] and '"subfolder"' in VLLM.deploy_command(options)
    assert '"subfolder"' not in VLLM.deploy_command(changed(options, {}, ["--spec-method", "mtp"]))
    [problem] = VLLM.check(changed(options, {}, ["-sc.subfolder", "other"]))
    assert problem.certain and "subfolder other" in problem.message


def test_a_variant_changes_flags_and_keys_and_leaves_a_baseline_without_a_drafter():
    options = options_of(f"-- A=1 vllm serve org/m -tp 2 --seed 1 -sc {NGRAM}")
    words = ["--tensor-parallel-size=4", "-sc.attention_backend", "TRITON_ATTN"]
    variant = changed(options, {"B": "2"}, words)
    assert variant.vllm_args == ("--seed", "1", words[0]) and variant.env == {"A": "1", "B": "2"}
    assert variant.drafting == Drafting("ngram", None, 3, {"attention_backend": "TRITON_ATTN"})
    baseline = changed(options_of("org/m --engine vllm --method none"), {}, words)
    assert baseline.drafting == NO_DRAFTER and not baseline.arguments.has("--speculative-config")


def test_a_printed_command_takes_each_secret_from_a_variable_and_stops_without_it():
    loader = '{"s3_access_key_id": "hush-4", "it\'s": 1}'
    secret = ["--api-k", "hush-1", "hush-2", "-O3", "--hf-tok=hush-3", "-tp=2"]
    words = [
        "https://host/m?X-Amz-Signature=hush-5",
        *secret,
        "--model-loader-extra-config",
        loader,
    ]
    command = VLLM.deploy_command(options_of(f"--method none -- {shlex.join(words)}"))
    assert "hush" not in command
    names = ("VLLM_API_KEY", "VLLM_API_KEY_2", "HF_TOKEN", "S3_ACCESS_KEY_ID")
    env = {name: f"hush-{number}" for number, name in enumerate(names, 1)}
    script = ["/bin/sh", "-c", f'vllm() {{ printf "%s\\n" "$@"; }}; {command}']
    unset = subprocess.run(script, env=env, capture_output=True, text=True)
    assert unset.returncode and not unset.stdout
    printed = subprocess.check_output(script, env=env | {"MODEL_QUERY": "X-Amz-Signature=hush-5"})
    assert printed.decode().splitlines() == ["serve", *words]


@pytest.mark.parametrize(
    ("config", "flags", "reason"),
    [
        ({"model_type": "qwen3"}, "", ""),
        ({"model_type": "qwen3"}, "--monokernel", "monokernel"),
        ({"model_type": "nemotron_h"}, "", "Mamba2"),
        ({"model_type": "fork", "text_config": {"conv_L_cache": 3}}, "", "Mamba2"),
        (None, "", "could not be read"),
    ],
)
def test_no_schedule_is_recommended_where_it_could_crash(tmp_path, config, flags, reason):
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = VLLM.against_schedule(options_of(f"{tmp_path} -- -sc {NGRAM} {flags}"))
    assert reason in found and bool(found) == bool(reason)


@pytest.mark.parametrize(("engine", "warned"), [([], True), (["--engine", "torch"], False)])
def test_a_model_does_not_fall_to_the_built_in_engine_unnoticed(
    engine, warned, monkeypatch, tmp_path, capsys
):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["run", "org/model", "--method", "ngram", "-k", "3", "--dry-run", *engine]) == 0
    assert ("No vLLM is on PATH" in capsys.readouterr().err) == warned
