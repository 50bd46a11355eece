"""What a sweep or a single measurement found, in sentences."""

import json
from collections.abc import Iterator

from rich.text import Text

from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.state import Progress
from specview.sessions.analysis.findings import Finding, find
from specview.sessions.analysis.speed.cautions import doubts, limits
from specview.sessions.analysis.speed.conclusion import statements, where_it_pays
from specview.sessions.analysis.speed.outcome import Outcome
from specview.sessions.analysis.speed.outputs import Difference
from specview.sessions.analysis.speed.results import SettingResult
from specview.sessions.drawing.palette import Palette
from specview.sessions.events import SettingFailed
from specview.sessions.figures import clock, plural
from specview.sessions.session import Session
from specview.sessions.text import one_line

_DIFFERENCES_SHOWN = 3
_LOG_LINES_SHOWN = 4
_TOLD_BY_THE_TABLE = ("too_few_rounds", "k_too_high", "slower_than_baseline")
_KINDS = {
    "near_tie": "a near-tie, which rounding explains",
    "fault": "no tie: a likely fault",
    "unknown": "so a near-tie cannot be told from a fault",
}


def progress_words(plan: SweepPlan, progress: Progress) -> tuple[str, str]:
    """The step, and the time left."""
    if progress.setting is None:
        return progress.activity, ""
    step = "stage" if plan.servers else "launch"
    budget = f" (close, at most {progress.most_launches})" if progress.most_launches else ""
    launch = f"{step} {progress.launch} of {progress.launches}{budget}"
    launch += f" · {plan.name(progress.setting)}"
    detail = f" ({progress.detail})" if progress.detail else ""
    left = "" if progress.seconds_left is None else f"about {clock(progress.seconds_left)} left"
    return one_line(f"{launch} · {progress.activity}{detail}"), left


def verdict_lines(outcome: Outcome, palette: Palette) -> Iterator[Text]:
    """Each answer with its command. A command is one unbroken line, so that it can be pasted."""
    for one in statements(outcome):
        won = one.verdict == "speculate"
        head = (one_line(one.headline), f"bold {palette.green if won else palette.yellow}")
        yield Text.assemble(head, " ", one_line(one.reason))
        if one.command:
            yield Text(one_line(one.command), palette.accent)
        yield Text()
    yield from (Text(one_line(sentence)) for sentence in where_it_pays(outcome))
    yield from (Text(one_line(sentence), palette.yellow) for sentence in doubts(outcome))


def limit_lines(outcome: Outcome, palette: Palette) -> Iterator[Text]:
    return (Text(sentence, palette.muted) for sentence in limits(outcome))


def detail_lines(outcome: Outcome, palette: Palette) -> Iterator[Text]:
    """Failures, refusals, the advisor's picks and the output check. A cause is told once."""
    failed: dict[tuple[str, str], list[SettingResult]] = {}
    for row in outcome.rows:
        if row.failure:
            failed.setdefault((row.failure.message, row.failure.detail), []).append(row)
    for first, *others in failed.values():
        failure = first.failure
        assert failure
        name_of = outcome.names.rival_name if others else outcome.names.name
        yield from _failure_lines(name_of(first.setting), failure, palette)
    for refusal in dict.fromkeys(row.latency.refusal for row in outcome.rows if row.latency):
        if refusal:
            yield Text.assemble(("Refused: ", f"bold {palette.yellow}"), one_line(refusal))
    for row in outcome.rows:
        name = one_line(outcome.names.name(row.setting))
        if row.predicted is not None and row.comparison:
            figures = f"predicted {row.predicted:.2f}×, measured {row.comparison.speedup:.2f}×"
            yield Text.assemble((f"{name} ", "bold"), f"was the advisor's pick: {figures}.")
        yield from _output_lines(name, row, palette)


def finding_lines(session: Session, palette: Palette) -> Iterator[Text]:
    """One of each kind, since many settings of a sweep share a cause. `report` has them all."""
    kinds: dict[str, list[Finding]] = {}
    for finding in find(session):
        kinds.setdefault(finding.code, []).append(finding)
    for first, *others in (kinds[code] for code in kinds if code not in _TOLD_BY_THE_TABLE):
        where = [] if first.segment is None else [session.segments[first.segment].label]
        where += [f"{len(others)} more"] if others else []
        aside = f" ({' and '.join(where)})" if where else ""
        yield Text.assemble(
            (one_line(first.message), palette.yellow),
            (one_line(aside), palette.muted),
            one_line(f" {first.next_step}"),
        )


def _failure_lines(name: str, failure: SettingFailed, palette: Palette) -> Iterator[Text]:
    cause = one_line(f"{failure.message} {failure.next_step}".strip())
    yield Text.assemble((f"{one_line(name)} failed. ", f"bold {palette.red}"), cause)
    for line in failure.detail.strip().splitlines()[-_LOG_LINES_SHOWN:]:
        yield Text(f"  {one_line(line, 300)}", palette.muted)


def _output_lines(name: str, row: SettingResult, palette: Palette) -> Iterator[Text]:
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
