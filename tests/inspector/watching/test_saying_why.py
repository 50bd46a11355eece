"""A key that cannot work says why, and a notice leaves the screen when it stops being true."""

from contextlib import closing

import pytest

from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.model import events as ev
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.engine.sweep.scripted import Script
from tests.inspector.test_sweep_screens import sweep_screen
from tests.support import scenes
from tests.support.scenes import showing
from tests.support.screens import burst, text_on, until


async def said_after(pilot, *keys):
    pilot.app.clear_notifications()
    await burst(pilot, *keys)
    await pilot.pause()
    return [notification.message for notification in pilot.app._notifications]


@pytest.mark.parametrize(
    ("scene", "reasons"),
    [
        (
            lambda: scenes.counts_alone(seconds=3),
            {
                "m": "did not start this server",
                "b": "Quit to get the command",
                "+": "specview probe",
                "w": "counts, and no tokens",
                "space": "cannot pause",
                "s": "nothing to stop",
                "r": "no prompt",
            },
        ),
        (
            lambda: scenes.serving(k=3, rounds=2, clients=1),
            {"/": "in a replay", "g": "cannot go back", "]": "no other request"},
        ),
    ],
    ids=["attached", "live"],
)
async def test_a_key_that_cannot_work_on_a_running_engine_says_why(scene, reasons):
    async with showing(scene()) as (pilot, _):
        for key, reason in reasons.items():
            (said,) = await said_after(pilot, key)
            assert reason in said


async def test_the_keys_of_a_live_run_say_why_they_cannot_work_in_a_replay():
    with closing(Player(example("eagle3"))) as player:
        app = SpecviewApp(ReplayScreen(player, playing=False))
        async with app.run_test(notifications=True) as pilot:
            for key in ("m", "b", "enter", "s"):
                (said,) = await said_after(pilot, key, key, key)  # a held key says it once
                assert said.startswith("A recording")


async def test_the_keys_of_a_live_run_say_why_they_cannot_work_in_a_sweep():
    async with SpecviewApp(sweep_screen(Script())).run_test(notifications=True) as pilot:
        for key, reason in {"+": "fixed", "space": "cannot pause", "n": "only one load"}.items():
            (said,) = await said_after(pilot, key)
            assert reason in said


async def test_how_to_measure_allows_for_a_prompt_that_is_being_typed():
    async with showing(scenes.serving(k=3, rounds=2)) as (pilot, _):
        await burst(pilot, "enter")
        await until(pilot, "Press esc and then b to measure it.")
        await burst(pilot, "escape")
        await until(pilot, "Press b to measure it.")


async def test_typing_a_prompt_explains_nothing():
    async with showing(scenes.counts_alone(seconds=3)) as (pilot, screen):
        assert await said_after(pilot, "enter", *"mb+w", "left") == []
        assert screen.box.text == "mb+w"


async def test_the_notice_of_a_failed_start_goes_once_the_engine_runs():
    async with showing(scenes.failure()) as (pilot, screen):
        assert "ran out of GPU memory" in text_on(pilot.app)
        again = ev.LaunchStarted(60, 2, "vllm", scenes.MODEL, drafting=scenes.DFLASH)
        screen.conductor.feed.emit(again, ev.LaunchReady(90, 2))
        await until(pilot, "● ready")
        await until(pilot, lambda: "ran out of GPU memory" not in text_on(pilot.app))
