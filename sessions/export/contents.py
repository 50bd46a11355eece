"""What the page, the summary, the picture and the cast show: the report, and what it omits."""

from collections.abc import Sequence

from rich.text import Text

from specview.sessions.acceptance.configuration import settings_of, split_settings
from specview.sessions.acceptance.figures import setting_figures
from specview.sessions.export.source import ExportSource
from specview.sessions.model.events import SegmentStarted
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.report.acceptance import figures_table
from specview.sessions.report.document import (
    Block,
    Document,
    FactList,
    Heading,
    Sentence,
    Table,
    section,
)
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.origin import source_name
from specview.sessions.report.recording import is_sweep, report_document
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import UNKNOWN, plural

ESTIMATED = "Token colours are estimated from the stream's chunks, and count in no figure."
_PROMPT_ROWS = 3
_SETTINGS_PICTURED = 12
_SECTIONS_PICTURED = ("Speed", "Details", "Findings", "Problems met")


def report_of(source: ExportSource) -> Document:
    """The same as `specview report` prints, from a session without the text that is withheld."""
    has_prompts = source.session.requests and not source.redacted
    return report_document(
        source.session,
        findings=source.findings,
        prompts_file=source.path.name if has_prompts else "",
        with_breakdown=not source.only,  # it quotes requests that were not chosen
    )


def subtitle(source: ExportSource) -> str:
    session, header = source.session, source.header
    parts = []
    if launch := session.launch:
        parts += [
            source_name(launch),
            *dict.fromkeys(launch.ready.devices if launch.ready else ()),
        ]
    if session.requests:
        parts += [plural(len(session.requests), "answer"), plural(session.tokens, "token")]
    if header:
        parts.append(header.created[:10])
    if source.redacted:
        parts.append("text redacted")
    return " · ".join(filter(None, parts))


def export_notes(source: ExportSource) -> list[Block]:
    """What this export leaves out, and what was wrong with its file."""
    notes = [source.sample_note, source.privacy_note, source.omission]
    notes += [warning.replace(str(source.path), "The file") for warning in source.warnings]
    if any(round_.estimated for _, rounds in source.excerpts for round_ in rounds):
        notes.append(ESTIMATED)
    return section("About this export", [Sentence(note, bullet=True) for note in notes if note])


def configuration_blocks(session: Session) -> list[Block]:
    """What all the settings share, and a row for each with what sets it apart."""
    named = [(traffic.label, traffic.whole) for traffic in session.traffic]
    if not named and (launch := session.launch):  # it failed, and someone is reporting that
        started = SegmentStarted(0, 0, launch.started.launch, launch.started.drafting)
        named = [("", Segment(started))]
    if not named:
        return []
    shared, differing = split_settings([settings_of(session, segment) for _, segment in named])
    blocks: list[Block] = [Heading("Configuration", folded=True)]
    if differing:
        rows = [
            [name, *(values[at] or UNKNOWN for values in differing.values())]
            for at, (name, _) in enumerate(named)
        ]
        blocks.append(Table.of(["setting", *differing], rows, "<" * (1 + len(differing))))
    return [*blocks, FactList(list(shared.items()))]


def answer_and_warnings(source: ExportSource) -> Document:
    """For a picture or a cast: the report's opening, its main figures and its warnings."""
    session = source.session
    opening, *sections = report_of(source).sections()
    blocks = list(opening.blocks[1:])
    if session.traffic and not is_sweep(session):
        shown = [
            setting_figures(session, traffic) for traffic in session.traffic[:_SETTINGS_PICTURED]
        ]
        aside = f"the first {len(shown)}" if len(shown) < len(session.traffic) else ""
        blocks += section("Settings", [figures_table(shown)], aside)
    for part in sections:
        heading = part.blocks[0]
        if isinstance(heading, Heading) and heading.title in _SECTIONS_PICTURED:
            blocks += part.blocks
    return Document([*blocks, *export_notes(source)])


def heading_lines(source: ExportSource, width: int) -> Sequence[Text]:
    palette = source.palette
    title = Text.assemble(
        ("specview  ", f"bold {palette.accent}"), (one_line(source.title, 200), "bold")
    )
    under = Text.assemble((one_line(subtitle(source), 200), palette.muted))
    return [*wrapped(title, width), *wrapped(under, width)]


def prompt_lines(source: ExportSource, request: Request, width: int) -> list[Text]:
    asked = one_line(request.prompt.text, (width - 8) * _PROMPT_ROWS) or f"request {request.id}"
    return wrapped(Text.assemble((f"❯ {asked}", source.palette.accent)), width)
