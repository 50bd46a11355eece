import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from specview.inspector.cli.main import main
from specview.sessions.inputs import load_file
from tests.engine.vllm.fake.options import fake_options
from tests.rig import RIG_ENV, SMALL, rig_options
from tests.support.cli import SPECVIEW, specview

COLOURS = "red green blue pink gold red green blue pink gold red green blue pink gold red"


@pytest.fixture
def model(tmp_path):
    """A folder, so that nothing asks the hub."""
    (tmp_path / "model").mkdir(exist_ok=True)
    return str(tmp_path / "model")


def dry_run(capsys, *arguments):
    assert main(["sweep", "--dry-run", "--json", *map(str, arguments)]) == 0
    return json.loads(capsys.readouterr().out)


def settings(entries):
    return [(one["method"], one["k"], one["concurrency"]) for one in entries]


def test_a_dry_run_lists_prompts_and_launches_and_loads_no_engine(tmp_path):
    (tmp_path / "p.csv").write_text("ask,category\nOne,a\nTwo,b\n")
    arguments = ["sweep", "some/model", "--method", "eagle3=some/drafter", "-k", "0,1,3"]
    arguments += ["--concurrency", "1,2", "--prompts", "p.csv", "--prompt-field", "ask"]
    arguments += ["--system", "Be brief.", "--dry-run", "--json", "--", "--api-key", "hunter22"]
    script = (
        "import sys; from specview.inspector.cli.main import main; main(sys.argv[1:]);"
        "assert not {'torch', 'vllm', 'textual'} & set(sys.modules)"
    )
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PATH": ""}
    out = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=tmp_path, env=env)
    plan = json.loads(out)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "One"}]
    assert plan["prompts"][0] == {"messages": messages, "category": "a", "body": {}}
    ks = [("none", 0), ("eagle3", 1), ("eagle3", 3)]
    assert [(launch["method"], launch["k"]) for launch in plan["launches"]] == ks
    assert settings(plan["settings"]) == [(*rival, at) for rival in ks for at in (1, 2)]
    assert b"hunter22" not in out and not os.path.exists(os.environ["SPECVIEW_DATA_DIR"])


@pytest.mark.parametrize(
    ("arguments", "ks"),
    [
        (["--method", "ngram"], [0, 1, 3, 4, 5, 7]),
        (["--method", "ngram", "--max-k", "3"], [0, 1, 3]),
        (["--method", "ngram", "--method", "none", "-k", "1-6", "--fast"], [0, 1, 6]),
        (["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 6}'], [0, 6]),
        (["--method", "ngram", "-k", "2", "--launches", "2"], [0, 2, 0, 2]),
    ],
)
def test_the_launches_follow_the_options(capsys, model, arguments, ks):
    assert [one["k"] for one in dry_run(capsys, model, *arguments)["launches"]] == ks


def test_a_dry_run_states_the_budget_for_a_close_decision(capsys, model):
    arguments = [model, "--method", "ngram", "-k", "1,3"]
    assert dry_run(capsys, *arguments)["most_relaunches"] == 12
    assert dry_run(capsys, *arguments, "--launches", "1")["most_relaunches"] == 0
    assert main(["sweep", *arguments, "--dry-run"]) == 0
    assert "If a decision is close, up to 12 more launches follow" in capsys.readouterr().out


def test_a_limit_takes_from_every_category(capsys, model):
    prompts = dry_run(capsys, model, "--method", "ngram", "--limit", "6")["prompts"]
    assert len({prompt["category"] for prompt in prompts}) == len(prompts) == 6


def test_a_listed_prompt_stays_text(capsys, model):
    assert main(["sweep", model, "--dry-run", "--prompt", "[bold]a\x1b[2J"]) == 0
    assert "[bold]a␛[2J" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--method", "none"], "nothing to compare"),
        (["-k", "1-200", "--launches", "5"], "the limit is 1,000"),
        (["-k", "1-200", "--concurrency", "1-10"], "the limit is 2,000"),
        (["--repeats", "0"], "out of range"),
        (["--resume", "a", "--save", "b"], "its own file"),
    ],
)
def test_wrong_usage_is_refused_with_its_cause(capsys, model, arguments, cause):
    assert main(["sweep", model, "--dry-run", *arguments]) == 2
    assert cause in capsys.readouterr().err


def on_the_fake(folder, *more):
    options = fake_options(folder, step_seconds=0.006)
    arguments = ["sweep", options.model, "--vllm", options.vllm, "--method", "eagle3=drafter"]
    arguments += ["-k", "3", "--prompt", "Hello", "--max-tokens", "80", *more]
    return arguments, os.environ | options.env


def test_a_file_that_is_no_sweep_is_never_touched(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Mine.")
    arguments, env = on_the_fake(tmp_path, "--save", notes)
    done = specview(*arguments, env=env)
    assert (done.returncode, notes.read_text()) == (1, "Mine.") and "exists" in done.stderr


def test_only_resume_resumes_and_only_on_the_same_engine(tmp_path):
    saved = tmp_path / "sweep.jsonl"
    quick = ("--save", saved, "--repeats", "2", "--launches", "1", "--max-tokens", "12")
    arguments, env = on_the_fake(tmp_path, *quick)
    assert specview(*arguments, "--resume", env=env).returncode == 0  # with no file yet, it starts
    recorded = saved.read_bytes()

    def refusal(*more, **variables):
        done = specview(*arguments, *more, env=env | variables)
        assert (done.returncode, done.stdout, saved.read_bytes()) == (1, "", recorded)
        return " ".join(done.stderr.split())

    assert "add --resume" in refusal()
    assert "VLLM_X was not set and is now 1" in refusal("--resume", VLLM_X="1")
    (other := tmp_path / "other").mkdir()
    arguments[3], program = fake_options(other).vllm, arguments[3]
    assert f"the program was {program} and is now {other}/vllm" in refusal("--resume")
    arguments[3] = fake_options(tmp_path, version="0.36.0").vllm
    assert "vllm was 0.35.0 and is now 0.36.0" in refusal("--resume")
    fake_options(tmp_path)
    done = specview(*arguments, "--resume", env=env)
    assert done.returncode == 0 and "Nothing is left to measure" in done.stderr


def test_a_new_version_behind_a_launcher_is_refused_once_it_has_started(tmp_path):
    options, saved = fake_options(tmp_path), tmp_path / "sweep.jsonl"
    arguments = ["sweep", options.model, "--launcher", f"PATH={tmp_path}:$PATH", "--method=ngram"]
    arguments += ["--prompt=Go", "--max-tokens=12", "--repeats=1", "--launches=1", "--resume"]
    arguments += ["--save", saved]
    env = os.environ | options.env
    for ks in ("1", "1,2"):
        done = specview(*arguments, "-k", ks, env=env)
        assert done.returncode == 0, done.stderr
    saved.write_text(saved.read_text().replace('"vllm":"0.35.0"', '"vllm":"0.34.0"'))
    done = specview(*arguments, "-k", "1,2,3", env=env)
    assert done.returncode == 1 and "vllm was 0.34.0 and is now 0.35.0" in done.stderr


def test_an_interrupted_sweep_resumes_past_a_failed_setting_to_a_command(tmp_path):
    arguments, env = on_the_fake(tmp_path, "--method", "dflash=broken", "--launches", "1")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SPECVIEW, *arguments], env=env, text=True, **pipes) as first:
        assert any("launch 2 of 3" in line for line in first.stderr)
        first.send_signal(signal.SIGTERM)
        assert "--resume" in first.communicate()[1] and first.returncode == 130
    done = specview(*arguments, "--resume", env=env)
    assert done.returncode == 0 and "· baseline" not in done.stderr, done.stderr
    for part in ("% at position", "dflash k=3 failed", "To deploy it"):
        assert part in done.stdout
    [command] = [line for line in done.stdout.splitlines() if "vllm serve " in line]
    assert arguments[1] in shlex.split(command)


def sweep_for_real(tmp_path, *arguments, vllm_args=(), env=None):
    (prompts := tmp_path / "prompts.csv").write_text(
        f'prompt,category\n"{COLOURS}",copying\nOnce upon a time,prose\n'
    )
    saved = tmp_path / "sweep.jsonl"
    shared = ["--method", "ngram", "--dtype", "float32", "--prompts", prompts, "--repeats", "2"]
    shared += ["--launches", "1", "--raw", "--check-output", "--json", "--save", saved]
    done = specview("sweep", SMALL, *shared, *arguments, "--", *vllm_args, env=env)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    baseline, *drafted = result["settings"]
    for row in drafted:
        low, high = row["interval"]
        assert low <= row["speedup"] <= high and row["mean_accepted_length"] > 1
        assert row["speedup"] == row["tokens_per_second"] / baseline["tokens_per_second"]
        audit = row["output_check"]["audit"]
        assert audit["tokens"] > 0 and audit["reason"].startswith("No fault shows")
        assert row["output_check"] == {"checked": 2, "differences": [], "audit": audit}
        assert list(row["categories"]) == ["copying", "prose"]
        assert 0 < row["latency"]["ttft"]["p50"] < row["latency"]["end_to_end"]["p50"]
    assert f"vllm serve {SMALL}" in result["winners"][0]["command"]

    resumed = specview("sweep", SMALL, *shared, *arguments, "--resume", "--", *vllm_args, env=env)
    assert resumed.returncode == 0 and json.loads(resumed.stdout) == result, resumed.stderr

    report = json.loads(specview("report", saved, "--json").stdout)
    assert [one["speedup"] for one in report["speedups"]] == [row["speedup"] for row in drafted]
    session = load_file(saved).session
    assert all(one.started.kind == "measure" and one.ended for one in session.launches.values())
    return result, session


@pytest.mark.engine
def test_a_real_sweep_on_the_built_in_engine(tmp_path):
    arguments = ("--engine", "torch", "-k", "1,4", "--max-tokens", "16", "--context", "100")
    result, session = sweep_for_real(tmp_path, *arguments)
    assert all(95 <= len(one.prompt_ids) <= 100 for one in session.requests.values())
    assert settings(result["settings"]) == [("none", 0, 1), ("ngram", 1, 1), ("ngram", 4, 1)]
    advice = json.loads(specview("advise", result["recording"], "--json").stdout)
    assert [one["measured"] for one in advice["by_k"]] == [True, False, False, True]


@pytest.mark.rig
def test_a_real_sweep_on_vllm(tmp_path):
    rig = rig_options("ngram")
    arguments = ("--vllm", rig.vllm, "-k", "3", "--max-tokens", "8", "--context", "150")
    result, session = sweep_for_real(
        tmp_path, *arguments, vllm_args=rig.vllm_args, env=os.environ | RIG_ENV
    )
    assert all(one["kv_cache_tokens"] > 1024 for one in result["settings"])
    assert all(145 <= len(one.prompt_ids) <= 150 for one in session.requests.values())
    plain, drafted = (" ".join(one.started.command) for one in session.launches.values())
    assert "--speculative-config" not in plain and "--speculative-config" in drafted
    for ours in ("--worker-extension-cls", "--scheduler-cls", "per_batch_size"):
        assert ours not in plain + drafted
