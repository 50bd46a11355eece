import io
import json
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.console import Console

from specview.inspector.cli.main import main
from specview.inspector.terminal.streams import print_document
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt
from specview.sessions.report.recording import report_document
from specview.sessions.store.redact import without_text
from tests.support import vllm_files as made
from tests.support.cli import specview
from tests.support.made_up import made_up_run, record

CASES = Path(__file__).parents[1] / "sessions" / "inputs" / "cases"
SEGMENT_KEYS = {"method", "drafter", "k", "rounds", "drafted", "accepted", "mean_accepted_length"}
SEGMENT_KEYS |= {"acceptance_rate", "per_position", "conditional", "tokens_per_second"}


@pytest.fixture
def run(capsys):
    def run(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


def printed(events, **options):
    console = Console(file=io.StringIO(), width=80)
    print_document(report_document(Session(events), **options), console)
    text = console.file.getvalue()
    lines = [line for line in text.splitlines() if not line.startswith("  specview sweep ")]
    assert max(map(cell_len, lines)) <= 80
    return " ".join(text.split())


def test_json_has_the_promised_keys_and_the_kept_output(run, tmp_path):
    events = list(made_up_run(ks=(2, 4)))
    status, out, err = run("report", record(tmp_path / "run", events), "--json")
    report, first = json.loads(out), Session(events).requests[1]
    assert (status, err, report["launches"]) == (0, "", 1)
    assert [segment["k"] for segment in report["segments"]] == [2, 4]
    assert all(set(segment) >= SEGMENT_KEYS for segment in report["segments"])
    request = report["requests"][0]
    assert (request["prompt"], request["text"]) == ("Question 1", first.text)
    assert request["token_ids"] == first.token_ids
    assert {"code", "message", "next_step"} <= set(report["findings"][0])


def test_what_was_redacted_is_null(run, tmp_path):
    path = record(tmp_path / "run", map(without_text, made_up_run()))
    request = json.loads(run("report", path, "--json")[1])["requests"][0]
    assert [request[key] for key in ("prompt", "text", "token_ids")] == [None] * 3


def test_a_cut_and_damaged_recording_warns_and_succeeds(run, tmp_path):
    path = record(tmp_path / "run", made_up_run())
    lines = path.read_bytes().split(b"\n")
    lines[9] = b"garbage"
    path.write_bytes(b"\n".join(lines)[:-200])
    status, out, err = run("report", path)
    assert status == 0 and "Accepted length" in out
    assert "line 10" in err and "cut short" in err


@pytest.mark.parametrize("size", [1, 12, 110, 330])
def test_a_recording_cut_before_its_first_round_still_opens(run, tmp_path, size):
    path = record(tmp_path / "run", made_up_run())
    path.write_bytes(path.read_bytes()[:size])
    status, out, err = run("report", path)
    assert (status, "cut short" in err, "No round" in out) == (0, True, True)


def test_a_missing_or_foreign_file_fails_with_a_next_step(run, tmp_path):
    (tmp_path / "photo").write_bytes(bytes(range(256)) * 99)
    for name in ("absent", "photo", "."):
        status, out, err = run("report", tmp_path / name)
        assert (status, out, len(err.splitlines())) == (1, "", 2)


def test_a_log_can_be_piped_in():
    done = specview("report", "-", input=(CASES / "dead.log").read_text(), stdin=None)
    assert done.returncode == 0 and "dead_drafter" in done.stdout


def test_a_metrics_page_is_reported(run, tmp_path):
    counters = {"drafts": 1000, "draft_tokens": 2000, "accepted_tokens": 30}
    lines = [f"vllm:spec_decode_num_{name}_total {count}\n" for name, count in counters.items()]
    (tmp_path / "page").write_text("".join(lines))
    report = json.loads(run("report", tmp_path / "page", "--json")[1])
    assert (report["launches"], report["findings"][0]["code"]) == (None, "dead_drafter")


def test_the_text_has_figures_problems_and_where_it_fails():
    trouble = [ev.Dropped(9, 3), ev.Notice(9, "error", "vLLM died.", "Lower k.", "out of memory")]
    text = printed([*made_up_run(answers=6, tokens=200, ks=(15,)), *trouble])
    for part in ("inspect", "conditional", "95%", "over all", "indicative", "Where it fails"):
        assert part in text
    for part in (
        "3 records dropped",
        "vLLM died. (error) Next Lower k.",
        "out of memory",
        "k_too_high",
    ):
        assert part in text


def test_many_segments_get_a_row_each_unless_all_are_asked_for():
    events = list(made_up_run(answers=1, tokens=9, ks=range(1, 11)))
    assert "conditional" not in printed(events) and "eagle3 k=10" in printed(events)
    assert printed(events, everything=True).count("conditional") == 10


def test_strings_from_the_file_stay_text():
    hostile = "[red]\x1b]0;x\x07\x1b[2J" + "长" * 90
    events = [
        ev.LaunchStarted(0, 1, hostile, hostile),
        ev.SegmentStarted(0, 1, 1, Drafting(hostile, hostile, 1), replica=hostile),
        ev.Notice(0, "error", hostile, hostile, hostile),
    ]
    for request in (1, 2):
        events.append(ev.RequestStarted(0, request, Prompt.of(f"{hostile}{request}", hostile)))
        events += [ev.Round(0, request, 1, 1, draft_text=(hostile,), token_text=hostile)] * 60
    text = printed(events)
    assert "\x1b" not in text and "\x07" not in text and "[red]" in text


def test_bench_results_print_their_speedup_and_break_even(run, tmp_path):
    (tmp_path / "all").write_text(made.bench_result(1000) + made.bench_result(710, [0.87], 30_000))
    out = run("report", tmp_path / "all")[1]
    assert "0.71×" in out and "2.63" in out and "slower_than_baseline" in out


def test_advise_prints_the_pick_and_warns_of_a_run_that_does_not_compare(run, tmp_path):
    results = {
        "plain": made.bench_result(1000),
        "one": made.bench_result(1400, made.falling(0.7, 1)),
        "nine": made.bench_result(1300, made.falling(0.7, 9)),
        "stray": made.bench_result(9000, made.falling(0.7, 5), max_concurrency=256),
    }
    for name, text in results.items():
        (tmp_path / name).write_text(text)
    paths = [tmp_path / name for name in results]
    status, out, err = run("advise", *paths)
    assert status == 0 and "Best k: 1, at 1.40× no drafter (measured)." in out
    assert "★ k=1" in out and "Measure k=3 next: its 1.65× is a prediction." in out
    assert "concurrency (256 against 16)" in err
    assert json.loads(run("advise", *paths, "--json")[1])["best_k"] == 3
