"""Speed-up against k for one drafter under one set of conditions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter, mul

from msgspec.structs import replace

from specview.sessions.analysis.advice.model import (
    Point,
    Prediction,
    best_k,
    k_by_acceptance,
    predict,
)
from specview.sessions.analysis.advice.review import (
    Review,
    has_answer_speed,
    review,
    timed_by_answer,
)
from specview.sessions.analysis.advice.runs import Run, Setup
from specview.sessions.analysis.speedup import (
    Comparison,
    Measured,
    compare,
    winner_of,
)
from specview.sessions.settings import Drafting
from specview.sessions.tally import Tally


@dataclass(frozen=True)
class Curve:
    drafting: Drafting  # without a k
    setup: Setup
    runs: Sequence[Run]
    has_baseline: bool
    per_position: tuple[float, ...]  # at the largest k
    by_k: list[Prediction]
    best_k: int | None  # None where no speed tells
    comparisons: dict[int, Comparison]
    winner: Comparison | None  # of the ks that were timed, as a sweep would name it
    review: Review
    best_speed: float  # tokens a second under the advice; 0 where that is not known
    costs: dict[int, float]  # of a round at each timed k; in plain steps if there is a baseline
    # Measured speed-ups, both ways. `by_k` follows one of the two.
    throughputs: dict[int, float]
    answer_speeds: dict[int, float]

    @property
    def ks(self) -> list[int]:
        return sorted({run.drafting.k for run in self.runs if run.drafting.k})

    @property
    def best(self) -> Prediction | None:
        return self.by_k[self.best_k - 1] if self.best_k else None

    @property
    def none_meets_slo(self) -> bool:
        return all(run.misses_slo for run in self.review.runs)

    @property
    def basis(self) -> str:
        """What its speed-ups are of."""
        by_answer = self.review.by_answer or self.setup.conditions.request_rate is not None
        return "time per token" if by_answer else "throughput"

    @property
    def k_by_acceptance(self) -> int | None:
        return k_by_acceptance(self.per_position) if self.per_position else None


def curve_of(runs: Sequence[Run], baselines: Sequence[Run]) -> Curve:
    """Takes runs of one drafter that all have a k, and baselines, all of one setup."""
    setup, reviewed = runs[0].setup, review([*runs, *baselines])
    by_answer = [timed_by_answer(run) for run in reviewed.runs if has_answer_speed(run)]
    by_k = _by_k(by_answer if reviewed.by_answer else reviewed.runs)
    baselines, ks = by_k.pop(0, []), sorted(by_k)
    runs = [run for k in ks for run in by_k[k]]
    rates = {k: tuple(Tally.total(run.tally for run in by_k[k]).per_position or ()) for k in ks}
    comparisons, speeds, plain, share = {}, {}, None, _share_with_draft(runs)
    if setup.evidence == "fair":
        speeds = {k: _pooled(by_k[k]).tokens_per_second for k in ks}
        if baselines:
            plain = _pooled(baselines).tokens_per_second
            comparisons = {k: compare(_pooled(by_k[k]), _pooled(baselines)) for k in ks}
    elif setup.evidence == "indicative":
        # Each k met other text, so only its round time is its own: acceptance is pooled.
        pooled = _pooled_rates(runs)
        speeds = {k: (1 + share * sum(pooled[:k])) * _rounds_per_second(by_k[k]) for k in ks}
        rates = {k: pooled[:k] for k in ks}
        plain = _rounds_per_second(baselines) if baselines else None
    # Speed follows from tokens per round over all rounds; accepted length counts only drafts.
    over_all_rounds = {k: tuple(share * rate for rate in rates[k]) for k in ks}
    predicted, best = _predictions(speeds, over_all_rounds, plain)
    alive = {0: baselines, **{k: by_k[k] for k in ks if not by_k[k][-1].crashed}}
    fit = _fit_to_deploy(alive)
    rivals = [found for k, found in comparisons.items() if k in fit]
    winner = winner_of(rivals) if 0 in fit else max(rivals, key=attrgetter("speedup"), default=None)
    if comparisons:
        best = (winner.drafting.k or 0) if winner else 0
        # Only a k that was not timed may be predicted to beat the winner, and only on speed.
        if winner and len(fit) == len(alive):
            best = best_k(predicted, [best, *(one.k for one in predicted if not one.measured)])
    rows = [
        found._replace(
            measured=found.measured and setup.evidence == "fair",
            accepted_length=found.accepted_length and 1 + (found.accepted_length - 1) / share,
        )
        for found in predicted
    ]
    picked = rows[best - 1].speedup if best else 1.0
    at_a_rate = setup.conditions.request_rate is not None  # a sweep then times each answer alone
    return Curve(
        drafting=replace(runs[0].drafting, k=None),
        setup=setup,
        runs=runs,
        has_baseline=bool(plain),
        per_position=rates[ks[-1]],
        by_k=rows,
        best_k=best,
        comparisons=comparisons,
        winner=winner,
        review=reviewed,
        best_speed=(plain or 0) * (picked or 0),
        costs={k: (1 + sum(over_all_rounds[k])) * (plain or 1) / speeds[k] for k in speeds},
        throughputs={} if at_a_rate else _speedups(reviewed.runs),
        answer_speeds=_speedups(reviewed.runs if at_a_rate else by_answer),
    )


def predict_from(timed: Sequence[Measured], baseline: Measured) -> list[Prediction]:
    setup = Setup("fair", "", (), baseline.conditions)
    plain, *runs = (Run("", setup, one.drafting, one.tally, one) for one in (baseline, *timed))
    return curve_of(runs, [plain]).by_k


def _fit_to_deploy(by_k: dict[int, list[Run]]) -> list[int]:
    """As in a sweep, missing the SLO or falling behind rules a k out, unless all do."""
    ks = list(by_k)
    for fails in (attrgetter("misses_slo"), attrgetter("fell_behind")):
        ks = [k for k in ks if not any(map(fails, by_k[k]))] or ks
    return ks


def _predictions(
    speeds: dict[int, float], rates: dict[int, tuple[float, ...]], plain: float | None
) -> tuple[list[Prediction], int | None]:
    if plain:
        found = predict(Point(k, speed / plain, rates[k]) for k, speed in speeds.items())
        return found, best_k(found)
    if len(speeds) < 2:
        last = rates[max(rates)]
        lengths = [1 + sum(last[:k]) if last else None for k in range(1, max(rates) + 1)]
        return [Prediction(k, None, False, length) for k, length in enumerate(lengths, 1)], None
    # Without a baseline, the ks still rank among themselves: the cheapest round is the unit.
    unit = speeds[min(speeds)] / (1 + sum(rates[min(speeds)]))
    found = predict(Point(k, speed / unit, rates[k]) for k, speed in speeds.items())
    best = max(found, key=lambda one: one.speedup or 0).k
    return [one._replace(speedup=None, measured=False) for one in found], best


def _by_k(runs: Sequence[Run]) -> dict[int, list[Run]]:
    """The baselines are at 0."""
    by_k = defaultdict(list)
    for run in runs:
        by_k[0 if run.drafting.method == "none" else run.drafting.k or 0].append(run)
    return dict(sorted(by_k.items()))


def _speedups(runs: Sequence[Run]) -> dict[int, float]:
    groups = _by_k([run for run in runs if run.measured])
    speeds = {k: _pooled(group).tokens_per_second for k, group in groups.items()}
    return {k: speed / speeds[0] for k, speed in speeds.items() if k} if 0 in speeds else {}


def _pooled(runs: Sequence[Run]) -> Measured:
    timings = tuple(timing for run in runs if run.measured for timing in run.measured.timings)
    return Measured(runs[0].drafting, runs[0].setup.conditions, timings)


def _share_with_draft(runs: Sequence[Run]) -> float:
    """Of all rounds. Only a method that copies has many without a draft."""
    drafts = sum(run.tally.rounds for run in runs)
    rounds = sum(run.measured.all_rounds if run.measured else run.rounds for run in runs)
    return drafts / rounds if runs[0].drafting.copies and 0 < drafts < rounds else 1.0


def _pooled_rates(runs: Sequence[Run]) -> tuple[float, ...]:
    """Each position from all the runs whose k reached it."""
    tallies, conditional = [run.tally for run in runs], []
    for at in range(max(len(tally.accepted_at) for tally in tallies)):
        deep = [tally.accepted_at for tally in tallies if at < len(tally.accepted_at)]
        before = sum(counts[at - 1] for counts in deep) if at else sum(t.rounds for t in tallies)
        conditional.append(sum(counts[at] for counts in deep) / before if before else 0.0)
    return tuple(accumulate(conditional, mul))


def _rounds_per_second(runs: Sequence[Run]) -> float:
    return sum(run.rounds for run in runs) / sum(run.seconds for run in runs)
