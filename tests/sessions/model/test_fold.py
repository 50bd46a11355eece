import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import Fate, stream_of, tokens_of
from tests.support.strategies import rounds, state_of, streams


def a_round(t, drafted, accepted, request=1, **more):
    return ev.Round(t, request, 1, drafted, accepted, **more)


@given(st.lists(rounds(), max_size=40))
def test_counts_follow_their_definitions(all_rounds):
    for segment in Session(all_rounds).segments.values():
        drafts = [r for r in all_rounds if r.segment == segment.id and r.drafted]
        positions = range(max((r.drafted for r in drafts), default=0))
        tally = segment.tally
        assert tally.rounds == len(drafts)
        assert tally.drafted == sum(r.drafted for r in drafts)
        assert tally.accepted_at == [sum(r.accepted > i for r in drafts) for i in positions]
        assert tally.reached_at == [
            sum(r.verified > i and r.accepted >= i for r in drafts) for i in positions
        ]
        assert sum(window.tally.accepted for window in segment.windows()) == tally.accepted
        assert sum(answer.accepted for answer in segment.answers()) == tally.accepted


@given(streams, st.data())
def test_a_fork_keeps_its_moment_and_can_catch_up(events, data):
    split = data.draw(st.integers(0, len(events)))
    ahead = Session(events[:split])
    behind = ahead.fork()
    for event in events[split:]:
        ahead.apply(event)
    assert state_of(behind) == state_of(Session(events[:split]))
    for event in events[split:]:
        behind.apply(event)
    assert state_of(behind) == state_of(ahead) == state_of(Session(events))


@given(rounds())
def test_the_kept_tokens_of_the_stream_are_the_answer(round_):
    kept = [token for token in stream_of(round_) if token.kept]
    assert "".join(token.text for token in kept) == round_.kept_text
    assert tuple(token.token_id for token in kept) == round_.kept_ids
    assert len(kept) == round_.kept


def test_every_token_of_a_round_gets_its_fate():
    def fates(*counts, **more):
        return [token.fate.value for token in tokens_of(a_round(0, *counts, **more))]

    expected = ["accepted", "rejected", "discarded", "unverified", "correction"]
    assert fates(4, 1, unverified=1) == expected
    assert fates(2, 1, unverified=1) == ["accepted", "unverified", "bonus"]
    assert fates(0, 0) == [Fate.PLAIN]


def test_speed_leaves_out_prefill_and_idle_time_and_counts_overlap_once():
    session = Session(
        [
            a_round(5, 0, 0),
            a_round(6, 0, 0, request=2),
            a_round(7, 3, 3, seconds=2),
            a_round(8, 3, 1, seconds=2, request=2),
            a_round(50, 0, 0, request=3),
            a_round(51, 3, 1, seconds=1, request=3),
        ]
    )
    assert session.segments[1].tokens_per_second == pytest.approx(8 / 4)


def test_the_last_round_is_cut_in_the_text_and_whole_in_the_counts():
    texts = {"draft_text": ("a", "<end>", "c"), "token_text": "d", "special": (1,)}
    session = Session([a_round(1, 3, 3, cut=2, draft_ids=(1, 2, 3), token_id=4, **texts)])
    assert (session.requests[1].text, session.requests[1].token_ids) == ("a", [1, 2])
    assert session.segments[1].tally.accepted == 3


def test_what_counters_cannot_tell_is_unknown():
    uneven = Session([ev.Counts(1, 1, 10, 25, 9, (6, 2, 1))]).segments[1]
    assert (uneven.tally.per_position, uneven.tally.conditional) == ([0.6, 0.2, 0.1], None)
    assert uneven.tokens_per_second is None
    bare = Session([ev.Counts(1, 1, None, 25, 9)]).segments[1].tally
    assert (bare.mean_accepted_length, bare.per_position) == (None, None)


def test_estimated_rounds_never_count_as_acceptance():
    assert Session([a_round(1, 3, 3, estimated=True)]).segments[1].tally.rounds == 0


@given(st.lists(rounds(), min_size=1, max_size=8), st.integers(1, 60))
def test_an_answers_ids_are_its_rounds_across_blocks_and_in_a_fork(some, times):
    events = [replace(round_, request=1) for round_ in some] * times
    session = Session(events)
    fork = session.fork()
    session.apply(events[0])
    assert fork.requests[1].token_ids == [token for round_ in events for token in round_.kept_ids]
