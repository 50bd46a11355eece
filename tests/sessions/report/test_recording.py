import html
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from specview.inspector.cli.main import main
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.report import breakdown
from specview.sessions.report.document import BarChart, Heading, PositionChart, Table, phrases_of
from specview.sessions.report.recording import report_document
from tests.engine.sweep.scripted import Script
from tests.sessions.export.support import recorded_sweep
from tests.support.made_up import made_up_run, record


@pytest.fixture
def run(capsys):
    def run(*words):
        assert main([str(word) for word in words]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "sweep.jsonl"
    script = Script(faults={2: "differs"}, margin=3.0)
    return recorded_sweep(path, script, ks=(1, 2), concurrencies=(1, 2), check_output=True)


def tables_of(document):
    sections = (part.blocks for part in document.sections())
    return {first.title: rest[0] for first, *rest in sections if isinstance(rest[0], Table)}


def two_temperatures():
    """One setting under two temperatures, then another k: three segments."""
    yield ev.LaunchStarted(0, 1, "vllm", "m")
    for number, (k, temperature, accepted) in enumerate([(2, 0, 2), (2, 0.7, 0), (3, 0, 1)], 1):
        yield ev.SegmentStarted(0, number, 1, Drafting("mtp", None, k), Sampling(temperature), 1)
        yield ev.RequestStarted(0, number)
        yield from [ev.Round(1, number, number, k, accepted)] * 50
        yield ev.RequestEnded(1, number)


def test_a_sweeps_report_has_its_latencies_and_names_each_load(sweep):
    tables = tables_of(report_document(load_file(sweep).session))
    for title in ("Speed", "Latency", "Acceptance"):
        subtitles = [row.note for row in tables[title].rows if not row.cells]
        assert subtitles == ["concurrency 1", "concurrency 2"]


def test_the_terminal_markdown_and_the_page_give_the_same_figures_in_order(run, sweep):
    speeds = tables_of(report_document(load_file(sweep).session))["Speed"]
    cells = [cell for row in speeds.rows for cell in row.cells]
    words = [phrase.text.strip() for cell in cells for phrase in phrases_of(cell)]
    in_order = re.compile(r"[\s|*]*".join(map(re.escape, words[:12])))
    page = html.unescape(re.sub("<[^>]+>", " ", run("export", sweep, "--format", "html")))
    for text in (run("report", sweep), run("export", sweep, "--format", "md"), page):
        assert in_order.search(text)
        assert "Winner at concurrency 1 and 2: ngram k=" in text


@pytest.mark.parametrize("name", ["html", "md", "svg", "cast"])
def test_an_output_check_quotes_a_clients_answer_only_with_the_option(run, sweep, tmp_path, name):
    (path := tmp_path / "of-a-capture.jsonl").write_text(
        sweep.read_text().replace('"event":"request",', '"event":"request","author":"client",')
    )
    assert "w999" in run("export", path, "--format", name, "--with-text", "--limit", 1)
    page = run("export", path, "--format", name)
    assert "w999" not in page and "margin 3.000" in page


def test_a_run_has_one_chart_and_a_section_for_each_setting():
    blocks = report_document(Session(two_temperatures())).blocks
    [chart] = [block for block in blocks if isinstance(block, PositionChart)]
    titles = [block.title for block in blocks if isinstance(block, Heading)]
    assert [title for title in titles if "mtp" in title] == ["mtp k=2", "mtp k=3"]
    assert [rate.value for rate in chart.curves["mtp k=2"]] == [0.5, 0.5]


def test_a_setting_is_split_by_sampling_on_request(run, tmp_path):
    path = record(tmp_path / "run.jsonl", two_temperatures())
    pooled, split = run("report", path), run("report", path, "--by-sampling")
    assert "100 of 200 drafted" in pooled and "--by-sampling" in pooled
    assert "mtp k=2, T=0.7" in split and ": 0 of 100 drafted" in split


def test_a_speed_that_cannot_be_believed_is_named_and_never_drawn_as_a_gain():
    session = load_file(Path(__file__).with_name("refuses.jsonl.gz")).session
    document = report_document(session)
    [chart] = [block for block in document.blocks if isinstance(block, BarChart)]
    refusing = next(row for row in tables_of(document)["Speed"].rows if "k=3" in row.cells[0])
    assert [bar.label for bar in chart.bars] == ["★ ngram k=1", "baseline"]
    assert len(refusing.cells) == 1 and "refused" in refusing.note.text


def test_a_long_runs_rejections_are_a_sample_of_all_of_it(monkeypatch):
    monkeypatch.setattr(breakdown, "_ROUNDS_READ", 400)
    events = []
    for event in made_up_run(answers=100, tokens=40):
        if isinstance(event, ev.RequestStarted) and event.request > 50:
            event = replace(event, prompt=Prompt.of("A later question", "late"))
        events.append(event)
    heading, extremes, *_ = breakdown.breakdown_blocks(Session(events))
    assert "a sample of 400 rounds" in heading.aside
    assert {"prose", "late"} <= {row.cells[1] for row in extremes.rows}
