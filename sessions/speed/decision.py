"""The one decision: speculate, do not, or undecided. Every command and screen asks here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.against_current import AgainstCurrent, against_current
from specview.sessions.speed.difference import (
    START_SPREAD,
    Comparison,
    Ratio,
    compare,
    overall_loss,
)
from specview.sessions.speed.interleaved import Interleaved, interleaved
from specview.sessions.speed.measurement import Basis, grouped
from specview.sessions.speed.names import SettingNames
from specview.sessions.speed.results import Contest, SettingResult, contests
from specview.sessions.speed.unfit import REMEDIES, UNFIT_WORDS
from specview.sessions.text.figures import joined

Answer = Literal["speculate", "do_not_speculate", "undecided"]

_UNFINISHED = "The sweep is unfinished. Go on with `specview sweep --resume`."
_NO_BASELINE = (
    "No run without a drafter was timed on the same prompts, load and build. "
    "`specview sweep` times both."
)
_NO_DRAFTER_TIMED = "No run with a drafter was timed at this load. `specview sweep` times both."
_NOT_TIMED = (
    "This shows what is accepted, but has no timed run against a baseline without a drafter. "
    "`specview sweep` measures that."
)
_LEADERS_RELAUNCHED = 2
_NAMED = 3


@dataclass(frozen=True, eq=False)
class Decision:
    model: str
    load: LoadLevel
    verdict: Answer
    rows: tuple[SettingResult, ...] = ()  # the settings that a sweep or a benchmark timed
    # What to deploy. An undecided load has one only among running servers that do not tell
    # whether they draft.
    chosen: Setting | None = None
    # The drafter that the speed-up is of: the chosen one, or else the one that came nearest.
    leader: Setting | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    basis: Basis | None = None
    lacks: str = ""  # where it is undecided: why, and what would decide it
    hangs_on: tuple[Setting, ...] = ()  # further launches of these could decide it
    ties: tuple[Setting, ...] = ()  # within noise of the chosen one
    against_current: AgainstCurrent | None = None  # where the sweep was told what runs today

    def row_of(self, setting: Setting | None) -> SettingResult | None:
        wanted = setting and setting.as_planned
        return next((row for row in self.rows if row.setting == wanted), None)

    @property
    def comparison(self) -> Comparison | None:
        """The leader against its baseline, where both were timed in clean launches."""
        row = self.row_of(self.leader)
        return row.comparison if row else None

    @property
    def speculate(self) -> bool | None:
        return None if self.verdict == "undecided" else self.verdict == "speculate"

    def as_json(self) -> dict[str, Any]:
        chosen = Setting() if self.verdict == "undecided" or not self.chosen else self.chosen
        return {
            "model": self.model or None,
            "verdict": self.verdict,
            **chosen.at(self.load).as_json(),
            "speedup": self.speedup,
            "interval": self.interval and list(self.interval),
            "basis": self.basis,
            "leader": self.leader and self.leader.as_json(),
            "lacks": self.lacks or None,
            "against_current": self.against_current and self.against_current.as_json(),
        }


def decisions(*sessions: Session) -> list[Decision]:
    """A decision for each load. Clean launches decide where there are any, as the best evidence."""
    made = [decide(contest) for contest in contests(*sessions)]
    decided = {(decision.model, decision.load) for decision in made}
    for session in sessions:
        for decision in _without_launches(session):
            if (decision.model, decision.load) not in decided:
                decided.add((decision.model, decision.load))
                made.append(decision)
    return made


def decisions_json(*sessions: Session) -> list[dict[str, Any]]:
    return [decision.as_json() for decision in decisions(*sessions)]


def decide(contest: Contest, family: Setting | None = None) -> Decision:
    """Decides one contest.

    With a `family`, only that drafter competes. Its gain must still allow for all the rivals.
    """
    rows = contest.rows
    if family:
        rows = tuple(
            row
            for row in rows
            if row.setting.family == family.as_planned.family
            or row.setting.rival == family.baseline.rival
        )
    # Only its measurement tells which model a running server has.
    first = next((row.measured.setting for row in rows if row.measured), rows[0].setting)
    decision = _judge(Decision(first.model, first.load, "undecided", rows), contest)
    leader = decision.row_of(decision.leader)
    if leader and leader.comparison:
        comparison = leader.comparison
        decision = replace(decision, speedup=comparison.speedup, interval=comparison.interval)
    if not family and (against := against_current(contest)):
        hangs_on = tuple(dict.fromkeys(decision.hangs_on + against.hangs_on))
        decision = replace(decision, against_current=against, hangs_on=hangs_on)
    bases = (row.measured.basis for row in rows if row.measured)
    return replace(decision, basis=next(bases, None))


def _judge(decision: Decision, contest: Contest) -> Decision:
    names = SettingNames(row.setting for row in contest.rows)
    ranked = sorted(decision.rows, key=lambda row: -row.speed)
    sound = [row for row in ranked if row.measured and row.measured.is_sound]
    baselines = {row.setting for row in sound if row.setting.is_baseline}
    rivals = [row for row in sound if row.comparison and row.setting.baseline in baselines]
    if not rivals:
        return _without_rivals(decision, sound, names)
    decision = replace(decision, leader=_as_measured(rivals[0]))
    fit = [row for row in sound if row in rivals or row.setting.is_baseline]
    fit = [row for row in fit if not {"missed_slo", "accepted_nothing"}.intersection(row.unfit)]
    # A smaller batch makes each answer faster, while the others wait for room.
    fit = [row for row in fit if "behind" not in row.unfit] or fit
    if not fit:
        return replace(decision, lacks="No setting meets the SLO. Try a lower load.")
    baseline = next((row for row in fit if row.setting.is_baseline), None)
    if baseline is None:  # only a drafter can carry this load
        return _choose(decision, fit[0], fit)

    # Variants have baselines of their own, and the fastest of those is the one to beat.
    ratios = {row: _ratio(row, baseline) for row in fit if row in rivals}
    faster = [row for row, ratio in ratios.items() if ratio.verdict(contest.rivals) == "faster"]
    trade_offs = [row for row in faster if _overall_loss(row, baseline)]
    for row in faster:
        if row not in trade_offs:
            others = [other for other in fit if other is not baseline and other not in trade_offs]
            return _choose(decision, row, others)
    close = [row for row, ratio in ratios.items() if row not in faster and _may_pay(row, ratio)]
    if close:
        # One gain would decide it. Where none is in sight, all must be shown to lose.
        ahead = [row for row in close if ratios[row].value > 1][:_LEADERS_RELAUNCHED]
        hangs_on = (baseline.setting, *(row.setting for row in ahead or close))
        return replace(
            decision,
            leader=_as_measured(close[0]),
            lacks=_too_close(close[0], ratios[close[0]], contest, names),
            hangs_on=hangs_on if _can_relaunch(baseline) else (),
        )
    if trade_offs:
        lacks = trade_off_words(trade_offs[0], baseline, names)
        return replace(decision, leader=_as_measured(trade_offs[0]), lacks=lacks)
    if not contest.complete:
        return replace(decision, lacks=_UNFINISHED)
    # A k that fails is no choice, but a drafter that never ran may yet pay.
    tried = {row.setting.family for row in rivals}
    unknown = [
        row
        for row in decision.rows
        if row not in rivals and row.setting not in baselines
        if not (row.failure and row.setting.family in tried)
    ]
    if unknown:
        return _blocked_by(decision, unknown, names)
    return _choose(decision, baseline, [row for row in fit if row.setting.is_baseline])


def _ratio(row: SettingResult, other: SettingResult) -> Ratio:
    assert row.measured and other.measured
    if row.comparison and row.comparison.baseline is other.measured:
        return row.comparison.ratio
    return compare(row.measured, other.measured, looks=max(row.looks, other.looks)).ratio


def _overall_loss(row: SettingResult, other: SettingResult) -> float | None:
    assert row.measured and other.measured
    return overall_loss(row.measured, other.measured)


def trade_off_words(faster: SettingResult, other: SettingResult, names: SettingNames) -> str:
    """Says why a setting that decodes faster than the other is still no winner."""
    other_name = "the baseline" if other.setting.is_baseline else names.rival_name(other.setting)
    share = _overall_loss(faster, other)
    return (
        f"{names.rival_name(faster.setting)} decodes faster than {other_name}, but with prefill "
        f"included it gives only {share:.2f}× the tokens a second. Mend what slows its prefill "
        "and sweep again, or choose by latency with --slo."
    )


def _may_pay(row: SettingResult, ratio: Ratio) -> bool:
    if row.comparison and row.comparison.accepts_too_little:
        return False
    return ratio.verdict() != "slower"


def _can_relaunch(row: SettingResult) -> bool:
    return not (row.setting.against or (row.measured and row.measured.conditions.engine == "bench"))


def _as_measured(row: SettingResult) -> Setting:
    return row.measured.setting if row.measured else row.setting


def _choose(decision: Decision, best: SettingResult, others: Sequence[SettingResult]) -> Decision:
    ties = tuple(
        row.setting
        for row in others
        if row is not best and _ratio(best, row).verdict() == "within_noise"
    )
    decision = replace(decision, chosen=_as_measured(best), ties=ties)
    if best.comparison:
        decision = replace(decision, leader=decision.chosen)
    if not best.setting.against:
        verdict: Answer = "do_not_speculate" if best.setting.is_baseline else "speculate"
        return replace(decision, verdict=verdict)
    # Running servers may differ in anything, and need not include one of each kind.
    if _drafts(best):
        return replace(decision, verdict="speculate")
    if best.drafting.method == "none" and any(map(_drafts, decision.rows)):
        return replace(decision, verdict="do_not_speculate")
    lacks = "These servers do not show that one drafts and another does not, as /metrics would."
    return replace(decision, lacks=lacks)


def _drafts(row: SettingResult) -> bool:
    return bool(row.drafting.k or (row.measured and row.measured.tally.drafted))


def _too_close(row: SettingResult, ratio: Ratio, contest: Contest, names: SettingNames) -> str:
    why = f"{names.rival_name(row.setting)} is within noise of the baseline"
    if ratio.verdict() == "faster":
        why += f", as the best of {contest.rivals} settings"
    if not contest.complete:
        return f"{why}. {_UNFINISHED}"
    if ratio.has_noisy_passes:
        return (
            f"{why}, since speed varied widely from pass to pass. Time both again with nothing "
            "else on the machine, and with more prompts or repeats."
        )
    if row.comparison and row.comparison.noise_from != "launches":
        why += f", since two starts can differ by {START_SPREAD:.0%}"
    if not _can_relaunch(row):
        return f"{why}. A `specview sweep` that launches each several times can tell them apart."
    launches = row.measured.launches if row.measured else 1
    more = max(2 * launches, 3)
    return f"{why}. More launches of both can tell them apart: sweep with --launches {more}."


def _without_rivals(
    decision: Decision, sound: Sequence[SettingResult], names: SettingNames
) -> Decision:
    rows = decision.rows
    if len(rows) == 1 and rows[0].setting.against and sound:
        chosen = None if rows[0].misses else _as_measured(rows[0])
        return replace(decision, chosen=chosen, lacks="Add a --url to compare with.")
    if not any(row.setting.is_baseline for row in rows):
        return replace(decision, lacks=_NO_BASELINE)
    if all(row.setting.is_baseline for row in rows):
        return replace(decision, lacks=_NO_DRAFTER_TIMED)
    if unusable := [row for row in rows if row not in sound]:
        return _blocked_by(decision, unusable, names)
    return replace(decision, lacks=_NO_BASELINE)


def _blocked_by(decision: Decision, rows: Sequence[SettingResult], names: SettingNames) -> Decision:
    # A slow start of the baseline also gives an impossible speed-up, and more launches show that.
    again = [row for row in rows if "impossible" in row.unfit and _can_relaunch(row)]
    hangs_on = [setting for row in again for setting in (row.setting.baseline, row.setting)]
    lacks = why_unusable(rows, names)
    return replace(decision, lacks=lacks, hangs_on=tuple(dict.fromkeys(hangs_on)))


def why_unusable(rows: Sequence[SettingResult], names: SettingNames) -> str:
    """Says why these settings have no speed that counts, and what to do about it."""
    by_reason = grouped(rows, lambda row: next((why for why in row.unfit if why in REMEDIES), None))
    sentences = []
    for reason, alike in by_reason.items():
        named = joined([names.rival_name(row.setting) for row in alike], _NAMED)
        if reason is None:
            unfinished = not all(row.measured for row in alike)
            sentences.append(_UNFINISHED if unfinished else _NO_BASELINE)
        else:
            who = f"Each of {named}" if len(alike) > 1 else named
            sentences.append(f"{who} {UNFIT_WORDS[reason]}. {REMEDIES[reason]}")
    return " ".join(sentences)


def _without_launches(session: Session) -> Iterator[Decision]:
    """The decisions of a run that was only watched."""
    timed = grouped(interleaved(session), lambda timing: timing.setting.baseline)
    for rivals in timed.values():
        yield _by_decode_steps(rivals)
    for traffic in session.traffic:
        setting = traffic.setting
        if (traffic.tally.drafted or traffic.tally.rates) and not setting.against:
            yield Decision(setting.model, setting.load, "undecided", lacks=_NOT_TIMED)


def _by_decode_steps(rivals: Sequence[Interleaved]) -> Decision:
    ranked = sorted(rivals, key=lambda timing: -timing.ratio.value)
    verdicts = [timing.verdict(len(rivals)) for timing in ranked]
    leader = ranked[verdicts.index("faster")] if "faster" in verdicts else ranked[0]
    setting, ratio = leader.setting, leader.ratio
    decision = Decision(setting.model, setting.load, "undecided", leader=setting)
    interval = ratio.interval(len(rivals))
    decision = replace(decision, speedup=ratio.value, interval=interval, basis="decode speed")
    if "faster" in verdicts:
        return replace(decision, verdict="speculate", chosen=setting)
    if "within_noise" not in verdicts:
        return replace(decision, verdict="do_not_speculate", chosen=setting.baseline)
    lacks = (
        "On these answers no setting is clearly faster than no drafter. Run more prompts, or "
        "measure with `specview sweep`."
    )
    return replace(decision, lacks=lacks)
