"""Speed-up against k for one drafter at one load."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import mul
from typing import Literal, NamedTuple

from specview.sessions.advice.model import MeasuredK, Prediction, best_k, k_by_acceptance, predict
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.model.tally import Tally
from specview.sessions.speed.decision import Decision, decide
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.measurement import (
    Basis,
    Conditions,
    Measurement,
    conditions_of,
    grouped,
)
from specview.sessions.speed.plain_steps import interleaved
from specview.sessions.speed.results import Contest, SettingResult

# fair: timed as deployed. indicative: timed while watched. none: acceptance is all that is known.
Evidence = Literal["fair", "indicative", "none"]
_FEWEST_TIMED_ROUNDS = 10


class Counted(NamedTuple):
    """What one file, or one benchmark result, counted at one k."""

    file: str
    k: int
    tally: Tally
    rounds: int = 0  # with a draft or without
    seconds: float = 0.0  # the decode time of those rounds, in a watched run


@dataclass(frozen=True)
class Curve:
    setting: Setting  # without a k
    conditions: Conditions
    evidence: Evidence
    counted: Sequence[Counted]
    by_k: list[Prediction]
    per_position: tuple[float, ...]  # at the largest k
    has_baseline: bool
    costs: dict[int, float]  # of a round at each timed k; in plain steps if there is a baseline
    likely_k: int | None = None  # the k that looks best, whether or not that is decided
    best_k: int | None = None  # None where it is undecided, and 0 for: do not speculate
    decision: Decision | None = None  # among this drafter's settings alone
    rows: Mapping[int, SettingResult] = field(default_factory=dict)  # the baseline is at 0
    files: Sequence[str] = ()  # by the number that a timing has

    @property
    def drafting(self) -> Drafting:
        return self.setting.drafting

    @property
    def drafter(self) -> str:
        """All of its drafting but the k."""
        drafting = self.drafting
        options = (f"{name}={value}" for name, value in sorted(drafting.options.items()))
        return " ".join(filter(None, (drafting.method, drafting.drafter, *options)))

    @property
    def ks(self) -> list[int]:
        return sorted({counted.k for counted in self.counted})

    @property
    def best(self) -> Prediction | None:
        return self.by_k[self.best_k - 1] if self.best_k else None

    @property
    def decided_k(self) -> int | None:
        """The k that the decision chose. `best_k` may instead be one that was never timed."""
        if self.best_k and self.decision and self.decision.chosen:
            return self.decision.chosen.k
        return self.best_k

    @property
    def measured(self) -> dict[int, Measurement]:
        return {k: row.measured for k, row in self.rows.items() if row.measured}

    @property
    def comparisons(self) -> dict[int, Comparison]:
        return {k: row.comparison for k, row in self.rows.items() if row.comparison}

    @property
    def best_speed(self) -> float:
        """Tokens a second under the advice, or 0 where that is not known."""
        plain = self.rows[0].speed if 0 in self.rows else 0.0
        return plain * (self.best.speedup or 0) if self.best else plain

    @property
    def none_meets_slo(self) -> bool:
        return bool(self.rows) and all(row.misses for row in self.rows.values())

    @property
    def basis(self) -> str:
        """What its speed-ups are of. Advice calls a sweep's decode speed throughput too."""
        by_answer = any(measured.basis == "time per token" for measured in self.measured.values())
        return "time per token" if by_answer else "throughput"

    @property
    def throughputs(self) -> dict[int, float]:
        return self._speedups("throughput")

    @property
    def answer_speeds(self) -> dict[int, float]:
        return self._speedups("time per token")

    @property
    def k_by_acceptance(self) -> int | None:
        if not any(self.per_position):
            return None
        return k_by_acceptance(self.per_position)

    def _speedups(self, basis: Basis) -> dict[int, float]:
        """The measured speed-ups on a basis, which need not be the one that decides."""
        speeds = {k: measured.speed_by(basis) for k, measured in self.measured.items()}
        plain = speeds.get(0)
        if not plain:
            return {}
        return {
            k: speed / plain
            for k, speed in speeds.items()
            if k and speed and "impossible" not in self.rows[k].unfit
        }


def timed_curves(contest: Contest, files: Sequence[str]) -> Iterator[Curve]:
    """A curve for each drafter that was timed in clean launches."""
    undecided = decide(contest).verdict == "undecided"
    drafting = [row for row in contest.rows if row.measured and row.drafting.k]
    for family, rivals in grouped(drafting, lambda row: row.setting.family).items():
        rows = {row.drafting.k or 0: row for row in rivals}
        for row in contest.rows:
            is_own_baseline = row.setting == rivals[0].setting.baseline
            if is_own_baseline and row.measured and row.drafting.method == "none":
                rows[0] = row
        curve = replace(_timed_curve(rows, files), decision=decide(contest, family))
        yield curve if undecided else _with_pick(curve)


def predict_from(timed: Sequence[Measurement], baseline: Measurement) -> list[Prediction]:
    rows = {
        measured.drafting.k or 0: SettingResult(measured.setting, measured)
        for measured in (baseline, *timed)
    }
    files = [""] * (1 + max(timing.file for timing in baseline.timings))
    return _timed_curve(rows, files).by_k


def watched_curves(
    files: Sequence[tuple[str, Session]], decisions: Sequence[Decision]
) -> Iterator[Curve]:
    """A curve for each drafter that ran with no timed passes, as in the app or a log."""
    groups: dict[tuple[Setting, Conditions, bool], list[Counted]] = {}
    for name, session in files:
        for segment in _watched(session):
            if counted := _counted(name, segment):
                setting, conditions = session.setting_of(segment), conditions_of(session, segment)
                if not counted.seconds:  # the build moves speed, and none is known
                    conditions = conditions._replace(build=())
                key = setting.with_k(None), conditions, bool(counted.seconds)
                groups.setdefault(key, []).append(counted)
    steps = {
        found.setting: found.ratio.value
        for _, session in reversed(files)
        for found in interleaved(session)
    }
    for (setting, conditions, timed), runs in groups.items():
        if setting.is_baseline:
            continue
        ks = sorted({run.k for run in runs})
        measured = {k: steps[setting.with_k(k)] for k in ks if setting.with_k(k) in steps}
        if measured:
            curve = _curve(setting, conditions, "indicative", runs, measured, 1.0)
        elif timed:
            baselines = groups.get((setting.baseline.with_k(None), conditions, True))
            curve = _indicative_curve(setting, conditions, runs, baselines)
        else:
            curve = _curve(setting, conditions, "none", runs, {}, None)
        for decision in decisions:
            if (decision.model, decision.load) == (
                setting.model,
                setting.load,
            ) and not decision.rows:
                curve = replace(curve, decision=decision)
        yield _with_pick(curve) if measured else curve


def _timed_curve(rows: Mapping[int, SettingResult], files: Sequence[str]) -> Curve:
    timed = {k: row.measured for k, row in sorted(rows.items()) if row.measured}
    plain = timed.pop(0, None)
    counted = []
    for k, measured in timed.items():
        # A benchmark's results are counted apart, since they may be of different drafters.
        parts = grouped(measured.timings, lambda t: (t.file, t.trial.served and t.trial.segment))
        for (file, _), timings in parts.items():
            part = replace(measured, timings=tuple(timings))
            counted.append(Counted(files[file], k, part.tally, part.all_rounds))
    untimed = {"impossible", "suspended", "paced"}
    speeds = {
        k: measured.speed for k, measured in timed.items() if untimed.isdisjoint(measured.unfit)
    }
    plain_speed = plain.speed if plain and untimed.isdisjoint(plain.unfit) else None
    first = next(iter(timed.values()))
    curve = _curve(
        first.setting.with_k(None), first.conditions, "fair", counted, speeds, plain_speed
    )
    # A k that ran, but whose timing is void, gets no prediction in its place. Nor does any
    # prediction rest on a run that skipped prompts or started cold.
    unfair = any({"refused", "cold"}.intersection(row.unfit) for row in rows.values())
    by_k = [
        found._replace(speedup=None)
        if found.k not in speeds and (found.k in timed or unfair)
        else found
        for found in curve.by_k
    ]
    curve = replace(curve, by_k=by_k, rows=rows, files=files)
    return replace(curve, likely_k=None) if unfair or _is_unfit(curve, curve.likely_k) else curve


def _is_unfit(curve: Curve, k: int | None) -> bool:
    return bool(k and k in curve.rows and curve.rows[k].unfit)


def _with_pick(curve: Curve) -> Curve:
    decision = curve.decision
    if decision is None or decision.chosen is None or decision.verdict == "undecided":
        return curve
    if decision.verdict == "do_not_speculate":
        return replace(curve, best_k=0)
    if decision.chosen.with_k(None) != curve.setting or decision.chosen.k not in curve.ks:
        return curve
    pick = decision.chosen.k or 0
    # Only a k that was not timed may be predicted to beat the winner, and only on speed.
    if curve.evidence == "fair" and not any(row.unfit for row in curve.rows.values()):
        untimed = [found.k for found in curve.by_k if found.k not in curve.ks]
        pick = best_k(curve.by_k, [pick, *untimed]) or pick
    return replace(curve, best_k=pick, likely_k=pick)


def _watched(session: Session) -> Iterator[Segment]:
    """Each setting's whole traffic. Where some of it was timed, its segments one by one."""
    for traffic in session.traffic:
        if traffic.whole.trials:
            yield from traffic.segments.values()
        else:
            yield traffic.whole


def _counted(file: str, segment: Segment) -> Counted | None:
    """A k of 0 is no baseline, since the drafter still runs."""
    drafting, tally = segment.drafting, segment.tally
    plain = drafting.method == "none"
    if segment.trials or plain == bool(tally.drafted) or not (plain or drafting.k):
        return None
    counted = Counted(file, drafting.k or 0, tally)
    speed, per_round = segment.stream_speed.per_second, segment.tokens_per_round
    if segment.all_rounds >= _FEWEST_TIMED_ROUNDS and per_round and speed:
        rounds = segment.all_rounds
        return counted._replace(rounds=rounds, seconds=rounds * per_round / speed)
    return counted


def _indicative_curve(
    setting: Setting,
    conditions: Conditions,
    runs: Sequence[Counted],
    baselines: Sequence[Counted] | None,
) -> Curve:
    """Each k met other text, so only its round time is its own: acceptance is pooled."""
    pooled, share = _pooled_rates(runs), _share_with_draft(setting, runs)
    by_k = grouped(runs, lambda run: run.k)
    speeds = {k: (1 + share * sum(pooled[:k])) * _rounds_per_second(by_k[k]) for k in by_k}
    plain = _rounds_per_second(baselines) if baselines else None
    rates = {k: pooled[:k] for k in by_k}
    curve = _curve(setting, conditions, "indicative", runs, speeds, plain, rates)
    return replace(curve, by_k=[found._replace(measured=False) for found in curve.by_k])


def _curve(
    setting: Setting,
    conditions: Conditions,
    evidence: Evidence,
    counted: Sequence[Counted],
    speeds: Mapping[int, float],
    plain: float | None,
    rates: Mapping[int, tuple[float, ...]] | None = None,
) -> Curve:
    tallies = {
        k: Tally.total(run.tally for run in runs)
        for k, runs in grouped(counted, lambda run: run.k).items()
    }
    rates = rates or {k: tuple(tally.per_position or ()) for k, tally in tallies.items()}
    # Speed follows from tokens per round over all rounds; accepted length counts only drafts.
    share, last = _share_with_draft(setting, counted), rates[max(rates)]
    over_all_rounds = {k: tuple(share * rate for rate in rates[k]) for k in rates}
    by_k = [
        Prediction(k, None, False, 1 + sum(last[:k]) if last else None)
        for k in range(1, max(rates) + 1)
    ]
    likely_k = None
    if speeds and (plain or len(speeds) > 1):
        # Without a baseline, the ks still rank among themselves: the cheapest round is the unit.
        unit = plain or speeds[min(speeds)] / (1 + sum(over_all_rounds[min(speeds)]))
        predicted = predict(MeasuredK(k, speeds[k] / unit, over_all_rounds[k]) for k in speeds)
        for found in predicted:
            length = found.accepted_length and 1 + (found.accepted_length - 1) / share
            shown = found if plain else found._replace(speedup=None, measured=False)
            by_k[found.k - 1] = shown._replace(accepted_length=length)
        if hopeful := [f for f in predicted if f.speedup and _has_accepted(f.k, tallies)]:
            fastest = max(hopeful, key=lambda found: found.speedup or 0)
            likely_k = fastest.k if not plain or (fastest.speedup or 0) > 1 else None
    costs = {k: (1 + sum(over_all_rounds[k])) * (plain or 1) / speeds[k] for k in sorted(speeds)}
    return Curve(setting, conditions, evidence, counted, by_k, last, bool(plain), costs, likely_k)


def _has_accepted(k: int, tallies: Mapping[int, Tally]) -> bool:
    """Whether this k accepted any token. One that never ran is judged by the next larger."""
    tally = tallies[min(ran for ran in tallies if ran >= k)]
    return bool(tally.accepted or tally.rates)


def _share_with_draft(setting: Setting, runs: Sequence[Counted]) -> float:
    """The share of all rounds that had a draft. Only a method that copies has many without."""
    drafts, rounds = sum(run.tally.rounds for run in runs), sum(run.rounds for run in runs)
    return drafts / rounds if setting.drafting.copies and 0 < drafts < rounds else 1.0


def _pooled_rates(runs: Sequence[Counted]) -> tuple[float, ...]:
    """Each position from all the runs whose k reached it."""
    tallies, conditional = [run.tally for run in runs], []
    for at in range(max(len(tally.accepted_at) for tally in tallies)):
        deep = [tally.accepted_at for tally in tallies if at < len(tally.accepted_at)]
        before = sum(counts[at - 1] for counts in deep) if at else sum(t.rounds for t in tallies)
        conditional.append(sum(counts[at] for counts in deep) / before if before else 0.0)
    return tuple(accumulate(conditional, mul))


def _rounds_per_second(runs: Sequence[Counted]) -> float:
    return sum(run.rounds for run in runs) / sum(run.seconds for run in runs)
