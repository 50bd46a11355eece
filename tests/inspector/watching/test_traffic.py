"""From a server's request id, or from a kind of traffic, to a request in a sampled capture."""

from contextlib import closing

import pytest

from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.store.player import Player
from tests.sessions.store.test_thinning import record
from tests.support.mixed_traffic import capture
from tests.support.screens import burst, until


@pytest.fixture
def player(tmp_path):
    record(tmp_path / "capture.jsonl", capture(requests=30), sample=0.1)
    with closing(Player(tmp_path / "capture.jsonl")) as player:
        player.index()
        yield player


async def test_search_finds_a_request_by_its_id_even_without_its_text(player):
    screen = ReplayScreen(player, request=14)
    async with SpecviewApp(screen).run_test(size=(80, 24)) as pilot:
        await until(pilot, "Secret question 0-14")
        assert screen.session.requests[14].text == player.whole.requests[14].text
        await burst(pilot, "slash", *"trace-7", "enter")
        await until(pilot, "Only the totals of chatcmpl-trace-7")
        await burst(pilot, "G", "w", "right", "right")
        await until(pilot, "tool call")
        await until(pilot, "turn 2–4")
        await burst(pilot, "enter")
        assert pilot.app.screen is screen
