import random

import pytest
from msgspec.structs import replace

from specview.sessions.acceptance.catalogue import amd_sweeps
from specview.sessions.findings import find, rounds_needed
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.history import History
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt
from tests.support import vllm_files as made
from tests.support.healthy import false_finding_rate
from tests.support.made_up import made_up_round, made_up_run

SOUND, DEAD = (1000, [0.8, 0.6, 0.4]), (1000, [0.03, 0, 0])


def counted(windows, method="eagle3", env=None, **ready):
    drafting = Drafting(method, "d", len(windows[0][1]))
    session = Session(
        [
            ev.LaunchStarted(0, 1, "vllm", "m", drafting=drafting, env=env or {}),
            ev.LaunchReady(0, 1, **ready),
            ev.SegmentStarted(0, 1, 1, drafting),
        ]
    )
    for at, (rounds, rates) in enumerate(windows):
        counts = tuple(round(rounds * rate) for rate in rates)
        session.apply(ev.Counts(10 * at, 1, rounds, rounds * len(rates), sum(counts), counts))
    return session


def answered(answers, rounds=100):
    """Each answer is its category, its prompt's length, and its chance by context length."""
    rng, t = random.Random(1), 0.0
    session = Session([ev.SegmentStarted(0, 1, 1, Drafting("eagle3", "d", 3))])
    for request, (category, context, chance) in enumerate(answers):
        session.apply(ev.RequestStarted(t, request, Prompt.of("?", category), context))
        for _ in range(rounds):
            t += 0.05
            round_ = made_up_round(rng, t, request, 1, 3, chance(context))
            context += round_.kept
            session.apply(round_)
        session.apply(ev.RequestEnded(t, request))
    return session


def codes(session):
    return [finding.code for finding in find(session)]


def steady(chance):
    return lambda context: chance


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        ([SOUND] * 5, []),
        ([(1000, [0.09, 0.01, 0])], ["dead_drafter"]),
        ([(1000, [0.0])] * 4, ["dead_drafter"]),
        ([(1000, [0.7, 0.02, 0.01])], ["cliff"]),
        ([(1000, [0.15, 0.001])], ["weak_drafter"]),
        ([(1000, [0.35, 0.001])], ["cliff"]),
        ([(1000, [0.35])], []),
        ([(5000, made.falling(0.2, 4))], ["weak_drafter"]),
        ([(5000, made.falling(0.6, 12))], ["k_too_high"]),
        ([(5000, made.falling(0.6, 5))], []),
        ([(30, [0, 0, 0])], ["too_few_rounds"]),
        ([SOUND] * 3 + [(1000, [0.5, 0.25, 0.1])] * 3, ["collapse"]),
        ([SOUND] + [DEAD] * 50, ["collapse"]),
        ([DEAD] * 2 + [SOUND] * 6 + [DEAD] * 4, ["collapse"]),
        ([SOUND] * 3 + [(1000, [0.6, 0.35, 0.2])] * 3, []),
        ([SOUND] * 4 + [DEAD] * 3 + [SOUND] * 2, []),
        ([SOUND] * 4 + [DEAD] * 9 + [SOUND], []),
        ([SOUND] * 4 + [DEAD], ["collapse"]),
        ([(80, [0.9, 0.75, 0.6]), (60, [0, 0, 0]), (30, [0, 0, 0])], ["collapse"]),
        ([(30, [0.9, 0.75, 0.6]), (40, [0, 0, 0])], ["collapse"]),
        ([SOUND] * 4 + [(1000, [0.4, 0.2, 0.1])], []),
        ([(40, [0.0])], ["dead_drafter"]),
        ([(60, [0.02, 0, 0])], ["dead_drafter"]),
        ([(60, [0.08, 0, 0])], ["too_few_rounds"]),
        ([(30, [0.9, 0, 0])], ["cliff"]),
        ([(10, [0.9, 0, 0])], ["too_few_rounds"]),
        ([(95, [0.7, 0.3, 0.1, 0])], ["k_too_high"]),
        ([SOUND] * 4 + [(5, [0, 0, 0])] * 4, []),
        ([SOUND] * 4 + [(5, [0, 0, 0]), DEAD], ["collapse"]),
        ([(8, [1, 1, 1])] + [DEAD] * 4, ["dead_drafter"]),
        ([DEAD] * 4 + [SOUND] * 4, []),
        ([SOUND, DEAD] * 6, []),
    ],
)
def test_counts_get_exactly_the_diagnosis_that_fits(windows, expected):
    assert codes(counted(windows)) == expected


def test_on_amds_sweeps_only_settings_past_the_best_k_get_a_finding():
    rng, best, flagged = random.Random(0), {}, 0
    for row in sorted(amd_sweeps(), key=lambda row: row.tok_s):
        best[row.target, row.method, row.workload] = row
    for row in amd_sweeps():
        # Traffic differs from window to window, and so does its volume.
        noise = [(rng.randrange(5, 2000), rng.uniform(0.6, 1.6)) for _ in range(30)]
        found = codes(counted([(n, [p**hard for p in row.per_position]) for n, hard in noise]))
        winner = best[row.target, row.method, row.workload]
        if found:
            flagged += 1
            assert found == ["k_too_high"]
            assert row.k > winner.k and row.tok_s < 0.95 * winner.tok_s
    assert flagged >= 6


@pytest.mark.parametrize(
    "platform",
    [
        {"versions": {"rocm": "7.2"}},
        {"versions": {"vllm": "0.35.0+rocm722"}},
        {"env": {"VLLM_ROCM_USE_AITER": "1"}},
    ],
)
def test_a_dead_drafter_on_rocm_points_to_its_attention_back_end(platform):
    (finding,) = find(counted([DEAD], "dflash", **platform))
    assert finding.experiment == Drafting("dflash", "d", 3, {"attention_backend": "TRITON_ATTN"})
    assert "TRITON_ATTN" in finding.next_step


def test_no_back_end_is_offered_off_rocm_or_to_a_method_without_attention():
    sessions = [counted([DEAD]), counted([DEAD], "ngram", versions={"rocm": "7.2"})]
    assert [find(session)[0].experiment for session in sessions] == [None, None]


def test_a_log_that_names_rocm_gets_the_back_end_advice_until_it_was_tried(tmp_path):
    start = made.logged(made.start_message(3))
    tried = start.replace("'method'", "'attention_backend': 'TRITON_ATTN', 'method'")
    rest = "INFO [rocm.py:897] Overriding with ROCM_ATTN\n" + made.windows_log([DEAD])
    (path := tmp_path / "log").write_text(start + rest + tried + rest)
    assert ["TRITON_ATTN" in f.next_step for f in find(load_file(path).session)] == [True, False]


def test_too_high_a_k_offers_the_last_position_worth_drafting():
    (finding,) = find(counted([(5000, made.falling(0.7, 14))]))
    assert finding.experiment == Drafting("eagle3", "d", 3)
    assert finding.sentence.startswith("eagle3 k=14: From position 4 on")
    assert "Try k=3" in finding.next_step and "position 4 has 24%" in finding.next_step


def test_a_small_sample_is_a_count_towards_a_diagnosis():
    small, large = (counted([(rounds, SOUND[1])]).segments[1] for rounds in (34, 100))
    assert (rounds_needed(small), rounds_needed(large)) == ((34, 100), None)


def test_one_window_without_a_match_is_no_collapse():
    assert codes(counted([SOUND] * 4 + [(60, [0, 0, 0])], "ngram")) == []


@pytest.mark.parametrize("rounds", [10, 30, 60, 100, 200, 600])
def test_healthy_runs_of_any_length_seldom_get_a_finding(rounds):
    assert max(false_finding_rate(rounds, 200, counts) for counts in (True, False)) < 0.02


def test_positions_that_are_seldom_drafted_are_no_fault():
    session = Session([ev.Counts(0, 1, 1000, 1100, 750, (700, 40, 10, 0, 0))])
    assert codes(session) == []


def test_old_totals_without_positions_still_show_a_dead_drafter(tmp_path):
    (path := tmp_path / "log").write_text(made.logged(made.totals_message(30, 3000)))
    assert codes(load_file(path).session) == ["dead_drafter"]


@pytest.mark.parametrize(
    ("speeds", "expected"),
    [([710], True), ([970], False), ([800, 801, 799], True), ([700, 1200, 900], False)],
)
def test_slower_than_baseline_needs_a_gap_beyond_noise(tmp_path, speeds, expected):
    results = [made.bench_result(speed, [0.87]) for speed in speeds]
    baselines = [made.bench_result(1000 + repeat) for repeat in range(len(speeds))]
    (path := tmp_path / "results").write_text("\n".join(results + baselines))
    assert codes(load_file(path).session) == ["slower_than_baseline"] * expected


def test_the_one_container_that_accepts_less_is_named(tmp_path):
    windows = {"a": SOUND, "b": (1000, [0.4, 0.2, 0.1]), "c": SOUND}
    lines = [f"{name} | {made.windows_log([window])}" for name, window in windows.items()]
    (path := tmp_path / "log").write_text("".join(lines))
    (finding,) = find(load_file(path).session)
    assert (finding.code, finding.evidence[:9]) == ("odd_replica", "b accepts")


def test_a_healthy_recording_gets_no_finding():
    assert codes(Session(made_up_run(answers=6, tokens=1500, ks=(2, 4), concurrency=2))) == []


def test_a_brief_setting_is_reported_once_and_gets_no_diagnosis():
    assert codes(Session(made_up_run(1, 20, ks=(2, 3, 4), chance=0))) == ["too_few_rounds"]


def test_harder_prompts_are_no_collapse_but_the_same_prompts_failing_are():
    easy = [("code", 20, steady(0.9))] * 6
    assert codes(answered(easy + [("prose", 20, steady(0.5))] * 6)) == []
    assert codes(answered(easy + [("code", 20, steady(0.5))] * 6)) == ["collapse"]
    assert codes(answered(easy + [("prose", 20, steady(0.01))] * 2)) == ["collapse"]


@pytest.mark.parametrize(("last_pass", "expected"), [((900, 300), []), ((90, 30), ["collapse"])])
def test_a_sweep_is_judged_pass_against_pass(last_pass, expected):
    session = Session()
    for repeat, accepted in enumerate([(900, 300), last_pass]):
        for category, count in zip(
            ("code", "prose", "math"), (*accepted, accepted[1]), strict=True
        ):
            session.apply(ev.Counts(0, 1, 1000, 1000, count, (count,)))
            session.apply(ev.Trial(0, 1, 9, 1, repeat, category, "", 1000, 1000, count, (count,)))
    assert codes(session) == expected


def test_acceptance_that_falls_with_context_is_found_within_and_across_answers():
    def fading(context):
        return max(0.85 - context / 7000, 0.4)

    assert codes(answered([(None, 20, fading)] * 2, rounds=1500)) == ["context_decay"]
    assert codes(answered([(None, n, fading) for n in (50, 2000, 9000) * 4])) == ["context_decay"]


def test_one_hard_prompt_that_is_long_is_no_context_decay():
    answers = [(None, 9000, steady(0.5)), (None, 50, steady(0.8)), (None, 60, steady(0.8))]
    assert codes(answered(answers, rounds=200)) == []


def test_a_looping_answer_is_found_and_quoted_only_in_the_evidence():
    session = answered([(None, 20, steady(0.6))] * 2)
    words = {"draft_ids": (1, 2, 3), "draft_text": (" and", " so", " on"), "token_id": 4}
    session.apply(ev.RequestStarted(99, 9, Prompt.of("?"), 20))
    for _ in range(30):
        session.apply(ev.Round(99, 9, 1, drafted=3, accepted=3, token_text=",", **words))
    (finding,) = find(session)
    assert finding.code == "repetitive_output"
    assert "and so on" in finding.evidence
    assert "and so on" not in finding.message + finding.next_step


def test_the_work_does_not_grow_with_the_session(monkeypatch):
    def reads(answers):
        events = made_up_run(answers=answers, tokens=12)
        session = Session(replace(event, t=event.t * 100) for event in events)
        touched, original = [], History.__getitem__

        def counting(history, index):
            found = original(history, index)
            touched.append(len(found) if isinstance(index, slice) else 1)
            return found

        with monkeypatch.context() as patch:
            patch.setattr(History, "__getitem__", counting)
            find(session)
        return sum(touched)

    assert reads(1600) < 1.5 * reads(200)


def test_a_drafter_that_is_never_rejected_suggests_an_audit():
    def found(chance):
        session = Session(made_up_run(answers=30, tokens=100, chance=chance))
        return {finding.code: finding for finding in find(session)}

    assert "specview audit" in found(1.0)["too_good_to_be_true"].next_step
    assert "too_good_to_be_true" not in found(0.95)


def test_a_loop_under_one_setting_does_not_excuse_another():
    session = Session(made_up_run(answers=3, tokens=1000, chance=1.0))
    session.apply(ev.SegmentStarted(99, 2, 1, Drafting("ngram", None, 3)))
    session.apply(ev.RequestStarted(99, 9, Prompt.of("?"), 20))
    words = {"draft_ids": (1, 2, 3), "draft_text": (" and", " so", " on"), "token_id": 4}
    for _ in range(30):
        session.apply(ev.Round(99, 9, 2, drafted=3, accepted=3, token_text=",", **words))
    assert {"repetitive_output", "too_good_to_be_true"} <= set(codes(session))
