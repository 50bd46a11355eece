import csv
import io
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from specview.sessions.export.formats import FORMATS
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.report.summary import summary
from specview.sessions.store.examples import example
from specview.sessions.text.escapes import strip_colours
from tests.sessions.export.support import HOSTILE, REPORTS, exported, run_saying
from tests.support.made_up import made_up_run, record

TOUR = example("tour")
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
DRAWN = [name for name, format_ in FORMATS.items() if format_.limit]


@pytest.fixture
def hostile(tmp_path):
    return record(tmp_path / "hostile.jsonl", run_saying(HOSTILE))


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def played(cast):
    return "".join(json.loads(line)[2] for line in cast.splitlines()[1:])


def test_json_has_the_reports_keys_and_rounds_that_rebuild_the_answer():
    data, report = json.loads(exported(TOUR, "json")), summary(load_file(TOUR).session)
    assert {key: data[key] for key in report} == json.loads(json.dumps(report))
    ids = [[*r["draft_ids"][: r["accepted"]], r["token_id"]][: r["kept"]] for r in data["rounds"]]
    assert [one for some in ids for one in some] == data["requests"][0]["token_ids"]


def test_csv_rows_add_up_to_the_segments():
    rows, session = rows_of(exported(TOUR, "csv")), load_file(TOUR).session
    assert len(rows) == session.rounds
    for segment in session.segments.values():
        ours = [row for row in rows if row["segment"] == str(segment.id)]
        assert sum(int(row["accepted"]) for row in ours) == segment.tally.accepted
        assert {row["k"] for row in ours} == {str(segment.drafting.k)}


def test_a_source_with_only_counts_exports_in_every_format(tmp_path):
    counts = [ev.Counts(t, 1, 100, 200, 90, (60, 30)) for t in (10, 20)]
    path = record(tmp_path / "a", [ev.SegmentStarted(0, 1, 1, Drafting("mtp", None, 2)), *counts])
    assert [row["accepted_at"] for row in rows_of(exported(path, "csv"))] == ["60 30"] * 2
    assert "not available from this source" in exported(path, "html")
    assert all("1.90" in exported(path, name) for name in DRAWN)


def test_estimated_rounds_export_no_acceptance(tmp_path):
    path = record(tmp_path / "a", [ev.Round(0, 1, 1, 2, 2, estimated=True)])
    (round_,) = json.loads(exported(path, "json"))["rounds"]
    assert (round_["accepted"], round_["kept"]) == (None, 3)
    assert all("colours are estimated" in exported(path, name) for name in DRAWN)


@pytest.mark.parametrize("name", ["html", "md"])
def test_a_failed_launch_shows_its_flags_and_the_engines_own_error(tmp_path, name):
    launch = ev.LaunchStarted(0, 1, "vllm", "m", command=("vllm", "serve", "m", "-tp", "8"))
    path = record(tmp_path / "a", [launch, ev.Notice(1, "error", "It died.", "", "out of memory")])
    assert all(words in exported(path, name) for words in ("-tp 8", "It died.", "out of memory"))


@pytest.mark.parametrize("name", REPORTS)
def test_a_recording_with_no_events_exports(tmp_path, name):
    assert exported(record(tmp_path / "a", []), name).strip()


def test_the_copy_folds_to_the_same_figures(tmp_path):
    (copy := tmp_path / "copy.jsonl").write_text(exported(TOUR, "jsonl"))
    assert summary(load_file(copy).session) == summary(load_file(TOUR).session)


@pytest.mark.parametrize("name", DRAWN)
def test_a_long_recording_is_cut_at_the_limit_and_says_so(tmp_path, name):
    path = record(tmp_path / "a", made_up_run(answers=8, tokens=100))
    short, whole = exported(path, name, limit=50), exported(path, name, limit=10_000)
    assert "are drawn" in short and "are drawn" not in whole
    assert "Question 8" in whole and "Question 8" not in short
    only = exported(path, name, only=("8",))
    assert "Question 8" in only and "Question 1" not in only


def test_the_cast_keeps_the_recorded_pace(tmp_path):
    path = record(tmp_path / "a", made_up_run(answers=1))
    times = [json.loads(line)[0] for line in exported(path, "cast").splitlines()[1:]]
    request = load_file(path).session.requests[1]
    of_rounds = times[3 : 3 + len(request.rounds)]
    assert of_rounds[-1] - of_rounds[0] == pytest.approx(request.speed.seconds)


def test_asciinema_plays_the_cast(tmp_path):
    if not shutil.which("asciinema"):
        pytest.skip("asciinema is not installed")
    (path := tmp_path / "tour.cast").write_text(cast := exported(TOUR, "cast"))
    in_a_terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    done = subprocess.run(
        [*in_a_terminal, "env", f"HOME={tmp_path}", "asciinema", "play", "-s", "500", path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )
    assert played(cast).replace("\r", "") in done.stdout.decode().replace("\r", "")


def test_no_csv_cell_is_a_formula_whichever_separator_is_assumed(hostile):
    text = exported(hostile, "csv")
    assert "'=1+1" in {row["token_text"] for row in rows_of(text)}
    for separator in ",;":
        for row in csv.reader(io.StringIO(text), delimiter=separator):
            assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in row)


def test_json_keeps_hostile_text_exactly(hostile):
    rounds = json.loads(exported(hostile, "json"))["rounds"]
    assert tuple(round_["token_text"] for round_ in rounds) == HOSTILE


def test_markdown_renders_hostile_text_as_text(hostile):
    page = MarkdownIt("commonmark").enable("table").render(exported(hostile, "md"))
    tags = {"h3", "h4", "p", "ul", "li", "strong", "code", "pre", "details", "summary"}
    assert set(re.findall(r"<(\w+)", page)) <= tags | {"table", "thead", "tbody", "tr", "th", "td"}
    assert "&lt;/script&gt;" in page
    assert "@someone" not in re.sub("<pre>.*?</pre>", "", page, flags=re.S)


def assert_harmless(path):
    for name in REPORTS:
        assert not CONTROLS.search(exported(path, name)), name
    codes = re.sub(r"\x1b\[[\d;]*m|\r\n", "", played(exported(path, "cast")))
    assert not CONTROLS.search(codes)
    tags = {node.tag.partition("}")[2] for node in ElementTree.XML(exported(path, "svg")).iter()}
    assert tags <= {"svg", "title", "g", "rect", "line", "text", "path"}
    page = exported(path, "html")
    assert page.count("<script") == 1 and "<img" not in page


def test_no_format_lets_an_escape_code_or_a_tag_through(hostile):
    assert_harmless(hostile)
    assert "␛[2J" in strip_colours(played(exported(hostile, "cast")))


@settings(max_examples=15)
@given(st.lists(st.text(max_size=12), min_size=1, max_size=4))
def test_any_text_exports_harmlessly(tmp_path_factory, texts):
    assert_harmless(record(tmp_path_factory.mktemp("any") / "a", run_saying(texts, "".join(texts))))


def test_a_picture_draws_each_position_to_its_value_with_its_interval_as_a_whisker(tmp_path):
    path = record(tmp_path / "a", made_up_run(answers=6))
    (segment,) = load_file(path).session.segments.values()
    groups = ElementTree.XML(exported(path, "svg")).findall(".//{*}g/{*}title/..")[:4]
    heights = [float(group.find("{*}rect").get("height")) for group in groups]
    scale = heights[0] / segment.tally.per_position[0]
    assert [height / scale for height in heights] == pytest.approx(
        segment.tally.per_position, abs=0.002
    )
    for group in groups:
        low, high = map(
            float, re.match(r"M\S+ (.+?)V(.+?)M", group.find(".//{*}path").get("d")).groups()
        )
        assert high < float(group.find("{*}rect").get("y")) < low
