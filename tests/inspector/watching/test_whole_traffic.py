"""The screen shows a setting's whole traffic, as the report and the server's own counters do."""

import sys

import pytest

from specview.inspector.screens.watching.facts import ScreenFacts
from specview.inspector.widgets.status import status_of
from specview.sessions import load
from specview.sessions.model.session import Session
from tests.support.made_up import record
from tests.support.mixed_traffic import metrics_page, mixed_run, seeded_run


def frame(session):
    facts = ScreenFacts()
    facts.judge(session)
    facts.gather(session, session.current_segment)
    facts.rank(session)
    facts.moments()
    header = [part.text for part in status_of(session, "T=0.7")]
    return facts, header


@pytest.mark.parametrize(
    ("chances", "rounds", "codes", "health"),
    [
        ((0.7, 0.5), 40, [], "healthy"),
        ((0.8, 0.02), 80, [], "healthy"),
        ((0.07, 0.03), 30, ["dead_drafter"], "faulty"),
        ((0.7, 0.5), 10, ["too_few_rounds"], "undecided"),
    ],
)
def test_the_app_the_report_and_a_metrics_page_give_one_diagnosis(
    tmp_path, chances, rounds, codes, health
):
    recording = load(record(tmp_path / "run", mixed_run((4,), chances, rounds)))
    (tmp_path / "metrics").write_text(metrics_page(recording.session.traffic[0].tally))
    for results in (recording, load(tmp_path / "metrics")):
        [setting] = results.settings
        assert ([found["code"] for found in results.findings], setting["health"]) == (codes, health)
        facts, _ = frame(results.session)
        assert facts.for_verdict(results.session, ("", ""), None).health.verdict == health
        assert facts.settings[0].figures.accepted == recording.settings[0]["accepted"]


def test_each_setting_has_one_chart_and_the_header_names_no_single_temperature():
    facts, header = frame(Session(mixed_run()))
    assert [shown.figures.label for shown in facts.settings] == ["eagle3 k=2", "eagle3 k=4"]
    assert [shown.figures.rounds for shown in facts.settings] == [160, 160]
    assert "mixed sampling, next T=0.7" in header


def test_a_frames_work_does_not_grow_with_the_number_of_segments():
    def lines_run(requests):
        session, lines = Session(seeded_run(requests, rounds=3)), 0

        def count(*_):
            nonlocal lines
            lines += 1
            return count

        tracer = sys.gettrace()
        sys.settrace(count)
        try:
            frame(session)
        finally:
            sys.settrace(tracer)
        return lines

    lines_run(10)  # what is loaded only once is no part of a frame
    assert lines_run(4096) < 1.2 * lines_run(2048)
