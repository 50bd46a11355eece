"""`specview run` as a user meets it. The engine is the fake vLLM: these are about faults."""

import json
import os
import resource
import signal
import subprocess

import pytest

from specview.inspector.cli.main import main
from specview.sessions import load
from specview.sessions.model.session import Session
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import saved_recordings
from tests.engine.vllm.fake.options import fake_options
from tests.engine.vllm.processes import marked, wait_until
from tests.support.cli import SPECVIEW, specview
from tests.support.terminal import Terminal

ENDLESS = ("--prompt", "go", "--max-tokens", "900")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The start of a command line that launches the fake."""
    options = fake_options(tmp_path, step_seconds=0.02)
    for name, value in options.env.items():
        monkeypatch.setenv(name, value)
    yield ["run", options.model, "--vllm", options.vllm, "--method", "ngram", "-k", "3"]
    wait_until(lambda: not marked(str(tmp_path)))


def recorded():
    with RecordingReader(saved_recordings()[0]) as reader:
        session = Session(reader.events())
    assert not reader.warnings
    return session


def test_headless_prints_the_stream_and_summary_and_follows_at(run):
    changes = ["--at", "10:k=1", "--at", "30:method=eagle3,drafter=d,k=2"]
    done = specview(*run, "--prompt", "go", "--max-tokens", 60, "--headless", *changes)
    assert done.returncode == 0, done.stderr
    assert "◆ ngram k=1 ◆" in done.stdout and "[-" in done.stdout and "\x1b" not in done.stdout
    report = json.loads(specview("report", saved_recordings()[0], "--json").stdout)
    settings = [(segment["method"], segment["k"]) for segment in report["segments"]]
    assert settings == [("ngram", 3), ("ngram", 1), ("eagle3", 2)]
    assert (report["launches"], len(report["requests"][0]["token_ids"])) == (2, 60)
    replayed = specview("replay", saved_recordings()[0]).stdout
    # Only the live run repeats its program in the next command: a file is not trusted with that.
    assert replayed == done.stdout.replace(f" --vllm {run[run.index('--vllm') + 1]}", "")
    assert "--vllm" in done.stdout


def test_a_pasted_config_and_a_profile_reach_vllm_and_secrets_are_not_recorded(run):
    pasted = '{"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_max": 7}'
    theirs = ["--", "--speculative-config", pasted, "--api-key", "SECRET", "--max-num-seqs", "9"]
    brief = ["--prompt", "go", "--max-tokens", 8]
    assert specview(*run[:4], *brief, "--save-profile", "p", *theirs).returncode == 0
    assert "SECRET" not in saved_recordings()[0].read_text()
    assert specview("run", "--profile", "p", "-k", 2).returncode == 0
    session = recorded()
    command = " ".join(session.launch.started.command)
    assert session.drafting.k == 2
    assert "--max-num-seqs 9" in command and "prompt_lookup_max" in command


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("m --vllm /nowhere/vllm --method ngram -k 2 --prompt p", 1, "/nowhere/vllm"),
        ("m --engine torch --method ngarm --prompt p", 2, "Did you mean ngram"),
        ("m --engine torch --method suffix --prompt p", 2, "needs vLLM"),
        ("m --engine vllm --method eagle3 --prompt p", 2, "needs a drafter"),
        ("m -k -1", 2, "out of range"),
        ("m -k 5 --max-k 3", 2, "above --max-k"),
        ("m --temperature nan", 2, "not a number"),
        ("m --speculative-config {", 2, "not a JSON object"),
        ("m --method none --at 5:k=2 --prompt p", 2, "no k to change"),
        ("m --method ngram -k 2 --headless", 2, "needs prompts"),
        ("m --method ngram -k 2 --prompts /nowhere", 1, "Cannot read"),
        ("m --profile nobody", 2, "nobody"),
    ],
)
def test_bad_input_gets_its_cause_and_leaves_nothing(capsys, arguments, status, words):
    assert main(["run", *arguments.split()]) == status
    printed = capsys.readouterr()
    assert words in printed.err and not printed.out and not saved_recordings()


def test_an_engine_that_fails_to_start_fails_the_run(run):
    done = specview(*run[:4], "--method", "eagle3=broken", "-k", 2, "--prompt", "go")
    assert done.returncode == 1
    error = next(notice for notice in recorded().notices if notice.level == "error")
    assert error.message in done.stderr and error.detail.strip() in done.stderr


def test_an_unwritable_data_folder_is_refused_before_the_launch(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SPECVIEW_DATA_DIR", "/proc/specview")  # read-only even for root
    done = specview(*run, *ENDLESS)
    assert done.returncode == 1 and "--save" in done.stderr and "Starting" not in done.stderr


def test_a_full_disk_keeps_the_recording_whole_and_the_answer_going(run):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    done = specview(*run, "--prompt", "go", "--max-tokens", 600, preexec_fn=small_disk)
    assert done.returncode == 1 and "whole up to here" in done.stderr
    assert 0 < recorded().tokens < 600 and "600" in done.stdout


def test_a_closed_pipe_ends_the_run_quietly(run):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SPECVIEW, *run, *ENDLESS], **pipes) as process:
        process.stdout.read(100)
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert recorded().requests[1].ended.reason == "cancelled"


@pytest.mark.parametrize(
    "env",
    [
        {"TERM": "dumb"},
        {"NO_COLOR": "1"},
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    ],
    ids=["dumb", "no colour", "ascii"],
)
def test_plain_terminals_get_the_answer_and_the_app(run, env):
    brief = ["--prompt", "café", "--max-tokens", 20]
    with Terminal(*run, *brief, *(["--headless"] * ("TERM" not in env)), env=env) as terminal:
        assert terminal.wait_for_exit() == 0
    assert recorded().requests[1].prompt.text == "café"
    assert "LC_ALL" in env or ("[-" in terminal.text and b"[38;" not in terminal.output)
    if "TERM" not in env:
        with Terminal("replay", saved_recordings()[0], env=env) as terminal:
            terminal.wait_for("reached the token limit")
            terminal.type("q")
            assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM, "hang up", signal.SIGKILL])
def test_however_the_app_ends_the_recording_is_whole_and_no_process_is_left(run, ending):
    with Terminal(*run, *ENDLESS) as terminal:
        terminal.wait_for("the target wanted")
        if ending == "hang up":
            terminal.hang_up()
        elif isinstance(ending, str):
            terminal.type(ending)
        else:
            terminal.process.send_signal(ending)
        status = terminal.wait_for_exit()
        if ending not in ("hang up", signal.SIGKILL):
            assert status == 0 and terminal.restored and "Recorded in" in terminal.text
            recap = terminal.text.partition("Recorded in")[2]
            assert "accepted length" in recap and "specview sweep" in recap
            assert "--vllm" in recap
    session = recorded()
    assert session.tokens and (ending == signal.SIGKILL or session.launch.ended)


def test_repainting_a_closed_terminal_does_not_keep_the_app_from_ending(run):
    with Terminal(*run, *ENDLESS, sighup=False) as terminal:
        terminal.wait_for("the target wanted")
        terminal.hang_up()
        wait_until(lambda: saved_recordings()[0].read_text().count('"event":"round"') > 250)
        terminal.process.send_signal(signal.SIGHUP)
        terminal.wait_for_exit(timeout=30)
    assert recorded().launch.ended


def test_the_app_outlives_its_engine_and_starts_it_again(run, tmp_path):
    with Terminal(*run, "--prompt", "go", "--max-tokens", "90000") as terminal:
        terminal.wait_for("the target wanted")
        for process in marked(str(tmp_path)):
            if "tests.engine.vllm.fake.serve" in process.cmdline():
                os.kill(process.pid, signal.SIGKILL)
        terminal.wait_for("engine down")
        terminal.resize(20, 5)
        terminal.resize(140, 45)
        terminal.type("r")
        terminal.wait_for("2 requests")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0 and terminal.restored
    assert recorded().requests[1].ended.reason == "error"


def test_two_at_once_each_keep_their_own_recording(run):
    command = [*SPECVIEW, *run, "--max-tokens", "40", "--prompt"]
    both = [subprocess.Popen([*command, text], stdout=subprocess.DEVNULL) for text in "ab"]
    assert [process.wait() for process in both] == [0, 0]
    reports = [json.loads(specview("report", p, "--json").stdout) for p in saved_recordings()]
    assert sorted(report["requests"][0]["prompt"] for report in reports) == ["a", "b"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh", "fish"])
def test_completion_knows_every_command(capsys, shell):
    assert main(["completion", shell]) == 0
    script = capsys.readouterr().out
    assert "speculative-config" in script and "doctor" in script


def test_a_sample_needs_other_clients_and_a_size_limit_leaves_the_answer_on_screen(run):
    refused = specview(*run, "--prompt", "go", "--sample", "10%")
    assert refused.returncode == 2 and "--port" in refused.stderr
    ran = specview(*run, "--prompt", "go", "--max-tokens", "20", "--max-size", "0.1kB")
    assert ran.returncode == 0 and "reached --max-size" in ran.stderr and "> go" in ran.stdout
    session = load(saved_recordings()[0]).session
    assert (session.tokens, len(session.requests.in_full)) == (20, 0)
