from contextlib import asynccontextmanager, closing

import pytest
from msgspec.structs import replace

from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.browser import BrowserScreen
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.inspector.widgets.tokens.layout import Spot
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from specview.sessions.store.writer import Recorder, recordings_folder
from tests.support.made_up import made_up_run, record
from tests.support.screens import text_on, until

TOUR = example("tour")


@asynccontextmanager
async def replay(path, size=(140, 45), playing=False):
    with closing(Player(path)) as player:
        screen = ReplayScreen(player, playing=playing)
        async with SpecviewApp(screen).run_test(size=size, notifications=True) as pilot:
            await until(pilot, lambda: player.caught_up)
            yield pilot, screen


async def test_keys_step_seek_and_play():
    async with replay(TOUR) as (pilot, screen):
        player = screen.player
        await pilot.press(".", ".", ".", ",")
        assert player.step == screen.session.rounds == 2
        await pilot.press("G")
        await until(pilot, f"{player.steps}/{player.steps}")
        assert "◆ ngram" in text_on(pilot.app)
        await pilot.click(screen.timeline, offset=(70, 1))
        assert abs(player.step - player.steps / 2) < 3
        await pilot.press("g")
        assert screen.session.tokens == 0 and "◆ ngram" not in text_on(pilot.app)
        await pilot.press(*"+++++", "space")
        await until(pilot, lambda: player.at_end)


@pytest.mark.parametrize("size", [(80, 24), (140, 45)])
async def test_the_next_rejection_opens_with_its_probabilities(size):
    async with replay(TOUR, size) as (pilot, screen):
        await pilot.press("n")
        round_ = screen.session.last_round
        await until(pilot, f"{round_.accepted} of {round_.drafted} accepted")
        shown = text_on(pilot.app)
        assert f"{round_.target_probs[round_.accepted]:.1%}" in shown
        assert "correction  bonus" in shown and "? Help" in shown
        await pilot.press("escape")
        await until(pilot, "Acceptance by position")


async def test_tokens_are_selected_by_key_and_by_mouse():
    async with replay(TOUR) as (pilot, screen):
        await pilot.press("G", "home", "right")
        assert screen.tokens.selected == Spot(1, 0)
        await pilot.press("down", "down")
        assert screen.tokens.selected > Spot(1, 0)
        await pilot.press("home", "right")
        screen.tokens.scroll_home(animate=False)
        await until(pilot, "❯ Name the planets")
        await pilot.pause()
        first_word = screen.session.requests[1].rounds[0].token_text
        rows = [row.removeprefix("│ ") for row in text_on(pilot.app).splitlines()]
        await pilot.click(
            offset=(2, [row.startswith(f"{first_word}.") for row in rows].index(True))
        )
        assert screen.tokens.selected == Spot(0, 0)


async def test_one_key_leaves_the_plain_answer():
    async with replay(TOUR) as (pilot, screen):
        await pilot.press("G", "d")
        await until(pilot, screen.session.requests[1].text[:40].split("\n")[0])
        assert text_on(pilot.app).count("‹") == 1  # the legend's


async def test_search_stops_where_the_text_is_complete():
    async with replay(TOUR) as (pilot, screen):
        word = max(screen.player.whole.requests[1].text.split(), key=len)
        await pilot.press("/", *word.upper(), "enter")
        await until(pilot, lambda: screen.tokens.selected)
        assert word in screen.session.requests[1].text
        await pilot.press(",")
        assert word not in screen.session.requests[1].text
        await pilot.press("/", *"zqz", "enter")
        await until(pilot, "No answer holds")


async def test_each_request_can_be_followed(tmp_path):
    path = record(tmp_path / "r", made_up_run(answers=4, concurrency=4))
    async with replay(path, (80, 24)) as (pilot, screen):
        await pilot.press(">", ">")
        await until(pilot, "4 requests, 4 running")
        before = screen.followed
        await pilot.press("]")
        assert screen.followed == before % 4 + 1
        await pilot.click(screen.requests, offset=(10, 3))
        assert screen.followed == 2 + screen.requests.scroll_offset.y


async def test_a_long_answer_can_be_read_from_end_to_end(tmp_path):
    async with replay(record(tmp_path / "r", made_up_run(1, 9000))) as (pilot, screen):
        await pilot.press("G")
        for _ in range(30):
            if "Question 1" in text_on(pilot.app):
                break
            screen.tokens.scroll_to(y=0, animate=False, immediate=True)
            await pilot.pause()
        assert "Question 1" in text_on(pilot.app)
        await pilot.press("end")
        await until(pilot, "reached the token limit")


async def test_an_answer_of_one_cell_tokens_fills_the_view(tmp_path):
    digits = (
        replace(event, draft_text=("1",) * event.drafted, token_text="2")
        if isinstance(event, ev.Round)
        else event
        for event in made_up_run(1, 9000, chance=1.0)
    )
    async with replay(record(tmp_path / "r", digits)) as (pilot, screen):
        await pilot.press("G")
        await until(pilot, "reached the token limit")
        assert screen.tokens.max_scroll_y > 0


async def test_a_file_that_is_still_being_written_is_followed(tmp_path):
    events, recorder = list(made_up_run(1)), Recorder.create(tmp_path / "r")
    recorder.write(events[:8])
    async with replay(recorder.path, playing=True) as (pilot, screen):
        await until(pilot, lambda: screen.player.at_end)
        recorder.write(events[8:])
        await until(pilot, "reached the token limit")
    recorder.close()


async def test_a_cut_file_says_so(tmp_path):
    path = record(tmp_path / "r", made_up_run(1))
    path.write_bytes(path.read_bytes()[:-9])
    async with replay(path) as (pilot, _):
        await until(pilot, lambda: any("cut short" in n.message for n in pilot.app._notifications))


async def test_markup_and_escape_codes_stay_text(tmp_path):
    evil = "[b]x[/]\x1b[2J"
    drafting = Drafting(evil, evil, 1)
    events = [
        ev.LaunchStarted(0, 1, evil, evil, drafting=drafting, command=(evil,)),
        ev.LaunchReady(0, 1, versions={evil: evil}),
        ev.SegmentStarted(0, 1, 1, drafting),
        ev.Notice(0, "error", evil, evil, evil),
        ev.RequestStarted(0, 1, Prompt.of(evil)),
        ev.Round(1, 1, 1, 1, 0, draft_text=(evil,), token_text=evil),
    ]
    async with replay(record(tmp_path / "r", events)) as (pilot, _):
        for key in ("G", "left", "l"):
            await pilot.press(key)
            await until(pilot, "[b]x[/]␛[2J")
            assert "\x1b" not in text_on(pilot.app)


async def test_every_size_down_to_20x5_draws_and_recovers():
    async with replay(TOUR) as (pilot, _):
        await pilot.press("G")
        for size in ((120, 20), (60, 15), (20, 5)):
            await pilot.resize_terminal(*size)
            await pilot.press("c", "left", "escape", "c", "?", "escape", "l", "escape", "c")
        await pilot.resize_terminal(80, 24)
        await until(pilot, "Acceptance by position")


async def test_a_verdict_that_wraps_in_a_window_made_smaller_is_still_whole():
    async with replay(TOUR) as (pilot, screen):
        screen.unmeasured = lambda: ("Not measured.", "word " * 18 + "last.")
        await pilot.press("g")
        await until(pilot, "last.")
        await pilot.resize_terminal(80, 24)
        await until(pilot, lambda: screen.verdict.size == (78, 2))
        await until(pilot, "last.")


async def test_help_palette_and_theme():
    async with replay(TOUR) as (pilot, screen):
        await pilot.press("?")
        await until(pilot, "the first draft token that the target refused")
        await pilot.press("escape", "t")
        assert not pilot.app.current_theme.dark
        await pilot.press("ctrl+p", *"go to the end")
        await until(pilot, lambda: "Go to the end" in text_on(pilot.app))
        await until(pilot, lambda: "Jump back" not in text_on(pilot.app))
        await pilot.press("enter")
        await until(pilot, lambda: screen.player.at_end)


async def test_the_browser_plays_a_saved_recording_and_comes_back():
    record(recordings_folder() / "a.jsonl", made_up_run(1))
    async with SpecviewApp(BrowserScreen()).run_test(size=(100, 24)) as pilot:
        await until(pilot, "Question 1")
        await pilot.press("enter")
        await until(pilot, "reached the token limit")
        await pilot.press("q")
        await until(pilot, "example tour")
