"""The live screen's commands and faults, over the fake vLLM. Real engines: test_live_engines."""

import random

from specview.sessions.model.events import Capabilities, LaunchReady
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import Recorder
from tests.engine.live.test_feed import StuckDisk
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.support.screens import answer_ended, live_app, text_on, until
from tests.support.strategies import state_of

LONG = {"prompts": [Prompt.of("go")], "max_tokens": 900}


async def test_a_chat_goes_on_from_the_last_answer_until_a_new_one_starts(tmp_path):
    async with live_app(fake_options(tmp_path), (80, 24), max_tokens=9) as (pilot, screen):
        session = screen.session
        await pilot.press(*"a", "ctrl+j", "b", "enter")
        await until(pilot, lambda: answer_ended(session, 1) and screen.followed == 1)
        await pilot.press("enter", "c", "enter")
        await until(pilot, lambda: answer_ended(session, 2) and screen.followed == 2)
        contents = [message.content for message in session.requests[2].prompt.messages]
        assert contents == ["a\nb", session.requests[1].text, "c"]
        await pilot.press("r")
        await until(pilot, lambda: answer_ended(session, 3))
        assert session.requests[3].prompt == session.requests[2].prompt
        await pilot.press("n", "up", "enter")
        await until(pilot, lambda: answer_ended(session, 4))
        assert session.requests[4].prompt == Prompt.of("c")


async def test_sampling_is_checked_and_applies_to_the_next_answer(tmp_path):
    async with live_app(fake_options(tmp_path), max_tokens=9) as (pilot, screen):
        await pilot.press("escape", "o", "x", "enter")
        await until(pilot, "is not a number")
        await pilot.press("backspace", *".7", "enter")
        await until(pilot, "T=0.7")
        await pilot.press("enter", "a", "enter")
        await until(pilot, lambda: answer_ended(screen.session))
        assert screen.session.current_segment.started.sampling.temperature == 0.7


async def test_stop_ends_the_answer_and_the_recording_equals_the_screen(tmp_path):
    recorder, options = Recorder.create(None), fake_options(tmp_path, step_seconds=0.05)
    async with live_app(options, recorder=recorder, **LONG) as (pilot, screen):
        await until(pilot, lambda: screen.session.tokens > 5)
        await pilot.press("s")
        await until(pilot, "■ stopped")
    screen.conductor.pump()
    with RecordingReader(recorder.path) as reader:
        assert state_of(Session(reader.events())) == state_of(screen.session)


async def test_a_k_above_the_launched_one_asks_before_restarting(tmp_path):
    options = fake_options(tmp_path, step_seconds=0.05, max_k=3)
    async with live_app(options, **LONG) as (pilot, screen):
        await until(pilot, lambda: screen.session.tokens > 5)
        await pilot.press("+")
        await until(pilot, "needs a restart")
        await pilot.press("escape")
        assert screen.conductor.drafting.k == 3
        await pilot.press("+", "enter")
        await until(pilot, "◆ eagle3 k=4")
        assert len(screen.session.launches) == 2


async def test_a_failed_restart_shows_the_cause_and_the_answer_goes_on(tmp_path):
    options = fake_options(tmp_path, step_seconds=0.05)
    async with live_app(options, (80, 24), **LONG) as (pilot, screen):
        session = screen.session
        await until(pilot, lambda: session.tokens > 5)
        screen.conductor.configure(Drafting("dflash", "broken", 3))
        await until(pilot, lambda: len(session.launches) == 3 and session.launch.ready)
        error = next(notice for notice in session.notices if notice.level == "error")
        await until(pilot, f"✗ {error.message[:30]}")
        tokens = session.tokens
        await until(pilot, lambda: session.tokens > tokens)
        assert screen.conductor.drafting == DRAFTING


async def test_a_start_shows_its_stage_and_can_be_cancelled(tmp_path):
    options = fake_options(tmp_path, drafting=Drafting("eagle3", "endless", 3))
    async with live_app(options, (80, 24)) as (pilot, _):
        await until(pilot, "compile › capture")
        await pilot.press("escape", "s")
        await until(pilot, "engine down")


async def test_keys_hammered_during_a_restart_lose_nothing(tmp_path):
    options, rng = fake_options(tmp_path, step_seconds=0.02), random.Random(0)
    choices = [Drafting("ngram", None, 2), DRAFTING]
    async with live_app(options, choices=choices, **LONG) as (pilot, screen):
        session = screen.session
        await until(pilot, lambda: session.tokens > 5)
        for _ in range(12):
            await pilot.press(*rng.choice([["m", "enter"], ["m", "down", "enter"], ["+"], ["-"]]))
            if "needs a restart" in text_on(pilot.app):
                await pilot.press("enter")
        wanted = screen.conductor.drafting
        await until(pilot, lambda: answer_ended(session) and session.drafting == wanted)
        assert len(session.launches) > 1
        assert (session.requests[1].ended.reason, session.tokens) == ("length", 900)


async def test_one_key_measures_and_the_engine_comes_back(tmp_path):
    plan = {"prompts": [Prompt.of("go")], "max_tokens": 30}
    async with live_app(fake_options(tmp_path), **plan) as (pilot, screen):
        session = screen.session
        await until(pilot, lambda: answer_ended(session))
        await pilot.press("b", "enter")
        await until(pilot, lambda: getattr(pilot.app.screen, "comparison", None))
        await until(pilot, lambda: pilot.app.screen.sweep.finished)
        await pilot.press("escape")
        await until(pilot, "● ready")
        await until(pilot, "timed runs against")
        kinds = [launch.started.kind for launch in session.launches.values()]
        assert kinds == ["inspect", "measure", "measure", "inspect"]


async def test_an_engine_that_fails_to_stop_for_a_measurement_is_told_and_can_be_restarted(
    tmp_path,
):
    plan = {"prompts": [Prompt.of("go")], "max_tokens": 9}
    async with live_app(fake_options(tmp_path), **plan) as (pilot, screen):
        session, source = screen.session, screen.conductor.source
        await until(pilot, lambda: answer_ended(session))

        def close(really=source.close):
            source.close = really
            really()
            raise OSError("device busy")

        source.close = close
        await pilot.press("b", "enter")
        await until(pilot, "The engine did not stop. OSError('device busy')")
        await until(pilot, "engine down")
        assert len(session.launches) == 1
        await pilot.press("r")
        await until(pilot, lambda: answer_ended(session, 2))
        assert session.requests[2].tokens == 9


async def test_tokens_and_keys_go_on_while_the_disk_is_stuck(tmp_path):
    disk, options = StuckDisk(), fake_options(tmp_path, step_seconds=0.05)
    async with live_app(options, recorder=disk.recorder, **LONG) as (pilot, screen):
        try:
            await until(pilot, lambda: screen.session.tokens > 5)
            await pilot.press("-")
            await until(pilot, "◆ eagle3 k=2")
        finally:
            disk.freed.set()


async def test_keys_and_legend_follow_the_capabilities_and_not_the_engines_name(tmp_path):
    async with live_app(fake_options(tmp_path)) as (pilot, screen):
        await until(pilot, "● ready")
        await until(pilot, "correction  bonus")
        assert not screen.check_action("step", ())
        screen.conductor.feed.emit(LaunchReady(0, 1, Capabilities(stepping=True)))
        await until(pilot, "estimated from the stream")
        await until(pilot, "coloured from the stream alone")
        assert screen.check_action("step", ()) and screen.check_action("pause", ())
