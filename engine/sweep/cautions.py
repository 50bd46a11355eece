"""What a reader must know before trusting a sweep's figures."""

from collections.abc import Callable, Iterator

from specview.engine.sweep.outcome import Outcome, Row
from specview.engine.sweep.record import plan_limits
from specview.sessions.analysis.latency import Latency
from specview.sessions.analysis.speedup import Comparison
from specview.sessions.figures import duration, joined, listed, plural
from specview.sessions.tally import Tally

_LOWEST_LIKELY_COST = 0.9  # 1, less some noise
_LATE_SECONDS, _LATE_SHARE = 0.01, 0.1  # the share is of the median time to a first token
_CLEARLY_LESS, _CLEARLY_MORE = 0.97, 1.25
_SETTINGS_NAMED = 3


def doubts(outcome: Outcome) -> Iterator[str]:
    """What may change the answer. They quote no prompt and no server."""
    plan = outcome.plan
    timed = [(row, row.latency) for row in outcome.rows if row.latency]

    def where(holds: Callable[[Latency], object]) -> str:
        return settings_named(outcome, [row for row, latency in timed if holds(latency)])

    won = [winner.row for winner in outcome.winners]
    yield from [doubt for row in won if (doubt := row.comparison and drift(row.comparison))][:1]
    if losing := settings_named(outcome, [row for row in won if _loses_in_all(outcome, row)]):
        yield f"With prefill included, {losing} gave fewer tokens a second than its baseline."
    if refusals := sum(latency.refusals for _, latency in timed):
        asked = refusals + sum(len(latency.answers) for _, latency in timed)
        numbers = sorted({number for _, latency in timed for number in latency.refused})
        yield (
            f"{refusals:,} of {plural(asked, 'request')} were refused, and are in no figure: "
            f"{listed('prompt', numbers)}, for {where(lambda one: one.refusals)}."
        )
    if behind := where(lambda one: one.fell_behind):
        yield f"The server fell behind for {behind}: its queue grew throughout."
    if short := where(lambda one: one.too_short and not one.fell_behind):
        yield (
            f"The arrivals ended before most answers had, for {short}, so the load was never "
            "steady: use more prompts."
        )
    if late := where(_sent_late):
        worst = duration(max(latency.late or 0 for _, latency in timed))
        yield f"specview sent requests up to {worst} late for {late}, which their latency includes."
    for limit in plan.slo:
        counts = [latency.distributions[limit.metric] for _, latency in timed]
        if few := [one.samples for one in counts if one.too_few_for(limit.percent)]:
            yield (
                f"{limit.name} rests on only {plural(min(few), 'sample')}: "
                "add prompts or --repeats before you rely on it."
            )
    if plan.servers and (rising := settings_named(outcome, [*filter(_learns, outcome.rows)])):
        yield (
            f"Acceptance rose from pass to pass for {rising}, as when suffix decoding remembers "
            "its answers. New traffic would be slower."
        )
    first = next((row for row in outcome.rows if row.setting.is_baseline and row.measured), None)
    if len(plan.servers) > 1 and first and first.drafting.method != "none":
        drafts = f"drafts at k={first.drafting.k}" if first.drafting.k else "may draft"
        yield (
            f"{first.setting.variant} {drafts} itself, so the ratios to it are not "
            "speed-ups over no drafter."
        )


def limits(outcome: Outcome) -> Iterator[str]:
    """How far the method reaches."""
    plan = outcome.plan
    yield from plan_limits(plan, outcome.skipped)
    if outcome.comparisons and plan.servers:
        yield "Intervals come from pairs of passes. They do not show how two starts differ."
    elif outcome.comparisons:
        yield noise_words(outcome.comparisons[0], "add --launches 3")


def settings_named(outcome: Outcome, rows: list[Row]) -> str:
    """A load at which they are all of the settings is named in their place."""
    plan, names = outcome.plan, []
    if not rows:
        return ""
    if len(rows) == sum(bool(row.latency) for row in outcome.rows) > 1:
        return "every setting"
    for load in plan.loads:
        here = [row for row in rows if row.setting.load == load]
        if len(here) == len(outcome.at(load)) > 1:
            names.append(f"every setting{plan.at(load)}")
        else:
            names += [plan.name(row.setting) for row in here]
    return joined(names, _SETTINGS_NAMED)


def noise_words(comparison: Comparison, remedy: str) -> str:
    """`remedy` tells how to launch each setting several times."""
    if comparison.noise_from == "launches":
        starts = min(comparison.measured.launches, comparison.baseline.launches)
        return f"Intervals come from {starts} launches a side, so they include how starts differ."
    if comparison.noise_from == "repeats":
        return (
            f"Intervals come from repeats in one launch. Two starts can differ by more: {remedy}."
        )
    return f"One timing a side cannot tell a gain from noise: {remedy}."


def drift(comparison: Comparison) -> str:
    """A round does all that a plain step does, so a cheaper one shows an unfair baseline.

    Not so at a request rate, where answers that end sooner leave a smaller batch.
    """
    cost, conditions = comparison.round_cost, comparison.measured.conditions
    if cost is None or cost >= _LOWEST_LIKELY_COST or conditions.request_rate or conditions.against:
        return ""
    return (
        f"Doubt this gain: a round took only {cost:.2f} plain steps, though it does more work. "
        "The baseline probably had a slow start or a busier machine: repeat the launches."
    )


def _loses_in_all(outcome: Outcome, row: Row) -> bool:
    """At a request rate, the arrivals fix the throughput."""
    plain = next((one for one in outcome.rows if one.setting == row.setting.baseline), row)
    ours, theirs = (one.latency.throughput if one.latency else None for one in (row, plain))
    return bool(row.setting.load.concurrency and ours and theirs and ours < _CLEARLY_LESS * theirs)


def _learns(row: Row) -> bool:
    trials = [timing.trial for timing in row.measured.timings] if row.measured else []
    first, later = (
        Tally.total(Tally.of_counts(one) for one in trials if bool(one.repeat) == again)
        for again in (False, True)
    )
    before, after = first.mean_accepted_length, later.mean_accepted_length
    return bool(before and after and after > _CLEARLY_MORE * before)


def _sent_late(latency: Latency) -> bool:
    usual = latency.distributions["ttft"].percentile(50) or 0
    return (latency.late or 0) > max(_LATE_SECONDS, _LATE_SHARE * usual)
