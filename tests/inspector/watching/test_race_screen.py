"""A race on the screen: live on the fake vLLM, and replayed from the bundled recording."""

import asyncio
from contextlib import closing

import httpx

from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.inspector.widgets.status import address_of
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.engine.vllm.processes import free_port
from tests.sessions.whatif.test_race import race_events, recorded
from tests.support.screens import answer_ended, live_app, settled, text_on, until

NGRAM = Drafting("ngram", None, 3)
RACE = {"residents": (DRAFTING, NGRAM), "race": True, "drafting": NO_DRAFTER}


def ask_as_a_client(address):
    body = {"prompt": list(b"From afar"), "max_tokens": 20}
    url = f"{address.removesuffix('/v1')}/v1/completions"
    httpx.post(url, json=body, timeout=60, trust_env=False).raise_for_status()


async def test_enter_puts_the_picked_drafter_in_use_at_the_chosen_k(tmp_path):
    options = fake_options(tmp_path, max_k=5, **RACE)
    async with live_app(options, prompts=[Prompt.of("Go")], max_tokens=30) as (pilot, screen):
        await until(pilot, lambda: answer_ended(screen.session))
        await settled(pilot)
        assert "Undecided" in text_on(pilot.app) and "Press i to type" in text_on(pilot.app)
        await pilot.press("down", "minus")
        await until(pilot, "Answer 1, as ngram k=4 would draft it")
        await pilot.press("enter")
        await until(pilot, lambda: screen.session.drafting.label == "ngram k=4")
        await until(pilot, lambda: "Race at" not in text_on(pilot.app))
        await pilot.press("enter")
        await until(pilot, lambda: screen.box.has_focus)
        await pilot.press("escape", "R")
        await until(pilot, "Race at k=4")
        assert len(screen.session.launches) == 1


async def test_an_answer_from_outside_the_race_is_shown_as_it_ran(tmp_path):
    options = fake_options(tmp_path, **RACE)
    async with live_app(options, prompts=[Prompt.of("Go")], max_tokens=30) as (pilot, screen):
        await until(pilot, lambda: answer_ended(screen.session))
        await until(pilot, "would draft it")
        await pilot.press("enter")
        await until(pilot, lambda: not screen.session.is_racing)
        await pilot.press("r")
        await until(
            pilot, lambda: 2 in screen.session.requests and screen.session.requests[2].ended
        )
        await pilot.press("R")
        await until(pilot, "Race at k=")
        await settled(pilot)
        assert "Answer 2" in text_on(pilot.app) and "would draft it" not in text_on(pilot.app)
        assert any(round_.drafted for round_ in screen.tokens._request.rounds)


async def test_a_race_is_named_while_its_engine_starts(tmp_path):
    never_ready = Drafting("eagle3", "endless", 3)
    options = fake_options(tmp_path, **RACE | {"residents": (never_ready, NGRAM)})
    async with live_app(options) as (pilot, _):
        await until(pilot, "Starting a race of 2")
        await until(pilot, "The race begins once")
        assert "no drafter" not in text_on(pilot.app)


async def test_another_clients_request_is_raced(tmp_path):
    async with live_app(fake_options(tmp_path, port=free_port(), **RACE)) as (pilot, screen):
        await until(pilot, lambda: address_of(screen.session))
        await until(pilot, "No answer has been raced yet")
        await asyncio.to_thread(ask_as_a_client, address_of(screen.session))
        await until(pilot, "would draft it")
        await until(pilot, "1 answer, 20 tokens")


async def test_the_picked_drafter_colours_the_answer_and_its_rounds_open():
    with closing(Player(example("race"))) as player:
        screen = ReplayScreen(player, playing=False)
        async with SpecviewApp(screen).run_test(size=(140, 45)) as pilot:
            await until(pilot, lambda: player.caught_up)
            await pilot.press("G")
            await settled(pilot)
            leaders_rounds = len(screen.tokens._request.rounds)
            await pilot.click("#standings", offset=(8, 6))
            await until(pilot, "as ngram k=4 would draft it")
            assert len(screen.tokens._request.rounds) > leaders_rounds
            await pilot.press("up", "left", "up")
            await until(pilot, lambda: screen.lower.has_class("-open"))
            assert screen.race.row == 3  # with a token open, the arrows move among tokens
            await pilot.press("g")
            await until(pilot, "No answer has been raced yet")


async def test_a_long_answer_is_worked_out_over_several_frames(tmp_path):
    path = recorded(race_events([0.1, 0.1], [2500]), tmp_path / "race.jsonl")
    with closing(Player(path)) as player:
        screen = ReplayScreen(player, playing=False)
        async with SpecviewApp(screen).run_test(size=(80, 24)) as pilot:
            await until(pilot, lambda: player.caught_up)
            await pilot.press("G")
            await settled(pilot)
            screen.action_next_drafter(1)
            assert screen.tokens._request.tokens < 2500
            await until(pilot, lambda: screen.tokens._request.ended)
            assert screen.tokens._request.tokens == 2500
