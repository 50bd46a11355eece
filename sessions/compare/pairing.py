"""Finds the settings that two files share, whatever their order or number of launches."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.acceptance.catalogue import same_model
from specview.sessions.compare.evidence import Evidence, evidence_in
from specview.sessions.compare.sides import Side
from specview.sessions.model.settings import Drafting, LoadLevel, Setting
from specview.sessions.speed.grouping import grouped


class EvidencePair(NamedTuple):
    old: Evidence
    new: Evidence


class MatchedSettings(NamedTuple):
    pairs: list[EvidencePair]
    only_old: list[Evidence]
    only_new: list[Evidence]


def pair_up(old_sides: Iterable[Side], new_sides: Iterable[Side]) -> MatchedSettings:
    """Pairs the settings that match exactly, then more loosely while a match is unambiguous."""
    olds = evidence_in(old_sides)
    news = evidence_in(new_sides)
    pairs: list[EvidencePair] = []
    for key in (_exact_key, _key_without_model, _key_without_drafter):
        pairs += _unambiguous_pairs(_unpaired(olds, pairs), _unpaired(news, pairs), key)

    # An untimed run's clients set its concurrency, so it has no load in common with a sweep.
    untimed_olds = [old for old in _unpaired(olds, pairs) if old.is_untimed_run]
    untimed_news = [new for new in _unpaired(news, pairs) if new.is_untimed_run]
    for old in untimed_olds:
        pairs += [EvidencePair(old, new) for new in _at_any_load(old, news)]
    for new in untimed_news:
        pairs += [EvidencePair(old, new) for old in _at_any_load(new, olds)]

    pairs = sorted(dict.fromkeys(pairs), key=lambda pair: min(pair.old.segments))
    return MatchedSettings(pairs, _unpaired(olds, pairs), _unpaired(news, pairs))


def _unambiguous_pairs(
    olds: Iterable[Evidence], news: Iterable[Evidence], key: Callable[[Evidence], Hashable]
) -> list[EvidencePair]:
    """A pair for each key that exactly one setting has in each file."""
    news_by_key = grouped(news, key)
    pairs = []
    for value, old_group in grouped(olds, key).items():
        new_group = news_by_key.get(value, [])
        if len(old_group) == len(new_group) == 1 and _share_a_target(old_group[0], new_group[0]):
            pairs.append(EvidencePair(old_group[0], new_group[0]))
    return pairs


def _unpaired(candidates: Iterable[Evidence], pairs: Iterable[EvidencePair]) -> list[Evidence]:
    paired = set(chain.from_iterable(pairs))
    return [evidence for evidence in candidates if evidence not in paired]


def _exact_key(evidence: Evidence) -> Hashable:
    return evidence.setting, evidence.traffic.replica


def _key_without_model(evidence: Evidence) -> Hashable:
    return _key_without_drafter(evidence), evidence.setting.drafting, evidence.traffic.replica


def _key_without_drafter(evidence: Evidence) -> Setting:
    """The setting without its model and its drafter's checkpoint and options.

    A new checkpoint is often what is being tested, and one model can have several names.
    """
    setting = evidence.setting
    drafting = Drafting(setting.drafting.method, k=setting.k)
    return replace(setting, model="", drafting=drafting, against=None)


def _key_at_any_load(evidence: Evidence) -> Setting:
    """The same key, with nothing of the load but its context length."""
    return _key_without_drafter(evidence).at(LoadLevel(context=evidence.setting.load.context))


def _at_any_load(run: Evidence, others: Sequence[Evidence]) -> list[Evidence]:
    """The run's setting at each concurrency and rate that the other file has."""
    wanted = _key_at_any_load(run)
    alike = [
        other
        for other in others
        if _key_at_any_load(other) == wanted and _share_a_target(run, other)
    ]
    by_drafter = grouped(alike, lambda other: other.setting.drafting)
    if len(by_drafter) == 1:
        return alike
    return by_drafter.get(run.setting.drafting, [])


def _share_a_target(first: Evidence, second: Evidence) -> bool:
    """Whether both have the same target model. One that is not named matches any."""
    if not first.setting.model or not second.setting.model:
        return True
    return same_model(first.setting.model, second.setting.model)
