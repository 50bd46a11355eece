"""From the probe's bytes to events."""

import contextlib
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.vllm.probe.messages import (
    Drafts,
    EngineFacts,
    RequestAdded,
    SchedulerLoad,
    SchedulerReady,
    SchedulerStep,
    WorkerReady,
    framed,
)
from specview.engine.vllm.rounds.channel import parse_messages
from specview.engine.vllm.rounds.tracker import RoundTracker
from specview.engine.vllm.rounds.vocabulary import Vocabulary, read_vocabulary
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session

PIECES = ["a", "b", "▁c", "<0xE4>", "<0xBD>", "<0xA0>", "<end>"]
A, B, C, NI_1, NI_2, NI_3, END = range(7)
OPENING = [
    SchedulerReady(EngineFacts("model"), True, 0.0, PIECES, [], [END]),
    RequestAdded("r", 1, [A], {"stop": ["b c"]}),
    WorkerReady("mark", True, {}, [], {}),
]


def step(number, emitted, slots, kept=None, **fields):
    kept = {"r": len(emitted) if kept is None else kept}
    return SchedulerStep(
        1.0, {}, number, 3, ["r"], [emitted], kept=kept, slots={"r": slots}, **fields
    )


def events_of(*messages):
    feed = Feed()
    tracker = RoundTracker(feed, lambda k, sampling: 1)
    for message in parse_messages(b"".join(map(framed, [*OPENING, *messages])))[0]:
        tracker.take([message])
    tracker.stop_waiting()
    return feed.drain()


def rounds_of(*messages):
    return [event for event in events_of(*messages) if isinstance(event, ev.Round)]


def test_a_character_split_over_rounds_is_finished_by_the_draft_and_by_the_correction():
    first, second = rounds_of(
        step(1, [A, NI_1], 1),
        Drafts(1, ["r"], [[A]]),
        step(2, [NI_2, NI_3], 3),
        Drafts(2, ["r"], [[NI_2, B, NI_1]]),
    )
    assert (first.draft_text, first.token_text) == (("a",), "")
    assert (second.draft_text, second.token_text) == (("", "b", "\ufffd"), "你")


def test_the_last_round_is_cut_and_keeps_its_counts():
    (last,) = rounds_of(step(1, [C, END, B, A], 3, kept=2), Drafts(1, ["r"], [[C, END, B]]))
    assert (last.accepted, last.cut, last.kept_ids, last.kept_text) == (3, 2, (C, END), " c")


def test_the_unverified_tail_has_text_and_no_probability():
    top = [A, B, C] * 2, [0.5, 0.25, 0.0] * 2
    (round_,) = rounds_of(
        step(1, [A, B], 3, drafted=[3], verified=[1]),
        Drafts(1, ["r"], [[A, B, C]], [0, 2], [0.5, float("nan")], *top),
    )
    assert (round_.unverified, round_.draft_text) == (2, ("a", "b", " c"))
    assert (round_.target_probs, round_.token_prob) == ((0.5, None, None), 0.25)


def test_slots_with_no_draft_count_as_vllm_counts_them():
    session = Session(events_of(step(1, [A], 3, drafted=[0], verified=[0])))
    assert (session.segments[1].tally.rounds, session.segments[1].tally.drafted) == (1, 0)


def test_lost_drafts_never_lend_a_round_the_wrong_text():
    rounds = rounds_of(
        Drafts(1, ["r"], [[B]]),
        Drafts(3, ["r"], [[C]]),
        *(step(number, [A], 1) for number in (1, 2, 3)),
    )
    assert [round_.draft_ids for round_ in rounds] == [(B,), (), (C,)]
    assert [round_.drafted for round_ in rounds] == [1, 1, 1]


def test_a_draft_that_contradicts_the_accepted_tokens_is_not_shown():
    (round_,) = rounds_of(step(1, [A, C], 2), Drafts(1, ["r"], [[B, B]]))
    assert (round_.drafted, round_.draft_ids, round_.kept_text) == (2, (A,), "a c")


@pytest.mark.parametrize(("emitted", "reason"), [([B, C], "stop"), ([C, B], "cancelled")])
def test_an_abort_is_a_stop_only_where_the_text_has_a_stop_string(emitted, reason):
    ended = events_of(step(1, emitted, 1), SchedulerStep(1.0, {"r": "abort"}))[-1]
    assert ended.reason == reason


def test_the_servers_load_reaches_the_session():
    (load,) = Session(events_of(SchedulerLoad(3, 2, 0.25))).loads.values()
    assert (load.running, load.waiting, load.kv_used) == (3, 2, 0.25)


def test_an_answer_joined_late_has_its_whole_text_and_counts_only_what_was_seen():
    late = SchedulerStep(1.0, {}, 1, 3, ["late"], [[A, B]], kept={"late": 2}, slots={"late": 2})
    answer = Session(events_of(RequestAdded("late", 1, [A], earlier=[B, C]), late)).requests[2]
    assert (answer.text, answer.tally.rounds, answer.tally.accepted) == ("b cab", 1, 1)


def test_rounds_from_another_machines_clock_are_placed_on_ours():
    first, second = rounds_of(*(replace(step(n, [A], 1), time=9e9 + n / 4) for n in (1, 2)))
    assert first.t <= second.t < 60 and second.seconds == 0.25


def test_a_message_is_parsed_once_it_is_whole():
    data = framed(OPENING[1])
    assert parse_messages(data + data[:-1]) == ([OPENING[1]], len(data))
    with pytest.raises(ValueError, match="bytes"):
        parse_messages(b"\xff\xff\xff\xff")


@given(st.data())
def test_damaged_bytes_are_parsed_or_refused(data):
    damaged = bytearray(framed(step(1, [A, B], 1)) + framed(Drafts(1, ["r"], [[A]])))
    for _ in range(3):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(ValueError):
        assert parse_messages(damaged)[1] <= len(damaged)


SMALL = st.integers(0, 8)
IDS, CHANCES = st.lists(st.integers(-1, 8), max_size=12), st.lists(st.floats(), max_size=12)
COUNTS = st.none() | st.lists(SMALL, max_size=2)


@given(
    st.builds(
        step, st.just(1), st.lists(SMALL, max_size=5), SMALL, SMALL, drafted=COUNTS, verified=COUNTS
    ),
    st.builds(
        Drafts, st.just(1), st.just(["r"]), st.lists(IDS), st.lists(SMALL), CHANCES, IDS, CHANCES
    ),
)
def test_any_well_formed_messages_make_events_that_a_recording_can_hold(counted, drafts):
    events = events_of(counted, drafts)
    assert msgspec.json.decode(msgspec.json.encode(events), type=list[ev.AnyEvent]) == events


def test_byte_level_pieces_are_read_from_the_tokenizer_file(tmp_path):
    vocab = {"Ġthe": 0, "Ċ": 1, "ä½": 2, "ł": 3}
    added = [{"id": 4, "content": "<｜é｜>", "special": True}, {"id": 5, "content": "<think>"}]
    (tmp_path / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": vocab}, "added_tokens": added})
    )
    vocabulary = read_vocabulary(str(tmp_path))
    assert vocabulary.decode([0, 1, 2, 3, 4, 99]) == " the\n你<｜é｜>"
    assert vocabulary.special == {4}
    assert vocabulary.opens_thinking([0, 5, 1]) and not vocabulary.opens_thinking([5, 0])


@pytest.mark.parametrize("content", ["", "[]", '{"model": {"vocab": 3}}'])
def test_an_unreadable_tokenizer_file_gives_no_vocabulary(tmp_path, content):
    (tmp_path / "tokenizer.json").write_text(content)
    assert not read_vocabulary(str(tmp_path))


def test_another_clients_chat_is_read_back_from_a_template_with_role_headers():
    vocabulary = Vocabulary(
        ["<s>", "<h>", "</h>", "user", "\n\n", "Hi", "assistant"], (), (0, 1, 2)
    )
    messages = vocabulary.messages_of([0, 1, 3, 2, 4, 5, 0, 1, 6, 2, 4])
    assert [(message.role, message.content) for message in messages] == [("user", "Hi")]
