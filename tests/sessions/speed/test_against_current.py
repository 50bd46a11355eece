"""The answer against the setting that runs today."""

import pytest

from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Setting
from specview.sessions.speed.conclusion import statements
from specview.sessions.speed.outcome import outcome_of
from tests.engine.sweep.scripted import Script, plan_of

CODE = [Prompt.of("def f(): pass", "code")]  # two draft tokens are accepted, from k=2 up


def swept(costs, current, faults=None, **fields):
    """`costs` has the cost of a round at each k, in decode steps."""
    drafting = Drafting("ngram", None, current) if current else NO_DRAFTER
    plan = plan_of(list(costs), prompts=CODE, current=Setting("made-up/model", drafting), **fields)
    outcome = outcome_of(Script(lambda k, _: costs[k], faults).run(plan).session)
    (statement,) = statements(outcome)
    return outcome.decisions[0].against_current, statement


def test_a_clearly_faster_setting_is_a_switch_with_its_figures():
    against, statement = swept({2: 1.0, 4: 2.0}, current=4)
    assert against.answer == "switch" and 1.9 < against.comparison.speedup < 2.1
    assert statement.headline == "Switch to ngram k=2."
    assert '"num_speculative_tokens": 2' in statement.command
    for words in ("what you run now, ngram k=4 (95%", "throughput", "p99", "of no drafter"):
        assert words in statement.reason


def test_a_drafter_that_costs_more_than_it_gives_is_switched_off():
    _, statement = swept({4: 6.0}, current=4)
    assert (statement.headline, statement.verdict) == ("Switch to no drafter.", "do_not_speculate")


def test_the_fastest_setting_is_kept_with_nothing_to_deploy():
    against, statement = swept({2: 1.0, 4: 2.0}, current=2)
    assert against.answer == "keep" and against.comparison.interval[1] < 1
    assert (statement.headline, statement.command) == ("Keep what you have: ngram k=2.", "")


def test_a_gain_within_noise_is_undecided_though_both_beat_the_baseline():
    against, statement = swept({2: 1.0, 4: 1.04}, current=4)
    assert against.answer == "undecided" and not statement.command
    assert statement.headline == "Undecided whether to switch."


def test_a_close_answer_is_launched_again_until_it_is_clear():
    assert swept({2: 1.0, 4: 1.15}, current=4)[0].answer == "undecided"
    against, _ = swept({2: 1.0, 4: 1.15}, current=4, relaunches=True)
    assert against.answer == "switch" and against.current.measured.launches > 1


def test_nothing_is_claimed_against_a_current_setting_that_failed():
    against, statement = swept({2: 1.0, 4: 2.0}, current=4, faults={4: "refuses"})
    assert (against.answer, against.comparison) == ("undecided", None)
    assert "ngram k=4 failed" in statement.reason


def test_against_no_drafter_it_is_the_usual_speedup():
    against, _ = swept({2: 1.0}, current=0)
    assert against.answer == "switch"
    assert against.comparison.interval == against.best.comparison.interval


def test_a_fast_sweep_still_measures_the_current_setting():
    against, _ = swept({2: 1.0, 3: 2.0, 4: 2.0, 5: 2.0}, current=4, fast=True)
    assert against.current.measured


@pytest.mark.parametrize("current", [NO_DRAFTER, Drafting("ngram", None, 2)])
def test_faster_decoding_that_prefill_eats_is_neither_switched_to_nor_kept(current):
    script = Script()
    script.prefill = lambda k: 10 if k else 5
    plan = plan_of([2], prompts=CODE, current=Setting("made-up/model", current))
    (statement,) = statements(outcome_of(script.run(plan).session))
    assert (statement.headline, statement.command) == ("Undecided whether to switch.", "")
    assert "ngram k=2 decodes faster than the baseline, but with prefill" in statement.reason
