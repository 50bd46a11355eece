"""A setting's traffic is all of its segments, whatever their sampling."""

import random
from copy import copy

import pytest
from hypothesis import given
from msgspec.structs import replace

from specview.sessions.acceptance.breakdown import Split, breakdown
from specview.sessions.acceptance.figures import figures_by_sampling, setting_figures
from specview.sessions.acceptance.intervals import times_repeated
from specview.sessions.advice.advisor import advise
from specview.sessions.findings import find
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.model.tally import Tally
from specview.sessions.report.summary import summary
from specview.sessions.store.redact import without_text
from tests.support.made_up import made_up_round
from tests.support.mixed_traffic import mixed_run, seeded_run
from tests.support.strategies import streams


def test_two_temperatures_and_a_change_of_k_are_two_settings_with_totals():
    session = Session(mixed_run())
    found = summary(session)
    assert len(found["segments"]) == 6
    assert [setting["k"] for setting in found["settings"]] == [4, 2]
    for setting in found["settings"]:
        parts = [segment for segment in found["segments"] if segment["k"] == setting["k"]]
        assert setting["segments"] == [part["segment"] for part in parts]
        assert setting.keys() >= {*parts[0], "context", "request_rate", "variant"}
        for key in ("rounds", "drafted", "accepted"):
            assert setting[key] == sum(part[key] for part in parts)
        assert setting["sampling"] is None
    assert [traffic.label for traffic in session.traffic] == ["eagle3 k=4", "eagle3 k=2"]


def test_a_setting_splits_by_sampling_and_not_by_seed():
    session = Session(mixed_run())
    traffic = session.traffic[0]
    split = {figures.label: figures.accepted for figures in figures_by_sampling(session, traffic)}
    assert split.keys() == {"eagle3 k=4, greedy", "eagle3 k=4, T=0.7"}
    rows = breakdown(session, traffic).rows(Split.SAMPLING)
    assert {f"eagle3 k=4, {row.label}": row.accepted for row in rows} == split
    tallies = traffic.tally_by_sampling()
    assert {f"eagle3 k=4, {name}": tally.accepted for name, tally in tallies.items()} == split


def test_findings_are_of_the_whole_traffic_unless_a_split_is_asked_for():
    session = Session(mixed_run(chances=(0.8, 0.02), rounds=80))
    assert find(session) == []
    assert [(found.code, found.setting) for found in find(session, by_sampling=True)] == [
        ("dead_drafter", "eagle3 k=4, T=0.7"),
        ("dead_drafter", "eagle3 k=2, T=0.7"),
    ]


def test_mixed_traffic_gets_one_piece_of_advice():
    [curve] = advise([("run", Session(mixed_run()))]).curves
    assert curve.conditions.sampling is None


def test_requests_that_share_their_time_count_it_once_in_the_speed():
    session = Session(mixed_run(rounds=20))
    whole = session.traffic[0].whole
    assert setting_figures(session, session.traffic[0]).tokens_per_second == pytest.approx(
        whole.tokens / (20 * 0.05)
    )


def test_requests_with_a_seed_each_are_one_setting_that_keeps_their_temperature():
    [traffic] = Session(seeded_run(30)).traffic
    assert (traffic.label, traffic.whole.started.sampling) == ("eagle3 k=4, T=0.7", Sampling(0.7))
    assert len(traffic.segments) == len(traffic.whole.counted_answers()) == 30


@pytest.mark.parametrize("saved", [copy, without_text])
def test_a_timed_segment_of_several_temperatures_is_labelled_with_none(saved):
    rng = random.Random(0)
    session = Session([ev.SegmentStarted(0, 1, 1, Drafting("eagle3", "d", 3), Sampling(0.7))])
    for request, temperature in enumerate((0.7, 0)):
        prompt = replace(Prompt.of("?"), body={"temperature": temperature})
        session.apply(saved(ev.RequestStarted(0, request, prompt)))
        session.apply(made_up_round(rng, 0, request, 1, 3, 0.5))
    [traffic] = session.traffic
    assert traffic.label == session.segments[1].label == "eagle3 k=3"
    assert summary(session)["segments"][0]["sampling"] is None
    rows = breakdown(session, traffic).rows(Split.SAMPLING)
    assert {row.label for row in rows} == {"greedy", "T=0.7"}


def test_the_launches_of_a_timed_setting_pool_without_their_warm_ups():
    session, drafting = Session(), Drafting("eagle3", "d", 1)
    for launch in (1, 2, 3):
        session.apply(ev.LaunchStarted(0, launch, "vllm", "m", "measure", drafting))
        session.apply(ev.SegmentStarted(0, launch, launch, drafting, Sampling(), 1))
        session.apply(ev.Counts(0, launch, 10, 10, 0, (0,)))
        if launch < 3:  # the last one got no further than its warm-up
            session.apply(ev.Counts(0, launch, 100, 100, 50, (50,)))
            counts = {"rounds": 100, "drafted": 100, "accepted": 50, "accepted_at": (50,)}
            session.apply(ev.Trial(0, launch, 150, 1.0, **counts))
    [traffic] = session.traffic
    figures = setting_figures(session, traffic)
    assert (figures.rounds, figures.acceptance_rate, figures.speed_kind) == (200, 0.5, "fair")
    assert times_repeated(traffic.whole) == 2


@given(streams)
def test_a_pool_adds_up_its_segments_in_a_fork_too(events):
    session = Session(events[: len(events) // 2])
    fork = session.fork()
    for folded in (session, fork):
        for event in events[len(events) // 2 :]:
            folded.apply(event)
        pooled = [number for traffic in folded.traffic for number in traffic.segments]
        assert sorted(pooled) == sorted(folded.segments)
        for traffic in folded.traffic:
            parts = [folded.segments[number] for number in traffic.segments]
            total = Tally.total(part.seen for part in parts)
            seen = traffic.whole.seen
            assert (seen.rounds, seen.accepted_at) == (total.rounds, total.accepted_at)
            assert traffic.whole.tokens == sum(part.tokens for part in parts)
            split = Tally.total(traffic.tally_by_sampling().values())
            assert split.accepted == traffic.tally.accepted
            in_parts = Tally.total(answer for part in parts for answer in part.answers())
            if not traffic.whole.trials:
                assert Tally.total(traffic.whole.answers()) == in_parts
