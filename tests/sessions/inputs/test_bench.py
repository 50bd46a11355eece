import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.report.summary import summary
from tests.support.vllm_files import bench_result

BASELINE, DRAFTED = bench_result(1000), bench_result(1500, [0.8, 0.6, 0.4], rounds=1000)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "result.txt"

    def load(text, encoding="utf-8"):
        path.write_text(text, encoding)
        return load_file(path)

    return load


def test_a_result_is_a_fairly_timed_segment(load):
    loaded = load(DRAFTED)
    (segment,) = summary(loaded.session)["segments"]
    assert loaded.kind == "bench"
    assert (segment["method"], segment["k"], segment["rounds"]) == (None, 3, 1000)
    assert segment["per_position"] == [0.8, 0.6, 0.4]
    assert segment["acceptance_rate"] == 0.6
    assert (segment["tokens_per_second"], segment["speed_kind"]) == (1500, "fair")


@pytest.mark.parametrize(
    "text",
    [
        f"{BASELINE}\n{DRAFTED}\n",
        f"{BASELINE}{DRAFTED}",
        f"```json\n# plain\n{BASELINE}\n{DRAFTED}\n```",
        f"[{DRAFTED}, {BASELINE}]",
        "\r\n\r\n".join(json.dumps(json.loads(one), indent=2) for one in (BASELINE, DRAFTED)),
        BASELINE.replace('"inf"', "Infinity") + DRAFTED.replace("{", '{"p99": NaN, '),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_in_one_file_give_the_measured_speedup(load, text, encoding):
    (found,) = summary(load(text, encoding).session)["speedups"]
    assert found["speedup"] == 1.5


def test_a_method_saved_as_metadata_is_used(load):
    loaded = load(bench_result(9, [0.5], method="dflash"))
    assert loaded.session.segments[1].drafting.method == "dflash"


def test_a_run_with_failed_requests_has_no_speed(load):
    loaded = load(BASELINE + bench_result(1500, [0.8], completed=20))
    assert summary(loaded.session)["speedups"] == []
    assert "only 20 of 200" in loaded.warnings[0]


def test_one_failed_request_only_warns(load):
    whole = bench_result(1000, total_input_tokens=46_000)
    loaded = load(whole + bench_result(1500, [0.8], completed=199, total_input_tokens=45_800))
    assert len(summary(loaded.session)["speedups"]) == len(loaded.warnings) == 1


def test_a_cut_file_is_read_up_to_its_last_whole_result(load):
    loaded = load(f"{BASELINE}\n{DRAFTED[:-20]}")
    assert len(loaded.session.segments) == 1
    assert "line 2" in loaded.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DRAFTED[:-5], "not whole JSON"),
        ('{"num_prompts": 3}', "output_throughput"),
        (bench_result(9, [80.0, 60.0]), "per_position"),
        (bench_result(float("nan")), "output_throughput"),
        (bench_result(9, spec_decode_acceptance_rate=50), "lacks"),
        ('{"num_prompts": ' + "[" * 100_000, "not whole JSON"),
    ],
)
def test_an_unusable_result_names_the_cause(load, text, cause):
    with pytest.raises(SpecviewError, match=cause):
        load(text)


@given(
    st.sampled_from(list(json.loads(DRAFTED))),
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.lists(st.floats(0, 1)),
)
def test_any_value_gives_a_report_or_a_clear_error(load, key, value):
    try:
        report = summary(load(BASELINE + json.dumps(json.loads(DRAFTED) | {key: value})).session)
    except SpecviewError as error:
        assert error.next_step
    else:
        assert json.dumps(report, allow_nan=False)


PASTED = Path(__file__).with_name("pasted")
PLAIN_TABLE, TABLE = ((PASTED / f"console-{name}.txt").read_text() for name in ("base", "k3"))
BLOCK = TABLE[TABLE.index("-----") :]


def table_figures(loaded):
    keys = ("k", "rounds", "accepted_per_position", "tokens_per_second")
    return [tuple(one[key] for key in keys) for one in summary(loaded.session)["segments"]]


@pytest.mark.parametrize(
    "paste",
    [
        lambda table: "".join(f"> {line}\n" for line in table.splitlines()),
        lambda table: "".join(f"bench-1  | 10:00:00 {line}\n" for line in table.splitlines()),
        lambda table: re.sub(r"(?m)^ *(.+?): +(\S+) *$", r"| \1 | \2 |", table),
        lambda table: re.sub(r" +", " ", table).replace("14509", "14,509"),
        lambda table: table.replace("\n", " "),
        lambda table: json.dumps({"stdout": table}),
        lambda table: "progress\n" * 300_000 + table,
    ],
    ids=["quoted", "prefixed", "markdown", "spaces", "one line", "json", "late"],
)
def test_a_printed_table_reads_the_same_however_it_was_pasted(load, paste):
    loaded = load(paste(TABLE))
    assert table_figures(loaded) == [(3, 14509, [4727, 1024, 142], pytest.approx(1070.08))]
    assert (loaded.kind, loaded.warnings) == ("bench", [])


def test_several_tables_and_last_blocks_in_one_file_each_stand_alone(load):
    loaded = load(f"Without:\n{PLAIN_TABLE}{BLOCK}\nWith k=3:\n{TABLE}{BLOCK[:-52]}{BLOCK}")
    speeds = [(k, speed and round(speed)) for k, _, _, speed in table_figures(loaded)]
    assert speeds == [(0, 839), (3, None), (3, 1070), (3, None), (3, None)]
    assert summary(loaded.session)["speedups"][0]["speedup"] == pytest.approx(1.276, abs=0.001)


def test_a_table_beside_a_log_is_a_launch_of_its_own(load):
    loaded = load((PASTED / "dyn.log").read_text() + TABLE)
    assert [rounds for _, rounds, _, _ in table_figures(loaded)] == [3000, 14509]


def test_a_table_cut_among_its_positions_keeps_its_totals_and_warns(load):
    loaded = load(TABLE[: TABLE.index("  Position 2")])
    assert table_figures(loaded)[0][:3] == (3, 14509, None)
    assert "positions do not add up" in loaded.warnings[0]


def test_a_table_cut_inside_a_count_gives_its_rates_and_warns(load):
    loaded = load(TABLE[: TABLE.index("5893") + 2])
    (segment,) = summary(loaded.session)["segments"]
    assert (segment["accepted"], segment["mean_accepted_length"]) == (None, 1.41)
    assert "counts do not give its rate" in loaded.warnings[0]


def test_a_result_under_a_title_and_in_a_fence_is_read(load):
    loaded = load(f"My run, k=3:\n\n```json\n{DRAFTED}\n```\n")
    assert (summary(loaded.session), loaded.warnings) == (summary(load(DRAFTED).session), [])


def test_settings_that_are_printed_above_a_table_too_do_not_split_it(load):
    above = "Namespace(num_prompts=9, model='org/m')\nMaximum request concurrency: 8\n"
    loaded = load(above + re.sub(r"(Failed requests: +)0", r"\g<1>50", TABLE))
    (segment,) = summary(loaded.session)["segments"]
    assert (segment["model"], segment["concurrency"]) == ("org/m", 8)
    assert "requests completed" in loaded.warnings[0]


def test_a_table_cut_before_its_last_block_warns_that_it_is_taken_for_a_baseline(load):
    assert "no drafter" in load(TABLE[: TABLE.index("-----")]).warnings[0]


def test_tables_side_by_side_are_refused(load):
    with pytest.raises(SpecviewError, match="side by side"):
        load("".join(f"{line:52}{line}\n" for line in TABLE.splitlines()))


def test_sglangs_table_gives_a_speedup_and_an_accepted_length(load):
    report = summary(load(PLAIN_TABLE + TABLE.replace(BLOCK, "Accept length:   2.50\n")).session)
    assert report["segments"][1]["mean_accepted_length"] == 2.5
    assert report["speedups"][0]["speedup"] == pytest.approx(1.276, abs=0.001)


def test_a_data_set_with_fewer_prompts_than_asked_for_has_no_failed_request(load):
    loaded = load(bench_result(1500, [0.8], num_prompts=1000, completed=80, failed=0))
    assert (loaded.warnings, table_figures(loaded)[0][3]) == ([], 1500)
