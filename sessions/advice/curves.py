"""Speed-up against k for one drafter at one load."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import mul
from typing import Literal, NamedTuple

from specview.sessions.acceptance.artificial import ARTIFICE_WORDS, Artifice, artifice_in
from specview.sessions.advice.model import MeasuredK, Prediction, best_k, k_by_acceptance, predict
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.model.tally import Tally
from specview.sessions.speed.decision import Decision, decide
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.interleaved import interleaved
from specview.sessions.speed.measurement import (
    Basis,
    Conditions,
    Measurement,
    conditions_of,
    grouped,
)
from specview.sessions.speed.results import Contest, SettingResult

# fair: timed as deployed. indicative: timed while watched. none: acceptance is all that is known.
Evidence = Literal["fair", "indicative", "none"]
_FEWEST_TIMED_ROUNDS = 10


class CountedRun(NamedTuple):
    """What one file, or one benchmark result, counted at one k."""

    file: str
    k: int
    tally: Tally
    rounds: int = 0  # with a draft or without
    seconds: float = 0.0  # the decode time of those rounds, in a watched run


@dataclass(frozen=True)
class SpeedupCurve:
    """One drafter's speed-up and accepted length at each k, with the runs behind them."""

    setting: Setting  # without a k
    conditions: Conditions
    evidence: Evidence
    counted: Sequence[CountedRun]
    by_k: list[Prediction]
    per_position: tuple[float, ...]  # at the largest k
    has_baseline: bool
    costs: dict[int, float]  # of a round at each timed k; in decode steps if there is a baseline
    likely_k: int | None = None  # the k that looks best, whether or not that is decided
    best_k: int | None = None  # None where it is undecided, and 0 for: do not speculate
    decision: Decision | None = None  # among this drafter's settings alone
    rows: Mapping[int, SettingResult] = field(default_factory=dict)  # the baseline is at 0
    files: Sequence[str] = ()  # the file names, indexed by `Timing.file`

    @property
    def drafting(self) -> Drafting:
        return self.setting.drafting

    @property
    def drafter(self) -> str:
        """The drafter's display name: its method, model and options, without k."""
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
        if 0 not in self.rows:
            return 0.0
        baseline_speed = self.rows[0].speed
        if self.best is None:
            return baseline_speed
        return baseline_speed * (self.best.speedup or 0)

    @property
    def none_meets_slo(self) -> bool:
        return bool(self.rows) and all(row.misses for row in self.rows.values())

    @property
    def basis(self) -> str:
        """The figure that the speed-ups compare. A sweep's decode speed counts as throughput."""
        by_answer = any(measured.basis == "time per token" for measured in self.measured.values())
        return "time per token" if by_answer else "throughput"

    @property
    def throughputs(self) -> dict[int, float]:
        return self._speedups("throughput")

    @property
    def answer_speeds(self) -> dict[int, float]:
        return self._speedups("time per token")

    @property
    def artifice(self) -> Artifice | None:
        """Why its acceptance means nothing, if that is so."""
        trials = [trial for measured in self.measured.values() for trial in measured.trials]
        return artifice_in(self.drafting, trials)

    @property
    def k_by_acceptance(self) -> int | None:
        if self.artifice or not any(self.per_position):
            return None
        return k_by_acceptance(self.per_position)

    def _speedups(self, basis: Basis) -> dict[int, float]:
        """The measured speed-ups on a basis, which need not be the one that decides."""
        speeds = {k: measured.speed_by(basis) for k, measured in self.measured.items()}
        baseline_speed = speeds.get(0)
        if not baseline_speed:
            return {}
        speedups = {}
        for k, speed in speeds.items():
            if k and speed and "impossible" not in self.rows[k].unfit:
                speedups[k] = speed / baseline_speed
        return speedups


def timed_curves(contest: Contest, files: Sequence[str]) -> Iterator[SpeedupCurve]:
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
    """The speed-up at every k, from one drafter's timed settings and their baseline."""
    rows = {
        measured.drafting.k or 0: SettingResult(measured.setting, measured)
        for measured in (baseline, *timed)
    }
    files = [""] * (1 + max(timing.file for timing in baseline.timings))
    return _timed_curve(rows, files).by_k


def watched_curves(
    files: Sequence[tuple[str, Session]], decisions: Sequence[Decision]
) -> Iterator[SpeedupCurve]:
    """A curve for each drafter that ran with no timed passes, as in the app or a log."""
    groups: dict[tuple[Setting, Conditions, bool], list[CountedRun]] = {}
    for name, session in files:
        for segment in _watched(session):
            run = _counted(name, segment)
            if run is None:
                continue
            conditions = conditions_of(session, segment)
            if not run.seconds:  # versions and flags affect only speed, and this run has none
                conditions = conditions._replace(build=())
            key = session.setting_of(segment).with_k(None), conditions, bool(run.seconds)
            groups.setdefault(key, []).append(run)
    interleaved_speedups: dict[Setting, float] = {}
    for _, session in files:
        for timing in interleaved(session):
            interleaved_speedups.setdefault(timing.setting, timing.ratio.value)
    for (setting, conditions, timed), runs in groups.items():
        if setting.is_baseline:
            continue
        ks = sorted({run.k for run in runs})
        measured = {
            k: interleaved_speedups[setting.with_k(k)]
            for k in ks
            if setting.with_k(k) in interleaved_speedups
        }
        if measured:
            curve = _curve(setting, conditions, "indicative", runs, measured, 1.0)
        elif timed:
            baselines = groups.get((setting.baseline.with_k(None), conditions, True))
            curve = _indicative_curve(setting, conditions, runs, baselines)
        else:
            curve = _curve(setting, conditions, "none", runs, {}, None)
        if curve.artifice:
            curve = replace(curve, likely_k=None)
        for decision in decisions:
            same_load = decision.model == setting.model and decision.load == setting.load
            if same_load and not decision.rows:
                curve = replace(curve, decision=decision)
        yield _with_pick(curve) if measured else curve


def _timed_curve(rows: Mapping[int, SettingResult], files: Sequence[str]) -> SpeedupCurve:
    timed = {k: row.measured for k, row in sorted(rows.items()) if row.measured}
    baseline = timed.pop(0, None)
    counted = []
    for k, measured in timed.items():
        # A benchmark's results are counted apart, since they may be of different drafters.
        parts = grouped(measured.timings, lambda t: (t.file, t.trial.served and t.trial.segment))
        for (file, _), timings in parts.items():
            part = replace(measured, timings=tuple(timings))
            counted.append(CountedRun(files[file], k, part.tally, part.all_rounds))
    void = {"impossible", "suspended", "paced"}
    speeds = {k: measured.speed for k, measured in timed.items() if void.isdisjoint(measured.unfit)}
    baseline_speed = baseline.speed if baseline and void.isdisjoint(baseline.unfit) else None
    first = next(iter(timed.values()))
    curve = _curve(
        first.setting.with_k(None), first.conditions, "fair", counted, speeds, baseline_speed
    )
    # A k that ran, but whose timing is void, gets no prediction in its place. Nor does any
    # prediction rest on a run that skipped prompts, started cold or had artificial acceptance.
    misleading = {"refused", "cold", *ARTIFICE_WORDS}
    unfair = any(misleading.intersection(row.unfit) for row in rows.values())
    by_k = []
    for prediction in curve.by_k:
        if prediction.k not in speeds and (prediction.k in timed or unfair):
            prediction = prediction._replace(speedup=None)
        by_k.append(prediction)
    curve = replace(curve, by_k=by_k, rows=rows, files=files)
    if unfair or _is_unfit(curve, curve.likely_k):
        return replace(curve, likely_k=None)
    return curve


def _is_unfit(curve: SpeedupCurve, k: int | None) -> bool:
    return bool(k and k in curve.rows and curve.rows[k].unfit)


def _with_pick(curve: SpeedupCurve) -> SpeedupCurve:
    """Fills in `best_k` from the decision, if there is one for this drafter."""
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
        untimed = [prediction.k for prediction in curve.by_k if prediction.k not in curve.ks]
        pick = best_k(curve.by_k, [pick, *untimed]) or pick
    return replace(curve, best_k=pick, likely_k=pick)


def _watched(session: Session) -> Iterator[Segment]:
    """Each setting's whole traffic. Where some of it was timed, its segments one by one."""
    for traffic in session.traffic:
        if traffic.whole.trials:
            yield from traffic.segments.values()
        else:
            yield traffic.whole


def _counted(file: str, segment: Segment) -> CountedRun | None:
    """A watched segment's counts, or None if it is neither a baseline nor a run at a known k."""
    drafting, tally = segment.drafting, segment.tally
    if segment.trials:
        return None
    if drafting.method == "none":
        if tally.drafted:
            return None
    elif not drafting.k or not tally.drafted:  # k=0 is no baseline, since the drafter still runs
        return None
    counted = CountedRun(file, drafting.k or 0, tally)
    speed, per_round = segment.stream_speed.per_second, segment.tokens_per_round
    if segment.all_rounds >= _FEWEST_TIMED_ROUNDS and per_round and speed:
        rounds = segment.all_rounds
        return counted._replace(rounds=rounds, seconds=rounds * per_round / speed)
    return counted


def _indicative_curve(
    setting: Setting,
    conditions: Conditions,
    runs: Sequence[CountedRun],
    baselines: Sequence[CountedRun] | None,
) -> SpeedupCurve:
    """A curve from watched runs. Each k saw different text, so acceptance is pooled over all ks."""
    pooled = _pooled_rates(runs)
    share = _share_with_draft(setting, runs)
    by_k = grouped(runs, lambda run: run.k)
    speeds = {k: (1 + share * sum(pooled[:k])) * _rounds_per_second(by_k[k]) for k in by_k}
    baseline_speed = _rounds_per_second(baselines) if baselines else None
    rates = {k: pooled[:k] for k in by_k}
    curve = _curve(setting, conditions, "indicative", runs, speeds, baseline_speed, rates)
    return replace(curve, by_k=[prediction._replace(measured=False) for prediction in curve.by_k])


def _curve(
    setting: Setting,
    conditions: Conditions,
    evidence: Evidence,
    counted: Sequence[CountedRun],
    speeds: Mapping[int, float],
    baseline_speed: float | None,
    rates: Mapping[int, tuple[float, ...]] | None = None,
) -> SpeedupCurve:
    """Builds a curve from the speed at each timed k. `rates` overrides the counted acceptance."""
    tallies = {
        k: Tally.total(run.tally for run in runs)
        for k, runs in grouped(counted, lambda run: run.k).items()
    }
    rates = rates or {k: tuple(tally.per_position or ()) for k, tally in tallies.items()}
    # Speed follows from tokens per round over all rounds; accepted length counts only drafts.
    share = _share_with_draft(setting, counted)
    deepest_rates = rates[max(rates)]
    over_all_rounds = {k: tuple(share * rate for rate in rates[k]) for k in rates}
    by_k = [
        Prediction(k, None, False, 1 + sum(deepest_rates[:k]) if deepest_rates else None)
        for k in range(1, max(rates) + 1)
    ]
    likely_k = None
    if speeds and (baseline_speed or len(speeds) > 1):
        # Without a baseline, the ks still rank among themselves: the cheapest round is the unit.
        unit = baseline_speed or speeds[min(speeds)] / (1 + sum(over_all_rounds[min(speeds)]))
        predicted = predict(MeasuredK(k, speeds[k] / unit, over_all_rounds[k]) for k in speeds)
        for prediction in predicted:
            length = prediction.accepted_length and 1 + (prediction.accepted_length - 1) / share
            shown = (
                prediction if baseline_speed else prediction._replace(speedup=None, measured=False)
            )
            by_k[prediction.k - 1] = shown._replace(accepted_length=length)
        hopeful = [
            prediction
            for prediction in predicted
            if prediction.speedup and _has_accepted(prediction.k, tallies)
        ]
        if hopeful:
            fastest = max(hopeful, key=lambda prediction: prediction.speedup or 0)
            if not baseline_speed or (fastest.speedup or 0) > 1:
                likely_k = fastest.k
    costs = {
        k: (1 + sum(over_all_rounds[k])) * (baseline_speed or 1) / speeds[k] for k in sorted(speeds)
    }
    return SpeedupCurve(
        setting,
        conditions,
        evidence,
        counted,
        by_k,
        deepest_rates,
        bool(baseline_speed),
        costs,
        likely_k,
    )


def _has_accepted(k: int, tallies: Mapping[int, Tally]) -> bool:
    """Whether this k accepted any token. One that never ran is judged by the next larger."""
    tally = tallies[min(ran for ran in tallies if ran >= k)]
    return bool(tally.accepted or tally.rates)


def _share_with_draft(setting: Setting, runs: Sequence[CountedRun]) -> float:
    """The share of all rounds that had a draft. Only a method that copies has many without."""
    drafts, rounds = sum(run.tally.rounds for run in runs), sum(run.rounds for run in runs)
    return drafts / rounds if setting.drafting.copies and 0 < drafts < rounds else 1.0


def _pooled_rates(runs: Sequence[CountedRun]) -> tuple[float, ...]:
    """The acceptance rate of each position, from all the runs whose k reached that position."""
    tallies = [run.tally for run in runs]
    conditional_rates = []
    for position in range(max(len(tally.accepted_at) for tally in tallies)):
        counts = [tally.accepted_at for tally in tallies if position < len(tally.accepted_at)]
        accepted = sum(accepted_at[position] for accepted_at in counts)
        if position == 0:
            reached = sum(tally.rounds for tally in tallies)
        else:
            reached = sum(accepted_at[position - 1] for accepted_at in counts)
        conditional_rates.append(accepted / reached if reached else 0.0)
    return tuple(accumulate(conditional_rates, mul))


def _rounds_per_second(runs: Sequence[CountedRun]) -> float:
    return sum(run.rounds for run in runs) / sum(run.seconds for run in runs)
