"""Works out what `specview whatif` and the app show: the settings that could run, in order."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from specview.sessions.acceptance.figures import setting_figures
from specview.sessions.model.race import DrafterRace
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.text.figures import plural
from specview.sessions.whatif.answers import (
    Progress,
    RecordedAnswer,
    RecordedAnswers,
    answers_of,
    no_progress,
)
from specview.sessions.whatif.notes import (
    notes_on_a_higher_k,
    notes_on_command,
    notes_on_ranking,
    notes_on_suffix,
    why_undecided,
    why_unranked,
)
from specview.sessions.whatif.raced import is_raced_whole, raced_families
from specview.sessions.whatif.replay import replayed_rows
from specview.sessions.whatif.rows import (
    WhatIfRow,
    doubts_of,
    drafter_of,
    lower_k_rows,
    replays_faithfully,
)
from specview.sessions.whatif.sample import (
    RecordedRounds,
    TextSample,
    longest_drafts,
    recorded_rounds,
    sample_to_rank,
)
from specview.sessions.whatif.settings import USUAL_KS, DrafterFamily, ngram_families, suffix_family
from specview.sessions.whatif.speedups import with_speedups
from specview.sessions.whatif.verdict import WhatIf

_RACE_LEFT_OUT = "The race's model drafters are not in this table. `specview report` ranks them."


def usual_families(session: Session, answers: RecordedAnswers) -> list[DrafterFamily]:
    """The drafters that can be replayed from nothing but the recording."""
    copying = [*ngram_families(session, answers.launch), suffix_family(session, answers.launch)]
    return raced_families(session, answers) + copying


def what_if(
    session: Session,
    answers: RecordedAnswers | None = None,
    families: Sequence[DrafterFamily] | None = None,
    ks: Sequence[int] = (),
    estimated: Callable[[Drafting], bool] = lambda _: True,
    progress: Progress = no_progress,
    sampling: str | None = None,
) -> WhatIf:
    """Replays the families, estimates the recorded drafters at lower ks, and ranks them all.

    `estimated` picks the recorded drafters whose lower ks are wanted.
    With `sampling`, one of `samplings_of`, only the traffic of that sampling is counted.
    """
    if answers is None:
        answers = answers_of(session, progress)
    if families is None:
        families = usual_families(session, answers)
    counted = [answer for answer in answers.answers if sampling in (None, answer.sampling)]
    race_notes: list[str] = []
    if session.race and any(family.raced for family in families):
        counted, race_notes = _raced_only(session.race, counted, ks)
    elif session.race and session.race.answers:
        race_notes = [_RACE_LEFT_OUT]

    # The recorded drafters that are not replayed have their lower ks estimated.
    drafted = _drafted_traffic(session, sampling)
    replayed = _drafters_replayed_well(families, counted)
    sources: list[RecordedRounds] = []
    higher_k_notes: list[str] = []
    for traffic in longest_drafts(drafted):
        drafting = traffic.setting.drafting
        if estimated(drafting) and drafter_of(drafting) not in replayed:
            if _lower_ks(traffic, drafted, ks):
                sources.append(recorded_rounds(session, traffic, counted))
            higher_k_notes += notes_on_a_higher_k(traffic, ks)

    replayable = TextSample.of_whole(counted if families else ())
    sample = sample_to_rank(replayable, sources)
    undecided = why_undecided(sample, sources)
    rows = []
    if replayable.spans:
        rows = replayed_rows(answers, families, ks, sample, progress)
    for source in sources:
        why = why_unranked(source, sample, undecided)
        for estimate in lower_k_rows(source, _lower_ks(source.traffic, drafted, ks)):
            if not why:  # a ranked estimate replaces the less faithful replay of its setting
                rows = [row for row in rows if not (row.family and row.has_setting_of(estimate))]
            rows.append(replace(estimate, why_unranked=why))
    rows, speed_notes = with_speedups(session, rows)

    notes = list(answers.notes()) if families else []
    notes += race_notes
    notes += notes_on_ranking(sample, replayable, sources, undecided)
    notes += doubts_of(rows)
    notes += higher_k_notes
    notes += speed_notes
    recorded = [setting_figures(session, traffic) for traffic in drafted]
    table = WhatIf(_in_order(rows), recorded, answers, notes, sample, undecided, sampling)
    return replace(table, notes=[*notes, *notes_on_suffix(table), *notes_on_command(table)])


def samplings_of(session: Session) -> list[str]:
    """The labels of the samplings that the session's traffic had, the busiest first."""
    tokens = Counter[str]()
    for segment in session.segments.values():
        tokens[segment.sampling_label] += segment.stream_speed.tokens or segment.tally.drafted
    return [label for label, _ in tokens.most_common()]


def _raced_only(
    race: DrafterRace, answers: list[RecordedAnswer], ks: Sequence[int]
) -> tuple[list[RecordedAnswer], list[str]]:
    """The answers that every drafter of the race drafted, and notes on what that leaves out."""
    raced = [answer for answer in answers if is_raced_whole(race, answer.request)]
    notes = []
    if left_out := len(answers) - len(raced):
        notes.append(f"Left out {plural(left_out, 'answer')} that the race did not cover whole.")
    if ks and max(ks) > race.k:
        notes.append(f"The race tells nothing of its model drafters at a k above {race.k}.")
    return raced, notes


def _drafted_traffic(session: Session, sampling: str | None) -> list[SettingTraffic]:
    """The traffic of each setting that drafted, or only its part with that sampling."""
    drafted = []
    for traffic in session.traffic:
        part = traffic.split_by_sampling().get(sampling) if sampling else traffic
        if part and part.tally.drafted:
            drafted.append(part)
    return drafted


def _drafters_replayed_well(
    families: Sequence[DrafterFamily], answers: list[RecordedAnswer]
) -> set[tuple[str | None, str | None]]:
    """A replay of a recorded drafter is better than an estimate, unless it lacks the prompts."""
    drafters = set()
    for family in families:
        copies = family.drafting.copies_from_text
        if answers and (not copies or replays_faithfully(family, answers)):
            drafters.add(drafter_of(family.drafting))
    return drafters


def _lower_ks(
    source: SettingTraffic, drafted: list[SettingTraffic], ks: Sequence[int]
) -> list[int]:
    """The ks to estimate: those that were asked for, or else the usual ones that did not run."""
    recorded_k = len(source.tally.accepted_at)
    wanted = set(ks)
    if not ks:
        wanted = {*USUAL_KS, 2, recorded_k - 1}
        for traffic in drafted:
            if drafter_of(traffic.setting.drafting) == drafter_of(source.setting.drafting):
                wanted.discard(traffic.setting.k or 0)
    return sorted(k for k in wanted if k and k < recorded_k)


def _in_order(rows: list[WhatIfRow]) -> list[WhatIfRow]:
    """The ranked rows, the best first. The others follow in the order in which they came."""
    ranked = [row for row in rows if not row.why_unranked]
    if all(row.speedup is not None for row in ranked):
        ranked.sort(key=lambda row: (-(row.speedup or 0), -row.per_round, row.drafting.k))
    else:
        ranked.sort(key=lambda row: (-row.per_round, row.drafting.k))
    unranked = [row for row in rows if row.why_unranked]
    return ranked + sorted(unranked, key=lambda row: row.why_unranked)
