"""Whichever command is asked, a recording gives the same figures and the same verdict."""

import json
import random
from pathlib import Path

import pytest

from specview.engine.live.feed import Feed
from specview.inspector.cli.main import main
from specview.sessions import load
from specview.sessions.acceptance.figures import figures_of
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt
from specview.sessions.speed.results import comparisons
from tests.engine.sweep.scripted import Script, plan_of
from tests.support.made_up import made_up_run, record


@pytest.fixture
def out(capsys):
    def out(*arguments):
        assert main(list(map(str, arguments))) == 0
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in arguments else text

    return out


def swept(path, script, plan):
    feed = Feed()
    return script.run(plan, feed).outcome, record(path, feed.drain())


def test_every_command_gives_a_sweeps_accepted_length_without_its_warm_up(out, tmp_path):
    outcome, path = swept(tmp_path / "sweep", Script(), plan_of(ks=(3,)))
    results = load(path)
    assert results.session.segments[2].seen.mean_accepted_length == pytest.approx(1.542, abs=1e-3)
    reported = out("report", path, "--json")["segments"][1]
    lengths = {
        outcome.comparisons[0].measured.tally.mean_accepted_length,
        reported["mean_accepted_length"],
        reported["tokens_per_round"],
        out("compare", path, "--json")["sides"][1]["mean_accepted_length"],
        out("advise", path, "--json")["by_k"][2]["accepted_length"],
    }
    assert lengths == {1.5}
    assert reported["conditional"] == [0.25, 1, 0]
    assert sum(row["rounds"] for row in results.breakdown("category")) == reported["rounds"]
    for name in ("page.html", "summary.md"):
        out("export", path, "-o", tmp_path / name)
        assert "1.50" in (tmp_path / name).read_text()
        assert "1.54 " not in (tmp_path / name).read_text()


def test_a_stored_sweep_loses_its_warm_up_too(out):
    path = Path(__file__).parents[1] / "released" / "fixtures" / "sweep.jsonl.gz"
    session = load(path).session
    reported = out("report", path, "--json")["segments"]
    assert comparisons(session)
    for found in comparisons(session):
        [number] = found.measured.segments
        length = found.measured.tally.mean_accepted_length
        assert reported[number - 1]["mean_accepted_length"] == length
        assert session.segments[number].seen.mean_accepted_length != length


def test_the_warm_up_is_left_out_where_only_counts_are_known(out, tmp_path):
    events = [
        ev.LaunchStarted(0, 1, "vllm", "m", "measure"),
        ev.SegmentStarted(0, 1, 1, Drafting("eagle3", "d", 2)),
        ev.Counts(1, 1, 10, 20, 0, (0, 0)),
        ev.Counts(2, 1, 10, 20, 15, (10, 5)),
        ev.Trial(2, 1, 25, 1.0, rounds=10, drafted=20, accepted=15, accepted_at=(10, 5)),
        ev.Counts(3, 1, 4, 8, 0, (0, 0)),  # a pass that was cut short
    ]
    [segment] = out("report", record(tmp_path / "run", events), "--json")["segments"]
    assert (segment["mean_accepted_length"], segment["per_position"]) == (2.5, [1, 0.5])


def noisy(cost):
    rng = random.Random(1)
    return lambda k, concurrency: cost * rng.uniform(0.5, 1.5)


@pytest.mark.parametrize(
    ("script", "ks", "best"),
    [
        (Script(cost=noisy(1.4)), (2,), None),  # faster, but within noise
        (
            Script(cost=lambda k, concurrency: 1.35 + 0.05 * k),
            (1, 4),
            None,
        ),  # k=2 is predicted to pay
        (Script(faults={2: "dies"}), (2,), None),
        (Script(), (1, 2, 3), 2),
    ],
)
def test_advise_gives_the_sweeps_verdict(out, tmp_path, script, ks, best):
    outcome, path = swept(tmp_path / "sweep", script, plan_of(ks=ks))
    advice = out("advise", path, "--json")
    assert max(row["speedup"] for row in advice["by_k"]) > 1
    assert (
        advice["best_k"] == max((one.drafting.k for one in outcome.winners), default=None) == best
    )


def test_the_rounds_of_an_estimated_segment_are_unknown_everywhere(out, tmp_path):
    events = [ev.LaunchStarted(0, 1, "attach", "m", "observe")]
    for segment in range(1, 10):
        events += [
            ev.SegmentStarted(segment, segment, 1, Drafting("eagle3", "d", segment)),
            ev.RequestStarted(segment, segment, Prompt.of("Hello")),
            ev.Round(segment, segment, segment, 2, 2, seconds=0.5, estimated=True),
        ]
    path = record(tmp_path / "run", events)
    out("export", path, "-o", tmp_path / "summary.md")
    assert {one["rounds"] for one in out("report", path, "--json")["segments"]} == {None}
    assert "eagle3 k=1 – –" in " ".join(out("report", path).split())
    assert "A eagle3 k=1 – –" in " ".join(out("compare", path, "--headless").split())
    assert "| eagle3 k=1 | – | – |" in (tmp_path / "summary.md").read_text()


def test_figures_follow_a_growing_segment():

    session = Session()
    for event in made_up_run():
        session.apply(event)
        if segment := session.current_segment:
            figures = figures_of(session, segment)
            assert figures.rounds == segment.tally.rounds
            assert figures_of(session, segment) is figures
