"""A pass during which specview stood still, or vLLM compiled, is timed again."""

import json
import signal
import subprocess
import time

import pytest

from specview.engine.live import suspension
from specview.engine.sweep.runner import TRIES_OF_A_PASS
from specview.sessions.model import events as ev
from tests.engine.sweep.scripted import Script, plan_of
from tests.engine.sweep.stand_in import seen_by, stand_in
from tests.support.cli import SPECVIEW

COMPILED = (
    "WARNING [jit_monitor.py:140] Triton kernel JIT compilation during inference: eagle_step. "
    "This causes a latency spike; consider extending warmup to cover this shape/config."
)


def disturbing(cause, answers, monkeypatch):
    """Gives a script in which those answers of k=3, counted from the warm-up's, take far longer."""
    script, slept, clocks = Script(), [0], suspension._clocks
    monkeypatch.setattr(suspension, "_clocks", lambda: (clocks()[0] + slept[0], clocks()[1]))

    def on_answer(source):
        disturbed = source.k and source.answers in answers
        script.slowdown = lambda options, prompt: 50 if disturbed else 1
        if disturbed and cause == "suspended":
            slept[0] += 60
        elif disturbed:
            source.feed.emit(ev.LogLine(source.feed.now(), COMPILED))

    script.on_answer = on_answer
    return script


@pytest.mark.parametrize("cause", ["suspended", "compiled"])
def test_a_disturbed_pass_is_timed_again_and_changes_no_figure(cause, monkeypatch):
    sweep = disturbing(cause, {7}, monkeypatch).run(plan_of(ks=(3,)))
    [comparison] = sweep.outcome.comparisons
    assert comparison.speedup == pytest.approx(1.30, abs=0.02) and comparison.measured.repeats == 3
    assert any(cause in notice.message for notice in sweep.session.notices)


def test_a_compile_in_the_warm_up_costs_no_pass(monkeypatch):
    sweep = disturbing("compiled", {1}, monkeypatch).run(plan_of(ks=(3,)))
    assert not any("compiled" in notice.message for notice in sweep.session.notices)


@pytest.mark.parametrize("cause", ["suspended", "compiled"])
def test_a_pass_that_stays_disturbed_is_recorded_so_and_its_setting_fails(cause, monkeypatch):
    sweep = disturbing(cause, range(1000), monkeypatch).run(plan_of(ks=(3,)))
    _, drafted = sweep.session.segments.values()
    assert {trial.disturbed for trial in drafted.trials} == {cause}
    answers = [request for request in sweep.session.requests.values() if 2 in request.segments]
    assert len(answers) == 1 + 4 * TRIES_OF_A_PASS
    assert cause in sweep.outcome.rows[1].failure.message


def test_a_real_sigstop_is_in_no_figure(tmp_path):
    with stand_in(gap=0.01) as url:
        command = [*SPECVIEW, "sweep", "--url", url, "--prompt", "Hello", "--json"]
        command += ["--max-tokens", "100", "--repeats", "1"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:
            while len(seen_by(url)["requests"]) < 2:  # the warm-up, then the pass
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(signal.SIGSTOP)
            time.sleep(2.5)  # the suspension itself
            process.send_signal(signal.SIGCONT)
            out, err = process.communicate()
    assert "specview was suspended" in err
    assert json.loads(out)["settings"][0]["tokens_per_second"] == pytest.approx(100, rel=0.3)
