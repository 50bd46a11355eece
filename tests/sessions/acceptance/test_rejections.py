import pytest

from specview.sessions.acceptance.rejections import (
    LiveRanking,
    MissKind,
    TokenKind,
    kind_of,
    miss_of,
)
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import without_text
from tests.sessions.acceptance.test_breakdown import breakdown_of
from tests.support.made_up import made_up_run


def round_of(request, draft, accepted, token, **more):
    """A token is one character, and its id is that character's code."""
    texts = {"draft_text": tuple(draft), "token_text": token}
    ids = {"draft_ids": tuple(map(ord, draft)), "token_id": ord(token)}
    return ev.Round(0, request, 1, len(draft), accepted, **texts, **ids, **more)


def session_of(rounds, method="eagle3", engine="vllm"):
    starts = [ev.LaunchStarted(0, 1, engine), ev.SegmentStarted(0, 1, 1, Drafting(method, k=3))]
    ready = ev.LaunchReady(0, 1, versions={"transformers" if engine == "torch" else engine: "1"})
    return Session([*starts, ready, *rounds])


def pairs(ranking, count=3):
    return [(pair.drafted, pair.wanted, pair.count, pair.answers) for pair in ranking.top(count)]


def test_a_looping_answer_does_not_lead_the_ranking():
    loop = [round_of(1, "xyz", 0, token) for token in "abc" * 200]
    shared = [round_of(request, "q", 0, "r") for request in (2, 3)]
    tokens = [chr(0x400 + at // 2) if at % 2 else "n" for at in range(40)]
    varied = [round_of(4, "m", 0, token) for token in tokens]
    ranking = breakdown_of(session_of([*loop, *shared, *varied]), 1).ranking
    assert pairs(ranking) == [("q", "r", 2, 2), ("m", "n", 20, 1), ("x", "a", 200, 1)]


@pytest.mark.parametrize(
    ("method", "engine", "draft", "accepted", "no_match", "ranked"),
    [
        ("ngram", "vllm", "aaa", 0, 1, 0),
        ("ngram", "vllm", "a", 0, 1, 0),
        ("ngram", "vllm", "baa", 2, 0, 0),  # the match ran out
        ("ngram", "vllm", "baa", 1, 0, 1),  # at the match's own last token
        ("suffix", "vllm", "baa", 1, 0, 0),
        ("ngram", "vllm", "bbb", 0, 0, 1),
        ("ngram", "vllm", "aab", 0, 0, 1),
        ("eagle3", "vllm", "aaa", 0, 0, 1),
        ("ngram", "torch", "aaa", 0, 0, 1),
    ],
)
def test_filler_is_counted_as_drafted_but_not_ranked(
    method, engine, draft, accepted, no_match, ranked
):
    rounds = [round_of(1, "", 0, "a"), round_of(1, draft, accepted, "z")]
    session = session_of(rounds, method, engine)
    for ranking in (
        breakdown_of(session, 1).ranking,
        LiveRanking().catch_up(session, session.traffic_of(1)),
    ):
        assert (ranking.no_match, len(ranking.top(5))) == (no_match, ranked)
    assert session.segments[1].tally.drafted == len(draft)


def test_the_live_ranking_equals_one_whole_pass_and_reads_no_more_than_it_may():
    live, session = LiveRanking(), Session()
    for number, event in enumerate(made_up_run(answers=6, tokens=200, ks=(2, 4), concurrency=3)):
        session.apply(event)
        if number % 50 == 0 and session.traffic:
            live.catch_up(session, session.traffic[-1], rounds=10)
    read = live.catch_up(session, session.traffic_of(2), rounds=0).rounds
    assert (
        live.behind and live.catch_up(session, session.traffic_of(2), rounds=10).rounds == read + 10
    )
    while live.behind:
        ranking = live.catch_up(session, session.traffic_of(2))
    whole = breakdown_of(session, 2).ranking
    assert sorted(pairs(ranking, 999)) == sorted(pairs(whole, 999))
    assert ranking.rounds == session.segments[2].tally.rounds


def test_the_live_ranking_starts_again_after_a_seek():
    live, session = LiveRanking(), session_of([round_of(1, "x", 0, "y")])
    earlier = session.fork()
    session.apply(round_of(1, "x", 0, "y"))
    assert [
        live.catch_up(moment, moment.traffic_of(1)).rejected for moment in (session, earlier)
    ] == [2, 1]


@pytest.mark.parametrize(
    ("text", "before", "kind"),
    [
        (" the", "a", TokenKind.WORD),
        ("The", "\n", TokenKind.WORD),
        ("ing", "k", TokenKind.PIECE),
        ("好", "你", TokenKind.WORD),
        (" 42", "a", TokenKind.NUMBER),
        ('":', "a", TokenKind.PUNCTUATION),
        ("\n  ", "a", TokenKind.SPACE),
        ("", "a", TokenKind.BYTES),
    ],
)
def test_tokens_are_told_apart_by_kind(text, before, kind):
    assert kind_of(text, before, False) == kind


@pytest.mark.parametrize(
    ("drafted", "wanted", "miss"),
    [
        (0.41, 0.45, MissKind.NEAR_TIE),
        (0.01, 0.2, MissKind.UNSURE),
        (0.2, 0.7, MissKind.RUNNER_UP),
        (0.001, 0.98, MissKind.BLUNDER),
        (None, 0.98, None),
    ],
)
def test_a_near_tie_is_told_from_a_blunder(drafted, wanted, miss):
    assert miss_of(round_of(1, "ab", 1, "c", target_probs=(1, drafted), token_prob=wanted)) == miss


def test_a_sampled_token_does_not_hide_how_sure_the_target_was():
    odds = {"target_probs": (0.02,), "token_prob": 0.03}
    top = ((ev.Alternative(1, "f", 0.9),),)
    assert miss_of(round_of(1, "a", 0, "c", **odds, target_top=top)) == MissKind.BLUNDER


def test_groups_count_each_rejection_once_and_misses_survive_redaction():
    rounds = [
        round_of(1, "1a", 1, "2", target_probs=(1, 0.0), token_prob=0.9),
        round_of(1, "3a", 1, "4", target_probs=(1, 0.4), token_prob=0.5),
        round_of(1, "a", 0, ",", target_probs=(0.0,), token_prob=0.9),
    ]
    found = breakdown_of(session_of(rounds), 1)
    numbers, punctuation = found.groups(TokenKind)
    assert (numbers.count, found.offered[TokenKind.NUMBER], numbers.share(MissKind.BLUNDER)) == (
        2,
        4,
        0.5,
    )
    assert (punctuation.count, punctuation.place) == (1, (1, 2))
    bare = breakdown_of(session_of(map(without_text, rounds)), 1)
    assert [(group.label, group.count) for group in bare.groups(MissKind)] == [
        ("near-tie", 1),
        ("blunder", 2),
    ]
    assert bare.groups(TokenKind) == []
