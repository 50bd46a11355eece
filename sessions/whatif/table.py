"""What `specview whatif` and the app show: the settings in order, and what to measure next."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.acceptance.figures import Figures, setting_figures
from specview.sessions.advice.model import MeasuredK, predict
from specview.sessions.model.race import DrafterRace
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.speed.speedups import speedups
from specview.sessions.speed.sweep_command import sweep_command, what_command_lacks
from specview.sessions.text.figures import plural
from specview.sessions.whatif.answers import (
    Progress,
    RecordedAnswer,
    RecordedAnswers,
    answers_of,
    no_progress,
)
from specview.sessions.whatif.raced import is_raced_whole, raced_families
from specview.sessions.whatif.replay import replayed_rows
from specview.sessions.whatif.rows import WhatIfRow, lower_k_rows, replays_exactly
from specview.sessions.whatif.sample import (
    FEWEST_TOKENS,
    RecordedRounds,
    TextSample,
    longest_drafts,
    recorded_rounds,
    sample_to_rank,
)
from specview.sessions.whatif.settings import USUAL_KS, DrafterFamily, ngram_families, suffix_family

WORTH_MEASURING = 1.05  # tokens a round; below that, no drafter earns its cost
_MOST_OF_THE_GAIN = 0.9
_METHODS_CONFIRMED = 2
_OTHER_ANSWERS, _TOO_FEW_ROUNDS = "from other answers", "from too few rounds"
_SUFFIX_IN_A_SWEEP = (
    "A sweep may show less for suffix: it repeats its prompts, so it turns off the copying from "
    "earlier answers that a server, and this table, have."
)


@dataclass(frozen=True)
class WhatIf:
    """The table of settings, with its notes and its verdict."""

    rows: list[WhatIfRow]  # the best first, and then those that are not ranked
    recorded: list[Figures]  # what really ran with a drafter
    answers: RecordedAnswers
    notes: list[str]
    sample: TextSample  # the text that the ranked rows are of
    lacks: str  # why that is too little to choose by, if it is
    sampling: str | None  # the only one that was looked at, if the traffic was split

    def name(self, of: WhatIfRow | Figures) -> str:
        """The drafter's display name, without k, and only as long as tells it from the others."""
        figures = of.figures if isinstance(of, WhatIfRow) else of
        words = [figures.method or "the drafter"]
        everything = [*(row.figures for row in self.rows), *self.recorded]
        drafters = {other.drafter or "" for other in everything if other.method == figures.method}
        if figures.drafter and len(drafters) > 1:
            last_parts_differ = len(set(map(_last_part, drafters))) == len(drafters)
            words.append(_last_part(figures.drafter) if last_parts_differ else figures.drafter)
        if isinstance(of, WhatIfRow):
            words.append(of.match)
        return " ".join(filter(None, words))

    @property
    def has_speedups(self) -> bool:
        return any(row.speedup for row in self.rows)

    @property
    def headline(self) -> tuple[str, str]:
        """The answer, and what it does not say."""
        if not self.picks:
            return "Undecided: there is too little text to choose a setting.", self.lacks
        answer, limit = self._headline_of(self.picks[0])
        unranked = [row for row in self.rows if row.why_unranked]
        rival = max(unranked, key=lambda row: row.per_round, default=None)
        if rival and rival.per_round > self.picks[0].per_round:
            limit += f" The rows of {self.name(rival)} look better, but cannot be ranked."
        return answer, limit

    def _headline_of(self, best: WhatIfRow) -> tuple[str, str]:
        name = f"{self.name(best)} at k={best.drafting.k}"
        among = "on this engine" if runs_on_transformers(self.answers.launch) else "of these"
        these = "these"
        if any(row.why_unranked for row in self.rows):
            among, these = "of the ranked rows", "the ranked rows"
        gives = f"{best.per_round:.2f} tokens a round"
        if not best.exact:
            gives = f"about {gives}"
        if best.speedup:
            verdict = "" if best.speedup > 1 else ", so it would not pay"
            predicted = f"Its predicted speed-up is {best.speedup:.2f}×{verdict}."
            return f"The best {among} is {name}, with {gives}.", predicted
        if best.per_round < WORTH_MEASURING:
            return (
                f"None of {these} would help: {name} gives only {gives}.",
                "Plain decoding gives 1.00.",
            )
        return (
            f"The most promising {among} is {name}, with {gives}.",
            "That is not a speed-up, since a round costs more than a decode step.",
        )

    @property
    def picks(self) -> list[WhatIfRow]:
        """For each of the best methods, its fastest row or the least k with most of its gain."""
        methods: dict[object, list[WhatIfRow]] = {}
        for row in self.rows:
            if not (self.lacks or row.why_unranked):
                methods.setdefault(_drafter(row.drafting), []).append(row)
        picks = [_pick(rows) for rows in methods.values()]
        if runs_on_transformers(self.answers.launch):
            picks = [row for row in picks if row.drafting.method != "suffix"] or picks
        picks.sort(key=lambda row: (row.speedup or 1) < 1)  # a predicted loss yields to the untimed
        picks = picks[:_METHODS_CONFIRMED]
        return [row for row in picks if row.per_round >= WORTH_MEASURING] or picks[:1]

    @property
    def stars(self) -> list[WhatIfRow]:
        """The picks that are worth measuring."""
        return [row for row in self.picks if row.per_round >= WORTH_MEASURING]

    def command(self, recording: str | None) -> str | None:
        """The sweep that would confirm the picks. `recording` is a file that has the requests."""
        picks = [row.drafting for row in self.stars if row.drafting.method]
        if not picks:
            return None
        ks = set()
        for pick in picks:
            if pick.k:
                ks |= {pick.k, (pick.k + 1) // 2}
        for row in self.stars:
            if row.source and row.source.setting.k:  # the k that the estimate was made from
                ks.add(row.source.setting.k)
        return sweep_command(self.answers.model, picks, ks, self.answers.launch, recording)

    def on_command(self) -> Iterator[str]:
        """Yields a note on what the sweep command leaves out, if anything."""
        lacks = what_command_lacks(self.answers.launch, names_the_file=bool(self.answers.answers))
        if lacks and self.command(None):
            yield lacks

    def as_json(self, recording: str | None) -> dict[str, Any]:
        return {
            "model": self.answers.model or None,
            "answers": len(self.sample.spans),
            "undecided": self.lacks or None,
            "settings": [row.as_json() for row in self.rows],
            "recorded": [figures.as_json() for figures in self.recorded],
            "notes": self.notes,
            "command": self.command(recording),
        }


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
    answers = answers or answers_of(session, progress)
    families = usual_families(session, answers) if families is None else families
    counted = [answer for answer in answers.answers if sampling in (None, answer.sampling)]
    on_race: list[str] = []
    if session.race and any(family.raced for family in families):
        counted, on_race = _raced_only(session.race, counted, ks)
    elif session.race and session.race.answers:
        on_race = ["The race's model drafters are not in this table. `specview report` ranks them."]
    drafted = _drafted_traffic(session, sampling)
    replayable = TextSample.of_whole(counted if families else ())
    # A replay of the recorded drafter is better than an estimate, unless it lacks the prompts.
    replayed = set()
    for family in families:
        if counted and (not family.drafting.copies or replays_exactly(family, counted)):
            replayed.add(_drafter(family.drafting))
    sources: list[RecordedRounds] = []
    too_high: list[str] = []
    for traffic in longest_drafts(drafted):
        drafting = traffic.setting.drafting
        if estimated(drafting) and _drafter(drafting) not in replayed:
            if _lower_ks(traffic, drafted, ks):
                sources.append(recorded_rounds(session, traffic, counted))
            too_high += _notes_on_a_higher_k(traffic, ks)
    sample = sample_to_rank(replayable, sources)
    lacks = _why_undecided(sample, sources)
    rows = replayed_rows(answers, families, ks, sample, progress) if replayable.spans else []
    for source in sources:
        why = _why_unranked(source, sample, lacks)
        lower = lower_k_rows(source, _lower_ks(source.traffic, drafted, ks))
        rows += [replace(row, why_unranked=why) for row in lower]
    rows, on_speed = _with_speedups(session, rows)
    doubts = dict.fromkeys(doubt for row in rows for doubt in row.doubts)
    notes = list(answers.notes()) if families else []
    notes += on_race
    notes += [*_notes_on_ranking(sample, replayable, sources, lacks), *doubts, *too_high, *on_speed]
    recorded = [setting_figures(session, traffic) for traffic in drafted]
    table = WhatIf(_in_order(rows), recorded, answers, notes, sample, lacks, sampling)
    if any(row.drafting.method == "suffix" and row.family for row in rows):
        notes.extend(_notes_on_suffix(table))
    notes.extend(table.on_command())
    return table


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
    settings = session.traffic
    if sampling:
        splits = (traffic.split_by_sampling() for traffic in settings)
        settings = [split[sampling] for split in splits if sampling in split]
    return [traffic for traffic in settings if traffic.tally.drafted]


def _lower_ks(
    source: SettingTraffic, drafted: list[SettingTraffic], ks: Sequence[int]
) -> list[int]:
    """The ks to estimate: those that were asked for, or else the usual ones that did not run."""
    recorded_k = len(source.tally.accepted_at)
    wanted = set(ks)
    if not ks:
        wanted = {*USUAL_KS, 2, recorded_k - 1}
        for traffic in drafted:
            if _drafter(traffic.setting.drafting) == _drafter(source.setting.drafting):
                wanted.discard(traffic.setting.k or 0)
    return sorted(k for k in wanted if k and k < recorded_k)


def _notes_on_a_higher_k(source: SettingTraffic, ks: Sequence[int]) -> Iterator[str]:
    top, drafting = len(source.tally.accepted_at), source.setting.drafting
    if ks and max(ks) >= top and not drafting.copies:
        yield (
            f"The rounds of {drafting.method or 'the drafter'} tell only of a k below {top}. "
            "For another, replay it with --method M=DRAFTER."
        )


def _why_undecided(sample: TextSample, sources: list[RecordedRounds]) -> str:
    """Why the ranked rows are too little to choose by. Empty if they are enough."""
    more = "Record more answers, or longer ones."
    if sample.is_too_short:
        tokens = plural(sample.distinct_tokens, "token")
        return f"Without repeats there are {tokens}, and a choice takes {FEWEST_TOKENS}. {more}"
    for source in sources:
        if source.sample is sample and not source.suffices:
            return f"{_too_few_rounds(source)} {more}"
    return ""


def _too_few_rounds(source: RecordedRounds) -> str:
    rounds = plural(source.distinct_rounds, "round")
    return f"{source.traffic.label} has {rounds}, and a choice takes {source.rounds_needed}."


def _why_unranked(source: RecordedRounds, sample: TextSample, lacks: str) -> str:
    if source.sample.identity != sample.identity:
        return _OTHER_ANSWERS
    return "" if source.suffices or lacks else _TOO_FEW_ROUNDS


def _notes_on_ranking(
    sample: TextSample, replayable: TextSample, sources: list[RecordedRounds], lacks: str
) -> Iterator[str]:
    for source in sources:
        name, rounds = source.traffic.label, plural(source.traffic.tally.rounds, "round")
        why = _why_unranked(source, sample, lacks)
        if why == _OTHER_ANSWERS:
            yield (
                f"The lower ks of {name} come from its {rounds}, of other text than the ranked "
                "rows. A sweep compares them on the same prompts."
            )
        elif why:
            yield _too_few_rounds(source)
        elif source.sample is sample and replayable.spans:
            yield (
                f"So that the rows compare, all are of the text that {name} ran on: "
                f"{sample.tokens:,} of {plural(replayable.tokens, 'token')}."
            )


def _in_order(rows: list[WhatIfRow]) -> list[WhatIfRow]:
    """The ranked rows, the best first. The others follow in the order in which they came."""
    ranked = [row for row in rows if not row.why_unranked]
    if all(row.speedup is not None for row in ranked):
        ranked.sort(key=lambda row: (-(row.speedup or 0), -row.per_round, row.drafting.k))
    else:
        ranked.sort(key=lambda row: (-row.per_round, row.drafting.k))
    unranked = [row for row in rows if row.why_unranked]
    return ranked + sorted(unranked, key=lambda row: row.why_unranked)


def _notes_on_suffix(table: WhatIf) -> Iterator[str]:
    answers = [
        answer for answer in table.answers.answers if answer.request.id in table.sample.spans
    ]
    if runs_on_transformers(table.answers.launch):
        yield "The built-in engine has no suffix drafter. Those rows are as vLLM would draft."
    repeats = len(answers) - len({answer.tokens for answer in answers})
    if repeats:
        yield (
            f"With {plural(repeats, 'repeated answer')}, suffix decoding looks better than it "
            "would on new traffic."
        )
    if len(answers) > 1 and any(row.drafting.method == "suffix" for row in table.picks):
        yield _SUFFIX_IN_A_SWEEP


def _pick(rows: list[WhatIfRow]) -> WhatIfRow:
    """The fastest of one method's rows, or without speeds the least k with most of the gain."""
    if timed := [row for row in rows if row.speedup]:
        return max(timed, key=lambda row: row.speedup or 0)
    enough = 1 + _MOST_OF_THE_GAIN * (rows[0].per_round - 1)
    return min(
        (row for row in rows if row.per_round >= enough), key=lambda row: row.drafting.k or 0
    )


def _measured_speedups(session: Session) -> list[tuple[Setting, MeasuredK]]:
    """The measured speed-ups. Of a sweep with several loads or variants, those of its first."""
    by_trials, by_decode_steps = [], []
    for speedup in speedups(session):
        traffic = session.traffic_of(speedup.segments[0])
        setting, tally = traffic.setting, traffic.tally
        if not (setting.k and tally.rounds and tally.positions_known):
            continue
        rounds = traffic.whole.tokens_and_rounds[1] or tally.rounds
        point = MeasuredK(
            setting.k, speedup.value, tuple(hits / rounds for hits in tally.accepted_at)
        )
        if traffic.whole.trials:
            by_trials.append((setting, point))
        else:
            by_decode_steps.append((setting, point))
    points = by_trials or by_decode_steps  # clean launches are better evidence
    if not points:
        return []
    first, _ = points[0]
    return [(setting, point) for setting, point in points if setting.baseline == first.baseline]


def _with_speedups(session: Session, rows: list[WhatIfRow]) -> tuple[list[WhatIfRow], list[str]]:
    """Gives each row a predicted speed-up, and returns a note that says how.

    The prediction is its tokens a round over the measured cost of a round.
    """
    timed = _measured_speedups(session)
    predicted = []
    for row in rows:
        points = (
            point
            for setting, point in timed
            if _drafter(setting.drafting) == _drafter(row.drafting)
        )
        at_its_k = {prediction.k: prediction for prediction in predict(points)}.get(
            row.drafting.k or 0
        )
        if at_its_k and at_its_k.speedup and at_its_k.accepted_length:
            cost = max(
                at_its_k.accepted_length / at_its_k.speedup, 1
            )  # less than a decode step is noise
            row = replace(row, speedup=row.per_round / cost)
        predicted.append(row)
    if not any(row.speedup for row in predicted):
        return rows, []
    first, _ = timed[0]
    where = ", ".join(filter(None, (first.variant, first.load.label)))
    aside = f" ({where})" if where else ""
    note = (
        "A speed-up is a prediction, from what a round of that method was measured to cost"
        f"{aside}. There is none above the largest k that was timed."
    )
    return predicted, [note]


def _drafter(drafting: Drafting) -> tuple[str | None, str | None]:
    return drafting.method, drafting.drafter


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
