"""What the session screen says of a run. The snapshots have how it looks."""

import re

import pytest

from specview.inspector.screens.watching.facts import ScreenFacts
from specview.inspector.widgets.tokens.layout import Spot
from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt
from specview.sessions.report.drawing.canvas import EIGHTHS
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.report.drawing.positions import PositionCurve, position_chart
from specview.sessions.report.drawing.stream import pieces_by_round, plain
from specview.sessions.report.drawing.strip import AXIS
from specview.sessions.speed.decision import decisions
from specview.sessions.speed.speedups import speedups
from tests.support import scenes
from tests.support.made_up import EVERYTHING
from tests.support.scenes import showing
from tests.support.screens import settled, text_on, until


async def test_the_verdict_comes_first_and_is_that_of_the_setting_in_force():
    async with showing(scenes.timed(round_cost=5), (80, 24)) as (pilot, screen):
        first_line = text_on(pilot.app).splitlines()[1]
        assert re.search(r"eagle3 k=4 is slower than no drafter: 0\.\d\d× \(95%: ", first_line)
        screen.conductor.feed.emit(ev.Configured(9, Drafting("eagle3", "d", 2)))
        await until(pilot, "The speed-up is not measured. Press b")


@pytest.mark.parametrize("size", [(80, 24), (140, 45)])
async def test_with_no_speed_up_the_accepted_length_leads_and_how_to_measure_follows(size):
    async with showing(scenes.serving(k=3, rounds=5), size) as (pilot, screen):
        length = f"{screen.session.traffic[0].tally.mean_accepted_length:.2f}"
        top = "\n".join(text_on(pilot.app).splitlines()[1:5])
        assert "ccepted length" in top.splitlines()[0] and length in top
        assert "Press b to measure it" in top and "×" not in top and "?" not in top
        screen.conductor.feed.emit(ev.Configured(9, Drafting("ngram", None, 2)))
        await until(pilot, lambda: length not in "".join(text_on(pilot.app).splitlines()[1:3]))


@pytest.mark.parametrize("size", [(80, 24), (140, 45)])
async def test_with_no_speed_up_a_finding_leads(size):
    async with showing(scenes.serving(k=3, chances=(0.0,)), size) as (pilot, screen):
        (finding,) = screen.facts.findings
        top = "\n".join(text_on(pilot.app).splitlines()[1:6])
        assert top.index(finding.message[:30]) < top.index("Press b to measure it")


async def test_a_weak_drafter_is_called_so_on_a_small_screen_too():
    async with showing(scenes.serving(k=1, chances=(0.12,)), (80, 24)) as (pilot, _):
        assert "Acceptance is weak" in text_on(pilot.app) and "healthy" not in text_on(pilot.app)


async def test_a_speed_up_within_noise_is_undecided_and_says_what_would_decide_it():
    events = list(scenes.timed(round_cost=1))
    (free,) = speedups(Session(events))
    async with showing(scenes.timed(round_cost=free.value), (140, 45)) as (pilot, screen):
        (decision,) = decisions(screen.session)
        assert decision.verdict == "undecided"
        assert "Undecided: eagle3 k=4" in text_on(pilot.app)
        assert decision.lacks[:50] in text_on(pilot.app)


async def test_clients_at_two_temperatures_give_one_total_and_its_parts():
    async with showing(scenes.serving(k=3, rounds=5), (80, 24)) as (pilot, screen):
        greedy, sampled = (segment.tally.accepted for segment in screen.session.segments.values())
        shown = text_on(pilot.app)
        assert f"({greedy + sampled}/90)" in shown
        assert re.search(rf"greedy \d+% {greedy}/45 · T=1 \d+% {sampled}/45", shown)
        assert "127.0.0.1:8000  6 running · 2 waiting · KV 37%" in shown
        assert "too_few" not in shown and "30/100 to diagnose" in shown


async def test_counts_alone_leave_no_empty_answer_and_say_once_how_to_get_the_rest():
    async with showing(scenes.counts_alone()) as (pilot, _):
        shown = text_on(pilot.app)
        assert "Answer" not in shown and "not available" not in shown
        assert shown.count("specview probe") == 1


async def test_once_the_engine_has_started_the_run_takes_the_screen_and_the_keys():
    async with showing(scenes.starting()) as (pilot, screen):
        assert "Answer" not in text_on(pilot.app)
        screen.conductor.feed.emit(*list(scenes.serving(k=3, rounds=4))[1:])
        await until(pilot, "Acceptance by position")
        await settled(pilot)
        assert not screen.main.has_class("-open") and screen.focused is screen.tokens


async def test_a_dialog_leaves_the_run_in_sight():
    async with showing(scenes.streaming(), (80, 24)) as (pilot, _):
        await pilot.press("o")
        await until(pilot, "Temperature")
        assert "Answer 1" in text_on(pilot.app)


async def test_a_click_on_a_column_opens_its_round():
    async with showing(scenes.serving(k=3, rounds=9, clients=1)) as (pilot, screen):
        left = screen.strip.gutter.left + AXIS
        await pilot.click(screen.strip, offset=(left + 2 * 6, 2))
        await until(pilot, "Round 7 ·")
        assert isinstance(screen.tokens.selected, Spot) and screen.tokens.selected.round == 6


async def test_the_followed_request_stays_in_view_on_a_small_screen_as_the_list_grows():
    async with showing(scenes.serving(k=3, rounds=2, clients=40), (80, 24)) as (pilot, screen):
        screen.conductor.feed.emit(ev.RequestStarted(1, 41, Prompt.of("Late")))
        await until(pilot, "41 requests")
        for key, request in (("[", 41), ("]", 1), ("]", 2), ("]", 3), ("]", 4)):
            await pilot.press(key)
            await settled(pilot)
            assert re.search(rf"▸● +{request} ", text_on(pilot.app))


async def test_filler_for_no_match_stays_out_of_the_answer_and_is_counted_but_not_ranked():
    ngram, texts = Drafting("ngram", None, 2), ("a", "b", "c", "d")
    events = [
        ev.LaunchStarted(0, 1, "vllm", "model", drafting=ngram),
        ev.LaunchReady(0, 1, EVERYTHING),
        ev.SegmentStarted(0, 1, 1, ngram),
        ev.RequestStarted(0, 1, Prompt.of("go")),
        ev.Round(0, 1, 1, 0, 0, token_id=0, token_text="a"),
    ]
    for last, token in enumerate((1, 2, 3)):
        filler = {"draft_ids": (last, last), "draft_text": (texts[last],) * 2}
        events.append(ev.Round(1, 1, 1, 2, 0, **filler, token_id=token, token_text=texts[token]))
    async with showing(events) as (pilot, screen):
        printed = map(plain, pieces_by_round(screen.session, screen.session.requests[1].rounds))
        assert "".join(printed) == "abcd"
        shown = text_on(pilot.app)
        assert " abcd " in shown and "No match in 3 rounds" in shown
        assert "0/6 drafted" in shown and "the target wanted" not in shown
        await pilot.press("left", "left")
        await until(pilot, "Round 3 · ngram k=2 · no match")


@pytest.mark.parametrize("k", [1, 2, 7, 16, 24])
def test_every_position_is_drawn_to_its_value_whatever_its_interval(k):
    rates = [0.6 * 0.93**at for at in range(k)]
    wide_first = [Estimate(r, r if at else 0.05, r if at else 0.95) for at, r in enumerate(rates)]
    *plot, values, names = position_chart([PositionCurve(wide_first, DARK.green)], 76, 12, DARK)
    assert names.plain.split() == [str(at + 1) for at in range(k)]
    assert re.findall(r"\d+", values.plain) == [f"{rate * 100:.0f}" for rate in rates]
    eighths = [sum(max(EIGHTHS.find(row.plain[x]), 0) for row in plot) for x in range(76)]
    columns = "".join(" " if mark == " " else "#" for mark in plot[-1].plain.replace("0%", "  "))
    drawn = [max(eighths[found.start() : found.end()]) for found in re.finditer("#+", columns)]
    assert drawn == [round(rate * 8 * len(plot)) for rate in rates]


async def test_the_strip_catches_up_with_figures_that_are_gathered_after_it():
    async with scenes.showing(scenes.streaming(), (80, 24)) as (pilot, screen):
        screen.facts = ScreenFacts()
        screen._draw_strip()
        await until(pilot, "click to open")
        list(screen._draw_figures())
        screen._frames.resume()
        await until(pilot, lambda: "click to open" not in text_on(pilot.app), timeout=20)
