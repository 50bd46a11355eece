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
    """Once, however many launches it spoiled."""
    for segment in drafted_baselines(session)[:1]:
        named = segment.drafting.method != "none"
        yield Finding(
            "baseline_drafts",
            "The launch that was meant to have no drafter drafted, so no speed-up is given.",
            "Take the speculative config out of your launch script or its config file, and give "
            "it to specview, which can then leave it out of the baseline.",
            f"It drafted {plural(segment.tally.drafted, 'token')}"
            + (f", and vLLM says that it runs {segment.drafting.label}." if named else "."),
            segment.id,
        )


def slower_than_baseline(session: Session) -> Iterator[Finding]:
    """Measured against a no-drafter baseline, and slower beyond noise."""
    for found in comparisons(session):
        sound = found.measured.is_sound and found.baseline.is_sound
        if sound and found.ratio.verdict() == "slower":
            yield Finding(
                "slower_than_baseline",
                f"This setting runs at {found.speedup:.2f} times the speed of no drafter.",
                ("" if found.interval else "Time both again to confirm it. ")
                + "Try another k, a cheaper drafter or a lower concurrency with `specview sweep`. "
                "If none wins, serve without a drafter.",
                _evidence(found),
                found.measured.segments[-1],
            )


def _answer_speedup(found: Comparison) -> float | None:
    ours, plain = (side.speed_by("time per token") for side in (found.measured, found.baseline))
    return ours / plain if ours and plain else None


def _evidence(found: Comparison) -> str:
    noise = (
        f"95% interval {found.interval[0]:.2f} to {found.interval[1]:.2f} times"
        if found.interval
        else "each timed once, so with no interval"
    )
    text = (
        f"{speed(found.measured.speed)} tokens/s against {speed(found.baseline.speed)} ({noise})."
    )
    if (each := _answer_speedup(found)) and queue_seconds(found.measured.timings[0].trial):
        return f"{text} The server was bound by its queue; each answer is {each:.2f} times as fast."
    cost, needed, length = found.round_cost, found.break_even, found.measured.tally
    if cost is None or needed is None or length.mean_accepted_length is None:
        return text
    return (
        f"{text} A round costs {cost:.2f} plain steps, so it needs an accepted length of "
        f"{needed:.2f} and has {length.mean_accepted_length:.2f}."
    )


def odd_replica(session: Session) -> Iterator[Finding]:
    """One of several servers accepts clearly less than the others."""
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
