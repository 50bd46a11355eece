"""What a reader must know before trusting a sweep's figures."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from specview.sessions.acceptance.artificial import WERE_THEY_RANDOM, may_be_random
from specview.sessions.model.events import Trial
from specview.sessions.model.settings import LoadLevel
from specview.sessions.model.tally import Tally
from specview.sessions.speed.difference import (
    CHEAPEST_ROUND,
    START_SPREAD,
    Comparison,
    overall_loss,
)
from specview.sessions.speed.experiments import (
    ADAPTIVE,
    graph_size_needed,
    may_gain_from_adaptive,
    step_tokens,
)
from specview.sessions.speed.latency import Latency
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import SettingResult
from specview.sessions.text.figures import duration, joined, listed, plural

_LATE_SECONDS = 0.01  # a request is late if it is sent this much after its time,
_LATE_SHARE = 0.1  # and by this share of the median time to a first token
_CLEARLY_MORE = 1.25  # times the first pass's accepted length
_NEARLY_FULL = 0.9  # of the concurrency: a few requests are always in their prefill
_SETTINGS_NAMED = 3


def doubts(outcome: SweepOutcome) -> Iterator[str]:
    """Sentences on what may change the answer. They quote no prompt and no server's message."""
    sound = [row.measured for row in outcome.rows if row.measured and row.is_sound]
    if any(may_be_random(measured.trials) for measured in sound):
        yield WERE_THEY_RANDOM
    yield from _about_winners(outcome)
    if named := _named(outcome, lambda row: "impossible" in row.unfit):
        yield (
            f"No speed-up is given for {named}, since the timing shows more than the accepted "
            "tokens allow. A proxy may buffer the stream, or the baseline was disturbed."
        )
    if named := _named(outcome, lambda row: "suspended" in row.unfit):
        yield f"No speed-up is given for {named}, since every pass was suspended or disturbed."
    yield from _about_the_load(outcome)
    yield from _about_the_batch(outcome)
    yield from _about_large_batches(outcome)
    if outcome.servers:
        yield from _about_servers(outcome)


def limits(outcome: SweepOutcome) -> Iterator[str]:
    """Sentences on what the measurement does not show."""
    yield from outcome.plan_limits
    leaders = [decision.comparison for decision in outcome.decisions if decision.comparison]
    if leaders:
        yield _noise_words(min(leaders, key=lambda comparison: comparison.measured.launches))
    if _loads_share_a_start(outcome):
        yield (
            "A setting's loads share its starts, so a slow start shifts them all alike. That "
            "several loads agree is no further evidence."
        )


def _noise_words(comparison: Comparison) -> str:
    allowance = f"{START_SPREAD:.0%} between two starts"
    if comparison.noise_from is None:
        return f"One timing a side shows no noise, so the verdict allows for {allowance}."
    if comparison.noise_from == "launches":
        starts = min(comparison.measured.launches, comparison.baseline.launches)
        source = f"The leader's interval comes from {starts} launches a side"
        return f"{source}. Intervals include how starts differ, and hold for these prompts only."
    source = "pairs of passes" if comparison.setting.against else "repeats in one launch"
    return f"Intervals come from {source}, allow for {allowance}, and hold for these prompts only."


def _about_winners(outcome: SweepOutcome) -> Iterator[str]:
    for row in outcome.winners:
        comparison = row.comparison
        if not comparison or comparison.ceiling is None or row.setting.against:
            continue
        cost = comparison.ceiling / comparison.speedup
        if cost < CHEAPEST_ROUND:
            yield (
                f"Doubt this gain: a round took only {cost:.2f} decode steps, though it does more "
                "work. The baseline probably had a slow start or a busier machine: repeat the "
                "launches."
            )
            break
    if losing := _named(outcome, _loses_with_prefill):
        yield f"With prefill included, {losing} gave fewer tokens a second than its baseline."


def _about_the_load(outcome: SweepOutcome) -> Iterator[str]:
    latencies = [row.latency for row in outcome.rows if row.latency]

    def named_where(holds: Callable[[Latency], object]) -> str:
        return _named(outcome, lambda row: row.latency and holds(row.latency))

    if refusing := named_where(lambda latency: latency.refusals):
        refusals = sum(latency.refusals for latency in latencies)
        requests = refusals + sum(len(latency.answers) for latency in latencies)
        prompts: set[int] = set()
        for latency in latencies:
            prompts.update(latency.refused)
        yield (
            f"{refusals:,} of {plural(requests, 'request')} were refused, and are in no figure: "
            f"{listed('prompt', sorted(prompts))}, for {refusing}."
        )
    if behind := named_where(lambda latency: latency.fell_behind):
        yield f"The server fell behind for {behind}: its queue grew throughout."
    if short := named_where(lambda latency: latency.too_short and not latency.fell_behind):
        yield (
            f"The arrivals ended before most answers had, for {short}, so the load was never "
            "steady: use more prompts."
        )
    if late := named_where(_sent_late):
        worst = duration(max(latency.late or 0 for latency in latencies))
        yield f"specview sent requests up to {worst} late for {late}, which their latency includes."
    for limit in outcome.slo:
        distributions = [latency.distributions[limit.metric] for latency in latencies]
        too_few = [times.samples for times in distributions if times.too_few_for(limit.percent)]
        if too_few:
            yield (
                f"{limit.name} rests on only {plural(min(too_few), 'sample')}: "
                "add prompts or --repeats before you rely on it."
            )


def _loads_share_a_start(outcome: SweepOutcome) -> bool:
    loads: dict[Hashable, set[LoadLevel]] = {}
    for comparison in outcome.comparisons:
        for timing in comparison.measured.timings:
            if timing.launch is not None:
                loads.setdefault(timing.launch, set()).add(comparison.setting.load)
    return any(len(shared) > 1 for shared in loads.values())


def _about_the_batch(outcome: SweepOutcome) -> Iterator[str]:
    batches = [row.largest_batch for row in outcome.rows if _has_short_batch(row)]
    if not batches:
        return
    most = f"{min(batches):,}"
    if max(batches) > min(batches):
        most += f" to {max(batches):,}"
    yield (
        f"The server's batch was smaller than the concurrency for "
        f"{_named(outcome, _has_short_batch)}: it decoded at most {most} at once. --max-num-seqs "
        "or the KV cache may cap it, or answers end before the others' prefill does."
    )


def _has_short_batch(row: SettingResult) -> bool:
    concurrency = row.setting.load.concurrency or 0
    return 0 < row.largest_batch < _NEARLY_FULL * concurrency


def _about_large_batches(outcome: SweepOutcome) -> Iterator[str]:
    without_graph = [row for row in outcome.rows if graph_size_needed(row)]
    if without_graph:
        worst = max(without_graph, key=step_tokens)
        yield (
            f"For {_named(outcome, graph_size_needed)}, batch × (k + 1) is past vLLM's largest "
            f"graph: up to {step_tokens(worst):,} tokens against {worst.largest_graph:,}. Such a "
            "step runs with no graph, which can be several times slower. Lower k, or sweep with "
            f"`--variant graphs='--max-cudagraph-capture-size {graph_size_needed(worst)}'`."
        )
    is_tried = any(row.drafting.options.get(ADAPTIVE) for row in outcome.rows)
    named = _named(outcome, may_gain_from_adaptive)
    if named and not is_tried:
        yield (
            f"The batch is large for {named}, where verifying only the likelier drafts may be "
            f"faster. Sweep with `--variant adaptive={ADAPTIVE}=true`, which needs vLLM 0.28 or "
            "newer, full graphs and an attention back end such as TRITON_ATTN."
        )


def _about_servers(outcome: SweepOutcome) -> Iterator[str]:
    if rising := _named(outcome, _acceptance_rises):
        yield (
            f"Acceptance rose from pass to pass for {rising}, as when suffix decoding remembers "
            "its answers. New traffic would be slower."
        )
    first = next((row for row in outcome.rows if row.setting.is_baseline and row.measured), None)
    if len(outcome.servers) > 1 and first and first.drafting.method != "none":
        drafts = f"drafts at k={first.drafting.k}" if first.drafting.k else "may draft"
        yield (
            f"{first.setting.variant} {drafts} itself, so the ratios to it are not "
            "speed-ups over no drafter."
        )


def _named(outcome: SweepOutcome, holds: Callable[[SettingResult], object]) -> str:
    """Names the settings that pass a test, or returns "" if none does.

    If all the settings at a load pass, that load is named instead of them.
    """
    rows = [row for row in outcome.rows if holds(row)]
    if not rows:
        return ""
    measured = [row for row in outcome.rows if row.measured]
    if len(rows) > 1 and len(rows) == len(measured):
        return "every setting"
    names = []
    for load in outcome.loads:
        here = [row for row in rows if row.setting.load == load]
        if len(here) > 1 and len(here) == len(outcome.at(load)):
            names.append(f"every setting{outcome.names.at(load)}")
        else:
            names += [outcome.names.name(row.setting) for row in here]
    return joined(names, _SETTINGS_NAMED)


def _loses_with_prefill(row: SettingResult) -> bool:
    """Whether it decodes faster than its baseline, and yet delivers less."""
    comparison = row.comparison
    if comparison is None or comparison.ratio.verdict(comparison.rivals) != "faster":
        return False
    return overall_loss(comparison.measured, comparison.baseline) is not None


def _acceptance_rises(row: SettingResult) -> bool:
    """Whether later passes accepted clearly more than the first."""
    trials = row.measured.trials if row.measured else []
    first = _accepted_length(trial for trial in trials if trial.repeat == 0)
    later = _accepted_length(trial for trial in trials if trial.repeat > 0)
    if not first or not later:
        return False
    return later > _CLEARLY_MORE * first


def _accepted_length(trials: Iterable[Trial]) -> float | None:
    return Tally.total(map(Tally.of_counts, trials)).mean_accepted_length


def _sent_late(latency: Latency) -> bool:
    usual = latency.distributions["ttft"].percentile(50) or 0
    return (latency.late or 0) > max(_LATE_SECONDS, _LATE_SHARE * usual)
