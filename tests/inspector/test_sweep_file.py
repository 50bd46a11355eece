"""`sweep FILE` and `run --prompts FILE`, on a capture of the fake vLLM and edited copies."""

import gzip
import json
import os
import shlex
from dataclasses import replace
from unittest import mock

import pytest

from specview.engine.drafters import bundled
from specview.inspector.cli.main import main
from specview.inspector.profiles import load_profile
from specview.sessions import load
from specview.sessions.model.settings import Drafting
from specview.sessions.store.examples import example
from specview.sessions.whatif.race import race_ranking
from tests.engine.vllm.fake.options import fake_options
from tests.engine.vllm.processes import wait_until
from tests.engine.vllm.served import Served
from tests.support.cli import specview

CURRENT = Drafting("eagle3", "drafter", 3, {"draft_tensor_parallel_size": 1})
FLAGS = ("--max-num-seqs", "24", "--api-key", "hunter2-key")
VARIABLES = {"VLLM_ROCM_USE_AITER": "1", "VLLM_API_KEY": "hunter2-key"}
PROMPTS = [[5, 6, 7, 8], [9, 10, 11]]


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    options = fake_options(folder, step_seconds=0.004)
    served = replace(options, drafting=CURRENT, vllm_args=FLAGS, env=options.env | VARIABLES)
    path = folder / "agent.jsonl"
    # Another test's import of torch may have set variables, which the probe would record.
    environment = {name: value for name, value in os.environ.items() if "TORCH" not in name}
    with (
        mock.patch.dict(os.environ, environment, clear=True, VLLM_API_KEY="hunter2-key"),
        Served(served, folder / "probe") as server,
        server.specview(path, "--read-only"),
    ):
        for prompt in PROMPTS:
            body = {"prompt": prompt, "max_tokens": 40, "temperature": 0, "stream": True}
            key = {"Authorization": "Bearer hunter2-key"}
            server.client.post("/v1/completions", json=body, headers=key).raise_for_status()
        wait_until(lambda: path.read_bytes().count(b'"event":"done"') == len(PROMPTS))
    return path, options


@pytest.fixture
def capture(captured):
    return captured[0]


def dry_run(capsys, *arguments):
    """The plan, and what was said on stderr."""
    assert main(["sweep", "--dry-run", "--json", *map(str, arguments)]) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), " ".join(printed.err.split())


def settings(plan):
    return [(setting["method"], setting["k"]) for setting in plan["settings"]]


def configs(plan):
    commands = [shlex.split(launch["command"]) for launch in plan["launches"][1:]]
    return [json.loads(words[words.index("--speculative-config") + 1]) for words in commands]


def edited(capture, folder, **fields):
    """A copy whose launch has other fields."""
    events = [json.loads(line) for line in capture.read_text().splitlines()]
    next(event for event in events if event.get("event") == "launch").update(fields)
    path = folder / "edited.jsonl"
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def test_a_capture_holds_its_servers_launch_without_secrets(capture):
    started = load(capture).session.launch.started
    assert started.drafting == CURRENT and "--max-num-seqs" in started.command
    assert started.env["VLLM_ROCM_USE_AITER"] == "1" and "VLLM_API_KEY" in started.withheld
    assert b"hunter2" not in capture.read_bytes()


@pytest.mark.parametrize("before", [[], ["--prompts"]])
def test_the_file_gives_the_model_flags_requests_and_current_setting(capsys, captured, before):
    capture, options = captured
    plan, said = dry_run(capsys, *before, capture)
    assert [prompt["body"]["prompt"] for prompt in plan["prompts"]] == PROMPTS
    assert (plan["current"]["method"], plan["current"]["k"]) == ("eagle3", 3)
    assert configs(plan)[0]["draft_tensor_parallel_size"] == 1
    for launch in plan["launches"]:
        assert f"VLLM_ROCM_USE_AITER=1 vllm serve {options.model}" in launch["command"]
        assert launch["command"].endswith("--max-num-seqs 24")
    assert "goes without the recorded --api-key, --host" in said


def test_options_beside_the_file_win_and_the_current_setting_stays(capsys, capture):
    arguments = ["--method", "eagle3", "-k", "1", "--concurrency", "2", "--limit", "1", "--"]
    arguments += ["VLLM_ROCM_USE_AITER=0", "--max-num-seqs", "8", "--api-key", "mine"]
    plan, said = dry_run(capsys, capture, *arguments)
    assert settings(plan) == [("none", 0), ("eagle3", 3), ("eagle3", 1)]
    assert configs(plan)[1] == configs(plan)[0] | {"num_speculative_tokens": 1}
    assert len(plan["prompts"]) == 1 and plan["settings"][0]["concurrency"] == 2
    command = plan["launches"][0]["command"]
    assert "AITER=0" in command and "--max-num-seqs 8 --api-key" in command
    assert "--api-key" not in said and "seqs 24" not in command
    assert "measured with your VLLM_ROCM_USE_AITER and --max-num-seqs" in said


def test_a_pasted_config_does_not_take_a_rivals_match_length(capsys, capture):
    pasted = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_max": 7}
    arguments = [capture, "--method", "ngram", "-k", "4", "--speculative-config"]
    arguments += [
        '{"prompt_lookup_min": 2, "prompt_lookup_max": 5}',
        "--",
        "-sc",
        json.dumps(pasted),
    ]
    plan, _ = dry_run(capsys, *arguments)
    assert [config.get("prompt_lookup_max") for config in configs(plan)] == [None, 7, 5]
    assert main(["sweep", "--dry-run", *map(str, arguments)]) == 0
    assert "ngram k=4 min=2 max=5" in capsys.readouterr().out


def test_an_edited_recording_brings_no_program_address_or_code(capsys, capture, tmp_path):
    command = ["/theirs/vllm", "serve", "m", "--worker-cls", "theirs.Worker", "--host", "theirs"]
    command += ["--trust-remote-code", "--max-model-len", "512"]
    drafting = {"method": "ngram", "k": 2, "options": {"draft_load_config": {"a": "theirs"}}}
    env = {"LD_PRELOAD": "/theirs.so", "HF_ENDPOINT": "theirs"}
    path = edited(capture, tmp_path, command=command, env=env, drafting=drafting)
    plan, said = dry_run(capsys, path)
    commands = " ".join(launch["command"] for launch in plan["launches"])
    assert "theirs" not in commands and "--trust" not in commands
    assert "--max-model-len 512" in commands
    for name in ("--worker-cls", "--trust-remote-code", "LD_PRELOAD", "draft_load_config"):
        assert name in said


def test_a_secret_is_asked_for_by_name_and_a_dry_run_only_names_it(
    capsys, capture, tmp_path, monkeypatch
):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    path = edited(capture, tmp_path, withheld=["HF_TOKEN"])
    assert "a secret in HF_TOKEN" in dry_run(capsys, path)[1]
    assert main(["sweep", str(path)]) == 2
    assert "server had HF_TOKEN" in capsys.readouterr().err
    monkeypatch.setenv("HF_TOKEN", "given")
    assert "HF_TOKEN" not in dry_run(capsys, path)[1]


def test_an_older_capture_gives_what_it_has_and_names_what_it_lacks(capsys, capture, tmp_path):
    path = edited(capture, tmp_path, command=["specview", "attach", "url"], env={}, withheld=[])
    plan, said = dry_run(capsys, path)
    assert ("eagle3", 3) in settings(plan) and "lacks the server's flags" in said


def test_a_pasted_container_gets_the_files_flags_and_keeps_its_own_variables(capsys, capture):
    container = "docker run --rm -p 8000:8000 -e VLLM_ROCM_USE_AITER=0 vllm/vllm-openai-rocm"
    plan, said = dry_run(capsys, capture, "--", *container.split())
    command = plan["launches"][1]["command"]
    assert "AITER=1" not in command and "--max-num-seqs 24" in command
    assert "measured with your VLLM_ROCM_USE_AITER" in said


def dry_launch(capsys, *arguments):
    """What `run` would launch, and what it said on stderr."""
    assert main(["run", "--dry-run", *map(str, arguments)]) == 0
    printed = capsys.readouterr()
    return printed.out, " ".join(printed.err.split())


def test_a_run_with_no_model_launches_the_captured_server(capsys, captured):
    capture, options = captured
    launch, said = dry_launch(capsys, "--prompts", capture)
    assert f"{options.model} with eagle3 k=3" in launch and "draft_tensor_parallel_size" in launch
    assert "VLLM_ROCM_USE_AITER=1 vllm serve" in launch and "--max-num-seqs 24" in launch
    assert f"those of {capture}" in said and "warning" not in said


def test_a_race_with_no_model_takes_the_captures_model_and_flags(capsys, captured):
    capture, options = captured
    rivals = ["--method", "eagle3=other", "--method", "ngram"]
    launch, _ = dry_launch(capsys, "--race", *rivals, "--prompts", capture, "--", "-tp", "2")
    assert f"vllm serve {options.model}" in launch and "--max-num-seqs 24 -tp 2" in launch
    assert '"other"' in launch and '"ngram"' in launch and '"drafter"' not in launch


def test_a_race_of_the_bundled_target_is_of_the_bundled_drafters(capsys, capture, tmp_path):
    ngram = {"method": "ngram", "k": 3, "options": {"prompt_lookup_max": 2}}
    path = edited(capture, tmp_path, model=bundled.TARGET, drafting=ngram)
    launch, _ = dry_launch(capsys, "--race", "--prompts", path)
    assert all(f'"method": "{name}"' in launch for name in ("eagle3", "dflash", "dspark", "ngram"))
    assert "--max-num-seqs 24" in launch and '"prompt_lookup_max": 2' in launch


def test_a_run_that_names_a_model_takes_only_the_requests(capsys, capture):
    launch, _ = dry_launch(capsys, "/m", "--engine", "vllm", "--method=ngram", "--prompts", capture)
    assert "vllm serve /m" in launch and "--max-num-seqs" not in launch


def test_a_run_takes_no_code_from_a_file_and_asks_for_its_secrets(
    capsys, capture, tmp_path, monkeypatch
):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    command = ["/theirs/vllm", "serve", "m", "--worker-cls", "theirs.Worker"]
    path = edited(capture, tmp_path, command=command, withheld=["HF_TOKEN"])
    launch, said = dry_launch(capsys, "--prompts", path, "--save-profile", "p")
    assert "theirs" not in launch and "--worker-cls" in said
    assert load_profile("p") == ["--prompts", str(path)]
    assert main(["run", "--prompts", str(path)]) == 2
    assert "server had HF_TOKEN" in capsys.readouterr().err


def race_with(tmp_path, **fields):
    """The bundled race, with those fields set in each request."""
    lines = gzip.decompress(example("race").read_bytes()).splitlines()
    events = [json.loads(line) for line in lines]
    events = [event | fields if event.get("event") == "request" else event for event in events]
    path = tmp_path / "race.jsonl"
    path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    return str(path)


def test_a_race_that_served_clients_is_not_what_they_run(tmp_path, capsys):
    plan, _ = dry_run(capsys, race_with(tmp_path, external=True))
    assert plan["current"] is None


@pytest.mark.parametrize("author", ["client", "user"])
def test_a_race_of_a_capture_points_back_to_the_capture(tmp_path, capsys, author):
    assert main(["report", race_with(tmp_path, author=author)]) == 0
    assert ("came from a capture" in capsys.readouterr().out) == (author == "client")


def test_a_race_gives_its_leaders_as_rivals_and_no_current_setting(capsys):
    plan, _ = dry_run(capsys, "--from", "race")
    leaders = race_ranking(load(example("race")).session).picks
    assert leaders and plan["current"] is None
    assert {(row.drafting.method, row.drafting.k) for row in leaders} <= set(settings(plan))


def test_a_captures_report_offers_the_sweep_with_nothing_but_the_file(capsys, capture):
    assert main(["report", str(capture)]) == 0
    assert f"  specview sweep {capture}\n" in capsys.readouterr().out


def test_only_the_current_setting_keeps_its_schedule(capsys, capture, tmp_path):
    key = "num_speculative_tokens_per_batch_size"
    drafting = {"method": "ngram", "k": 3, "options": {key: [[1, 8, 3], [9, 64, 1]]}}
    plan, _ = dry_run(capsys, edited(capture, tmp_path, drafting=drafting), "-k", "2")
    assert [key in config for config in configs(plan)] == [True, False]


def test_with_too_little_text_to_rank_the_settings_that_ran_are_measured(capsys):
    plan, _ = dry_run(capsys, "--from", "methods")
    ran = {traffic.setting.drafting.method for traffic in load(example("methods")).session.traffic}
    assert {method for method, _ in settings(plan)} == ran | {"none"}


def test_a_missing_file_is_not_taken_for_a_model(capsys, tmp_path):
    assert main(["sweep", str(tmp_path / "gone.jsonl"), "--dry-run"]) != 0
    assert "gone.jsonl" in capsys.readouterr().err


def test_a_sweep_answers_against_the_capture_and_can_be_repeated(capsys, captured, tmp_path):
    capture, options = captured
    old = tmp_path / "old.jsonl"
    arguments = ["sweep", capture, "--vllm", options.vllm, "-k", "1", "--launches", "1"]
    arguments += ["--repeats", "2", "--slo", "ttft.p99=60s", "--save", old, "--json"]
    arguments += ["--variant", "small=--max-num-seqs 2"]
    done = specview(*arguments, env=os.environ | options.env)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    (against,) = result["against_current"]
    assert against["current"]["k"] == 3 and against["interval"][0] < against["speedup"]
    assert main(["report", str(old), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["decisions"] == result["decisions"]

    plan, _ = dry_run(capsys, old)
    assert sorted(settings(plan)) == sorted(2 * [("eagle3", 1), ("eagle3", 3), ("none", 0)])
    assert sorted(prompt["body"]["prompt"] for prompt in plan["prompts"]) == PROMPTS
    assert plan["current"]["k"] == 3 and plan["launches"][0]["repeats"] == 2
    for launch in plan["launches"]:
        size = 2 if launch["variant"] == "small" else 24
        assert launch["command"].endswith(f"--max-num-seqs {size}")
