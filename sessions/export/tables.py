"""The tables and sentences that the page, the picture, the cast and the summary share."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from specview.sessions.analysis.configuration import Settings, settings_of, split_settings, title_of
from specview.sessions.analysis.latency import PERCENTILES, TITLES
from specview.sessions.analysis.segment_figures import COLUMNS, figures_of
from specview.sessions.analysis.speed.measurement import measurements
from specview.sessions.analysis.speed.results import comparisons
from specview.sessions.analysis.speed.speedups import between_rounds
from specview.sessions.drawing.lines import wrapped
from specview.sessions.events import SegmentStarted
from specview.sessions.export.source import ExportSource
from specview.sessions.figures import UNKNOWN, duration, number, percent, plural, span, speed
from specview.sessions.redact import hide_secrets
from specview.sessions.request import Request
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.text import one_line, printable

SPEED_KINDS = {
    "indicative": "Indicative speeds come from inspecting: `specview sweep` measures fairly.",
    "fair": "Fair speeds were timed in a launch with no probe, as it would be deployed.",
    "observed": "Observed speeds are those of a server under its own traffic.",
}
ESTIMATED = "Token colours are estimated from the stream's chunks, and count in no figure."
LATENCY_KEY = "p50 · p90 · p99. Tokens a second include prefill. * too few samples."
HOW_TO_READ = (
    "In brackets: 95% intervals. "
    "Accepted length is not a speed-up: it leaves out what drafting costs."
)
_NOTICES_SHOWN = 20
_ERROR_CHARACTERS = 4000
_SEGMENTS_SHOWN = 12
_WARNINGS_SHOWN = 8
_PROMPT_ROWS = 3


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def name_of(segment: Segment) -> str:
    return f"{segment.id}. {title_of(segment)}"


def subtitle(source: ExportSource) -> str:
    session, header = source.session, source.header
    launch = session.launch
    parts = [
        launch.started.engine if launch else "",
        *dict.fromkeys(launch.ready.devices if launch and launch.ready else ()),
        plural(len(session.requests), "answer") if session.requests else "",
        plural(session.tokens, "token") if session.tokens else "",
        header.created[:10] if header else "",
        "text redacted" if source.redacted else "",
    ]
    return " · ".join(filter(None, parts))


def figures(session: Session, segments: Sequence[Segment]) -> Table:
    rows = [
        [name_of(segment), *(column.cell(figures_of(session, segment)) for column in COLUMNS)]
        for segment in segments
    ]
    return Table(["segment", *(column.label for column in COLUMNS)], rows)


def positions(session: Session, segments: Sequence[Segment]) -> Table:
    curves = {name_of(s): curve for s in segments if (curve := figures_of(session, s).per_position)}
    width = max(map(len, curves.values()), default=0)
    return Table(
        ["segment", *map(str, range(1, width + 1))],
        [[name, *map(percent, c), *[""] * (width - len(c))] for name, c in curves.items()],
    )


def speedups(session: Session) -> Table:
    rows = [
        (
            session.segments[found.measured.segments[0]].label,
            number(found.setting.load.concurrency),
            f"{found.speedup:.2f}×",
            span(found.interval),
            found.verdict.replace("_", " "),
        )
        for found in comparisons(session)
    ]
    rows += [
        (
            f"{found.label}, against plain steps between its rounds",
            UNKNOWN,
            f"{found.value:.2f}×",
            span(found.interval),
            found.verdict.replace("_", " "),
        )
        for found in between_rounds(session)
    ]
    return Table(("setting", "concurrency", "speed-up", "95% interval", "verdict"), rows)


def latencies(session: Session) -> Table:
    rows = []
    for measured in measurements(session):
        if latency := measured.latency:
            cells = [
                " · ".join(
                    duration(one.percentile(percent)) + "*" * one.too_few_for(percent)
                    for percent in PERCENTILES
                )
                for one in latency.distributions.values()
            ]
            name = session.segments[measured.segments[0]].label
            concurrency = number(measured.setting.load.concurrency)
            rows.append((name, concurrency, speed(latency.throughput), *cells))
    return Table(("setting", "concurrency", "tokens/s", *TITLES.values()), rows)


def configuration(session: Session, segments: Sequence[Segment]) -> tuple[Settings, Table]:
    """What all the segments share, and a row for each with what sets it apart."""
    if not segments and (launch := session.launch):  # it failed, and someone is reporting that
        segments = [Segment(SegmentStarted(0, 0, launch.started.launch, launch.started.drafting))]
    shared, differing = split_settings([settings_of(session, segment) for segment in segments])
    rows = [
        [str(segment.id), *(values[at] or UNKNOWN for values in differing.values())]
        for at, segment in enumerate(segments)
    ]
    return shared, Table(["segment", *differing], rows if differing else [])


def footnotes(session: Session, segments: Sequence[Segment]) -> str:
    shown = [figures_of(session, segment) for segment in segments]
    kinds = dict.fromkeys(SPEED_KINDS[one.speed_kind] for one in shown if one.speed_kind)
    doubts = [one.caveat for one in shown if one.caveat]
    return " ".join([HOW_TO_READ, *kinds, *doubts[:1]])


def last_error(session: Session) -> str:
    """The end of the engine's own words about its last failure."""
    details = [n.detail for n in session.notices if n.level == "error" and n.detail.strip()]
    return printable(hide_secrets(details[-1])[-_ERROR_CHARACTERS:].strip()) if details else ""


def notices(source: ExportSource) -> list[tuple[str, str]]:
    """Level and words of what a reader should know about the run and its file."""
    session = source.session
    found = [("warning", w.replace(str(source.path), "The file")) for w in source.warnings]
    if source.privacy_note:
        found.insert(0, ("info", source.privacy_note))
    if session.dropped:
        found.append(("warning", f"{plural(session.dropped, 'record')} lost while recording."))
    if any(round_.estimated for _, rounds in source.excerpts for round_ in rounds):
        found.append(("warning", ESTIMATED))
    said = dict.fromkeys((n.level, f"{n.message} {n.next_step}".strip()) for n in session.notices)
    found += sorted(said, key=lambda notice: ("error", "warning", "info").index(notice[0]))
    if (more := len(found) - _NOTICES_SHOWN) > 0:
        found[_NOTICES_SHOWN:] = [("info", f"And {plural(more, 'more notice')}.")]
    return found


def heading(source: ExportSource, width: int) -> list[Text]:
    palette = source.palette
    title = Text.assemble(
        ("specview  ", f"bold {palette.accent}"), (one_line(source.title, 200), "bold")
    )
    under = Text.assemble((one_line(subtitle(source), 200), palette.muted))
    return [*wrapped(title, width), *wrapped(under, width)]


def prompt(source: ExportSource, request: Request, width: int) -> list[Text]:
    asked = one_line(request.prompt.text, (width - 8) * _PROMPT_ROWS) or f"request {request.id}"
    return wrapped(Text.assemble((f"❯ {asked}", source.palette.accent)), width)


def closing(source: ExportSource, width: int) -> list[Text]:
    """The figures, the findings, and what was left out."""
    session, palette = source.session, source.palette
    segments = source.segments[:_SEGMENTS_SHOWN]
    lines = _columns(figures(session, segments), width, palette.muted) if segments else []
    notes = footnotes(session, segments)
    if len(session.segments) > len(segments):
        notes = f"The first {len(segments)} of {len(session.segments):,} segments. {notes}"
    lines += wrapped(Text.assemble((notes.replace("`", ""), palette.muted)), width)
    troubles = [words for level, words in notices(source) if level != "info"]
    findings = [f"{finding.message} {finding.next_step}" for finding in source.findings]
    said = dict.fromkeys(filter(None, [source.privacy_note, source.omission, *findings, *troubles]))
    for words in list(said)[:_WARNINGS_SHOWN]:
        lines += wrapped(Text.assemble(("! ", palette.yellow), one_line(words, 400)), width)
    return lines


def _columns(table: Table, width: int, muted: str) -> list[Text]:
    rows = [[one_line(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*rows, strict=True)]
    first = max(min(widths[0], width - sum(widths[1:])), 12)
    lines = [
        set_cell_size(row[0], first) + "".join(map(str.rjust, row[1:], widths[1:])) for row in rows
    ]
    return [Text.assemble((lines[0], muted)), *map(Text, lines[1:])]
