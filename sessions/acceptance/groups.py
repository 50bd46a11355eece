"""Which traffic a request belongs to: its kind, its temperature and its turn."""

from collections.abc import Iterator
from typing import NamedTuple

from specview.sessions.model.conversations import Conversations
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import MIXED_SAMPLING, Sampling
from specview.sessions.model.tally import Tally
from specview.sessions.model.traffic import SettingTraffic

NOT_KNOWN = "unknown"
_TURN_BANDS = ((1, "1"), (4, "2–4"), (16, "5–16"))  # each with its last turn
_LATE_TURNS = "17+"


class TrafficGroup(NamedTuple):
    kind: str
    temperature: str
    turn: str


class GroupedAnswer(NamedTuple):
    group: TrafficGroup
    conversation: int
    tally: Tally


def group_of(request: Request, segment: Segment) -> TrafficGroup:
    sampling = sampling_of(request, segment)
    temperature = Sampling(sampling.temperature).label if sampling else NOT_KNOWN
    return TrafficGroup(request.kind or NOT_KNOWN, temperature, _turn_label(request.turn))


def grouped_answers(session: Session, traffic: SettingTraffic) -> Iterator[GroupedAnswer]:
    """The setting's share of each answer that had a draft, in the order of the requests."""
    conversations = Conversations()
    for number, tally in sorted(traffic.whole.counted_answers().items()):
        request = session.requests.get(number)
        if request and tally.rounds and (segment := traffic.first_segment_of(request.segments)):
            conversation = request.outline.conversation
            if conversation is None:  # it was not recorded
                conversation = conversations.of_messages(number, request.prompt.messages)
            yield GroupedAnswer(group_of(request, segment), conversation, tally)


def sampling_of(request: Request, segment: Segment) -> Sampling | None:
    """A sweep's segment can hold several samplings, and then each prompt states its own."""
    if segment.started.sampling:
        return segment.started.sampling
    prompt = request.prompt_settings
    stated = isinstance(prompt.body.get("temperature"), int | float)
    if segment.sampling_label == MIXED_SAMPLING and stated:
        return prompt.sampling(Sampling())
    return None


def group_name(split: str, label: str) -> str:
    """Names a kind, a temperature or a turn for people, as in "tool call" or "turn 2–4"."""
    if label == NOT_KNOWN:
        return f"unknown {split}"
    if split == "turn":
        return f"turn {label}"
    return label.replace("_", " ")


def _turn_label(turn: int | None) -> str:
    if turn is None:
        return NOT_KNOWN
    return next((label for last, label in _TURN_BANDS if turn <= last), _LATE_TURNS)
