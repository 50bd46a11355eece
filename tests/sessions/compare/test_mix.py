"""Two captures of different requests: a changed mix is not a drafter that got worse."""

import json

import pytest
from msgspec.structs import replace

from specview.inspector.cli.main import main
from specview.sessions.compare.comparison import SideBySide
from specview.sessions.compare.gate import Gate
from specview.sessions.compare.sides import Side
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.store.redact import without_text
from tests.sessions.store.test_sharing import save
from tests.support.mixed_traffic import agent_capture, capture

MORE_TEXT = {"tool_share": 0.2}
WORSE = {"chances": (0.7, 0.35)}


def sides(events, file):
    session = Session(events)
    return [
        Side(f"{file}{number}", file, session, segment)
        for number, segment in session.segments.items()
    ]


def judged(old, new):
    """Returns compare's view of the mix, and the gate's result."""
    old, new = sides(old, "A"), sides(new, "B")
    (difference,) = SideBySide([*old, *new]).like_settings
    return difference.changes.mix, Gate(old, new, {"length": 0.1}).result


@pytest.mark.parametrize("stored", [lambda event: event, without_text])
@pytest.mark.parametrize(
    ("change", "verdict", "result"),
    [
        (MORE_TEXT, "mix", "passed"),
        ({}, "unchanged", "passed"),
        (WORSE, "worse", "regressed"),
        # More tool calls hide the fall: the length of all traffic rises.
        ({"chances": (0.76, 0.4), "tool_share": 0.9}, "worse", "regressed"),
        ({"requests": 8}, "undecided", "undecided"),
    ],
)
def test_compare_and_the_gate_tell_the_mix_from_the_drafter(stored, change, verdict, result):
    old = capture(1, requests=240)
    new = capture(2, **{"requests": 240} | change)
    mix, gated = judged(map(stored, old), map(stored, new))
    assert (mix.verdict, gated) == (verdict, result)
    if change is MORE_TEXT:
        assert mix.change < -0.1 and mix.from_mix < -0.1
    if change.get("tool_share") == 0.9:
        assert mix.change > 0


def as_an_earlier_release_stored_it(event):
    if isinstance(event, ev.RequestStarted):
        return replace(event, conversation=None, turn=None)
    return event


@pytest.mark.parametrize("stored", [without_text, as_an_earlier_release_stored_it])
def test_other_conversations_are_not_taken_for_another_drafter(stored):
    verdicts = []
    for seed in range(6):
        old, new = (agent_capture(2 * seed + side, 6, 16, rounds=15) for side in (0, 1))
        mix, _ = judged(map(stored, old), map(stored, new))
        assert mix.coverage == 1
        verdicts.append(mix.verdict)
    assert not {"worse", "better"} & set(verdicts)


@pytest.mark.parametrize(("conversations", "result"), [(3, "undecided"), (20, "regressed")])
def test_a_fall_is_shown_by_many_conversations_and_not_by_many_turns(conversations, result):
    turns = 200 // conversations
    old = agent_capture(1, conversations, turns)
    _, gated = judged(old, agent_capture(2, conversations, turns, chance=0.5))
    assert gated == result


def test_a_few_long_conversations_mark_no_difference_as_beyond_noise():
    old, new = agent_capture(1, 3, 60), agent_capture(2, 3, 60, chance=0.5)
    (difference,) = SideBySide([*sides(old, "A"), *sides(new, "B")]).like_settings
    gaps = [difference.accepted_length, *difference.per_position]
    assert [gap.beyond_noise for gap in gaps] == [None] * 5


def test_a_fall_in_one_kind_is_shown_in_that_kind():
    mix, _ = judged(capture(1, 240), capture(2, 240, chances=(0.65, 0.5)))
    fell = {row.label: row.like_for_like.bounds[1] < 1 for row in mix.rows() if row.split == "kind"}
    assert fell == {"tool_call": True, "text": False}


def test_traffic_that_the_old_file_never_saw_is_undecided():
    mix, gated = judged(capture(1, tool_share=1), capture(2, tool_share=0.2))
    assert (mix.verdict, gated) == ("undecided", "undecided") and mix.coverage < 0.5


def test_a_capture_that_knows_no_turns_compares_by_kind_and_temperature():
    old = (
        replace(event, turn=None) if isinstance(event, ev.RequestStarted) else event
        for event in capture(1)
    )
    mix, _ = judged(old, capture(2, **WORSE))
    assert (mix.verdict, mix.coverage) == ("worse", 1)


def test_the_same_requests_are_still_compared_prompt_by_prompt():
    assert judged(capture(1), capture(1)) == (None, "passed")


def test_the_commands_print_the_verdict(tmp_path, capsys):
    old = str(save(tmp_path / "old.jsonl", list(capture(1, 240))))
    new = str(save(tmp_path / "new.jsonl", list(capture(2, 240, **MORE_TEXT))))
    for options in ([], ["--fail-on", "length=10%"]):
        assert main(["compare", old, new, "--headless", *options]) == 0
        assert "The mix of traffic changed." in capsys.readouterr().out
    main(["compare", old, new, "--json"])
    assert json.loads(capsys.readouterr().out)["like_settings"][0]["traffic"]["verdict"] == "mix"


def test_captures_with_more_segments_than_letters_still_compare_by_kind(tmp_path, capsys):
    files = []
    for seed in (1, 2):
        events = capture(seed, 480, ks=tuple(range(2, 10)), **(WORSE if seed == 2 else {}))
        files.append(str(save(tmp_path / f"{seed}.jsonl", list(events))))
    assert main(["compare", *files]) == 0
    printed = capsys.readouterr()
    assert "The drafter does worse." in printed.out and "32 segments" in printed.err
