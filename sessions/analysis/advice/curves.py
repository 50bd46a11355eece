"""Sorts what files hold into runs, and like runs of one drafter into a speed-up against k."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Literal, NamedTuple

from msgspec.structs import replace

from specview.sessions.analysis.advice.model import (
    Point,
    Prediction,
    best_k,
    k_by_acceptance,
    predict,
)
from specview.sessions.analysis.speedup import (
    Comparison,
    Conditions,
    Measured,
    compare,
    measurements,
    winner_of,
)
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.settings import Drafting
from specview.sessions.tally import Tally

# fair: timed as deployed. indicative: timed with the probe. none: acceptance is all that is known.
Evidence = Literal["fair", "indicative", "none"]
_FEWEST_TIMED_ROUNDS = 10


class Setup(NamedTuple):
    evidence: Evidence
    engine: str
    devices: tuple[str, ...]
    conditions: Conditions

    @property
    def facts(self) -> dict[str, str]:
        """By the names that a warning uses."""
        model, workload, concurrency, sampling = self.conditions[:4]
        return {
            "model": model,
            "concurrency": str(concurrency or ""),
            "prompts": workload,
            "sampling": sampling.label if sampling else "",
            "engine": self.engine,
            "GPU": ", ".join(dict.fromkeys(self.devices)),
            "timing": self.evidence,
        }


@dataclass(frozen=True)
class Run:
    file: str
    setup: Setup
    drafting: Drafting
    tally: Tally
    measured: Measured | None = None  # of a fair run
    crashed: bool = False  # its engine died half-way, so it is nothing to deploy
    rounds: int = 0  # of an indicative run: all of them, and the decode time that they took
    seconds: float = 0.0

    @property
    def drafter(self) -> str:
        """All of its drafting but the k."""
        options = (f"{name}={value}" for name, value in sorted(self.drafting.options.items()))
        return " ".join(filter(None, (self.drafting.method, self.drafting.drafter, *options)))


def runs_of(files: Iterable[tuple[str, Session]]) -> Iterator[Run]:
    for number, (name, session) in enumerate(files):
        for found in measurements(session):
            setup = _setup(session, session.segments[found.segments[0]], "fair")
            # Launches and repeats are numbered in each file, and files are pooled.
            timings = tuple(
                timing._replace(
                    launch=None if timing.launch is None else hash((number, timing.launch)),
                    repeat=(number, timing.repeat),
                )
                for timing in found.timings
            )
            measured = Measured(found.drafting, found.conditions, timings)
            setup = setup._replace(conditions=found.conditions)
            last = session.launch_of(session.segments[found.segments[-1]])
            crashed = bool(last and last.ended and last.ended.reason in ("failed", "died"))
            yield Run(name, setup, found.drafting, found.tally, measured, crashed)
        for segment in session.segments.values():
            if not segment.trials and (run := _untimed_run(name, session, segment)):
                yield run


def _untimed_run(name: str, session: Session, segment: Segment) -> Run | None:
    """A k of 0 is no baseline, since the drafter still runs."""
    drafting, speed, per_round = segment.drafting, segment.stream_speed, segment.tokens_per_round
    if drafting.method != "none" and not segment.tally.drafted:
        return None
    if segment.all_rounds >= _FEWEST_TIMED_ROUNDS and per_round and speed.per_second:
        setup, rounds = _setup(session, segment, "indicative"), segment.all_rounds
        seconds = rounds * per_round / speed.per_second
        return Run(name, setup, drafting, segment.tally, rounds=rounds, seconds=seconds)
    if drafting.method == "none":
        return None
    return Run(name, _setup(session, segment, "none"), drafting, segment.tally)


def _setup(session: Session, segment: Segment, evidence: Evidence) -> Setup:
    launch, started = session.launch_of(segment), segment.started
    model, engine = (launch.started.model, launch.started.engine) if launch else ("", "")
    devices = launch.ready.devices if launch and launch.ready else ()
    conditions = Conditions(started.model or model, "", started.concurrency, started.sampling)
    return Setup(evidence, engine, devices, conditions)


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

    @property
    def ks(self) -> list[int]:
        return sorted({run.drafting.k for run in self.runs if run.drafting.k})

    @property
    def best(self) -> Prediction | None:
        return self.by_k[self.best_k - 1] if self.best_k else None

    @property
    def k_by_acceptance(self) -> int | None:
        return k_by_acceptance(self.per_position) if self.per_position else None


def curve_of(runs: Sequence[Run], baselines: Sequence[Run]) -> Curve:
    """Takes runs of one drafter that all have a k, and baselines, all of one setup."""
    setup, by_k = runs[0].setup, defaultdict(list)
    for run in runs:
        by_k[run.drafting.k or 0].append(run)
    ks = sorted(by_k)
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
    winner = winner_of(found for k, found in comparisons.items() if not by_k[k][-1].crashed)
    if comparisons:  # only a k that was not timed may be predicted to beat the winner
        untimed = [found.k for found in predicted if not found.measured]
        best = best_k(predicted, [winner.drafting.k or 0, *untimed]) if winner else 0
    rows = [
        found._replace(
            measured=found.measured and setup.evidence == "fair",
            accepted_length=found.accepted_length and 1 + (found.accepted_length - 1) / share,
        )
        for found in predicted
    ]
    drafting = replace(runs[0].drafting, k=None)
    last = rates[ks[-1]]
    return Curve(drafting, setup, runs, bool(plain), last, rows, best, comparisons, winner)


def predict_from(timed: Sequence[Measured], baseline: Measured) -> list[Prediction]:
    setup = Setup("fair", "", (), baseline.conditions)
    plain, *runs = (Run("", setup, one.drafting, one.tally, one) for one in (baseline, *timed))
    return curve_of(runs, [plain]).by_k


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
