"""Each segment's figures: in full for a few, a row each for many."""

from collections.abc import Iterator

from rich.text import Text

from specview.inspector.printing.page import PALETTE, Cell, Page
from specview.sessions.analysis.segment_figures import COLUMNS, PER_ROUND, Figures, figures_of
from specview.sessions.catalogue import CREDIT
from specview.sessions.drawing.positions import Curve, position_chart
from specview.sessions.figures import UNKNOWN, percent, plural, span, speed
from specview.sessions.intervals import Estimate
from specview.sessions.session import Session

_IN_FULL = 8
_CHART_WIDTH, _CHART_ROWS = 60, 7
_ROWS_SHOWN = 100
_NOT_AVAILABLE = "not available from this source"
_SPEED_NOTES = {
    "fair": "measured as deployed",
    "indicative": "indicative only",
    "observed": "observed under the server's own traffic",
}


def print_segments(page: Page, session: Session, everything: bool) -> None:
    segments = [figures_of(session, segment) for segment in session.segments.values()]
    if not segments:
        page.gap()
        page.say("No round was run, so there are no figures.")
    elif everything or len(segments) <= _IN_FULL:
        for figures in segments:
            launch = f", launch {figures.launch}" * (len(session.launches) > 1)
            page.heading(_setting(figures), f"segment {figures.segment}{launch}")
            page.facts([*_acceptance_facts(figures), *_time_facts(figures)])
            _print_positions(page, figures)
    else:
        _print_rows(page, segments)
        return
    if any(figures.amd_study for figures in segments):
        page.gap()
        page.say(Text(f"AMD's figures: {CREDIT}", "dim"))


def _setting(figures: Figures) -> str:
    concurrency = figures.concurrency or 1
    return figures.label + f", concurrency {concurrency}" * (concurrency > 1)


def _acceptance_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    if figures.drafter:
        yield "Drafter", figures.drafter
    stated = (figures.mean_accepted_length, figures.acceptance_rate, figures.per_position)
    if figures.drafted is None and any(one is not None for one in stated):
        yield from _stated_facts(figures)
        return
    if not (figures.drafted or figures.rounds):
        if figures.k != 0:
            yield "Acceptance", _NOT_AVAILABLE if figures.drafted is None else "nothing was drafted"
        return
    length = _NOT_AVAILABLE
    if figures.rounds:
        interval = figures.mean_accepted_length_interval
        spread = f" (95%: {span(interval)})" if interval else ""
        rounds = plural(figures.rounds, "round")
        length = f"{figures.mean_accepted_length:.2f}{spread} over {rounds} with a draft"
    yield "Accepted length", length
    if study := figures.amd_study:
        yield "Is this normal?", f"{study.sentence} Other prompts give other lengths."
    counts = f"{figures.accepted:,} of {figures.drafted:,} drafted"
    yield "Acceptance rate", f"{percent(figures.acceptance_rate, 1)}: {counts}"
    if figures.per_position is None:
        yield "By position", _NOT_AVAILABLE


def _stated_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    length, rate = figures.mean_accepted_length, figures.acceptance_rate
    yield "Accepted length", f"{length:.2f}" if length else _NOT_AVAILABLE
    yield "Acceptance rate", _NOT_AVAILABLE if rate is None else percent(rate, 1)
    positions = "  ".join(percent(one, 1) for one in figures.per_position or ())
    yield "By position", positions or _NOT_AVAILABLE
    yield "Counts", "none: these are means of the rates that it states, and have no interval"


def _time_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    if rounds := figures.all_rounds:
        yield "Tokens per round", f"{PER_ROUND.value(figures)} over all {plural(rounds, 'round')}"
    rate, note = figures.tokens_per_second, _SPEED_NOTES.get(figures.speed_kind or "")
    yield "Speed", f"{speed(rate)} tokens/s, {note}" if rate else _NOT_AVAILABLE
    if figures.round_times:
        yield "Time per round", figures.round_times


def _print_positions(page: Page, figures: Figures) -> None:
    if not (figures.per_position and figures.accepted_per_position):
        return
    curve, counts = figures.position_estimates, figures.accepted_per_position
    header = ["pos", "accepted", "95%", "rounds"]
    rows: list[list[Cell]] = [
        [str(at), *estimate_cells(found), f"{count:,}"]
        for at, (found, count) in enumerate(zip(curve, counts, strict=True), 1)
    ]
    if reached := figures.reached_per_position:
        header += ["conditional", "95%", "reached"]
        for row, found, count in zip(rows, figures.conditional_estimates, reached, strict=True):
            row += [*estimate_cells(found), f"{count:,}"]
    page.gap()
    width = min(page.width - 2, max(_CHART_WIDTH, 3 * len(curve)))
    for line in position_chart([Curve(curve, PALETTE.green)], width, _CHART_ROWS, PALETTE):
        page.say(line)
    page.gap()
    page.table(header, rows, ">" * len(header))
    if not reached:
        even = figures.drafted == (figures.rounds or 0) * len(curve)
        cause = "part of the draft went unverified" if even else "draft lengths vary"
        page.say(f"Conditional acceptance is {_NOT_AVAILABLE}: {cause}.")
    if figures.caveat:
        page.say(figures.caveat)


def estimate_cells(found: Estimate | None) -> tuple[str, str]:
    if found is None:
        return UNKNOWN, ""
    return percent(found.value, 1), f"{100 * found.low:.0f}–{100 * found.high:.0f}"


def _print_rows(page: Page, segments: list[Figures]) -> None:
    replicas = len({figures.replica for figures in segments}) > 1
    if replicas:
        segments.sort(key=lambda one: (not one.drafted, one.acceptance_rate or 0))
    page.heading(plural(len(segments), "segment"), "lowest acceptance first" * replicas)
    columns = [column for column in COLUMNS if column is not PER_ROUND]  # to fit 80 columns
    rows = [
        (str(one.segment), _setting(one), *(c.value(one) for c in columns), one.speed_kind or "")
        for one in segments[:_ROWS_SHOWN]
    ]
    header = ("#", "setting", *(column.label for column in columns), "")
    page.table(header, rows, f"><{'>' * len(columns)}<")
    more = f"{len(segments) - len(rows):,} more are not shown. " * (len(segments) > len(rows))
    page.say(f"{more}`specview report --all` prints each with its positions and intervals.")
