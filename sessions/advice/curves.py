"""Speed-up against k for one drafter at one load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from specview.sessions.acceptance.artificial import Artifice, artifice_in
from specview.sessions.advice.model import MeasuredK, Prediction, best_k, k_by_acceptance, predict
from specview.sessions.model.events import Trial
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.model.tally import Tally
from specview.sessions.speed.decision import Decision
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.measurement import Basis, Conditions, Measurement, trials_of
from specview.sessions.speed.results import SettingResult

# fair: timed as deployed. indicative: timed while watched. none: acceptance is all that is known.
Evidence = Literal["fair", "indicative", "none"]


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
    costs: dict[int, float]  # a round's time at each timed k; in decode steps, given a baseline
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
        """The ks that ran."""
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
    def trials(self) -> list[Trial]:
        return trials_of(self.measured.values())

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
        return artifice_in(self.drafting, self.trials)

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


def with_best_k(curve: SpeedupCurve) -> SpeedupCurve:
    """Fills in `best_k` from the decision, if there is one for this drafter."""
    decision = curve.decision
    if decision is None or decision.chosen is None or decision.verdict == "undecided":
        return curve
    if decision.verdict == "do_not_speculate":
        return replace(curve, best_k=0)
    if decision.chosen.with_k(None) != curve.setting or decision.chosen.k not in curve.ks:
        return curve
    pick = decision.chosen.k or 0
    # A k that was not timed may be predicted to beat the winner. Only speed is predicted, so this
    # is not tried where something else has ruled a k out.
    if curve.evidence == "fair" and not any(row.unfit for row in curve.rows.values()):
        untimed = [prediction.k for prediction in curve.by_k if prediction.k not in curve.ks]
        pick = best_k(curve.by_k, among=[pick, *untimed]) or pick
    return replace(curve, best_k=pick, likely_k=pick)


def build_curve(
    setting: Setting,
    conditions: Conditions,
    evidence: Evidence,
    counted: Sequence[CountedRun],
    speeds: Mapping[int, float],
    baseline_speed: float | None,
    rates: Mapping[int, tuple[float, ...]] | None = None,
) -> SpeedupCurve:
    """Builds a curve from the speed at each timed k. `rates` overrides the counted acceptance."""
    tallies = {}
    for k, runs in grouped(counted, lambda run: run.k).items():
        tallies[k] = Tally.total(run.tally for run in runs)
    if not rates:
        rates = {k: tuple(tally.per_position or ()) for k, tally in tallies.items()}
    per_position = rates[max(rates)]

    # Acceptance rates count only the rounds that had a draft, but speed comes from all rounds.
    share = share_with_draft(setting, counted)
    over_all_rounds = {}
    for k in rates:
        over_all_rounds[k] = tuple(share * rate for rate in rates[k])

    # Every k gets an accepted length from the counts. Where speeds allow, the model replaces it.
    by_k = []
    for k in range(1, max(rates) + 1):
        length = 1 + sum(per_position[:k]) if per_position else None
        by_k.append(Prediction(k, speedup=None, measured=False, accepted_length=length))
    predicted = _predicted(speeds, baseline_speed, over_all_rounds)
    for prediction in predicted:
        by_k[prediction.k - 1] = _as_shown(prediction, share, bool(baseline_speed))

    costs = {}
    for k in sorted(speeds):
        tokens_per_round = 1 + sum(over_all_rounds[k])
        costs[k] = tokens_per_round * (baseline_speed or 1) / speeds[k]
    return SpeedupCurve(
        setting,
        conditions,
        evidence,
        counted,
        by_k,
        per_position,
        has_baseline=bool(baseline_speed),
        costs=costs,
        likely_k=_likely_k(predicted, tallies, bool(baseline_speed)),
    )


def _predicted(
    speeds: Mapping[int, float],
    baseline_speed: float | None,
    rates: Mapping[int, tuple[float, ...]],
) -> list[Prediction]:
    """The model's figures for each k, or none where there is nothing to compare a speed with."""
    if baseline_speed:
        unit = baseline_speed
    elif len(speeds) > 1:
        # The ks still rank among themselves: a round at the smallest stands in for a decode step.
        smallest = min(speeds)
        unit = speeds[smallest] / (1 + sum(rates[smallest]))
    else:
        return []
    return predict(MeasuredK(k, speed / unit, rates[k]) for k, speed in speeds.items())


def _as_shown(prediction: Prediction, share: float, has_baseline: bool) -> Prediction:
    """Turns tokens per round back into accepted length, and hides a speed-up over no baseline."""
    if prediction.accepted_length:
        length = 1 + (prediction.accepted_length - 1) / share
        prediction = prediction._replace(accepted_length=length)
    if not has_baseline:
        prediction = prediction._replace(speedup=None, measured=False)
    return prediction


def _likely_k(
    predicted: Sequence[Prediction], tallies: Mapping[int, Tally], has_baseline: bool
) -> int | None:
    """The fastest k that accepts anything, unless the baseline is faster still."""
    speedups = {}
    for prediction in predicted:
        if prediction.speedup and _has_accepted(prediction.k, tallies):
            speedups[prediction.k] = prediction.speedup
    if not speedups:
        return None
    fastest = max(speedups, key=lambda k: speedups[k])
    if has_baseline and speedups[fastest] <= 1:
        return None
    return fastest


def _has_accepted(k: int, tallies: Mapping[int, Tally]) -> bool:
    """Whether this k accepted any token. One that never ran is judged by the next larger."""
    tally = tallies[min(ran for ran in tallies if ran >= k)]
    return bool(tally.accepted or tally.rates)


def share_with_draft(setting: Setting, runs: Sequence[CountedRun]) -> float:
    """The share of all rounds that had a draft. Only a method that copies has many without."""
    with_draft = sum(run.tally.rounds for run in runs)
    all_rounds = sum(run.rounds for run in runs)
    if setting.drafting.copies_from_text and 0 < with_draft < all_rounds:
        return with_draft / all_rounds
    return 1.0
