import threading
from contextlib import closing

import pytest
from textual.screen import Screen

from specview.inspector.screens import whatif
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.inspector.screens.whatif import WhatIfScreen
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Prompt
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.engine.vllm.fake.options import fake_options
from tests.sessions.whatif.support import plain_run
from tests.support.mixed_traffic import mixed_run
from tests.support.screens import answer_ended, live_app, text_on, until


async def test_a_replay_shows_the_whole_recordings_table_and_each_row_on_the_answer():
    with closing(Player(example("code-edit"))) as player:
        async with SpecviewApp(ReplayScreen(player, playing=False)).run_test(
            size=(140, 45)
        ) as pilot:
            await until(pilot, lambda: player.caught_up)
            await pilot.press("v")
            await until(pilot, "What if: suffix k=8")
            assert "Undecided" in text_on(pilot.app) and "★" not in text_on(pilot.app)
            assert "3 answers" in text_on(pilot.app) and "Apply" not in text_on(pilot.app)
            await pilot.press("right", *["down"] * 5)
            await until(pilot, "What if: ngram n=2–5 k=8")
            assert "Answer 2 as it ran: ngram k=6" in text_on(pilot.app)
            await pilot.press("n")
            await until(pilot, "repeated answer")
            await pilot.press("escape")
            assert isinstance(pilot.app.screen, ReplayScreen)


async def test_one_key_steps_through_the_samplings_and_back_to_all_of_them():
    async with SpecviewApp(Screen()).run_test() as pilot:
        await pilot.app.push_screen(WhatIfScreen(Session(mixed_run(ks=(4,))), 1, None, live=True))
        await until(pilot, "4 answers")
        for subject in ("greedy, 2 answers", "T=0.7, 2 answers", "4 answers"):
            await pilot.press("s")
            await until(pilot, subject)


async def test_live_enter_applies_the_row(tmp_path):
    options = fake_options(tmp_path, "", drafting=NO_DRAFTER)
    async with live_app(options, prompts=[Prompt.of("Hello")], max_tokens=30) as (pilot, live):
        await until(pilot, lambda: answer_ended(live.session))
        await pilot.press("v")
        await until(pilot, "would take")
        wanted = pilot.app.screen._row.drafting
        await pilot.press("enter")
        await until(pilot, "needs a restart")
        await pilot.press("enter")
        await until(pilot, lambda: live.session.launch.started.drafting == wanted)


async def test_keys_work_meanwhile_and_leaving_ends_the_work(monkeypatch):
    started, ended = threading.Event(), threading.Event()

    def endless(session, progress, sampling):
        try:
            while not ended.wait(0.01):
                progress("replaying ngram", 0.25)
                started.set()
        finally:
            ended.set()

    monkeypatch.setattr(whatif, "what_if", endless)
    async with SpecviewApp(Screen()).run_test() as pilot:
        await pilot.app.push_screen(WhatIfScreen(Session(), None, None, live=True))
        await until(pilot, "replaying ngram, 25%")
        await pilot.press("down", "enter", "n", "right", "escape")
        await until(pilot, ended.is_set)


@pytest.mark.parametrize("texts", [[], [([1], [2])]])
async def test_with_no_answer_it_says_what_it_needs(texts):
    async with SpecviewApp(Screen()).run_test() as pilot:
        await pilot.app.push_screen(WhatIfScreen(Session(plain_run(texts)), 1, None, live=True))
        await until(pilot, "nothing to replay yet")
        await pilot.press("down", "enter", "n", "right", "pagedown")
        assert "nothing to replay yet" in text_on(pilot.app)
