"""Keys that arrive together, pasted text, and Ctrl-Z."""

import random
import shlex
from contextlib import closing

import pytest
from textual import events
from textual.widgets import Static

from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.inspector.widgets.frame import AppScreen
from specview.sessions.model.settings import Drafting, Prompt
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.support import scenes
from tests.support.cli import SPECVIEW
from tests.support.scenes import showing
from tests.support.screens import burst, live_app, settled, text_on, until
from tests.support.terminal import ENTER_FULL_SCREEN, LEAVE_FULL_SCREEN, Terminal

# The keys that open something, and those that close it or move in it. None quits or measures.
LIVE_KEYS = [*"omlwc", "question_mark", "plus", "minus", "left", "down"]
REPLAY_KEYS = [*"lwcnG", "slash", "question_mark", "full_stop", "left", "down"]
CLOSING_KEYS = ["enter", "enter", "enter", "escape"]


async def hammer(pilot, screen, keys, seed):
    rng = random.Random(seed)
    for _ in range(6):
        await burst(pilot, *rng.choices(keys + CLOSING_KEYS * 2, k=7))
        assert screen in pilot.app.screen_stack
    await burst(pilot, *["escape"] * 8)
    assert pilot.app.screen is screen
    await until(pilot, "Open token")


async def test_seeded_bursts_of_keys_leave_a_live_run_whole(tmp_path):
    plan = {"prompts": [Prompt.of("go")], "choices": [DRAFTING, Drafting("ngram", None, 2)]}
    async with live_app(fake_options(tmp_path), (80, 24), max_tokens=40, **plan) as (pilot, screen):
        await until(pilot, lambda: screen.session.tokens)
        for dialog in "om":
            await burst(pilot, dialog, "enter", "enter", "enter", "escape")
            assert pilot.app.screen is screen
        await hammer(pilot, screen, LIVE_KEYS, seed=0)


async def test_seeded_bursts_of_keys_leave_a_replay_whole():
    with closing(Player(example("tour"))) as player:
        screen = ReplayScreen(player, playing=False)
        async with SpecviewApp(screen).run_test(size=(80, 24)) as pilot:
            await burst(pilot, "slash", *"Venus", "enter", "enter", "enter")
            await until(pilot, lambda: screen.session.tokens)
            assert "Venus" in screen.session.requests[1].text
            assert pilot.app.screen is screen
            await hammer(pilot, screen, REPLAY_KEYS, seed=1)


async def test_keys_in_one_read_act_as_if_typed_one_by_one():
    async with showing(scenes.serving(rounds=1), (80, 24)) as (pilot, screen):
        await burst(pilot, "o", "1", "enter", "enter", *"quit", "enter")
        assert screen.conductor.sampling.temperature == 1
        assert screen.conductor.source.prompts == ["quit"]


@pytest.mark.parametrize("scene", [scenes.streaming, scenes.counts_alone])
async def test_a_paste_goes_to_the_prompt_wherever_the_focus_is(scene):
    async with showing(scene(), (80, 24)) as (pilot, screen):
        assert not screen.box.has_focus
        pilot.app.post_message(events.Paste("quit\r\n[b]now\x1b[2J"))
        await until(pilot, lambda: screen.box.text)
        await settled(pilot)
        assert screen.box.text == "quit\n[b]now␛[2J" and "enter Send" in text_on(pilot.app)


def test_ctrl_z_gives_the_shell_back_and_fg_the_app():
    with Terminal(program=["bash", "--norc", "-i"], size=(80, 24)) as terminal:
        terminal.type(shlex.join([*SPECVIEW, "replay", "tour"]) + "\n")
        terminal.wait_for("Open token")
        terminal.type("\x1a")
        terminal.wait_for("Stopped")
        assert terminal.output.rfind(LEAVE_FULL_SCREEN) > terminal.output.rfind(ENTER_FULL_SCREEN)
        terminal.output = b""
        terminal.type("fg; exit $?\n")
        terminal.wait_for("Open token")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0


async def test_what_a_key_puts_off_until_the_repaint_sees_the_new_layout():
    heights = []

    class Unfolding(AppScreen):
        BINDINGS = [("u", "unfold")]

        def compose(self):
            yield Static("one line")

        def action_unfold(self):
            text = self.query_one(Static)
            text.styles.height = 7
            self.refresh(layout=True)
            self.call_after_refresh(lambda: heights.append(text.size.height))

    async with SpecviewApp(Unfolding()).run_test() as pilot:
        await pilot.pause()
        await burst(pilot, "u")
        await until(pilot, lambda: heights)
    assert heights == [7]
