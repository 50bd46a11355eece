"""Seeded bursts of keys and window sizes, thrown at every screen."""

import random
from contextlib import ExitStack, closing

import pytest

from specview.engine.machine import hub
from specview.inspector.learn.screen import LearnScreen
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.compare import CompareScreen
from specview.inspector.screens.start.screen import StartScreen
from specview.inspector.screens.watching.browser import BrowserScreen
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.compare.comparison import SideBySide
from specview.sessions.compare.sides import load_sides
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.engine.sweep.scripted import Script
from tests.inspector.test_sweep_screens import measure_screen, sweep_screen
from tests.support import scenes
from tests.support.screens import burst, settled, text_on, until

TINY_SIZES = [(2, 24), (1, 1), (5, 3), (9, 40), (120, 2)]
MOVES = ["up", "down", "left", "right", "pageup", "pagedown", "home", "end", "tab"]


def replay(name, stack):
    player = stack.enter_context(closing(Player(example(name))))
    screen = ReplayScreen(player, playing=False)
    player.seek(player.steps)
    return screen


# Each screen, the keys that open its pages and dialogs, and other keys. None quits or launches.
SCREENS = {
    "replay": (lambda stack: replay("sampled", stack), "cccccwv/l?", "nNgGd[]mb"),
    "live": (lambda _: scenes.live_screen(scenes.serving(rounds=9)), "om", "cdx[]+-s."),
    "counts": (lambda _: scenes.live_screen(scenes.counts_alone(5, "ab", 9)), "cc", "wdmb+"),
    "starting": (lambda _: scenes.live_screen(scenes.starting()), "", "cwdl"),
    "failure": (lambda _: scenes.live_screen(scenes.failure()), "", "cwdl"),
    "start": (lambda _: StartScreen(), "md", "et"),
    "browser": (lambda _: BrowserScreen(), "", "t"),
    "compare": (lambda _: CompareScreen(SideBySide(load_sides(["code-edit"])[0])), "", "dt[]"),
    "learn": (lambda _: LearnScreen(), "", "t+-"),
    "sweep": (lambda _: sweep_screen(Script(), ks=(1, 2), concurrencies=(1, 2)), "", "ncm+"),
    "measure": (lambda _: measure_screen(Script()), "", "tm"),
}


async def shrink_and_grow(pilot, sizes):
    for size in (*sizes, (80, 24)):
        await pilot.resize_terminal(*size)
        text_on(pilot.app)  # paints it
        assert pilot.app.is_running and pilot.app._exception is None


@pytest.mark.parametrize("name", SCREENS)
async def test_no_burst_of_keys_and_no_window_size_ends_the_app(name, monkeypatch):
    monkeypatch.setattr(hub, "can_be_had", lambda _: True)
    build, opening_keys, other_keys = SCREENS[name]
    rng = random.Random(name)
    with ExitStack() as stack:
        screen = build(stack)
        async with SpecviewApp(screen).run_test(size=(2, 2), notifications=True) as pilot:
            await settled(pilot)
            await shrink_and_grow(pilot, TINY_SIZES)
            for key in [*opening_keys, "ctrl+p"]:
                await burst(pilot, key, *rng.choices(MOVES, k=3))
                await shrink_and_grow(pilot, [(2, 24), rng.choice(TINY_SIZES[1:])])
                while pilot.app.screen is not screen:
                    await burst(pilot, "escape")
            for _ in range(2):
                await pilot.resize_terminal(rng.randint(1, 50), rng.randint(1, 12))
                await burst(pilot, *rng.choices([*other_keys, *MOVES], k=8))
            await shrink_and_grow(pilot, [])
            assert screen in pilot.app.screen_stack


@pytest.mark.parametrize("key", ["pagedown", "pageup", "ctrl+end", "ctrl+home", "up", "down"])
async def test_a_key_in_the_same_read_as_ctrl_p_leaves_the_list_of_commands_usable(key):
    async with scenes.showing(scenes.streaming(), (80, 24)) as (pilot, screen):
        await burst(pilot, "ctrl+p", key)
        await until(pilot, "Where it fails")
        await burst(pilot, "escape")
        assert pilot.app.screen is screen
