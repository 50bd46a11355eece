import pytest

from specview.sessions.acceptance.catalogue import amd_sweeps
from specview.sessions.findings import find
from specview.sessions.findings.health import health_of
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER
from tests.sessions.findings.test_findings import counted
from tests.support.mixed_traffic import seeded_run


def verdict_of(session):
    health = health_of(session.traffic[-1], find(session))
    return health and health.verdict


@pytest.mark.parametrize(
    ("rounds", "rates", "expected"),
    [
        (1000, [0.8, 0.6, 0.4], "healthy"),
        (99, [0.8, 0.6, 0.4], "undecided"),
        (1000, [0.05], "faulty"),
        (1000, [0.12], "weak"),  # no finding fits it
        (150, [0.14, 0.05, 0.03], "weak"),
        (150, [0.32], "undecided"),
        (1000, [0.5, 0.2, 0.05, *[0.03] * 21], "weak"),  # 6% of all that it drafts
    ],
)
def test_healthy_takes_evidence(rounds, rates, expected):
    assert verdict_of(counted([(rounds, rates)])) == expected


def test_a_dead_drafter_is_found_though_each_of_its_segments_is_too_small():
    session = Session(seeded_run(40, chance=0.05))
    assert [finding.code for finding in find(session)] == ["dead_drafter"]
    assert verdict_of(session) == "faulty"


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (ev.Counts(0, 1, None, 4000, 2400), "healthy"),
        (ev.Counts(0, 1, None, 4000, 800), "undecided"),
        (ev.Counts(0, 1, None, 4000, 200), "weak"),
        (ev.Counts(0, 1, rates=ev.StatedRates(3.5)), "undecided"),
        (ev.SegmentStarted(0, 1, 1, NO_DRAFTER), None),
    ],
)
def test_a_source_with_no_positions_is_judged_by_what_it_has(event, expected):
    assert verdict_of(Session([event])) == expected


def test_the_fastest_setting_of_each_of_amds_sweeps_is_healthy():
    by_speed = sorted(amd_sweeps(), key=lambda row: row.tok_s)
    fastest = {(row.target, row.method, row.workload): row for row in by_speed}
    verdicts = {verdict_of(counted([(2000, row.per_position)])) for row in fastest.values()}
    assert verdicts == {"healthy"}
