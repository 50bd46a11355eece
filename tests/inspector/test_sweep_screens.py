import asyncio
import io

import pytest
from rich.console import Console
from textual.screen import Screen

from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.engine.sweep.runner import Sweep
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.measure import MeasureScreen
from specview.inspector.screens.sweep import SweepScreen
from specview.sessions.model.events import Trial
from specview.sessions.model.settings import Drafting, Sampling
from tests.engine.sweep.scripted import PROMPTS, Script, plan_of


def words(screen):
    console = Console(file=io.StringIO(), width=400)
    for name in ("#progress", "#results"):
        console.print(screen.query_one(name).content)
    return " ".join(console.file.getvalue().replace("─", "").split())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def sweep_screen(script, **plan):
    feed = Feed()
    return SweepScreen(Sweep(plan_of(**plan), feed, build=script), feed)


def measure_screen(script, feed=None):
    options = EngineOptions("torch", "made-up/model", Drafting("ngram", None, 3))
    return MeasureScreen(options, PROMPTS, Sampling(), 48, feed or Feed(), script)


@pytest.mark.parametrize("size", [(40, 10), (80, 24), (140, 45)])
async def test_a_sweep_ends_on_the_winner_and_both_pictures(size):
    script = Script(faults={2: "refuses", 20: "differs"}, margin=3.0)
    screen = sweep_screen(script, ks=(1, 2, 20), concurrencies=(1, 2), repeats=2, check_output=True)
    async with SpecviewApp(screen).run_test(size=size) as pilot:
        await until(lambda: "Done, but 2 failed" in words(screen))
        for part in (
            "Winner at concurrency 1 and 2: ngram k=1",
            "Acceptance concurrency 1",
            "Speed-up against k",
            "By category",
            "Out of memory [bold]␛[2J.",
            'baseline " w10", here " w999": margin 3.000, no tie: a likely fault',
        ):
            assert part in words(screen)
        await pilot.press("n", "c")
        assert "Acceptance concurrency 2" in words(screen)
        assert pilot.app.clipboard == screen.sweep.outcome.winners[1].command


@pytest.mark.parametrize("key", ["q", "ctrl+q"])
@pytest.mark.parametrize("make", [sweep_screen, measure_screen])
async def test_quitting_half_way_leaves_no_engine(make, key):
    script = Script(faults={3: "hangs"})
    screen = make(script)
    async with SpecviewApp(screen).run_test() as pilot:
        await until(lambda: "ngram k=3 · pass 2 of 3" in words(screen))
        assert script.running == 1 and "left" in words(screen)
        await pilot.press(key)
        await until(lambda: not pilot.app.is_running)
    assert script.running == 0 and screen.sweep.finished


async def test_measuring_shows_the_figures_repeats_launches_and_leaves_no_engine():
    script, feed, results = Script(), Feed(), []
    screen = measure_screen(script, feed)
    async with SpecviewApp(Screen()).run_test() as pilot:
        await pilot.app.push_screen(screen, lambda result: results.append(script.running))
        await until(lambda: "Press r" in words(screen))
        for part in ("Winner: ngram k=3", "95% range", "break-even round cost", "1.50 1.15 1.15"):
            assert part in words(screen)
        await pilot.press("r")
        await until(lambda: "3 launches a side" in words(screen))
        await pilot.press("escape")
        await until(lambda: results)
    assert (screen.comparison.speedup, results) == (pytest.approx(1.30, abs=0.02), [0])
    assert sum(isinstance(event, Trial) for event in feed.drain()) == 36  # left for the live screen


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (Script(cost=lambda k, concurrency: 1.5), "ngram k=3 is within noise of the baseline"),
        (Script(cost=lambda k, concurrency: 2.0), "Do not speculate."),
        (Script(cost=lambda k, concurrency: 0.7), "faster than its accepted tokens allow"),
        (Script(faults={3: "refuses"}), "ngram k=3 failed. Out of memory"),
    ],
)
async def test_measuring_says_plainly_when_there_is_no_sound_gain(script, expected):
    screen = measure_screen(script)
    async with SpecviewApp(screen).run_test():
        await until(lambda: "Done" in words(screen))
        assert expected in words(screen)
