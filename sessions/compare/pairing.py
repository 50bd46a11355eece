"""Finds the settings that two files share, whatever their order or number of launches."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.acceptance.catalogue import same_model
from specview.sessions.compare.evidence import Evidence, evidence_in
from specview.sessions.compare.sides import Side
from specview.sessions.model.settings import Drafting, LoadLevel, Setting
from specview.sessions.speed.measurement import grouped


class Pair(NamedTuple):
    old: Evidence
    new: Evidence


class Pairing(NamedTuple):
    pairs: list[Pair]
    only_old: list[Evidence]
    only_new: list[Evidence]


def pair_up(old_sides: Iterable[Side], new_sides: Iterable[Side]) -> Pairing:
    """By drafter and server first. What is then left pairs where there is only one way to."""
    olds, news = evidence_in(old_sides), evidence_in(new_sides)
    pairs: list[Pair] = []
    for key in (_with_model, _with_drafter, _whatever_the_drafter):
        new_groups = grouped(_unpaired(news, pairs), key)
        for name, (old, *others) in grouped(_unpaired(olds, pairs), key).items():
            candidates = new_groups.get(name, [])
            if not others and len(candidates) == 1 and _share_a_target(old, candidates[0]):
                pairs.append(Pair(old, candidates[0]))
    # A plain run's clients set its concurrency, so it has none in common with a sweep.
    plain_olds = [old for old in _unpaired(olds, pairs) if old.is_plain_run]
    plain_news = [new for new in _unpaired(news, pairs) if new.is_plain_run]
    pairs += [Pair(old, new) for old in plain_olds for new in _at_any_load(old, news)]
    pairs += [Pair(old, new) for new in plain_news for old in _at_any_load(new, olds)]
    pairs = sorted(dict.fromkeys(pairs), key=lambda pair: min(pair.old.segments))
    return Pairing(pairs, _unpaired(olds, pairs), _unpaired(news, pairs))


def _unpaired(evidence: Iterable[Evidence], pairs: Iterable[Pair]) -> list[Evidence]:
    paired = {half for pair in pairs for half in pair}
    return [found for found in evidence if found not in paired]


def _with_model(evidence: Evidence) -> Hashable:
    return evidence.setting, evidence.traffic.replica


def _with_drafter(evidence: Evidence) -> Hashable:
    return _whatever_the_drafter(evidence), evidence.setting.drafting, evidence.traffic.replica


def _whatever_the_drafter(evidence: Evidence) -> Setting:
    """The checkpoint and its options are what is tested, and a model has several names."""
    setting = evidence.setting
    drafting = Drafting(setting.drafting.method, k=setting.k)
    return replace(setting, model="", drafting=drafting, against=None)


def _at_any_load(run: Evidence, others: Sequence[Evidence]) -> list[Evidence]:
    """The run's setting at each concurrency and rate that the other file has."""

    def kind(evidence: Evidence) -> Setting:
        return _whatever_the_drafter(evidence).at(LoadLevel(context=evidence.setting.load.context))

    alike = [other for other in others if kind(other) == kind(run) and _share_a_target(run, other)]
    by_drafter = grouped(alike, lambda other: other.setting.drafting)
    if len(by_drafter) == 1:
        return alike
    return by_drafter.get(run.setting.drafting, [])


def _share_a_target(first: Evidence, second: Evidence) -> bool:
    ours, theirs = first.setting.model, second.setting.model
    return not (ours and theirs) or same_model(ours, theirs)
