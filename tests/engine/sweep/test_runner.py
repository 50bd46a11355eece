import json
import shlex
from dataclasses import replace

import pytest

from specview.engine.live.feed import Feed
from specview.engine.sweep.plan import batches
from specview.engine.sweep.runner import Sweep
from specview.engine.sweep.vetting import vet
from specview.sessions.errors import Problem, SpecviewError
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Sampling
from specview.sessions.speed.cautions import doubts, limits
from specview.sessions.speed.results import comparisons
from tests.engine.sweep.scripted import Script, plan_of


def speculative_config(command):
    words = shlex.split(command)
    return json.loads(words[words.index("--speculative-config") + 1])


def test_speed_leaves_out_warm_up_and_prefill_and_is_split_by_category():
    script = Script()
    outcome = script.run(plan_of()).outcome
    assert script.started == [(0, 1), (1, 1), (3, 1)] and script.most_running == 1
    assert outcome.rows[0].measured.speed == pytest.approx(100, rel=0.01)
    best = outcome.comparisons[1]
    split = {name: comparison.speedup for name, comparison in best.by_category().items()}
    assert split == pytest.approx({"code": 3 / 1.15, "prose": 1 / 1.15}, rel=0.02)
    assert best.round_cost == pytest.approx(1.15, rel=0.02)
    assert best.measured.tally.per_position == [0.25, 0.25, 0]
    [winner] = outcome.winners
    assert speculative_config(winner.command) == {"method": "ngram", "num_speculative_tokens": 3}


def test_the_feed_alone_gives_the_same_results():
    feed = Feed()
    outcome = Script().run(plan_of(), feed).outcome
    ratios = [found.ratio for found in comparisons(Session(feed.drain()))]
    assert ratios == [found.ratio for found in outcome.comparisons] != []


def test_a_drafter_that_costs_more_than_it_gives_means_do_not_speculate():
    outcome = Script(cost=lambda k, concurrency: 2).run(plan_of()).outcome
    assert [decision.verdict for decision in outcome.decisions] == ["do_not_speculate"]
    assert outcome.winners[0].command.endswith("vllm serve made-up/model")


def test_each_concurrency_gets_a_decision_of_its_own():
    script = Script(cost=lambda k, concurrency: 1 + k * {1: 0.02, 2: 0.3, 4: 1}[concurrency])
    outcome = script.run(plan_of(concurrencies=(1, 2, 4))).outcome
    assert [decision.chosen and decision.chosen.k for decision in outcome.decisions] == [3, None, 0]
    assert [k for k, _ in script.started] == [0, 1, 3]
    assert "A setting's loads share its starts" in " ".join(limits(outcome))
    # The scripted engine answers one request at a time.
    assert "every setting at concurrency 4: it decoded at most 1 at" in " ".join(doubts(outcome))


def test_an_engine_that_dies_at_one_load_is_launched_again_for_the_others():
    script = Script()

    def die_at_concurrency_2(source):
        if source.k and source.concurrency == 2:
            source.end("died", "Out of memory.")

    script.on_answer = die_at_concurrency_2
    outcome = script.run(plan_of(ks=(3,), concurrencies=(1, 2, 4))).outcome
    assert [k for k, _ in script.started] == [0, 3, 3]
    assert [row.setting.load.concurrency for row in outcome.rows if row.failure] == [2]
    assert [found.setting.load.concurrency for found in outcome.comparisons] == [1, 4]


@pytest.mark.parametrize("fault", ["refuses", "dies", "hangs"])
def test_a_failed_setting_does_not_end_the_sweep_or_win_it(fault, monkeypatch):
    monkeypatch.setattr(
        "specview.engine.sweep.waiter.STALL_SECONDS", 0.0 if fault == "hangs" else 60
    )
    script = Script(faults={2: fault})
    sweep = script.run(plan_of(ks=(2, 3)))
    [failed] = [row for row in sweep.outcome.rows if row.failure]
    causes = {"refuses": "Out of memory", "dies": "died", "hangs": "no token"}
    assert failed.setting.drafting.k == 2 and causes[fault] in failed.failure.message
    assert sweep.error is None and sweep.outcome.complete and script.running == 0
    assert sweep.outcome.winners[0].drafting.k == 3


def test_a_sweep_in_which_nothing_starts_gives_up_early():
    script = Script(faults=dict.fromkeys(range(5), "refuses"))
    sweep = script.run(plan_of(ks=(1, 2, 3, 4)))
    assert len(script.started) == 2 and "Out of memory" in sweep.error.message


def test_answers_of_one_token_are_not_timed():
    assert "nothing to time" in Script().run(plan_of(max_tokens=1)).error.message


def test_preflight_leaves_out_a_setting_or_refuses_the_sweep_before_any_launch(monkeypatch):
    problem = Problem("k is past the drafter's block.", "Lower k.", True)
    monkeypatch.setattr(
        plan_of().backend, "check", lambda options: [problem] * (options.drafting.k > 2)
    )
    script, warnings = Script(), []
    outcome = script.run(plan_of(), left_out=vet(plan_of(), warnings.append)).outcome
    assert script.started == [(0, 1), (1, 1)] and outcome.rows[2].failure.message == problem.message
    assert "ngram k=3 is left out" in warnings[0]
    with pytest.raises(SpecviewError, match="past the drafter's block") as raised:
        vet(plan_of(ks=(3, 4)), warnings.append)
    assert "--force" in raised.value.next_step
    assert vet(plan_of(ks=(3, 4)), warnings.append, force=True) == {}


def test_stopping_closes_the_engine_and_keeps_whole_passes():
    script = Script(faults={1: "hangs"})
    sweep = Sweep(plan_of(), Feed(), build=script)
    sweep.start()
    assert script.hanging.wait(30)
    sweep.stop()
    assert sweep.wait(30) and script.running == 0 and not sweep.outcome.complete
    assert [row.measured and row.measured.repeats for row in sweep.outcome.rows] == [3, 1, None]
    assert (sweep.progress.launch, sweep.progress.launches) == (2, 3)
    assert 1 / 3 < sweep.progress.fraction < 2 / 3 and sweep.progress.seconds_left > 0


def test_repeated_launches_take_turns_and_give_the_interval():
    script = Script()
    outcome = script.run(plan_of(ks=(3,), launches=2, repeats=1)).outcome
    assert [k for k, _ in script.started] == [0, 3, 0, 3]
    assert outcome.comparisons[0].noise_from == "launches"


def test_fast_launches_the_ends_and_then_the_advisors_pick():
    script = Script()
    outcome = script.run(plan_of(ks=range(1, 8), fast=True)).outcome
    assert [k for k, _ in script.started] == [0, 1, 7, 2]
    pick = outcome.rows[2]
    assert outcome.winners[0].drafting == pick.setting.drafting
    assert pick.predicted == pytest.approx(pick.comparison.speedup, rel=0.15)


def test_fast_picks_only_a_k_that_vllm_takes_for_the_mtp_layers(tmp_path):
    def launched(layers):
        model = tmp_path / str(layers)
        model.mkdir()
        (model / "config.json").write_text(json.dumps({"num_nextn_predict_layers": layers}))
        plan = plan_of(ks=(1, 2, 4, 6), methods=("mtp",), fast=True)
        script = Script()
        script.most_accepted = 3
        script.run(replace(plan, options=replace(plan.options, model=str(model))))
        return [k for k, _ in script.started]

    assert launched(layers=1) == [0, 1, 6, 3]
    assert launched(layers=2) in ([0, 1, 6, 2], [0, 1, 6, 4])


def test_fast_falls_back_to_the_largest_k_that_starts():
    script = Script(faults={7: "refuses"})
    script.run(plan_of(ks=(1, 5, 7), fast=True))
    assert [k for k, _ in script.started] == [0, 1, 7, 5, 2]


@pytest.mark.parametrize(
    ("margin", "kind"), [(0.125, "near_tie"), (4.0, "fault"), (None, "unknown")]
)
def test_the_output_check_finds_the_first_differing_token(margin, kind):
    script = Script(faults={3: "differs"}, margin=margin)
    _, same, other = script.run(plan_of(check_output=True)).outcome.rows
    assert (same.outputs.checked, same.outputs.differences) == (4, ())
    found = other.outputs.differences[0]
    check = found.check
    assert (check.index, check.baseline_text, check.text, found.kind) == (10, " w10", " w999", kind)
    assert found.before.endswith(" w8 w9")
    assert (other.outputs.audit.verdict == "faulty") == (kind == "fault")
    assert other.outputs.has_fault == (kind == "fault") and not same.outputs.has_fault


def test_the_output_check_audits_sampled_answers_and_compares_none():
    script = Script(faults={3: "differs"}, margin=9.0)
    plan = plan_of(check_output=True, sampling=Sampling(0.7, top_k=1))
    _, same, other = script.run(plan).outcome.rows
    assert (other.outputs.checked, other.outputs.audit.verdict) == (0, "faulty")
    assert same.outputs.audit.tokens > 100 and not same.outputs.has_fault


def test_prompts_are_timed_together_where_a_category_cannot_fill_the_batch():
    plan = plan_of()
    assert list(batches(plan.prompts, 2)) == ["code", "prose"]
    assert batches(plan.prompts, 3) == {None: plan.prompts}
    assert len(batches(plan.prompts, 9)[None]) == 9


def test_the_workload_follows_what_changes_speed_but_not_the_settings_swept():
    plan = plan_of()
    flagged = replace(plan, options=replace(plan.options, vllm_args=("--enforce-eager",)))
    others = [flagged, plan_of(max_tokens=9), plan_of(prompts=plan.prompts[1:])]
    assert plan.workload == plan_of(ks=(9,), repeats=1).workload
    assert plan.workload not in {other.workload for other in others}
