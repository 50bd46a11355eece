"""Each segment's figures: in full for a few, a row each for many."""

from specview.inspector.printing.page import Cell, Page, bar
from specview.sessions import intervals
from specview.sessions.analysis.segment_figures import speed_kind
from specview.sessions.figures import UNKNOWN, number, percent, plural, speed
from specview.sessions.intervals import Estimate
from specview.sessions.segment import Segment
from specview.sessions.session import Session

_IN_FULL = 8
_ROWS_SHOWN = 100
_NOT_AVAILABLE = "not available from this source"
_SPEED_NOTES = {
    "fair": "measured as deployed",
    "indicative": "indicative only",
    "observed": "observed under the server's own traffic",
}


def print_segments(page: Page, session: Session, everything: bool) -> None:
    segments = list(session.segments.values())
    if not segments:
        page.gap()
        page.say("No round was run, so there are no figures.")
    elif everything or len(segments) <= _IN_FULL:
        for segment in segments:
            _print_in_full(page, session, segment)
    else:
        _print_rows(page, session, segments)


def _print_in_full(page: Page, session: Session, segment: Segment) -> None:
    started, tally = segment.started, segment.tally
    launch = f", launch {started.launch}" * (len(session.launches) > 1)
    page.heading(setting_of(segment), f"segment {segment.id}{launch}")
    facts: list[tuple[str, Cell]] = []
    if segment.drafting.drafter:
        facts.append(("Drafter", segment.drafting.drafter))
    if tally.drafted or tally.rounds:
        facts += _acceptance_facts(segment)
    elif segment.drafting.k != 0:
        estimated = segment.stream_speed.tokens and not segment.all_rounds
        facts.append(("Acceptance", _NOT_AVAILABLE if estimated else "nothing was drafted"))
    page.facts([*facts, *_time_facts(session, segment)])
    if tally.rounds and tally.positions_known and tally.accepted_at:
        page.gap()
        _print_positions(page, segment)
        if caveat := intervals.caveat(segment):
            page.say(caveat)


def setting_of(segment: Segment) -> str:
    concurrency = segment.started.concurrency or 1
    return segment.label + f", concurrency {concurrency}" * (concurrency > 1)


def _acceptance_facts(segment: Segment) -> list[tuple[str, Cell]]:
    tally, length = segment.tally, _NOT_AVAILABLE
    if tally.mean_accepted_length is not None:
        found = intervals.accepted_length(segment)
        interval = f" (95%: {found.low:.2f}–{found.high:.2f})" if found else ""
        rounds = plural(tally.rounds, "round")
        length = f"{tally.mean_accepted_length:.2f}{interval} over {rounds} with a draft"
    rate = f"{percent(tally.acceptance_rate, 1)}: {tally.accepted:,} of {tally.drafted:,} drafted"
    facts: list[tuple[str, Cell]] = [("Accepted length", length), ("Acceptance rate", rate)]
    if not tally.positions_known:
        facts.append(("By position", _NOT_AVAILABLE))
    return facts


def _time_facts(session: Session, segment: Segment) -> list[tuple[str, Cell]]:
    facts: list[tuple[str, Cell]] = []
    if rounds := segment.all_rounds:
        per_round = f"{number(segment.tokens_per_round, 2)} over all {plural(rounds, 'round')}"
        facts.append(("Tokens per round", per_round))
    rate, note = segment.tokens_per_second, _SPEED_NOTES[speed_kind(session, segment)]
    facts.append(("Speed", f"{speed(rate)} tokens/s, {note}" if rate else _NOT_AVAILABLE))
    parts = {"to draft": segment.draft_seconds, "to verify": segment.verify_seconds}
    if times := [
        f"{1000 * total / rounds:,.1f} ms {part}" for part, total in parts.items() if total
    ]:
        facts.append(("Time per round", ", ".join(times)))
    return facts


def _print_positions(page: Page, segment: Segment) -> None:
    tally = segment.tally
    plain, conditional = intervals.per_position(segment), intervals.conditional(segment)
    header = ["pos", "accepted", "rate", "95%", "rounds"]
    rows: list[list[Cell]] = [
        [str(at), bar(found and found.value, 18), *estimate_cells(found), f"{count:,}"]
        for at, (found, count) in enumerate(zip(plain, tally.accepted_at, strict=True), 1)
    ]
    if conditional:
        header += ["conditional", "95%", "reached"]
        for row, found, reached in zip(rows, conditional, tally.reached_at, strict=True):
            row += [*estimate_cells(found), f"{reached:,}"]
    page.table(header, rows, "><>>>>>>"[: len(header)])
    if not conditional:
        page.say(f"Conditional acceptance is {_NOT_AVAILABLE}: draft lengths vary.")


def estimate_cells(found: Estimate | None) -> tuple[str, str]:
    if found is None:
        return UNKNOWN, ""
    return percent(found.value, 1), f"{100 * found.low:.0f}–{100 * found.high:.0f}"


def _print_rows(page: Page, session: Session, segments: list[Segment]) -> None:
    replicas = len({segment.started.replica for segment in segments}) > 1
    if replicas:
        segments.sort(key=lambda s: (not s.tally.drafted, s.tally.acceptance_rate or 0))
    page.heading(plural(len(segments), "segment"), "lowest acceptance first" * replicas)
    rows = [
        (
            str(segment.id),
            setting_of(segment),
            number(segment.tally.rounds if segment.tally.rounds_known else None),
            percent(segment.tally.acceptance_rate, 1),
            number(segment.tally.mean_accepted_length, 2),
            speed(segment.tokens_per_second),
            speed_kind(session, segment) if segment.tokens_per_second else "",
        )
        for segment in segments[:_ROWS_SHOWN]
    ]
    page.table(("#", "setting", "rounds", "accepted", "length", "tokens/s", ""), rows, "><>>>><")
    more = f"{len(segments) - len(rows):,} more are not shown. " * (len(segments) > len(rows))
    page.say(f"{more}`specview report --all` prints each with its positions and intervals.")
