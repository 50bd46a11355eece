"""Two captures of different requests: did the traffic change, or how well it is drafted?

Accepted length is tokens over rounds. Both files are given the new one's share of tokens in each
group of like requests, which leaves the change within the groups. The rest is the mix's doing.

The turns of a conversation share its subject, and so how well it is drafted. Whole conversations
are therefore the sample for every interval here.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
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

MixVerdict = Literal["worse", "better", "mix", "unchanged", "undecided"]

FEWEST_CONVERSATIONS = 5  # of a group, in each file
LEAST_COVERAGE = 0.8  # of the new file's tokens, in groups that both files have enough of
_SAME_MIX = 0.02  # the share of requests that may be in another group
_NOTABLE = 0.02  # of accepted length; a smaller effect of the mix is not named
_UNDECIDED_FALL = 0.1  # an interval that allows a fall this large does not clear the drafter


class GroupAnswers:
    """The rounds and tokens of one group's answers, in all and by conversation."""

    def __init__(self) -> None:
        self.answers = self.rounds = self.tokens = 0
        self.rounds_in = Counter[int]()
        self.tokens_in = Counter[int]()

    def add(self, conversation: int, answer: Tally) -> None:
        tokens = answer.rounds + answer.accepted
        self.answers += 1
        self.rounds += answer.rounds
        self.tokens += tokens
        self.rounds_in[conversation] += answer.rounds
        self.tokens_in[conversation] += tokens

    @property
    def conversations(self) -> int:
        return len(self.tokens_in)

    @property
    def rounds_a_token(self) -> float:
        return self.rounds / self.tokens

    def influences(self) -> Iterator[tuple[int, float]]:
        """Each conversation, with how far it moves `rounds_a_token`."""
        mean = self.rounds_a_token
        # The mean was fitted to these same conversations, so they lie too close to it.
        widening = math.sqrt(1 + 1 / _degrees(self.tokens_in.values()))
        for conversation, tokens in self.tokens_in.items():
            excess = self.rounds_in[conversation] - mean * tokens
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

    split: str
    label: str
    shares: tuple[float, float]  # of the tokens
    like_for_like: LikeForLike | None


class TrafficMix:
    """How one setting's traffic and acceptance changed from one capture to another."""

    def __init__(self, pair: EvidencePair, checks: int = 1) -> None:
        """`checks` is the number of pairs whose intervals must hold together."""
        old = list(grouped_answers(pair.old.session, pair.old.traffic))
        new = list(grouped_answers(pair.new.session, pair.new.traffic))
        # A capture by an earlier release knows no turns.
        by_turn = _knows_turns(old) and _knows_turns(new)
        # If so, an interval that takes each answer as independent is too narrow.
        self.has_conversations = _has_conversations(old) or _has_conversations(new)
        self._old = _by_group(old, by_turn)
        self._new = _by_group(new, by_turn)
        self._shared = [group for group in self._new if self._is_in_both(group)]
        self.coverage = _share(self._new, self._shared)
        self.like_for_like = None
        if self.coverage >= LEAST_COVERAGE:
            self.like_for_like = self._compare(self._shared, checks)

    @property
    def change(self) -> float:
        """The relative change in the accepted length of all traffic."""
        return _length(self._new) / _length(self._old) - 1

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
        old, new = _request_shares(self._old), _request_shares(self._new)
        moved = sum(abs(old.get(group, 0) - new.get(group, 0)) for group in old.keys() | new.keys())
        return moved / 2 > _SAME_MIX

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
        return "mix" if abs(math.log1p(self.from_mix)) >= max(noise, _NOTABLE) else "unchanged"

    def rows(self) -> list[MixRow]:
        """A row for each kind, temperature and turn. Their intervals hold together."""
        parts = list(self._parts())
        rows = []
        for split, label, groups in parts:
            shares = _share(self._old, groups), _share(self._new, groups)
            shared = [group for group in groups if group in self._shared]
            like_for_like = self._compare(shared, len(parts)) if shared else None
            rows.append(MixRow(split, label, shares, like_for_like))
        return rows

    def as_data(self) -> dict[str, Any]:
        groups = [
            {
                "by": row.split,
                "group": row.label,
                "old_share": row.shares[0],
                "new_share": row.shares[1],
                "like_for_like": row.like_for_like and row.like_for_like.as_data(),
            }
            for row in self.rows()
        ]
        return {
            "verdict": self.verdict,
            "change": self.change,
            "from_mix": self.from_mix,
            "like_for_like": self.like_for_like and self.like_for_like.as_data(),
            "coverage": self.coverage,
            "groups": groups,
        }

    def _parts(self) -> Iterator[tuple[str, str, list[TrafficGroup]]]:
        every = self._old.keys() | self._new.keys()
        for at, split in enumerate(TrafficGroup._fields):
            labels = sorted({group[at] for group in every})
            if split == "turn":
                labels.sort(key=lambda label: (label.endswith("+"), len(label)))
            if len(labels) > 1 or split == "kind":
                for label in labels:
                    yield split, label, sorted(group for group in every if group[at] == label)

    def _is_in_both(self, group: TrafficGroup) -> bool:
        if NOT_KNOWN in (group.kind, group.temperature) or group not in self._old:
            return False
        fewest = min(self._old[group].conversations, self._new[group].conversations)
        return fewest >= FEWEST_CONVERSATIONS

    def _compare(self, groups: Sequence[TrafficGroup], checks: int) -> LikeForLike:
        tokens = sum(self._new[group].tokens for group in groups)
        weights = {group: self._new[group].tokens / tokens for group in groups}
        lengths = []
        variances = []  # of the ratio's logarithm, from each file, with its degrees
        for side in (self._old, self._new):
            length = 1 / sum(weights[group] * side[group].rounds_a_token for group in groups)
            lengths.append(length)
            variance, degrees = _weighted_variance(side, weights)
            variances.append((length**2 * variance, degrees))
        total = sum(variance for variance, _ in variances)
        degrees = 1.0
        if total:  # by Welch and Satterthwaite
            degrees = total**2 / sum(variance**2 / own for variance, own in variances)
        old, new = lengths
        return LikeForLike(old, new, Ratio(new / old, math.sqrt(total), degrees).bounds(checks))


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


def _share(groups: Groups, some: Iterable[TrafficGroup]) -> float:
    tokens = sum(groups[group].tokens for group in some if group in groups)
    return tokens / max(sum(answers.tokens for answers in groups.values()), 1)


def _request_shares(groups: Groups) -> dict[TrafficGroup, float]:
    total = sum(answers.answers for answers in groups.values())
    return {group: answers.answers / total for group, answers in groups.items()}


def _weighted_variance(
    groups: Groups, weights: Mapping[TrafficGroup, float]
) -> tuple[float, float]:
    """The variance of the groups' weighted rounds a token, and its degrees of freedom."""
    # A conversation passes through several groups, and moves them all the same way.
    influences: dict[int, float] = defaultdict(float)
    sizes: dict[int, float] = defaultdict(float)
    for group, weight in weights.items():
        answers = groups[group]
        for conversation, influence in answers.influences():
            influences[conversation] += weight * influence
            sizes[conversation] += weight * answers.tokens_in[conversation] / answers.tokens
    return sum(influence**2 for influence in influences.values()), _degrees(sizes.values())


def _degrees(sizes: Collection[float]) -> float:
    """The degrees of freedom, which are fewer where a few conversations hold most tokens."""
    return max(sum(sizes) ** 2 / sum(size**2 for size in sizes) - 1, 1.0)


def _mix_variance(groups: Groups) -> float:
    """The variance of log accepted length that comes from a random draw of conversations."""
    length = _length(groups)
    influences: dict[int, float] = defaultdict(float)
    for answers in groups.values():
        excess = answers.rounds_a_token * length - 1
        for conversation, tokens in answers.tokens_in.items():
            influences[conversation] += excess * tokens
    spread = sum(influence**2 for influence in influences.values())
    return spread / sum(answers.tokens for answers in groups.values()) ** 2


def _length(groups: Groups) -> float:
    tokens = sum(answers.tokens for answers in groups.values())
    return tokens / sum(answers.rounds for answers in groups.values())
