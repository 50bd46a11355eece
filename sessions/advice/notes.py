"""The notes under a curve: what the advice does not know, and the run that would tell."""

from collections.abc import Iterator

from specview.sessions.acceptance.artificial import (
    ARTIFICE_REMEDIES,
    ARTIFICE_WORDS,
    WERE_THEY_RANDOM,
    may_be_random,
)
from specview.sessions.acceptance.catalogue import CREDIT, published
from specview.sessions.acceptance.intervals import FEWEST_ROUNDS
from specview.sessions.advice.curves import SpeedupCurve
from specview.sessions.advice.doubts import cold_words, mixed_drafters, timing_doubts
from specview.sessions.advice.model import WORTH_DRAFTING
from specview.sessions.model.bench_stats import is_overloaded, kept_up, queue_seconds
from specview.sessions.speed.unfit import REMEDIES, UNFIT_WORDS
from specview.sessions.text.figures import number, percent, plural

_SWEEP = "`specview sweep --fast` measures it."
_WORTH_A_LARGER_K = 0.1  # the least acceptance rate of the last position
_SPEEDUPS_DISAGREE = 1.15  # past this ratio, throughput and per-answer speed are both shown


def notes_on(curve: SpeedupCurve) -> Iterator[str]:
    """The sentences that go under a curve, with the doubts first."""
    if artifice := curve.artifice:
        yield f"This drafter {ARTIFICE_WORDS[artifice]}. {ARTIFICE_REMEDIES[artifice]}"
        return
    if any(may_be_random(measured.trials) for measured in curve.measured.values()):
        yield WERE_THEY_RANDOM
    yield from timing_doubts(curve)
    yield from _overload(curve)
    yield from _about_the_basis(curve)
    yield from _both_speeds(curve)
    yield from _missing_runs(curve)
    yield from _about_the_evidence(curve)
    yield from _what_to_time_next(curve)
    yield from _unfit(curve)
    yield from _too_few_rounds(curve)
    yield from _published(curve)


def is_doubtful(curve: SpeedupCurve) -> bool:
    if curve.artifice or any("paced" in row.unfit for row in curve.rows.values()):
        return True
    return any(timing_doubts(curve)) or any(mixed_drafters(curve))


def speeds_disagree(curve: SpeedupCurve) -> list[int]:
    """The ks at which the speed-up in throughput is far from that of each per_answer."""
    ks = []
    for k, per_answer in curve.answer_speeds.items():
        throughput = curve.throughputs.get(k)
        if (
            throughput
            and max(per_answer / throughput, throughput / per_answer) > _SPEEDUPS_DISAGREE
        ):
            ks.append(k)
    return ks


def _baseline_ran(curve: SpeedupCurve) -> bool:
    """Whether a baseline was timed, even if its timing turned out to be void."""
    return 0 in curve.rows


def _missing_runs(curve: SpeedupCurve) -> Iterator[str]:
    timed_ks = list(curve.costs)
    lacks_baseline = not curve.has_baseline and not _baseline_ran(curve)
    if lacks_baseline and len(timed_ks) < 2:
        yield from _without_speed(curve)
    elif lacks_baseline:
        yield (
            "There is no baseline that compares, so the speed-up is not known and no drafter at "
            "all may be faster. Add a run of the same prompts without a drafter."
        )
    elif len(timed_ks) == 1 and timed_ks[0] > 1:
        yield (
            f"Only k={timed_ks[0]} was timed, so how a round's cost grows with k is a guess, "
            "and the other rows are rough. Add a run at a small k."
        )


def _about_the_evidence(curve: SpeedupCurve) -> Iterator[str]:
    if _baseline_ran(curve) or any(prediction.measured for prediction in curve.by_k):
        if curve.decision and curve.decision.lacks:
            yield curve.decision.lacks
        if curve.evidence != "fair":
            yield "These were timed against decode steps, and hold for the recorded answers only."
    elif curve.evidence == "indicative" and (curve.has_baseline or curve.likely_k):
        yield f"These speeds are from inspect launches, so they are only indicative. {_SWEEP}"


def _what_to_time_next(curve: SpeedupCurve) -> Iterator[str]:
    best = curve.best
    if best is None:
        if curve.has_baseline:
            yield from _what_may_yet_pay(curve)
        return
    if best.k != curve.decided_k:
        yield (
            f"Of those timed, k={curve.decided_k} wins. Measure k={best.k} next: "
            f"its {number(best.speedup, 2)}× is a prediction."
        )
    if best.k == max(curve.ks) and _larger_k_may_help(curve):
        yield f"k={best.k} is the largest that was tried, and a larger one may be faster still."


def _too_few_rounds(curve: SpeedupCurve) -> Iterator[str]:
    k = max(curve.ks)
    rounds = sum(run.tally.rounds for run in curve.counted if run.k == k)
    if 0 < rounds < FEWEST_ROUNDS:
        yield f"k={k} has only {plural(rounds, 'round')}, too few to rely on."


def _at_k(k: int) -> str:
    return f"at k={k}" if k else "with no drafter"


def _unfit(curve: SpeedupCurve) -> Iterator[str]:
    """Says why a k cannot be picked, whatever its speed. Other notes cover bad timings."""
    for k, row in sorted(curve.rows.items()):
        who = f"k={k}" if k else "The baseline"
        for reason in row.unfit:
            if reason == "died":
                yield f"The engine died {_at_k(k)}: find the cause before you deploy it."
            elif reason not in ("cold", "impossible", "paced"):
                yield f"{who} {UNFIT_WORDS[reason]}."


def _overload(curve: SpeedupCurve) -> Iterator[str]:
    runs = []
    for k, measured in sorted(curve.measured.items()):
        trial = measured.trials[-1]
        if trial.served and trial.served.rate and is_overloaded(trial):
            share = trial.served.completed / trial.seconds / trial.served.rate
            runs.append(f"{percent(share)} {_at_k(k)}")
    if runs:
        yield (
            f"The server was overloaded: of the arrival rate it served {' and '.join(runs)}. So "
            "this compares capacity. For latency, measure at a rate that it keeps up with."
        )


def _about_the_basis(curve: SpeedupCurve) -> Iterator[str]:
    """Says which cold runs were left out, and why time per token replaces throughput."""
    all_cold = {}
    for k, measured in curve.measured.items():
        if measured.is_all_cold:
            all_cold[k] = measured.cold
        elif measured.cold:
            yield f"{cold_words(curve, {k: measured.cold})} The warm repeats count without it."
    if curve.basis != "time per token":
        return
    instead = "The speed-ups here are by time per token"
    if all_cold:
        cold = cold_words(curve, all_cold)
        yield f"{cold} {instead}, which that hardly moves. {REMEDIES['cold']}"
    if all(map(kept_up, curve.trials)):
        paced = "Every run kept up with its arrivals, so throughput shows only their rate."
        yield f"{paced} {instead}."


def _both_speeds(curve: SpeedupCurve) -> Iterator[str]:
    """Gives both throughput and per-answer speed if they disagree, or if requests queued.

    With a queue, a drafter can raise one of them and lower the other.
    """
    longest_wait = max((queue_seconds(trial) or 0 for trial in curve.trials), default=0)
    if longest_wait:
        ks = [k for k in curve.answer_speeds if k in curve.throughputs]
    else:
        ks = speeds_disagree(curve)
    if not ks or curve.basis == "time per token":
        return
    k = max(ks, key=lambda k: curve.answer_speeds[k])
    throughput, per_answer = curve.throughputs[k], curve.answer_speeds[k]

    if longest_wait:
        cause = (
            "The server was bound by its queue: the median first token took up to "
            f"{longest_wait:,.1f} s."
        )
        if per_answer > _SPEEDUPS_DISAGREE * throughput:
            cause += (
                " Fewer run at once, as when the drafter takes room from the KV cache. Give the "
                "cache more room, or measure at a load that the server keeps up with."
            )
    else:
        cause = "Throughput also counts prefill, which a drafter does not speed up."
    yield (
        f"At k={k}, throughput is {throughput:.2f}× that of no drafter, and each answer is "
        f"{per_answer:.2f}× as fast. {cause}"
    )


def _larger_k_may_help(curve: SpeedupCurve) -> bool:
    """Whether a larger k could help. Its new positions are accepted less often than the last."""
    if curve.per_position and curve.per_position[-1] < _WORTH_A_LARGER_K:
        return False
    return not is_doubtful(curve)


def _published(curve: SpeedupCurve) -> Iterator[str]:
    """Compares the accepted length with a published one: at the best k, or else the largest."""
    drafting = curve.drafting
    best_then_largest = sorted(curve.ks, key=lambda k: (k != curve.best_k, -k))
    for k in best_then_largest:
        if reference := published(curve.setting.model, drafting.method, drafting.drafter, k):
            length = number(curve.by_k[k - 1].accepted_length, 2)
            yield f"Your accepted length at k={k} is {length}. {reference.sentence} {CREDIT}"
            return


def _what_may_yet_pay(curve: SpeedupCurve) -> Iterator[str]:
    """Where no k has won, names one that is worth timing."""
    fastest = max(curve.by_k, key=lambda prediction: prediction.speedup or 0)
    # With a single k above 1, the speed at the smaller ks is only a guess.
    has_trend = len(curve.ks) > 1 or fastest.k == 1
    if fastest.speedup and fastest.k == curve.ks[-1] and has_trend and _larger_k_may_help(curve):
        yield f"Speed is still highest at k={fastest.k}, the largest tried: a larger one may pay."
    elif fastest.k not in curve.ks and (fastest.speedup or 0) > 1:
        yield f"k={fastest.k} was not timed, and is predicted at {fastest.speedup:.2f}×: time it."


def _without_speed(curve: SpeedupCurve) -> Iterator[str]:
    what = "One run alone shows" if len(curve.counted) == 1 else "These runs show"
    yield (
        f"{what} how much is accepted at each position, but not what a round costs. So neither "
        "the speed-up nor the best k can be known: that takes a baseline without a drafter, and "
        f"timed runs at a small and a large k, all on the same prompts. {_SWEEP}"
    )
    if curve.per_position and curve.per_position[0] >= WORTH_DRAFTING:
        yield (
            f"As a rule of thumb, start from k={curve.k_by_acceptance}, the last position "
            f"accepted at least {WORTH_DRAFTING:.0%} of the time."
        )
    elif curve.per_position:
        yield (
            f"Even the first position is accepted only {percent(curve.per_position[0])} of the "
            "time, so this drafter is unlikely to pay. `specview report` looks for the cause."
        )
