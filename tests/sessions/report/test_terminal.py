import pytest

from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.report import document as blocks
from specview.sessions.report.document import Document, Table, TableColumn, TableRow
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.report.terminal import document_lines

HOSTILE = "\x1b]0;x\x07[bold]<script>|\n"


def every_block(text):
    rates = [Estimate(0.8, 0.7, 0.9), None, Estimate(0.3, 0.2, 0.4)]
    cells = [text, blocks.ShareBar(0.5), blocks.ShareShade(0.4), blocks.Phrase(text, "good")]
    table = Table(
        [
            TableColumn(text, "<"),
            TableColumn("", "<"),
            TableColumn("1", group=text),
            TableColumn(""),
        ],
        [TableRow(note=text), TableRow(cells, strong=True), TableRow([text], note=text)],
        key=[text],
    )
    bars = [blocks.ChartBar(text), blocks.ChartBar(text, 2.0, (1.5, 2.5), text, "good")]
    return Document(
        [
            blocks.Heading(text, text),
            blocks.Headline(text, text, "good"),
            blocks.ShellCommand(text),
            blocks.Sentence([text, blocks.Phrase(text, "quiet")], bullet=True),
            blocks.FactList([(text, text)]),
            blocks.Callout(text, "bad", text, [(text, text)], text),
            table,
            blocks.PositionChart({text: rates}),
            blocks.PositionChart({text: rates, "other": rates}),
            blocks.BarChart(bars, 1.0, text),
            blocks.LineChart(
                {text: [[(1, 1), (2, 3)]]}, [(1, text), (2, "2")], str, rule=(text, 1)
            ),
        ]
    )


def drawn(*content, width=80):
    return [line.plain for line in document_lines(Document(content), width, DARK)]


def test_text_in_any_block_stays_text():
    lines = drawn(*every_block(HOSTILE).blocks)
    assert all(line.isprintable() for line in lines)
    assert sum("[bold]<script>" in line for line in lines) > 12


@pytest.mark.parametrize("width", [40, 60, 80])
def test_a_wide_table_goes_on_in_parts_and_keeps_every_figure(width):
    columns = [TableColumn("setting", "<")]
    columns += [TableColumn(f"p{p}", group=f"metric {m}") for m in range(5) for p in (50, 90, 99)]
    figures = [str(1000 + at) for at in range(15)]
    lines = drawn(Table(columns, [TableRow(["ngram k=3", *figures])]), width=width)
    rows = [line.split()[2:] for line in lines if "ngram k=3" in line]
    assert max(map(len, lines)) <= width
    assert len(rows) > 1 and [cell for row in rows for cell in row] == figures
    assert all(len(row) % 3 == 0 for row in rows)


def test_optional_columns_give_way_only_on_a_narrow_page():
    columns = [TableColumn("name", "<"), TableColumn("kept"), TableColumn("x" * 40, optional=True)]
    table = Table(columns, [TableRow(["a", "1", "2"])])
    assert drawn(table, width=80)[1].split() == ["a", "1", "2"]
    assert [line.split() for line in drawn(table, width=40)] == [["name", "kept"], ["a", "1"]]


def test_long_words_wrap_and_a_command_does_not():
    words = " ".join(["word"] * 30)
    lines = drawn(Table.of(["name", "n"], [[words, "7"]], "<>"), width=40)
    assert max(map(len, lines)) <= 40 and "".join(lines).count("word") == 30
    assert drawn(blocks.ShellCommand(words), width=40) == [f"  {words}"]
