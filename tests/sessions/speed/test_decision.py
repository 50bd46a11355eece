"""The decision, on evidence whose right answer is known."""

import json
from pathlib import Path

import pytest

from specview.sessions import load
from specview.sessions.advice.advisor import advise
from specview.sessions.model import events as ev
from specview.sessions.model.bench_stats import queue_seconds
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting, LoadLevel, Setting
from specview.sessions.report.summary import summary
from specview.sessions.speed.conclusion import statements
from specview.sessions.speed.decision import decisions
from specview.sessions.speed.outcome import outcome_of
from tests.support.made_up import made_up_run

STORED = Path(__file__).parent / "verdicts"
FIRST_RELEASE = Path(__file__).parents[2] / "released" / "fixtures" / "sweep.jsonl.gz"


def setting(k, method="eagle3"):
    return Setting("m", Drafting(method, "d", k) if k else NO_DRAFTER, LoadLevel(1))


def launch(
    session, k, speed, accepted=600, method="eagle3", segment=None, ending="stopped", **trial
):
    """Three passes of 400 rounds."""
    number, drafting = len(session.launches) + 1, setting(k, method).drafting
    counts = {"rounds": 400, "drafted": 400 * k, "accepted": accepted} if k else {}
    session.apply(ev.LaunchStarted(number, number, "vllm", "m", "measure", drafting))
    session.apply(ev.SegmentStarted(number, number, number, drafting, None, 1, **segment or {}))
    for repeat, noise in enumerate((0.99, 1, 1.01)):
        seconds = 1000 / speed / noise
        session.apply(ev.Trial(number, number, 1000, seconds, repeat, **counts, **trial))
    session.apply(ev.LaunchEnded(number, number, ending))
    return session


def swept(speeds):
    session = launch(Session(), 0, 100)
    for k, speed in speeds.items():
        launch(session, k, speed)
    return session


def decision_of(session):
    [decision] = decisions(session)
    return decision


@pytest.mark.parametrize(
    ("speeds", "verdict", "k"),
    [
        ({2: 200, 3: 150}, "speculate", 2),
        ({2: 70, 3: 60}, "do_not_speculate", 0),
        ({2: 105, 3: 60}, "undecided", None),
        ({2: 95, 3: 60}, "undecided", None),
    ],
)
def test_there_are_three_answers(speeds, verdict, k):
    found = decision_of(swept(speeds)).as_json()
    assert (found["verdict"], found["k"], found["leader"]["k"]) == (verdict, k, 2)
    assert bool(found["lacks"]) == (verdict == "undecided")


def test_a_close_decision_hangs_on_the_baseline_and_the_close_settings_until_they_are_relaunched():
    session = swept({2: 112, 3: 60})
    decision = decision_of(session)
    assert decision.hangs_on == (setting(0), setting(2)) and "--launches 3" in decision.lacks
    for _ in range(2):
        launch(launch(session, 0, 100), 2, 112)
    decision = decision_of(session)
    assert (decision.chosen, decision.hangs_on) == (setting(2), ())


def test_a_gain_that_wins_alone_is_not_enough_for_the_best_of_eleven():
    assert decision_of(swept({2: 118})).verdict == "speculate"
    crowded = swept({2: 118} | dict.fromkeys(range(3, 13), 100))
    assert decision_of(crowded).verdict == "undecided"
    assert {found["verdict"] for found in summary(crowded)["speedups"]} == {"within_noise"}


def test_an_unfinished_sweep_never_says_do_not_speculate():
    session = swept({2: 60})
    planned = tuple(ev.PlannedSetting(setting(k)) for k in (0, 2, 3))
    session.apply(ev.SweepPlanned(9, planned[:2], repeats=3))
    assert decision_of(session).verdict == "do_not_speculate"
    session.apply(ev.SweepPlanned(9, planned, repeats=3))
    assert decision_of(session).verdict == "undecided" and "--resume" in decision_of(session).lacks


def test_a_drafter_that_never_ran_leaves_it_undecided_but_one_failed_k_does_not():
    assert decision_of(launch(swept({2: 60}), 3, 200, ending="died")).verdict == "do_not_speculate"
    decision = decision_of(launch(swept({2: 60}), 3, 200, method="mtp", ending="died"))
    assert decision.verdict == "undecided" and "mtp k=3 failed" in decision.lacks


def test_a_k_that_accepted_nothing_is_never_picked():
    session = launch(swept({}), 2, 110, accepted=0)
    assert decision_of(session).verdict == "do_not_speculate"
    assert advise([("sweep", session)]).as_json()["best_k"] == 0


def test_a_watched_k_that_accepted_nothing_does_not_even_look_best():
    events = [ev.LaunchStarted(0, 1, "vllm", "m")]
    for segment, (k, accepted, seconds) in enumerate([(2, 0, 0.01), (4, 3, 0.05)], 1):
        events.append(ev.SegmentStarted(segment, segment, 1, Drafting("eagle3", "d", k)))
        events += [
            ev.Round(segment + at * seconds, segment, segment, k, accepted, seconds=seconds)
            for at in range(14)
        ]
    found = advise([("run", Session(events))]).as_json()
    assert found["best_k"] is None and found["likely_k"] not in (1, 2)


def test_no_speed_up_is_given_that_the_counts_make_impossible():
    """A proxy that buffers the stream makes the decoding look shorter than it was."""

    def behind_a_proxy(speed):
        session = launch(Session(), 0, 100, segment={"variant": "a", "against": "a"})
        return launch(session, 3, speed, 1200, segment={"variant": "b", "against": "a"})

    assert decision_of(behind_a_proxy(410)).speedup == pytest.approx(4.1)
    session = behind_a_proxy(728)
    decision = decision_of(session)
    assert (decision.model, decision.verdict, decision.speedup) == ("m", "undecided", None)
    assert "proxy" in decision.lacks and summary(session)["speedups"] == []
    assert [row["speedup"] for row in advise([("s", session)]).as_json()["by_k"]] == [None] * 3


def test_a_suspended_pass_is_in_no_speed():
    session = swept({2: 200})
    session.apply(ev.Trial(3, 2, 1000, 500, 3, disturbed="suspended"))
    assert decision_of(session).speedup == pytest.approx(2)
    decision = decision_of(launch(swept({}), 2, 20, disturbed="suspended"))
    assert (decision.verdict, decision.speedup) == ("undecided", None)


def test_a_file_that_cannot_decide_says_what_it_lacks():
    assert "no timed run against a baseline" in decision_of(Session(made_up_run(ks=(3,)))).lacks
    assert "No run without a drafter" in decision_of(launch(Session(), 2, 100)).lacks
    assert "No run with a drafter" in decision_of(swept({})).lacks


@pytest.mark.parametrize(
    ("answers", "queued"),
    [
        ([(0, 5, 5.5), (5.5, 5, 5.5), (11, 5, 5.5)], False),  # long prompts, one at a time
        ([(0, 5, 9), (0, 5, 9), (0, 5, 9)], False),  # long prompts together
        ([(0, 0.1, 4), (0, 4.1, 8), (0, 8.1, 12)], True),
    ],
)
def test_a_long_wait_is_a_queue_only_behind_other_requests(answers, queued):
    waits = ev.TrialLatency(tuple(ev.AnswerTiming(*times, 50) for times in answers))
    assert bool(queue_seconds(ev.Trial(0, 1, 150, 10, waits=waits))) == queued


def test_a_benchmark_of_one_request_at_a_time_has_no_queue():
    served = ev.BenchStats(4, 4, median_ttft=5)
    assert queue_seconds(ev.Trial(0, 1, 200, 22, served=served)) is None


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (STORED / "paced.json", [("speculate", 3, None)]),
        (STORED / "refuses.jsonl.gz", [("speculate", 1, None)]),
        (STORED / "dies.jsonl.gz", [("speculate", 1, None)]),
        (STORED / "contexts.jsonl.gz", [("speculate", 3, 100), ("speculate", 3, 400)]),
        (STORED / "slo.jsonl.gz", [("speculate", 1, None)]),  # k=3 misses it
        (STORED / "close.jsonl.gz", [("undecided", None, None)]),  # its conclusion names a winner
        (STORED / "unstarted.jsonl.gz", [("do_not_speculate", 0, None)]),
        (FIRST_RELEASE, [("undecided", None, None)]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_stored_files_get_the_right_verdict(path, expected):
    session = load(path).session
    report, advice = summary(session), advise([("file", session)]).as_json()
    found = [(each["verdict"], each["k"], each["context"]) for each in report["decisions"]]
    assert found == expected and advice["decisions"] == report["decisions"]
    assert {each["context"] for each in report["speedups"]} == {each[2] for each in expected}
    assert [told.verdict for told in statements(outcome_of(session))] == [expected[0][0]]
    assert (advice["best_k"] is None) == (expected[0][0] == "undecided")


def test_benchmarks_at_a_fixed_rate_are_judged_by_time_per_token():
    report = summary(load(STORED / "paced.json").session)
    [decision], [speedup] = report["decisions"], report["speedups"]
    assert (decision["basis"], decision["request_rate"]) == ("time per token", 2)
    assert decision["speedup"] == speedup["speedup"] == pytest.approx(2, abs=0.005)


@pytest.mark.parametrize(("name", "told"), [("refuses", "k=3 refused"), ("dies", "died at k=3")])
def test_the_advisor_says_why_the_fastest_k_is_not_its_pick(name, told):
    advice = advise([("file", load(STORED / f"{name}.jsonl.gz").session)]).as_json()
    assert advice["best_k"] == 1 and told in json.dumps(advice["notes"])


def test_no_k_is_predicted_from_one_that_refused_prompts():
    advice = advise([("file", load(STORED / "refuses.jsonl.gz").session)]).as_json()
    assert [row["speedup"] is None for row in advice["by_k"]] == [False, True, False]


def test_an_older_sweep_gives_its_latencies_and_the_cause_of_a_failed_start():
    plain, _, failed = outcome_of(load(STORED / "unstarted.jsonl.gz").session).rows
    assert plain.latency.distributions["ttft"].percentile(50) == pytest.approx(5, rel=0.01)
    assert failed.setting.k == 3 and "Out of memory" in failed.failure.message


def test_noisy_passes_are_named_as_the_cause_and_not_how_starts_differ():
    session = swept({2: 105})
    assert "two starts can differ" in decision_of(session).lacks
    session.apply(ev.Trial(1, 1, 1000, 10, repeat=3))
    session.apply(ev.Trial(2, 2, 1000, 20, repeat=3, rounds=400, drafted=800, accepted=600))
    lacks = decision_of(session).lacks
    assert "from pass to pass" in lacks and "more prompts or repeats" in lacks
    assert "starts" not in lacks and "--launches" not in lacks


def test_a_running_server_whose_baseline_was_never_timed_is_no_winner():
    # A recording without a plan has no row for the first server if that failed at once.
    session = launch(Session(), 3, 200, segment={"variant": "second", "against": "first"})
    [statement] = statements(outcome_of(session))
    assert statement.headline == "Undecided." and decision_of(session).chosen is None
    assert "No run without a drafter was timed" in statement.reason
