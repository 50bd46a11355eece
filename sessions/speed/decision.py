"""The one decision: speculate, do not, or undecided. Every command and screen asks here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.against_current import AgainstCurrent, against_current
from specview.sessions.speed.difference import (
    Comparison,
    Ratio,
    compare,
    overall_loss,
)
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.interleaved import Interleaved, interleaved
from specview.sessions.speed.measurement import Basis
from specview.sessions.speed.names import SettingNames
from specview.sessions.speed.results import Contest, SettingResult, contests, fastest_first
from specview.sessions.speed.undecided import (
    NO_BASELINE,
    UNFINISHED,
    still_unknown,
    to_relaunch,
    too_close_words,
    trade_off_words,
    why_unusable,
)

Answer = Literal["speculate", "do_not_speculate", "undecided"]

_NO_DRAFTER_TIMED = "No run with a drafter was timed at this load. `specview sweep` times both."
_NOT_TIMED = (
    "This shows what is accepted, but has no timed run against a baseline without a drafter. "
    "`specview sweep` measures that."
)
_NO_CLEAR_GAIN = (
    "On these answers no setting is clearly faster than no drafter. Run more prompts, or "
    "measure with `specview sweep`."
)
_SERVERS_DO_NOT_TELL = (
    "These servers do not show that one drafts and another does not, as /metrics would."
)


@dataclass(frozen=True, eq=False)
class Decision:
    """Whether to speculate with one model at one load, and with which setting."""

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
        if setting is None:
            return None
        return next((row for row in self.rows if row.setting == setting.as_planned), None)

    @property
    def comparison(self) -> Comparison | None:
        """The leader against its baseline, where both were timed in clean launches."""
        row = self.row_of(self.leader)
        return row.comparison if row else None

    @property
    def speculate(self) -> bool | None:
        return None if self.verdict == "undecided" else self.verdict == "speculate"

    def as_json(self) -> dict[str, Any]:
        chosen = Setting()  # gives nulls
        if self.chosen and self.verdict != "undecided":
            chosen = self.chosen
        return {
            "model": self.model or None,
            "verdict": self.verdict,
            **chosen.at(self.load).as_json(),
            "speedup": self.speedup,
            "interval": list(self.interval) if self.interval else None,
            "basis": self.basis,
            "leader": self.leader.as_json() if self.leader else None,
            "lacks": self.lacks or None,
            "against_current": self.against_current.as_json() if self.against_current else None,
        }


def decisions(*sessions: Session) -> list[Decision]:
    """A decision for each load. Clean launches decide where there are any, as the best evidence."""
    results = [decide(contest) for contest in contests(*sessions)]
    decided = {(decision.model, decision.load) for decision in results}
    for session in sessions:
        for decision in _without_launches(session):
            if (decision.model, decision.load) not in decided:
                decided.add((decision.model, decision.load))
                results.append(decision)
    return results


def decisions_json(*sessions: Session) -> list[dict[str, Any]]:
    return [decision.as_json() for decision in decisions(*sessions)]


def decide(contest: Contest, family: Setting | None = None) -> Decision:
    """Decides one contest.

    With a `family`, only that drafter competes. Its gain must still allow for all the rivals.
    """
    rows = contest.rows
    if family:
        rows = tuple(row for row in rows if _is_drafter_or_its_baseline(row.setting, family))
    measurements = [row.measured for row in rows if row.measured]
    if measurements:
        first = measurements[0]  # only a measurement tells which model a running server has
        decision = Decision(
            first.setting.model, first.setting.load, "undecided", rows, basis=first.basis
        )
    else:
        decision = Decision(rows[0].setting.model, rows[0].setting.load, "undecided", rows)

    decision = _judge(decision, contest)
    if comparison := decision.comparison:
        decision = replace(decision, speedup=comparison.speedup, interval=comparison.interval)
    against = None if family else against_current(contest)
    if against:
        hangs_on = tuple(dict.fromkeys(decision.hangs_on + against.hangs_on))
        decision = replace(decision, against_current=against, hangs_on=hangs_on)
    return decision


def _is_drafter_or_its_baseline(setting: Setting, family: Setting) -> bool:
    return (
        setting.family == family.as_planned.family
        or setting.without_load == family.baseline.without_load
    )


def _judge(decision: Decision, contest: Contest) -> Decision:
    """Fills in the verdict of a decision that is still undecided, or what it lacks."""
    names = SettingNames(row.setting for row in contest.rows)

    # 1. Only speeds that can be believed count, and a rival needs such a baseline too.
    sound = fastest_first(row for row in decision.rows if row.is_sound)
    baselines = {row.setting for row in sound if row.setting.is_baseline}
    rivals = [row for row in sound if row.comparison and row.setting.baseline in baselines]
    if not rivals:
        return _without_rivals(decision, sound, names)
    decision = replace(decision, leader=_as_measured(rivals[0]))

    # 2. Of those, only the settings that can carry the load may be chosen.
    candidates = _candidates(row for row in sound if row in rivals or row.setting.is_baseline)
    if not candidates:
        return replace(decision, lacks="No setting meets the SLO. Try a lower load.")
    candidate_baselines = [row for row in candidates if row.setting.is_baseline]
    if not candidate_baselines:  # only a drafter can carry this load
        return _choose(decision, candidates[0], candidates)

    # 3. Variants have baselines of their own, and the fastest of those is the one to beat.
    baseline = candidate_baselines[0]
    gains = _sort_gains([row for row in candidates if row in rivals], baseline, contest.rivals)
    if gains.clear:
        others = [row for row in candidates if row is not baseline and row not in gains.trade_offs]
        return _choose(decision, gains.clear[0], others)

    # 4. No drafter clearly wins. The baseline does not win either while one still might.
    if gains.close:
        leader = next(iter(gains.close))
        lacks = too_close_words(leader, gains.close[leader], contest, names)
        speedups = {row: ratio.value for row, ratio in gains.close.items()}
        hangs_on = to_relaunch(baseline, speedups) if baseline.can_relaunch else ()
        return replace(decision, leader=_as_measured(leader), lacks=lacks, hangs_on=hangs_on)
    if gains.trade_offs:
        leader = gains.trade_offs[0]
        lacks = trade_off_words(leader, baseline, names)
        return replace(decision, leader=_as_measured(leader), lacks=lacks)
    if not contest.complete:
        return replace(decision, lacks=UNFINISHED)
    challengers = [row for row in decision.rows if row.setting not in baselines]
    if unknown := still_unknown(challengers, timed=rivals):
        return _blocked_by(decision, unknown, names)

    # 5. Every drafter has been shown to lose.
    return _choose(decision, baseline, candidate_baselines)


def _candidates(rows: Iterable[SettingResult]) -> list[SettingResult]:
    """The deployable rows. One that fell behind its arrivals counts only if they all did.

    Such a server can look fast, since its smaller batch speeds up each answer while others queue.
    """
    deployable = [row for row in rows if row.is_deployable]
    kept_up = [row for row in deployable if not row.fell_behind]
    return kept_up or deployable


class _Gains(NamedTuple):
    """The rivals that beat the baseline or still might. Each group has its fastest first."""

    clear: list[SettingResult]
    trade_offs: list[SettingResult]  # they decode clearly faster, but lose more in prefill
    close: dict[SettingResult, Ratio]  # they are within noise of it


def _sort_gains(rows: Iterable[SettingResult], baseline: SettingResult, rivals: int) -> _Gains:
    gains = _Gains([], [], {})
    for row in rows:
        ratio = _ratio(row, baseline)
        verdict = ratio.verdict(rivals)
        if verdict == "faster" and _loses_with_prefill(row, baseline):
            gains.trade_offs.append(row)
        elif verdict == "faster":
            gains.clear.append(row)
        elif verdict == "within_noise" and not row.accepts_too_little:
            gains.close[row] = ratio
    return gains


def _ratio(row: SettingResult, other: SettingResult) -> Ratio:
    assert row.measured and other.measured
    if row.comparison and row.comparison.baseline is other.measured:
        return row.comparison.ratio
    return compare(row.measured, other.measured, looks=max(row.looks, other.looks)).ratio


def _loses_with_prefill(row: SettingResult, other: SettingResult) -> bool:
    assert row.measured and other.measured
    return overall_loss(row.measured, other.measured) is not None


def _as_measured(row: SettingResult) -> Setting:
    """The row's setting, with the model and the drafter of a running server filled in."""
    return row.measured.setting if row.measured else row.setting


def _choose(decision: Decision, best: SettingResult, others: Sequence[SettingResult]) -> Decision:
    """Chooses `best`, and notes which of the others are within noise of it."""
    ties = []
    for row in others:
        if row is not best and _ratio(best, row).verdict() == "within_noise":
            ties.append(row.setting)
    decision = replace(decision, chosen=_as_measured(best), ties=tuple(ties))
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
    return replace(decision, lacks=_SERVERS_DO_NOT_TELL)


def _drafts(row: SettingResult) -> bool:
    if row.drafting.k:
        return True
    return row.measured is not None and row.measured.tally.drafted > 0


def _without_rivals(
    decision: Decision, sound: Sequence[SettingResult], names: SettingNames
) -> Decision:
    """Says what is missing where no drafter has a sound comparison."""
    rows = decision.rows
    if not any(row.setting.is_baseline for row in rows):
        return replace(decision, lacks=NO_BASELINE)
    if len(rows) == 1 and rows[0].setting.against and sound:  # a lone running server
        chosen = None if rows[0].misses else _as_measured(rows[0])
        return replace(decision, chosen=chosen, lacks="Add a --url to compare with.")
    if all(row.setting.is_baseline for row in rows):
        return replace(decision, lacks=_NO_DRAFTER_TIMED)
    if unusable := [row for row in rows if row not in sound]:
        return _blocked_by(decision, unusable, names)
    return replace(decision, lacks=NO_BASELINE)


def _blocked_by(decision: Decision, rows: Sequence[SettingResult], names: SettingNames) -> Decision:
    """Leaves the decision open, because these rows have no speed that counts."""
    hangs_on = []
    for row in rows:
        # A slow start of the baseline also gives an impossible speed-up. More launches show that.
        if "impossible" in row.unfit and row.can_relaunch:
            hangs_on += [row.setting.baseline, row.setting]
    lacks = why_unusable(rows, names)
    return replace(decision, lacks=lacks, hangs_on=tuple(dict.fromkeys(hangs_on)))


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
    """Decides among settings that were timed against decode steps within one launch."""
    ranked = sorted(rivals, key=lambda timing: -timing.ratio.value)
    faster = [timing for timing in ranked if timing.verdict(len(rivals)) == "faster"]
    leader = faster[0] if faster else ranked[0]
    setting = leader.setting
    decision = Decision(
        setting.model,
        setting.load,
        "undecided",
        leader=setting,
        speedup=leader.ratio.value,
        interval=leader.ratio.interval(len(rivals)),
        basis="decode speed",
    )
    if faster:
        return replace(decision, verdict="speculate", chosen=setting)
    if all(timing.verdict(len(rivals)) == "slower" for timing in rivals):
        return replace(decision, verdict="do_not_speculate", chosen=setting.baseline)
    return replace(decision, lacks=_NO_CLEAR_GAIN)
