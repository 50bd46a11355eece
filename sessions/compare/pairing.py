"""Finds the settings that two files share, whatever their order or number of launches."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from specview.sessions.analysis.configuration import Settings, title_of
from specview.sessions.catalogue import same_model
from specview.sessions.compare.sides import Side
from specview.sessions.request import Request
from specview.sessions.tally import Tally

# The drafter's checkpoint, the build and the flags are not among these: they are what is tested.
_LIKE = (
    *("method", "k", "sampling", "top k", "repetition penalty"),
    *("concurrency", "request rate", "context", "variant"),
)


@dataclass(frozen=True)
class Setting:
    """All the segments that one file has of it."""

    sides: Sequence[Side]

    @property
    def title(self) -> str:
        return title_of(self.sides[0].segment)

    @property
    def settings(self) -> Settings:
        return self.sides[0].settings

    @property
    def drafts(self) -> bool:
        return self.sides[0].segment.drafting.method != "none"

    @cached_property
    def tally(self) -> Tally:
        return Tally.total(side.segment.tally for side in self.sides)

    @cached_property
    def requests(self) -> list[Request]:
        return [request for side in self.sides for request in side.requests]


class Pair(NamedTuple):
    old: Setting
    new: Setting


class Pairing(NamedTuple):
    pairs: list[Pair]
    only_old: list[Setting]
    only_new: list[Setting]


def pair_up(old: Iterable[Side], new: Iterable[Side]) -> Pairing:
    """By drafter and replica first. What is then left pairs where there is only one way to."""
    found = Pairing([], _settings(old), _settings(new))
    for key in (_identity, _kind):
        olds, news = _grouped(found.only_old, key), _grouped(found.only_new, key)
        for name, (ours, *others) in olds.items():
            theirs = news.get(name, [])
            if not others and len(theirs) == 1 and _one_target(ours, theirs[0]):
                found.pairs.append(Pair(ours, theirs[0]))
                found.only_old.remove(ours)
                found.only_new.remove(theirs[0])
    found.pairs.sort(key=lambda pair: pair.old.sides[0].segment.id)
    return found


def _settings(sides: Iterable[Side]) -> list[Setting]:
    groups = _grouped((Setting([side]) for side in sides), _identity).values()
    return [Setting([one.sides[0] for one in group]) for group in groups]


def _kind(setting: Setting) -> Hashable:
    return tuple(map(setting.settings.get, _LIKE))


def _identity(setting: Setting) -> Hashable:
    options = sorted(setting.sides[0].segment.drafting.options.items())
    names = map(setting.settings.get, ("model", "drafter", "replica", "launch kind"))
    return _kind(setting), *names, repr(options)


def _one_target(one: Setting, other: Setting) -> bool:
    ours, theirs = one.settings.get("model"), other.settings.get("model")
    return not (ours and theirs) or same_model(ours, theirs)


def _grouped(
    settings: Iterable[Setting], key: Callable[[Setting], Hashable]
) -> dict[Hashable, list[Setting]]:
    groups = defaultdict(list)
    for setting in settings:
        groups[key(setting)].append(setting)
    return groups
