"""Logs as people paste and export them, and those of llama.cpp and SGLang."""

import json
import re
import textwrap
from pathlib import Path

import pytest

from specview.sessions.inputs import load_file
from specview.sessions.inputs.log import lines
from specview.sessions.report.summary import summary
from tests.support import vllm_files as made
from tests.support.vllm_files import logged

GOOD, DEAD = (1000, [0.8, 0.6, 0.4]), (1000, [0.01, 0, 0])
WINDOW = made.metrics_message(*GOOD)
START = logged(made.start_message(3))
RECOVERY = [START, *made.windows_log([DEAD] * 4 + [GOOD] * 4).splitlines(keepends=True)]


@pytest.fixture
def report(tmp_path):
    def of(*parts):
        (tmp_path / "log").write_text("".join(parts))
        loaded = load_file(tmp_path / "log")
        return summary(loaded.session) | {"warnings": loaded.warnings}

    return of


def figures(report, *keys):
    return [tuple(segment[key] for key in keys) for segment in report["segments"]]


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def of_pid(pid, line, name="APIServer"):
    return line.replace("APIServer pid=7", f"{name} pid={pid}")


def busy(*throughputs):
    return [
        logged(made.throughput_message(one)) + logged(WINDOW) * bool(one) for one in throughputs
    ]


@pytest.mark.parametrize("width", [40, 61, 80, 97, 120, 200])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda line, width: [line[at : at + width] for at in range(0, len(line), width)],
        lambda line, width: [line[at : at + width].rstrip() for at in range(0, len(line), width)],
        lambda line, width: textwrap.wrap(line, width, subsequent_indent="  "),
    ],
    ids=["terminal", "trimmed", "editor"],
)
def test_wrapped_lines_read_as_whole_ones(report, wrap, width):
    whole = "".join([START, *busy(50, 100.5, 50)])
    pieces = [piece for line in whole.splitlines() for piece in wrap(line, width)]
    assert report("\n".join(pieces)) == report(whole)


@pytest.mark.parametrize(
    "export",
    [
        lambda log: "".join(log[::-1]),
        lambda log: json.dumps(
            [{"textPayload": line.rstrip(), "labels": {"a": "b"}} for line in log]
        ),
        lambda log: json.dumps([{"textPayload": line.rstrip()} for line in log[::-1]], indent=2),
        lambda log: json.dumps({"events": [{"message": line} for line in log]}, separators=",:"),
        lambda log: json.dumps(
            {"result": [{"values": [["17", line.rstrip()] for line in log[::-1]]}]}
        ),
        lambda log: json.dumps([line.rstrip() for line in log]),
        lambda log: json.dumps({"output": "".join(log)}),
        lambda log: "time,message\n" + "".join(f'1,"{line.rstrip()}"\n' for line in log[::-1]),
        lambda log: " ".join("".join(log).split()),
        lambda log: "My log:\n\n```text\n" + "".join(f"> {line}" for line in log) + "```\nThanks!",
    ],
)
def test_an_export_in_either_order_reads_as_the_log_did(report, export):
    assert report(export(RECOVERY)) == report(*RECOVERY)


def test_a_long_export_on_one_line_and_newest_first_is_read_whole(report):
    log = made.windows_log([GOOD] * 9000 + [DEAD] * 3).splitlines()
    found = report(json.dumps([{"message": line} for line in log[::-1]]))
    assert (figures(found, "rounds"), codes(found)) == ([(9_003_000,)], ["collapse"])


def test_a_line_past_the_limit_is_named(report):
    found = report("x" * (3 * lines.MAX_LINE_BYTES), "\n", logged(WINDOW))
    assert "longer than 1 MB" in found["warnings"][0]


@pytest.mark.parametrize(
    ("throughputs", "speed"),
    [
        ((300, 1000, 1200, 400), 1100),
        ((900, 1000, 500, 3, 2, 3, 600, 1200, 900), 1100),
        ((0, 40, 100, 60, 0, 0, 30, 100, 100, 70, 0), 100),
        ((80, 0, 120), 100),  # no window is known to be full
    ],
)
def test_part_idle_windows_are_left_out_of_the_speed(report, throughputs, speed):
    assert figures(report(*busy(*throughputs)), "tokens_per_second") == [(speed,)]


def test_a_window_that_ends_with_nothing_running_was_part_idle_and_so_was_the_next(report):
    log = busy(90, 100, 60, 70, 100, 90)
    log[2] = log[2].replace("Running: 4", "Running: 0")
    assert figures(report(*log), "tokens_per_second") == [(100,)]


def test_the_api_processes_of_one_server_add_up(report):
    starts = [of_pid(pid, START, f"ApiServer_{pid}") for pid in (300, 900)]
    log = [of_pid(pid, one, f"ApiServer_{pid}") for one in busy(50, 50, 50) for pid in (300, 900)]
    for found in (report(*starts, *log), report(START, *log), report(*log)):
        assert (figures(found, "rounds", "tokens_per_second"), found["launches"]) == (
            [(6000, 100)],
            1,
        )


def in_journal(pid, line):
    return line.replace("(APIServer pid=7)", f"Aug 20 10:00:00 gpu3 vllm[{pid}]:")


@pytest.mark.parametrize("of", [of_pid, in_journal])
@pytest.mark.parametrize("ports", [(), (8001, 8002), (8000, 8000)])
def test_two_servers_in_one_file_stay_apart(report, of, ports):
    starts = map(of, (300, 900), [logged(made.start_message(3, port=port)) for port in ports])
    dead = logged(made.metrics_message(*DEAD))
    found = report(*starts, (of(300, logged(WINDOW)) + of(900, dead)) * 20)
    assert sorted(figures(found, "accepted")) == [(200,), (36_000,)]
    assert (codes(found), found["launches"]) == (["dead_drafter"], 2)


@pytest.mark.parametrize("of", [of_pid, in_journal])
def test_servers_with_neighbouring_ids_and_no_start_lines_give_no_collapse(report, of):
    dead = logged(made.metrics_message(*DEAD))
    found = report((of(300, logged(WINDOW)) + of(301, dead)) * 10, of(301, dead) * 10)
    assert sorted(figures(found, "accepted")) == [(200,), (18_000,)]
    assert (codes(found), found["warnings"]) == (["dead_drafter"], [])


def test_a_server_without_a_start_line_does_not_join_one_that_has_yet_to_serve(report):
    found = report(START, of_pid(8, logged(WINDOW)) * 10, logged(made.metrics_message(*DEAD)) * 10)
    assert sorted(figures(found, "accepted", "method")) == [(100, "eagle3"), (18_000, None)]


def test_two_logs_of_one_process_id_one_after_the_other_are_called_ambiguous(report):
    (warning,) = report(made.windows_log([GOOD] * 10), made.windows_log([DEAD] * 10))["warnings"]
    assert "is ambiguous: its time runs backwards" in warning
    assert not report(made.windows_log([GOOD] * 10 + [DEAD] * 10))["warnings"]


def test_two_processes_that_each_sum_their_engines_are_called_ambiguous():
    (warning,) = load_file(Path(__file__).parent / "pasted/speed-aggregated-2.log").warnings
    assert "is ambiguous: processes 700 and 701 both log figures" in warning


def test_a_server_that_drafts_less_than_its_launched_k_has_a_segment_for_each_length(report):
    three = made.metrics_message(500, [0.8, 0.6, 0.4, 0, 0], drafted=1500)
    few = made.metrics_message(2, [0, 0, 0, 0, 0], drafted=6)
    five = made.metrics_message(100, [0.8, 0.6, 0.4, 0, 0])
    found = report(logged(made.start_message(5)), *map(logged, (three, few, five)))
    assert figures(found, "k", "rounds", "accepted") == [(3, 502, 900), (5, 100, 180)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "SpecDecoding metrics: Mean acceptance length: 2.40, ..., Per-position acceptance "
            "rate: 0.800, 0.600, Avg Draft acceptance rate: 70.0%",
            (2.4, 0.7, [0.8, 0.6]),
        ),
        ("Mean acceptance length: 2.40, Avg Draft acceptance rate: 70.0%", (2.4, 0.7, None)),
        ("SpecDecoding metrics: Mean acceptance length: 2.40", (2.4, None, None)),
        ("Mean acceptance length: 2.40", (2.4, None, None)),
        ("Per-position acceptance rate: 0.800, 0.600", (None, None, [0.8, 0.6])),
        (
            "Speculative metrics: Draft acceptance rate: 0.607, System efficiency: 0.510",
            (None, 0.607, None),
        ),
    ],
)
def test_lines_with_rates_alone_give_those_and_no_counts(report, line, expected):
    found = report(logged(line) * 2)
    assert figures(found, "mean_accepted_length", "acceptance_rate", "per_position") == [expected]
    assert figures(found, "rounds", "drafted", "mean_accepted_length_interval") == [(None,) * 3]
    assert (codes(found), found["warnings"]) == ([], [])


def test_fields_on_lines_of_their_own_read_as_the_line_did(report):
    fields = re.sub(r", (?=[A-Z])", "\n  ", WINDOW) + "\n"
    assert report(fields * 2) == report(f"{WINDOW}\n" * 2)
    assert figures(report(fields.partition("metrics: ")[2]), "drafted") == [(3000,)]


def test_a_log_with_no_drafter_is_a_baseline_with_a_speed(report):
    found = report(*(logged(made.throughput_message(one)) for one in (10, 50, 20)))
    assert figures(found, "method", "k", "tokens_per_second") == [("none", 0, 50)]


def test_a_real_llama_cpp_log_gives_its_counts_and_no_more():
    path = Path(__file__).with_name("cases") / "real-llama.cpp-9222.txt"
    found = summary(load_file(path).session)
    keys = ("model", "drafter", "drafted", "accepted", "rounds", "per_position")
    assert figures(found, *keys) == [("smol.gguf", "draft.gguf", 15, 14, None, None)]
    assert figures(found, "tokens_per_second") == [(pytest.approx(55 / 57.10953),)]


def test_a_newer_llama_cpp_gives_rounds_and_at_verbosity_4_positions(report):
    slot = "[50001] 0.06.896.015 I slot print_timing: id  1 | task 0 |"
    answer = (
        f"{slot} draft acceptance = 0.60000 (  180 accepted /   300 generated), mean len =  2.80\n"
    )
    positions = f"{slot}      acc per pos = (0.800, 0.600, 0.400)\n"
    assert figures(report(answer * 2), "rounds", "per_position") == [(200, None)]
    assert figures(report((answer + positions) * 2), "k", "accepted_per_position") == [
        (3, [160, 120, 80])
    ]


def test_an_answer_with_nothing_accepted_does_not_cost_llama_cpps_log_its_rounds(report):
    start = "0.08.894.827 I common_speculative_init_result: loading draft model 'd.gguf'\n"
    line = "0.09.000.000 I slot print_timing: id  0 | task 0 | draft acceptance = 0.5 "
    line += "( {} accepted / {} generated), mean len =  {:.2f}\n"
    found = report(start, line.format(0, 6, 1), line.format(180, 300, 2.8))
    assert figures(found, "drafter", "rounds", "drafted") == [("d.gguf", 102, 306)]


def decode_batch(requests, length, rate):
    return (
        f"[2026-01-02 03:04:05 TP0] Decode batch, #running-req: {requests}, #token: 186, "
        f"accept len: {length:.2f}, accept rate: {rate:.2f}, cuda graph: True, "
        "gen throughput (token/s): 90.50, #queue-req: 0\n"
    )


@pytest.mark.parametrize("rates", [(0.4, 0.73), (0.55, 0.8)], ids=["newer", "with the bonus"])
def test_sglangs_lengths_are_weighted_by_requests_and_its_rate_is_put_in_vllms_terms(report, rates):
    found = report(decode_batch(3, 2.2, rates[0]), decode_batch(1, 3.2, rates[1]))
    keys = ("k", "mean_accepted_length", "acceptance_rate", "tokens_per_second", "drafted")
    assert figures(found, *keys) == [(3, pytest.approx(2.45), pytest.approx(1.45 / 3), 90.5, None)]


def test_sglangs_start_names_the_drafter_and_a_length_of_one_is_a_dead_drafter(report):
    start = (
        "server_args=ServerArgs(model_path='org/m', speculative_algorithm='EAGLE3', "
        "speculative_draft_model_path='org/d', speculative_num_draft_tokens=5)\n"
    )
    found = report(start, decode_batch(1, 1.0, 0) * 3)
    assert figures(found, "model", "method", "drafter", "k") == [("org/m", "eagle3", "org/d", 4)]
    assert codes(found) == ["dead_drafter"]
