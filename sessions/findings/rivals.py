"""A setting against its baseline, and a replica against its peers."""

from collections.abc import Iterator

from specview.sessions.acceptance.fleet import standings
from specview.sessions.findings.finding import Finding
from specview.sessions.model.bench_stats import queue_seconds
from specview.sessions.model.session import Session
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.measurement import drafted_baselines
from specview.sessions.speed.results import comparisons
from specview.sessions.text.figures import plural, speed


def baseline_drafts(session: Session) -> Iterator[Finding]:
    """Finds a baseline that drafted. It is reported once, however many launches it spoiled."""
    segments = drafted_baselines(session)
    if not segments:
        return
    segment = segments[0]
    evidence = f"It drafted {plural(segment.tally.drafted, 'token')}"
    if segment.drafting.method != "none":
        evidence += f", and vLLM says that it runs {segment.drafting.label}"
    yield Finding(
        "baseline_drafts",
        "The launch that was meant to have no drafter drafted, so no speed-up is given.",
        "Take the speculative config out of your launch script or its config file, and give "
        "it to specview, which can then leave it out of the baseline.",
        f"{evidence}.",
        segment.id,
    )


def slower_than_baseline(session: Session) -> Iterator[Finding]:
    """Finds the settings that were measured as slower than no drafter, beyond noise."""
    for comparison in comparisons(session):
        if not comparison.is_sound or comparison.ratio.verdict() != "slower":
            continue
        next_step = (
            "Try another k, a cheaper drafter or a lower concurrency with `specview sweep`. "
            "If none wins, serve without a drafter."
        )
        if not comparison.interval:
            next_step = f"Time both again to confirm it. {next_step}"
        yield Finding(
            "slower_than_baseline",
            f"This setting runs at {comparison.speedup:.2f} times the speed of no drafter.",
            next_step,
            _evidence(comparison),
            comparison.measured.segments[-1],
        )


def _answer_speedup(comparison: Comparison) -> float | None:
    """The speed-up of a single answer, which leaves out its time in the queue."""
    measured = comparison.measured.speed_by("time per token")
    baseline = comparison.baseline.speed_by("time per token")
    return measured / baseline if measured and baseline else None


def _evidence(comparison: Comparison) -> str:
    measured = comparison.measured
    noise = "each timed once, so with no interval"
    if comparison.interval:
        low, high = comparison.interval
        noise = f"95% interval {low:.2f} to {high:.2f} times"
    text = f"{speed(measured.speed)} tokens/s against {speed(comparison.baseline.speed)} ({noise})."
    per_answer = _answer_speedup(comparison)
    if per_answer and queue_seconds(measured.trials[0]):
        return (
            f"{text} The server was bound by its queue; each answer is {per_answer:.2f} times "
            "as fast."
        )
    cost = comparison.round_cost
    needed = comparison.break_even
    length = measured.tally.mean_accepted_length
    if cost is None or needed is None or length is None:
        return text
    return (
        f"{text} A round costs {cost:.2f} decode steps, so it needs an accepted length of "
        f"{needed:.2f} and has {length:.2f}."
    )


def odd_replica(session: Session) -> Iterator[Finding]:
    """Finds a server that accepts clearly less than the other replicas."""
    for standing in standings(session):
        if standing.low and standing.segment:
            yield Finding(
                "odd_replica",
                "This replica accepts clearly less than the others.",
                "Compare its image, launch flags, drafter and attention back end with the others', "
                "and check whether the router sends it different prompts. "
                "If they match, restart it.",
                standing.explanation,
                standing.segment.id,
            )
