"""A background job that raises: its screen stops waiting, says why, and goes on."""

from specview.engine.backends import BACKENDS
from specview.engine.machine import hub
from specview.inspector.screens import breakdown, whatif
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.picker import drafters, models
from specview.inspector.screens.start import screen as start
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.support import scenes
from tests.support.screens import burst, text_on, until


def broken(*_, **__):
    raise OSError("[b]unreadable")


def running(screen):
    return SpecviewApp(screen).run_test(size=(140, 45), notifications=True)


def what_if_screen():
    return whatif.WhatIfScreen(load_file(example("code-edit")).session, None, None, live=False)


async def test_a_what_if_that_fails_says_so_in_place_of_its_progress(monkeypatch):
    monkeypatch.setattr(whatif, "what_if", broken)
    async with running(what_if_screen()) as pilot:
        await until(pilot, "[b]unreadable")
        assert "Replaying" not in text_on(pilot.app)


async def test_after_one_answer_fails_to_replay_the_next_row_still_does(monkeypatch):
    async with running(what_if_screen()) as pilot:
        await until(pilot, "would take")
        with monkeypatch.context() as patch:
            patch.setattr(whatif, "imagined", broken)
            await burst(pilot, "down")
            await until(pilot, "[b]unreadable")
        assert "replaying…" not in text_on(pilot.app)
        pilot.app.clear_notifications()
        await burst(pilot, "up")
        await until(pilot, "would take")


async def test_the_pickers_say_that_the_local_models_could_not_be_listed(monkeypatch):
    monkeypatch.setattr(models, "local_targets", broken)
    monkeypatch.setattr(drafters, "local_drafters", broken)
    for picker in (models.ModelPicker("vllm", "m"), drafters.DrafterPicker("m", "vllm", (), None)):
        async with running(picker) as pilot:
            await until(pilot, "[b]unreadable")


async def test_a_drafter_whose_config_cannot_be_read_leaves_the_picker_open(monkeypatch):
    def refuse(_):
        raise SpecviewError("The config is damaged.", "Download it again.")

    monkeypatch.setattr(BACKENDS["vllm"], "infer", refuse)
    async with running(drafters.DrafterPicker("m", "vllm", (), None)) as pilot:
        await burst(pilot, *"org/drafter", "enter")
        await until(pilot, "The config is damaged. Download it again.")
        assert "Reading the drafter" not in text_on(pilot.app)


async def test_the_start_screen_still_starts_a_run_after_its_look_up_fails(monkeypatch):
    monkeypatch.setattr(hub, "can_be_had", broken)
    async with running(start.StartScreen()) as pilot:
        await until(pilot, "[b]unreadable")
        await pilot.press("enter")
    assert pilot.app.return_value[0] == "run"


async def test_the_start_screen_says_that_the_machine_could_not_be_read(monkeypatch):
    monkeypatch.setattr(hub, "can_be_had", lambda _: True)
    monkeypatch.setattr(start, "found", lambda _, look=True: broken() if look else [])
    async with running(start.StartScreen()) as pilot:
        await until(pilot, "[b]unreadable")


async def test_a_measurement_that_cannot_begin_can_be_asked_for_again():
    async with scenes.showing(scenes.serving(k=3, rounds=2)) as (pilot, screen):
        screen.conductor.steering.release_engine = broken
        for _ in range(2):
            await burst(pilot, "b", "enter")
            await until(pilot, "[b]unreadable")
            assert "measuring" not in text_on(pilot.app)
            pilot.app.clear_notifications()
            await until(pilot, lambda: "unreadable" not in text_on(pilot.app))


def replay_screen():
    return ReplayScreen(Player(example("tour")), playing=False)


async def test_a_search_that_fails_says_so_and_the_replay_goes_on():
    screen = replay_screen()
    screen.player.search = broken
    async with running(screen) as pilot:
        await burst(pilot, "slash", "a", "enter")
        await until(pilot, "[b]unreadable")
        await burst(pilot, "G")
        await until(pilot, lambda: screen.player.at_end)


async def test_a_recording_that_cannot_be_read_on_says_so_and_is_not_waited_for():
    screen = replay_screen()
    screen.player.index = broken
    screen.player.caught_up = False
    async with running(screen) as pilot:
        for keys in ((), ("v",), ("slash", "a", "enter")):
            await burst(pilot, *keys)
            await until(pilot, "[b]unreadable")
            pilot.app.clear_notifications()
            await until(pilot, lambda: "unreadable" not in text_on(pilot.app))


async def test_a_breakdown_that_fails_says_so_and_can_be_read_again(monkeypatch):
    screen = breakdown.BreakdownScreen(load_file(example("tour")).session)
    with monkeypatch.context() as patch:
        patch.setattr(breakdown.Breakdown, "steps", broken)
        async with running(screen) as pilot:
            await until(pilot, "[b]unreadable")
            patch.undo()
            await burst(pilot, "r")
            await until(pilot, "Its first rejection")
