"""Pictures of the bundled recordings. `pytest --snapshot-update` stores new ones: look first."""

from contextlib import closing

from specview.inspector.screens.compare import CompareScreen
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.compare.comparison import SideBySide
from specview.sessions.compare.sides import load_sides
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.support.clock import Clock
from tests.support.screens import text_on, until


def replays_as_stored(looks_as_stored, name, keys, awaited):
    with closing(Player(example(name))) as player:

        async def prepare(pilot):
            await until(pilot, lambda: player.caught_up)
            await pilot.press(*keys)
            await until(pilot, awaited)

        return looks_as_stored(ReplayScreen(player, playing=False), prepare)


def test_the_end_of_a_replay(looks_as_stored):
    assert replays_as_stored(looks_as_stored, "tour", "G", "Acceptance by position")


def test_several_requests(looks_as_stored):
    assert replays_as_stored(looks_as_stored, "positions", "G", "Acceptance by position")


def test_an_open_round(looks_as_stored):
    assert replays_as_stored(looks_as_stored, "sampled", "nnn", " accepted")


def test_where_it_fails(looks_as_stored):
    assert replays_as_stored(looks_as_stored, "positions", "Gw", "%")


def test_a_comparison(looks_as_stored):
    screen = CompareScreen(SideBySide(load_sides(["code-edit"])[0]), clock=Clock())

    async def prepare(pilot):
        await until(pilot, "Acceptance by position")
        await until(pilot, lambda: "testing the differences" not in text_on(pilot.app))

    assert looks_as_stored(screen, prepare)


def test_a_race(looks_as_stored):
    assert replays_as_stored(looks_as_stored, "race", ["G", "down", "k"], "Race at k=3")
