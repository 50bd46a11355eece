"""A Markdown summary, short enough to paste in an issue."""

from collections.abc import Iterator

from specview.sessions.export import contents, markdown
from specview.sessions.export.source import ExportSource
from specview.sessions.report.document import Document
from specview.sessions.report.drawing.stream import pieces_by_round, plain, plain_legend
from specview.sessions.text.escapes import one_line

SUMMARY = "a summary to paste in an issue"
LIMIT = 300


def write(source: ExportSource) -> Iterator[str]:
    _, *report = contents.report_of(source).blocks  # the title takes the place of its heading
    blocks = [
        *report,
        *contents.export_notes(source),
        *contents.configuration_blocks(source.session),
    ]
    parts = [
        f"### specview: {markdown.escaped(source.title)}",
        markdown.escaped(contents.subtitle(source)),
        *markdown.paragraphs(Document(blocks)),
        *_tokens(source),
    ]
    return (f"{part}\n\n" for part in parts)


def _tokens(source: ExportSource) -> list[str]:
    if source.redacted or not source.excerpts:
        return []
    answers = [plain_legend()]
    for request, rounds in source.excerpts:
        answer = "".join(map(plain, pieces_by_round(source.session, rounds)))
        answers.append(f"> {one_line(request.prompt.text, 400)}\n{answer}")
    return markdown.folded("Tokens", [markdown.fenced("\n\n".join(answers))])
