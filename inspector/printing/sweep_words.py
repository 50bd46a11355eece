"""What a sweep or a single measurement found, in sentences."""

import itertools
import json
from collections.abc import Iterator
from operator import attrgetter

from rich.text import Text

from specview.engine.sweep.outcome import Outcome, Row, Schedule, Winner
from specview.engine.sweep.outputs import Difference
from specview.engine.sweep.plan import MAX_CATEGORIES, SweepPlan, by_category, families
from specview.engine.sweep.state import Progress
from specview.sessions.analysis.findings import Finding, find
from specview.sessions.analysis.speedup import Comparison
from specview.sessions.drawing.palette import Palette
from specview.sessions.errors import SpecviewError
from specview.sessions.figures import clock, plural
from specview.sessions.session import Session
from specview.sessions.text import one_line

_DIFFERENCES_SHOWN = 3
_LOG_LINES_SHOWN = 4
_LOWEST_LIKELY_COST = 0.9  # 1, less some noise
_KINDS = {
    "near_tie": "a near-tie, which rounding explains",
    "fault": "no tie: a likely fault",
    "unknown": "so a near-tie cannot be told from a fault",
}


def progress_words(plan: SweepPlan, progress: Progress) -> tuple[str, str]:
    """The step, and the time left."""
    if progress.setting is None:
        return progress.activity, ""
    launch = f"launch {progress.launch} of {progress.launches} · {plan.name(progress.setting)}"
    detail = f" ({progress.detail})" if progress.detail else ""
    left = "" if progress.seconds_left is None else f"about {clock(progress.seconds_left)} left"
    return one_line(f"{launch} · {progress.activity}{detail}"), left


def speedup_words(comparison: Comparison) -> str:
    interval = comparison.interval
    spread = "95%: {:.2f} to {:.2f}".format(*interval) if interval else "timed once: noise unknown"
    noise = ", within noise" if comparison.verdict == "within_noise" else ""
    return f"{comparison.speedup:.2f}× the baseline's speed ({spread}){noise}"


def noise_words(comparison: Comparison, remedy: str) -> str:
    """`remedy` tells how to launch each setting several times."""
    if comparison.noise_from == "launches":
        starts = min(comparison.measured.launches, comparison.baseline.launches)
        return f"Intervals come from {starts} launches a side, so they include how starts differ."
    if comparison.noise_from == "repeats":
        return (
            "Intervals come from repeats inside one launch. They do not show how two starts of the "
            f"same server differ, which can be more: {remedy}."
        )
    return f"One timing a side cannot tell a gain from noise: {remedy}."


def drift_lines(comparison: Comparison, palette: Palette) -> Iterator[Text]:
    """A round does all that a plain step does, so a cheaper one shows an unfair baseline."""
    if (cost := comparison.round_cost) is not None and cost < _LOWEST_LIKELY_COST:
        yield Text(
            f"Doubt this gain: a round took only {cost:.2f} plain steps, though it does more work. "
            "The baseline probably had a slow start or a busier machine: repeat the launches.",
            palette.yellow,
        )


def batch_cautions(plan: SweepPlan) -> Iterator[str]:
    count, most = len(plan.prompts), max(plan.concurrencies)
    if count < most:
        yield (
            f"{plural(count, 'prompt')} cannot fill concurrency {most}, so copies run side by "
            "side, which can be faster than real traffic."
        )
    mixed = [one for one in plan.concurrencies if len(plan.batches(one)) == 1]
    if mixed and len(by_category(plan.prompts)) > 1:
        yield (
            f"From concurrency {min(mixed)} up, results are not split by category: that needs "
            f"at most {MAX_CATEGORIES} categories, each with enough prompts to fill the batch."
        )


def verdict_lines(outcome: Outcome, palette: Palette) -> Iterator[Text]:
    """Each winner with its command. A command is one unbroken line, so that it can be pasted."""
    plan, winners = outcome.plan, outcome.winners
    if not winners:
        return
    for command, alike in itertools.groupby(winners, attrgetter("command")):
        for winner in alike:
            yield from _winner_lines(outcome, winner, palette)
        yield from (Text(one_line(command), palette.accent), Text())
    if outcome.schedule:
        yield from _schedule_lines(outcome.schedule, palette)
    notes = [*batch_cautions(plan), noise_words(winners[0].best, "add --launches 3")]
    if not plan.backend.serves:
        notes.append(
            f"Measured on the {plan.backend.title}: sweep on vLLM before you deploy there."
        )
    for note in notes:
        yield Text(note, palette.muted)


def detail_lines(outcome: Outcome, palette: Palette) -> Iterator[Text]:
    """Failures, the advisor's picks and the output check."""
    for row in outcome.rows:
        name = one_line(outcome.plan.name(row.setting))
        if row.failure:
            yield from _failure_lines(name, row.failure, palette)
        if row.predicted is not None and row.comparison:
            figures = f"predicted {row.predicted:.2f}×, measured {row.comparison.speedup:.2f}×"
            yield Text.assemble((f"{name} ", "bold"), f"was the advisor's pick: {figures}.")
        yield from _output_lines(name, row, palette)


def finding_lines(session: Session, palette: Palette) -> Iterator[Text]:
    """One of each kind, since many settings of a sweep share a cause. `report` has them all."""
    kinds: dict[str, list[Finding]] = {}
    for finding in find(session):
        kinds.setdefault(finding.code, []).append(finding)
    for code, (first, *others) in kinds.items():
        where = [] if first.segment is None else [session.segments[first.segment].label]
        where += [f"{len(others)} more"] if others else []
        aside = f" ({' and '.join(where)})" if where else ""
        yield Text.assemble(
            (code, f"bold {palette.yellow}"),
            (one_line(aside), palette.muted),
            one_line(f": {first.message} {first.next_step}"),
        )


def _failure_lines(name: str, failure: SpecviewError, palette: Palette) -> Iterator[Text]:
    cause = one_line(f"{failure.message} {failure.next_step}".strip())
    yield Text.assemble((f"{one_line(name)} failed. ", f"bold {palette.red}"), cause)
    for line in failure.detail.strip().splitlines()[-_LOG_LINES_SHOWN:]:
        yield Text(f"  {one_line(line, 300)}", palette.muted)


def _winner_lines(outcome: Outcome, winner: Winner, palette: Palette) -> Iterator[Text]:
    plan, best = outcome.plan, winner.best
    name = plan.drafting_name(best.drafting)
    at = f" at concurrency {best.concurrency}" if len(plan.concurrencies) > 1 else ""
    if not winner.speculate:
        unproven = best.verdict != "slower"
        hedge = ", so far" if not outcome.complete else ", on this evidence" if unproven else ""
        head = (f"Do not speculate{at}{hedge}. ", palette.yellow)
        rest = f"The best setting, {name}, ran at {speedup_words(best)}."
        if best.speedup > 1 and outcome.complete:
            rest += " More --repeats may show a gain."
    else:
        head = (f"{'Winner' if outcome.complete else 'Best so far'}{at}: {name}", palette.green)
        rest = f", at {speedup_words(best)}."
        largest = [family[-1] for family in families(plan.draftings) if len(family) > 1]
        if outcome.complete and not winner.ties and best.drafting in largest:
            rest += " That is the largest k tried: a larger one may be faster still."
        if winner.ties:
            ties = ", ".join(map(plan.drafting_name, winner.ties))
            rest += f" Within noise of it: {ties}."
    yield Text.assemble((one_line(head[0]), f"bold {head[1]}"), one_line(rest))
    if winner.speculate:
        yield from drift_lines(best, palette)
    row = next(row for row in outcome.rows if row.comparison is best)
    if winner.speculate and row.outputs and row.outputs.has_fault:
        yield Text(
            "Its output differs from the baseline's beyond a tie: check that first.", palette.red
        )


def _schedule_lines(schedule: Schedule, palette: Palette) -> Iterator[Text]:
    *closed, (last_from, _, last_k) = schedule.ranges
    parts = [f"k={k} up to {last}" for _, last, k in closed]
    ranges = ", ".join([*parts, f"k={last_k} from {last_from}"])
    caution = "The schedule itself was not measured."
    if any(k == 0 for _, _, k in schedule.ranges):
        caution += " At k=0 the drafter still runs, so expect less than the baseline there."
    head = one_line(f"The best k of {schedule.drafting.method} depends on the batch size: ")
    yield Text.assemble((head, "bold"), f"{ranges}. {caution}")
    yield Text(one_line(schedule.command), palette.accent)
    yield Text()


def _output_lines(name: str, row: Row, palette: Palette) -> Iterator[Text]:
    if row.outputs is None:
        return
    checked, differences = plural(row.outputs.checked, "answer"), row.outputs.differences
    if not differences:
        yield Text.assemble(
            (f"{name}: ", "bold"), (f"same output as the baseline ({checked}).", palette.green)
        )
        return
    colour = palette.red if row.outputs.has_fault else palette.yellow
    summary = f"the output differs from the baseline's in {len(differences)} of {checked}."
    yield Text.assemble((f"{name}: ", "bold"), (summary, colour))
    worst_first = sorted(differences, key=lambda one: -abs(one.check.margin or 0))
    for difference in worst_first[:_DIFFERENCES_SHOWN]:
        yield from _difference_lines(difference, palette)
    if (more := len(differences) - _DIFFERENCES_SHOWN) > 0:
        yield Text(f"  and {more} more, none with a larger margin; --json has all", palette.muted)


def _difference_lines(difference: Difference, palette: Palette) -> Iterator[Text]:
    check = difference.check
    where = f"  {_quoted(difference.prompt.text, 40)}, token {(check.index or 0) + 1}"
    after = f", after {_quoted(difference.before[-24:])}" if difference.before else ""
    yield Text(where + after, palette.muted)
    margin = "no margin" if check.margin is None else f"margin {check.margin:.3f}"
    yield Text(
        f"    baseline {_quoted(check.baseline_text)}, here {_quoted(check.text)}: "
        f"{margin}, {_KINDS[difference.kind]}"
    )


def _quoted(text: str, limit: int | None = None) -> str:
    return json.dumps(one_line(text, limit), ensure_ascii=False)
