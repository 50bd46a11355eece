"""`replay --request --token`, which an audit prints for the first token that is out of place."""

from contextlib import closing

import pytest

from specview.inspector.cli.commands import replay
from specview.inspector.cli.main import main
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.inspector.widgets.tokens.layout import spot_of
from specview.sessions.inputs import load_file
from specview.sessions.model.tokens import tokens_of
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player
from tests.support.screens import until


def test_every_token_of_an_answer_is_found_among_the_dropped_drafts():
    rounds = load_file(example("tour")).session.requests[1].rounds
    ids = [token_id for round_ in rounds for token_id in round_.kept_ids]
    assert any(round_.has_rejection for round_ in rounds)
    for index, token_id in enumerate(ids):
        spot = spot_of(rounds, index)
        token = tokens_of(rounds[spot.round])[spot.token]
        assert token.kept and token.token_id == token_id
    assert spot_of(rounds, len(ids)) is None


async def test_the_replay_opens_with_that_token_selected():
    with closing(Player(example("tour"))) as player:
        player.index()
        spot = spot_of(player.whole.requests[1].rounds, 20)
        screen = ReplayScreen(player, request=1, spot=spot)
        async with SpecviewApp(screen).run_test(size=(80, 24)) as pilot:
            await until(pilot, lambda: screen.tokens.selected is not None)
            assert screen.tokens.selected == spot and not screen.playing


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--token", "3"], 2, "--request ID"),
        (["--request", "1", "--token", "9999"], 1, "no token 9999"),
    ],
)
def test_a_token_that_cannot_be_found_is_refused(options, status, cause, monkeypatch, capsys):
    monkeypatch.setattr(replay, "is_interactive", lambda: True)
    assert main(["replay", "tour", *options]) == status
    assert cause in " ".join(capsys.readouterr().err.split())
