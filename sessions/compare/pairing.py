"""Finds the settings that two files share, whatever their order or number of launches."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.acceptance.catalogue import same_model
from specview.sessions.compare.evidence import Evidence, evidence_in
from specview.sessions.compare.sides import Side
from specview.sessions.model.settings import Drafting, LoadLevel, Setting
from specview.sessions.speed.measurement import grouped


class EvidencePair(NamedTuple):
    old: Evidence
    new: Evidence


class MatchedSettings(NamedTuple):
    pairs: list[EvidencePair]
    only_old: list[Evidence]
    only_new: list[Evidence]


def pair_up(old_sides: Iterable[Side], new_sides: Iterable[Side]) -> MatchedSettings:
    """Pairs the settings that match exactly, then more loosely while a match is unambiguous."""
    olds, news = evidence_in(old_sides), evidence_in(new_sides)
    pairs: list[EvidencePair] = []
    for key in (_exact_key, _key_without_model, _key_without_drafter):
        new_groups = grouped(_unpaired(news, pairs), key)
        for name, (old, *others) in grouped(_unpaired(olds, pairs), key).items():
            candidates = new_groups.get(name, [])
            if not others and len(candidates) == 1 and _share_a_target(old, candidates[0]):
                pairs.append(EvidencePair(old, candidates[0]))
    # A plain run answered requests as they came, and not in timed passes. Its clients set its
    # concurrency, so it has none in common with a sweep.
    plain_olds = [old for old in _unpaired(olds, pairs) if old.is_plain_run]
    plain_news = [new for new in _unpaired(news, pairs) if new.is_plain_run]
    pairs += [EvidencePair(old, new) for old in plain_olds for new in _at_any_load(old, news)]
    pairs += [EvidencePair(old, new) for new in plain_news for old in _at_any_load(new, olds)]
    pairs = sorted(dict.fromkeys(pairs), key=lambda pair: min(pair.old.segments))
    return MatchedSettings(pairs, _unpaired(olds, pairs), _unpaired(news, pairs))


def _unpaired(candidates: Iterable[Evidence], pairs: Iterable[EvidencePair]) -> list[Evidence]:
    paired = {evidence for pair in pairs for evidence in pair}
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


def _at_any_load(run: Evidence, others: Sequence[Evidence]) -> list[Evidence]:
    """The run's setting at each concurrency and rate that the other file has."""

    def kind(evidence: Evidence) -> Setting:
        return _key_without_drafter(evidence).at(LoadLevel(context=evidence.setting.load.context))

    alike = [other for other in others if kind(other) == kind(run) and _share_a_target(run, other)]
    by_drafter = grouped(alike, lambda other: other.setting.drafting)
    if len(by_drafter) == 1:
        return alike
    return by_drafter.get(run.setting.drafting, [])


def _share_a_target(first: Evidence, second: Evidence) -> bool:
    """Whether both have the same target model. One that is not named matches any."""
    if not first.setting.model or not second.setting.model:
        return True
    return same_model(first.setting.model, second.setting.model)
