"""Loads, contexts, variants and SLOs, on an engine whose costs are known."""

import io
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, stdev

import pytest
from msgspec import structs
from rich.console import Console
from rich.text import Text

from specview.engine.live.feed import Feed
from specview.engine.sweep.plan import Variant
from specview.engine.sweep.traffic import arrivals, filled
from specview.inspector.cli.main import main
from specview.inspector.terminal.streams import print_result
from specview.sessions.model.settings import Message, Prompt
from specview.sessions.report.recording import report_document
from specview.sessions.speed.cautions import doubts
from specview.sessions.speed.conclusion import statements
from specview.sessions.speed.latency import Limit
from specview.sessions.speed.where_it_pays import where_it_pays
from specview.sessions.store.writer import Recorder
from tests.engine.sweep.scripted import PROMPTS, Script, plan_of
from tests.engine.sweep.test_resume import recorded, resume


def said(outcome):
    answers = [f"{statement.headline} {statement.reason}" for statement in statements(outcome)]
    return " ".join([*answers, *where_it_pays(outcome), *doubts(outcome)])


def with_variants(plan, **slowdowns):
    named = [
        Variant(name, replace(plan.options, env={"SLOWDOWN": str(factor)}), plan.draftings)
        for name, factor in slowdowns.items()
    ]
    return replace(plan, named=named)


def by_variable(plain, drafted=1):
    """SLOWDOWN counts `plain` times with no drafter, and `drafted` times with one."""
    script = Script()
    script.slowdown = lambda options, prompt: (
        float(options.env["SLOWDOWN"]) ** (drafted if options.drafting.k else plain)
    )
    return script


def test_latencies_are_those_of_the_engine():
    code = [prompt for prompt in PROMPTS if prompt.category == "code"]
    latency = Script().run(plan_of(ks=(2,), prompts=code)).outcome.rows[1].latency
    medians = {name: samples.percentile(50) for name, samples in latency.distributions.items()}
    truth = {"ttft": 5, "tpot": 0.011 / 3, "gap": 0.011, "end_to_end": 5 + 16 * 0.011}
    assert medians == pytest.approx(truth, rel=0.02)
    assert latency.throughput == pytest.approx(49 / truth["end_to_end"], rel=0.02)


def test_the_winner_is_the_fastest_that_meets_the_slo():
    # k=3 is the faster, but each of its rounds takes 11.5 ms, and those of k=1 take 10.5.
    outcome = Script().run(plan_of(slo=[Limit("gap", 50, 0.011)])).outcome
    assert [row.meets_slo for row in outcome.rows] == [True, True, False]
    assert outcome.rows[2].speed > outcome.rows[1].speed and outcome.winners[0].drafting.k == 1


def test_with_no_setting_within_the_slo_there_is_only_a_nearest_miss():
    outcome = Script().run(plan_of(slo=[Limit("gap", 99, 0.001), Limit("ttft", 99, 60)])).outcome
    assert outcome.winners == [] and outcome.nearest_misses == [outcome.rows[0]]
    assert "No setting meets the SLO. The nearest miss is baseline: its gap.p99" in said(outcome)
    assert "ttft.p99 rests on only 12 samples" in said(outcome)
    assert not any(statement.command for statement in statements(outcome))


@pytest.mark.parametrize(
    ("seconds", "said"),
    [(1, "k=3 wins"), (0.011, "Best k: 1"), (0.0102, "Best k: 0"), (0.001, "No k meets")],
)
def test_the_advisor_keeps_to_the_sweeps_slo(seconds, said, capsys):
    plan = plan_of(slo=[Limit("gap", 50, seconds)])
    feed = Feed(Recorder.create(None, "sweep"))
    Script().run(plan, feed)
    feed.close()
    assert main(["advise", str(feed.path)]) == 0
    out = capsys.readouterr().out
    assert said in out and ("k=3 misses the SLO" in out) == (seconds < 1)


def test_variants_are_ranked_by_absolute_speed_and_not_by_speed_up():
    outcome = by_variable(1.1).run(with_variants(plan_of(ks=(3,)), slow=2, quick=1)).outcome
    ranked = [(outcome.names.name(row.setting), row) for row in outcome.ranked(outcome.loads[0])]
    names = ["ngram k=3 (quick)", "baseline (quick)", "ngram k=3 (slow)", "baseline (slow)"]
    assert [name for name, _ in ranked] == names
    assert [comparison.speedup for comparison in outcome.comparisons] == pytest.approx(
        [1.4, 1.3], rel=0.02
    )
    [winner] = outcome.winners
    assert winner is ranked[0][1] and "SLOWDOWN=1 vllm serve" in winner.command


def test_a_variant_that_changes_under_its_name_is_measured_anew():
    plan = plan_of(ks=(3,))
    path = recorded(with_variants(plan, a=1, b=1), by_variable(1))
    outcome = resume(path, with_variants(plan, a=1, b=2), again := by_variable(1))
    assert len(again.started) == 2
    assert [row.speed for row in outcome.rows[::2]] == pytest.approx([100, 50], rel=0.02)


def test_the_crossing_of_one_is_a_range_between_measured_points():
    script = Script(cost=lambda k, concurrency: {1: 1.1, 2: 1.5, 4: 2.0}[concurrency])
    outcome = script.run(plan_of(ks=(3,), concurrencies=(1, 2, 4), prompts=PROMPTS * 2)).outcome
    [crossing] = outcome.crossings
    assert crossing.pays == {1: True, 2: None, 4: False} and crossing.ranges == [(1, 4)]
    assert "ngram stops paying between concurrency 1 and 4." in "".join(where_it_pays(outcome))


def test_contexts_share_a_launch_and_show_where_a_drafter_stops_paying():
    script, feed = Script(), Feed()
    script.slowdown = lambda options, prompt: 1 + bool(options.drafting.k) * len(prompt.ids) / 1500
    sweep = script.run(plan_of(ks=(3,), contexts=(100, 300, 900)), feed)
    assert script.started == [(0, 1), (3, 1)]
    assert "ngram stops paying between context 100 and 900." in said(sweep.outcome)
    for request in sweep.session.requests.values():
        context = sweep.session.segments[request.segments[0]].started.context
        assert 0.97 * context <= len(request.prompt.ids) <= context


def test_a_baseline_that_drafts_gives_no_speed_up():
    outcome = Script(faults={0: "drafts"}).run(plan_of()).outcome
    assert "drafted" in outcome.rows[0].failure.message
    assert outcome.comparisons == [] and outcome.winners == []


def test_refusing_requests_is_no_way_to_win():
    outcome = Script(faults={3: "refuses prose"}).run(plan_of()).outcome
    picky = outcome.rows[2]
    assert picky.comparison.speedup > 2 and picky.latency.refused == [3, 4]
    assert outcome.winners[0].drafting.k == 1
    assert "6 of 36 requests were refused, and are in no figure: prompts 3 and 4" in said(outcome)


def test_a_gain_that_a_slower_prefill_eats_is_no_win():
    script = Script()
    script.prefill = lambda k: 6 if k else 5
    [decision] = script.run(plan_of()).outcome.decisions
    assert decision.verdict == "undecided" and decision.interval[0] > 1 and not decision.hangs_on
    assert "ngram k=3 decodes faster than the baseline, but with prefill" in decision.lacks


def test_a_smaller_gain_wins_over_one_that_its_prefill_eats():
    script = Script()
    script.prefill = lambda k: 6 if k == 3 else 5
    outcome = script.run(plan_of()).outcome
    assert outcome.winners[0].drafting.k == 1
    assert "With prefill included, ngram k=3 gave fewer" in said(outcome)


@pytest.mark.parametrize("terminal", [False, True])
def test_the_answer_comes_first_in_a_file_and_on_the_last_screen_of_a_terminal(terminal):
    sweep = Script().run(plan_of())
    console = Console(file=io.StringIO(), width=80, height=24, force_terminal=terminal)
    print_result(report_document(sweep.session), console)
    lines = Text.from_ansi(console.file.getvalue()).plain.splitlines()
    screen = "\n".join(lines[-22:] if terminal else lines[:22])
    assert screen.index("Winner") < screen.index("★ ngram k=3") < screen.index("vllm serve")
    assert len(lines) > 40 and any("first token" in line for line in lines)


def test_arrivals_are_seeded_poisson_at_the_very_rate():
    prompts = [Prompt.of("a")] * 4001
    times = [t for t, _ in arrivals(prompts, 4.0, seed=1)]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert fmean(gaps) == pytest.approx(0.25) and stdev(gaps) == pytest.approx(0.25, rel=0.06)
    assert arrivals(prompts, 4.0, 1) == arrivals(prompts, 4.0, 1) != arrivals(prompts, 4.0, 2)


def test_recorded_arrivals_keep_their_distances():
    prompts = [structs.replace(Prompt.of(str(t)), arrival=t) for t in (7.0, 5.0, 5.5)]
    timed = [(t, prompt.text) for t, prompt in arrivals(prompts, "recorded", 0)]
    assert timed == [(0, "5.0"), (0.5, "5.5"), (2, "7.0")]


def test_a_context_is_real_text_that_never_repeats_and_leaves_the_question_last():
    turns = (Message("system", "Be brief."), Message("user", "Why is the sky blue?"))
    prompts = [Prompt(turns), Prompt.of("Their own words."), Prompt.of("long " * 9000)]
    first, second, third = filled(prompts, 8000, lambda prompt: len(prompt.untemplated.split()))
    assert third is None and first.messages[0] == turns[0]
    assert first.text.endswith("Why is the sky blue?") and "Their own words." in first.text
    short = filled(prompts[:2], 8000, lambda prompt: len(prompt.untemplated.split()))
    for prompt in short:
        paragraphs = prompt.text.split("\n\n")
        assert len(set(paragraphs)) == len(paragraphs) > 100
        assert 7920 <= len(prompt.untemplated.split()) <= 8000
    assert short[0].text[:200] != short[1].text[:200] and second.text.endswith("own words.")


def test_a_context_just_above_the_prompt_is_filled_too():
    def count(prompt):
        return len(prompt.untemplated) // 3

    prompt = Prompt.of("Explain what a hash table is, and give an example of one in Python.")
    for context in range(count(prompt), 100):
        [grown] = filled([prompt], context, count)
        assert grown and 0.9 * context <= count(grown) <= context, context
        assert grown.text.endswith(prompt.text)
