import pytest

from specview.sessions.acceptance.breakdown import Split, TextKind, breakdown
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.store.redact import without_text
from tests.support.made_up import made_up_run


def breakdown_of(session, segment):
    return breakdown(session, session.traffic_of(segment))


def answer(*rounds, thinking=False):
    """Each round is its one drafted token, whether it was accepted, and the target's token."""
    events = [ev.RequestStarted(0, 1, Prompt.of("Why?", "qa"), 100, thinking=thinking)]
    for drafted, accepted, token in rounds:
        events.append(ev.Round(0, 1, 1, 1, int(accepted), draft_text=(drafted,), token_text=token))
    return breakdown_of(Session(events), 1)


def counts(found, split):
    return {row.label: (row.accepted, row.drafted) for row in found.rows(split)}


def test_every_split_adds_up_to_its_own_segment_alone():
    session = Session(made_up_run(answers=4, tokens=300, ks=(2, 5), concurrency=2))
    found, tally = breakdown_of(session, 2), session.segments[2].tally
    for split in Split:
        sums = [
            sum(getattr(row, name) for row in found.rows(split)) for name in ("rounds", "accepted")
        ]
        assert sums == [tally.rounds, tally.accepted]
    assert sum(pair.count for pair in found.ranking.top(1000)) == found.ranking.rejected


def test_lengths_are_in_order_and_context_includes_the_prompt():
    found = breakdown_of(Session(made_up_run(answers=1, tokens=1010)), 1)
    bands = ["0–31", "32–63", "64–127", "128–255", "256–511", "512–1,023"]
    assert list(counts(found, Split.POSITION)) == bands
    assert list(counts(found, Split.CONTEXT)) == [*bands, "1,024–2,047"]


def test_thinking_and_code_follow_marks_that_are_split_over_tokens():
    found = answer(
        ("so", False, "</th"),
        ("ink>", True, "``"),
        ("`py", True, "\n"),
        ("x", False, "```"),
        ("Done", True, "."),
        thinking=True,
    )
    assert counts(found, Split.THINKING) == {"thinking": (1, 2), "answer": (2, 3)}
    assert counts(found, Split.CODE) == {"code": (0, 1), "prose": (3, 4)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>a", (True, False)),
        ("```<think>", (False, True)),
        ("<think>```</think>", (False, False)),
    ],
)
def test_a_tag_inside_code_is_only_code(text, expected):
    kind = TextKind(False)
    for character in text:
        kind.read(character)
    assert (kind.thinking, kind.code) == expected


def test_rows_and_rejections_lead_to_their_first_rejection():
    found = answer(
        ("a", True, "b"), ("x", False, "y"), (" the", False, " a"), (" the", False, " a")
    )
    top = found.ranking.top(1)[0]
    assert (top.drafted, top.wanted, top.count, top.place) == (" the", " a", 2, (1, 2))
    assert found.rows(Split.PROMPT)[0].place == (1, 1)


def test_a_rejection_whose_text_is_unknown_is_counted_but_not_listed():
    found = breakdown_of(Session([ev.Round(0, 1, 1, 2, 1, draft_text=("a",), token_text="b")]), 1)
    assert (found.ranking.rejected, found.ranking.top(5)) == (1, [])


def test_a_redacted_recording_keeps_the_splits_that_need_no_text():
    found = breakdown_of(Session(map(without_text, made_up_run())), 1)
    assert [bool(found.rows(split)) for split in Split] == [True] * 8 + [False] * 2
    assert found.ranking.top(5) == []
