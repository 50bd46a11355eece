"""Two captures of different requests: did the traffic change, or how well it is drafted?

Accepted length is tokens over rounds. Both files are given the new one's share of tokens in each
group of like requests, which leaves the change within the groups. The rest is the mix's doing.

The turns of a conversation share its subject, and so how well it is drafted. Whole conversations
are therefore the sample for every interval here.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from specview.sessions.acceptance.groups import (
    NOT_KNOWN,
    GroupedAnswer,
    TrafficGroup,
    grouped_answers,
)
from specview.sessions.acceptance.intervals import Z
from specview.sessions.compare.evidence import Evidence
from specview.sessions.compare.pairing import EvidencePair
from specview.sessions.model.tally import Tally
from specview.sessions.speed.difference import Ratio
from specview.sessions.speed.grouping import grouped

MixVerdict = Literal["worse", "better", "mix", "unchanged", "undecided"]

FEWEST_CONVERSATIONS = 5  # of a group, in each file
LEAST_COVERAGE = 0.8  # of the new file's tokens, in groups that both files have enough of
_SAME_MIX = 0.02  # the share of requests that may be in another group
_NOTABLE = 0.02  # of accepted length; a smaller effect of the mix is not named
_UNDECIDED_FALL = 0.1  # an interval that allows a fall this large does not clear the drafter


class GroupAnswers:
    """The rounds and tokens of one group's answers, in all and by conversation."""

    def __init__(self) -> None:
        self.answers = 0
        self.rounds = 0
        self.tokens = 0
        self.rounds_by_conversation = Counter[int]()
        self.tokens_by_conversation = Counter[int]()

    def add(self, conversation: int, answer: Tally) -> None:
        tokens = answer.rounds + answer.accepted
        self.answers += 1
        self.rounds += answer.rounds
        self.tokens += tokens
        self.rounds_by_conversation[conversation] += answer.rounds
        self.tokens_by_conversation[conversation] += tokens

    @property
    def conversations(self) -> int:
        return len(self.tokens_by_conversation)

    @property
    def rounds_per_token(self) -> float:
        return self.rounds / self.tokens

    def influences(self) -> Iterator[tuple[int, float]]:
        """Each conversation, with how far it moves `rounds_per_token`."""
        mean = self.rounds_per_token
        # The mean was fitted to these same conversations, so they lie too close to it.
        widening = math.sqrt(1 + 1 / _degrees(self.tokens_by_conversation.values()))
        for conversation, tokens in self.tokens_by_conversation.items():
            excess = self.rounds_by_conversation[conversation] - mean * tokens
            yield conversation, widening * excess / self.tokens


Groups = Mapping[TrafficGroup, GroupAnswers]


class LikeForLike(NamedTuple):
    """Both files' accepted length at the new file's mix."""

    old: float
    new: float
    bounds: tuple[float, float]  # of new over old

    @property
    def ratio(self) -> float:
        return self.new / self.old

    def as_data(self) -> dict[str, Any]:
        interval = [bound - 1 for bound in self.bounds]
        return {"old": self.old, "new": self.new, "change": self.ratio - 1, "interval": interval}


class MixRow(NamedTuple):
    """One kind, temperature or turn in both files."""

    split: str  # "kind", "temperature" or "turn"
    label: str
    shares: tuple[float, float]  # of the old and of the new file's tokens
    like_for_like: LikeForLike | None

    def as_data(self) -> dict[str, Any]:
        return {
            "by": self.split,
            "group": self.label,
            "old_share": self.shares[0],
            "new_share": self.shares[1],
            "like_for_like": self.like_for_like.as_data() if self.like_for_like else None,
        }


class _WeightedLength(NamedTuple):
    """One file's accepted length at a given mix."""

    value: float
    variance: float  # of its logarithm
    degrees: float  # of freedom


class TrafficMix:
    """How one setting's traffic and acceptance changed from one capture to another."""

    def __init__(self, pair: EvidencePair, checks: int = 1) -> None:
        """`checks` is the number of pairs whose intervals must hold together."""
        old = list(grouped_answers(pair.old.session, pair.old.traffic))
        new = list(grouped_answers(pair.new.session, pair.new.traffic))
        # A capture by an earlier release knows no turns.
        by_turn = _knows_turns(old) and _knows_turns(new)
        # With conversations, an interval that takes each answer as independent is too narrow.
        self.has_conversations = _has_conversations(old) or _has_conversations(new)
        self._old = _by_group(old, by_turn)
        self._new = _by_group(new, by_turn)
        self._shared = [group for group in self._new if self._is_in_both(group)]
        self.coverage = _token_share(self._new, self._shared)
        self.like_for_like = None
        if self.coverage >= LEAST_COVERAGE:
            self.like_for_like = self._compare(self._shared, checks)

    @property
    def change(self) -> float:
        """The relative change in the accepted length of all traffic."""
        return _accepted_length(self._new) / _accepted_length(self._old) - 1

    @property
    def from_mix(self) -> float | None:
        """The part of that change which like requests do not show."""
        if self.like_for_like is None:
            return None
        return (1 + self.change) / self.like_for_like.ratio - 1

    @property
    def has_moved(self) -> bool:
        """Whether the groups are known to have other shares of the requests."""
        for groups in (self._old, self._new):
            if all(group.kind == NOT_KNOWN for group in groups):
                return False
        old = _request_shares(self._old)
        new = _request_shares(self._new)
        in_either = old.keys() | new.keys()
        # A request that moves counts twice: where it left, and where it arrived.
        moved = sum(abs(old.get(group, 0) - new.get(group, 0)) for group in in_either) / 2
        return moved > _SAME_MIX

    @property
    def verdict(self) -> MixVerdict:
        if self.like_for_like is None or self.from_mix is None:
            return "undecided"
        low, high = self.like_for_like.bounds
        if high < 1:
            return "worse"
        if low > 1:
            return "better"
        if low < 1 - _UNDECIDED_FALL:
            return "undecided"
        noise = Z * math.sqrt(_mix_variance(self._old) + _mix_variance(self._new))
        effect_of_mix = abs(math.log1p(self.from_mix))
        return "mix" if effect_of_mix >= max(noise, _NOTABLE) else "unchanged"

    def rows(self) -> list[MixRow]:
        """A row for each kind, temperature and turn. Their intervals hold together."""
        row_groups = list(self._row_groups())
        rows = []
        for split, label, groups in row_groups:
            shares = _token_share(self._old, groups), _token_share(self._new, groups)
            shared = [group for group in groups if group in self._shared]
            like_for_like = self._compare(shared, len(row_groups)) if shared else None
            rows.append(MixRow(split, label, shares, like_for_like))
        return rows

    def as_data(self) -> dict[str, Any]:
        """The verdict and its figures, as JSON data."""
        return {
            "verdict": self.verdict,
            "change": self.change,
            "from_mix": self.from_mix,
            "like_for_like": self.like_for_like.as_data() if self.like_for_like else None,
            "coverage": self.coverage,
            "groups": [row.as_data() for row in self.rows()],
        }

    def _row_groups(self) -> Iterator[tuple[str, str, list[TrafficGroup]]]:
        """Each row's split and label, and the groups that it covers."""
        groups = sorted(self._old.keys() | self._new.keys())
        for split in TrafficGroup._fields:
            by_label = grouped(groups, attrgetter(split))
            labels = sorted(by_label)
            if split == "turn":  # a range follows a single turn, and the open range comes last
                labels.sort(key=lambda label: (label.endswith("+"), len(label)))
            if len(labels) > 1 or split == "kind":
                for label in labels:
                    yield split, label, by_label[label]

    def _is_in_both(self, group: TrafficGroup) -> bool:
        if NOT_KNOWN in (group.kind, group.temperature) or group not in self._old:
            return False
        fewest = min(self._old[group].conversations, self._new[group].conversations)
        return fewest >= FEWEST_CONVERSATIONS

    def _compare(self, groups: Sequence[TrafficGroup], checks: int) -> LikeForLike:
        tokens = sum(self._new[group].tokens for group in groups)
        weights = {group: self._new[group].tokens / tokens for group in groups}
        old = _weighted_length(self._old, weights)
        new = _weighted_length(self._new, weights)
        variance = old.variance + new.variance  # of the ratio's logarithm
        degrees = 1.0
        if variance:  # by Welch and Satterthwaite
            degrees = variance**2 / (old.variance**2 / old.degrees + new.variance**2 / new.degrees)
        ratio = Ratio(new.value / old.value, math.sqrt(variance), degrees)
        return LikeForLike(old.value, new.value, ratio.bounds(checks))


def is_capture(evidence: Evidence) -> bool:
    """Whether it drafted for other clients' requests, as they came."""
    if not (evidence.is_untimed_run and evidence.traffic.whole.counted_answers()):
        return False
    drafted = evidence.traffic.tally.rounds and evidence.traffic.whole.all_rounds
    return bool(drafted) and any(request.outline.external for request in evidence.requests)


def _has_conversations(answers: Sequence[GroupedAnswer]) -> bool:
    return len({answer.conversation for answer in answers}) < len(answers)


def _knows_turns(answers: Iterable[GroupedAnswer]) -> bool:
    return any(answer.group.turn != NOT_KNOWN for answer in answers)


def _by_group(answers: Iterable[GroupedAnswer], by_turn: bool) -> Groups:
    groups: dict[TrafficGroup, GroupAnswers] = defaultdict(GroupAnswers)
    for group, conversation, tally in answers:
        if not by_turn:
            group = group._replace(turn=NOT_KNOWN)
        groups[group].add(conversation, tally)
    return dict(groups)


def _token_share(groups: Groups, some: Iterable[TrafficGroup]) -> float:
    tokens = sum(groups[group].tokens for group in some if group in groups)
    return tokens / max(_tokens(groups), 1)


def _request_shares(groups: Groups) -> dict[TrafficGroup, float]:
    total = sum(answers.answers for answers in groups.values())
    return {group: answers.answers / total for group, answers in groups.items()}


def _weighted_length(groups: Groups, weights: Mapping[TrafficGroup, float]) -> _WeightedLength:
    """The accepted length if each group had the share of tokens that `weights` gives it."""
    length = 1 / sum(weight * groups[group].rounds_per_token for group, weight in weights.items())
    # A conversation passes through several groups, and moves them all the same way.
    influences: dict[int, float] = defaultdict(float)
    sizes: dict[int, float] = defaultdict(float)
    for group, weight in weights.items():
        answers = groups[group]
        for conversation, influence in answers.influences():
            influences[conversation] += weight * influence
            sizes[conversation] += (
                weight * answers.tokens_by_conversation[conversation] / answers.tokens
            )
    variance = sum(influence**2 for influence in influences.values())  # of the rounds per token
    return _WeightedLength(length, length**2 * variance, _degrees(sizes.values()))


def _degrees(sizes: Collection[float]) -> float:
    """The degrees of freedom, which are fewer where a few conversations hold most tokens."""
    return max(sum(sizes) ** 2 / sum(size**2 for size in sizes) - 1, 1.0)


def _mix_variance(groups: Groups) -> float:
    """The variance of log accepted length that comes from a random draw of conversations."""
    length = _accepted_length(groups)
    influences: dict[int, float] = defaultdict(float)
    for answers in groups.values():
        excess = answers.rounds_per_token * length - 1
        for conversation, tokens in answers.tokens_by_conversation.items():
            influences[conversation] += excess * tokens
    spread = sum(influence**2 for influence in influences.values())
    return spread / _tokens(groups) ** 2


def _accepted_length(groups: Groups) -> float:
    return _tokens(groups) / sum(answers.rounds for answers in groups.values())


def _tokens(groups: Groups) -> int:
    return sum(answers.tokens for answers in groups.values())
