import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.store.player import Player
from tests.support.made_up import made_up_run, record
from tests.support.strategies import state_of, streams


@contextmanager
def player_of(events):
    with tempfile.TemporaryDirectory() as folder:
        path = record(Path(folder, "r"), events)
        with closing(Player(path, chunk_events=4)) as player:
            player.index()
            yield player


@given(streams)
def test_replay_to_the_end_equals_the_live_state(events):
    with player_of(events) as player:
        while not player.at_end:
            player.play(1.0)
        assert state_of(player.session) == state_of(Session(events))


@given(streams, st.lists(st.integers(1, 30), max_size=6))
def test_seeking_to_a_round_equals_playing_to_it(events, steps):
    ends = [at + 1 for at, e in enumerate(events) if isinstance(e, ev.Round | ev.Counts | ev.Trial)]
    with player_of(events) as player:
        for step in steps:
            player.seek(step)
            played = events[: ends[step - 1]] if step < len(ends) else events
            assert state_of(player.session) == state_of(Session(played))
            assert player.step == min(step, len(ends))


def test_play_keeps_the_recorded_pace_and_skips_long_waits():
    with player_of([ev.Round(t, 1, 1) for t in (0, 1, 2, 500)]) as player:
        steps = []
        for seconds in (0.5, 0.6, 1.0, 1.6):
            player.play(seconds)
            steps.append(player.step)
        assert steps == [1, 2, 3, 4]


def test_every_rejection_is_visited_in_both_directions():
    events = list(made_up_run())
    all_rounds = [event for event in events if isinstance(event, ev.Round)]
    expected = [at + 1 for at, round_ in enumerate(all_rounds) if round_.has_rejection]
    with player_of(events) as player:
        visited = []
        while step := player.next_rejection():
            player.seek(step)
            visited.append(step)
        assert visited == expected
        assert player.next_rejection(backwards=True) == expected[-2]


def test_search_finds_text_across_rounds_of_one_answer_and_wraps_around():
    pieces = [(1, "Hel"), (2, "lo"), (1, "lo wo"), (2, "rld"), (1, "rld"), (1, "!")]
    with player_of([ev.Round(0, n, 1, token_id=1, token_text=t) for n, t in pieces]) as player:
        assert list(filter(None, player.search("hello WORLD"))) == [5]
        player.seek(6)
        assert list(filter(None, player.search("lo"))) == [2, 3]
