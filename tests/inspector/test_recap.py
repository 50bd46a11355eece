"""What quitting leaves in the terminal."""

import shlex

from msgspec.structs import replace

from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.report.document import Headline, ShellCommand
from specview.sessions.report.recap import recap
from specview.sessions.speed.conclusion import statements
from specview.sessions.speed.outcome import outcome_of
from specview.sessions.speed.sweep_command import LiveStart
from specview.sessions.store.redact import HIDDEN
from tests.engine.sweep.scripted import Script, plan_of
from tests.support import scenes
from tests.support.cli import specview
from tests.support.made_up import made_up_run
from tests.support.terminal import LEAVE_FULL_SCREEN, Terminal


def next_command(events, **options):
    blocks = recap(Session(events), "my run.jsonl", **options).blocks
    (command,) = (block.text for block in blocks if isinstance(block, ShellCommand))
    return shlex.split(command)


def test_quitting_a_replay_prints_its_figures_and_a_command_that_specview_takes():
    with Terminal("replay", "eagle3", "--paused") as terminal:
        terminal.wait_for("0/54  ")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
        terminal.output = terminal.output.rpartition(LEAVE_FULL_SCREEN)[2]
    assert "eagle3 k=3" in terminal.text and "1.79" in terminal.text
    (command,) = (line for line in terminal.text.splitlines() if "specview sweep" in line)
    done = specview(*shlex.split(command)[1:], "--engine", "torch", "--dry-run")
    assert done.returncode == 0 and "eagle3 k=3" in done.stdout, done.stderr


def test_the_next_sweep_has_each_k_that_ran_and_the_recorded_requests():
    command = next_command(made_up_run(1, 60, (2, 4)))
    assert command[:3] == ["specview", "sweep", "my run.jsonl"]
    assert command[command.index("-k") + 1] == "2,4"


def test_a_recording_without_text_is_not_offered_as_prompts():
    assert "my run.jsonl" not in next_command(made_up_run(1, 60, (2,)), has_text=False)
    assert "my run.jsonl" not in next_command(scenes.counts_alone(seconds=3))


def test_a_measured_run_ends_with_the_decision_and_leads_to_the_report():
    session = Script().run(plan_of()).session
    blocks = recap(session, "sweep.jsonl").blocks
    (statement,) = statements(outcome_of(session))
    assert Headline(statement.headline, statement.reason) in blocks
    assert blocks[-1] == ShellCommand("specview report sweep.jsonl")


def test_a_run_that_never_answered_leaves_nothing():
    assert not recap(Session([ev.LaunchStarted(0, 1, "vllm")]), "run.jsonl").blocks


def served_with(variables):
    for event in made_up_run(1, 60, (2,)):
        if isinstance(event, ev.LaunchStarted):
            event = replace(event, command=("vllm", "serve", "m", "-tp", "2"), env=variables)
        yield event


def test_the_next_sweep_starts_vllm_as_the_live_run_did():
    variables = {"VLLM_ROCM_USE_AITER": "1", "HF_TOKEN": HIDDEN}
    live = LiveStart("/opt/my vllm", None, variables)
    command = next_command(served_with({}), live=live, has_text=False)
    assert command[:3] == ["VLLM_ROCM_USE_AITER=1", "specview", "sweep"]
    assert command[-5:] == ["--vllm", "/opt/my vllm", "--", "-tp", "2"]


def test_a_sweep_of_the_file_repeats_only_what_is_not_taken_from_it():
    variables = {"VLLM_ROCM_USE_AITER": "1", "HIP_VISIBLE_DEVICES": "2"}
    live = LiveStart(None, None, variables, ["--trust-remote-code"], ["HIP_VISIBLE_DEVICES"])
    command = next_command(served_with({}), live=live)
    assert command[:4] == ["HIP_VISIBLE_DEVICES=2", "specview", "sweep", "my run.jsonl"]
    assert command[-2:] == ["--", "--trust-remote-code"]


def test_the_next_sweep_takes_its_variables_behind_the_launcher():
    live = LiveStart("/opt/vllm", "nice -n 5", {"VLLM_ROCM_USE_AITER": "1"})
    command = next_command(served_with({}), live=live, has_text=False)
    done = specview(*command[1:2], "--dry-run", *command[2:])
    assert done.returncode == 0, done.stderr
    assert command[command.index("--launcher") + 1] == "nice -n 5"
    assert "VLLM_ROCM_USE_AITER=1" in done.stdout


def test_a_files_variables_are_named_but_never_put_in_a_command():
    events = list(served_with({"LD_PRELOAD": "/tmp/x.so"}))
    assert next_command(events)[0] == "specview"
    assert "also had LD_PRELOAD" in recap(Session(events), "run.jsonl", False).blocks[-1].words
