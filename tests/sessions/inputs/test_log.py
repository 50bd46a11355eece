import gzip
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.inputs.log import server
from specview.sessions.report.summary import summary
from tests.support import vllm_files as made
from tests.support.vllm_files import logged

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_text())
WINDOW = made.metrics_message(1000, [0.8, 0.6, 0.4])


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "server.txt"

    def load(*parts):
        path.write_bytes(b"".join(p if isinstance(p, bytes) else p.encode() for p in parts))
        return load_file(path)

    return load


def segments(loaded):
    return summary(loaded.session)["segments"]


def counts(loaded):
    return [(s["k"], s["rounds"], s["drafted"], s["accepted"]) for s in segments(loaded)]


@pytest.mark.parametrize("name", EXPECTED)
def test_each_case_has_its_known_counts_and_exactly_its_findings(name):
    report, expected = summary(load_file(CASES / name).session), EXPECTED[name]
    (segment,) = report["segments"]
    for key in ("rounds", "drafted", "accepted"):
        assert segment[key] == expected[key]
    assert [finding["code"] for finding in report["findings"]] == expected["must_find"]


def test_lines_from_a_real_server_give_its_settings_and_totals():
    loaded = load_file(CASES / "real-vllm-0.35.txt")
    report = summary(loaded.session)
    (segment,) = report["segments"]
    assert (segment["model"], segment["drafter"]) == ("/models/qwen3", "/models/eagle3")
    assert (report["launches"], counts(loaded), loaded.warnings) == (1, [(5, 46, 230, 101)], [])
    assert sum(segment["accepted_per_position"]) == 101


def test_the_rust_frontends_log_reads_as_the_python_frontends_does(load):
    rust = (CASES / "rust-frontend.log").read_text()
    python = rust.replace("tput", "throughput").replace("toks/s", "tokens/s")
    python = re.sub(r"Reqs Running: (\d+)", r"Running: \1 reqs", python)
    (segment,) = segments(load(rust))
    assert [segment] == segments(load(python))
    assert (segment["drafted"], segment["accepted"]) == (219, 31)
    assert segment["tokens_per_second"] == pytest.approx(0.47, abs=0.01)


def test_windows_are_weighted_by_their_counts():
    (segment,) = segments(load_file(CASES / "healthy-uneven-windows.log"))
    assert segment["per_position"] == [552 / 1010, 365 / 1010, 271 / 1010]


@pytest.mark.parametrize(
    "around",
    [
        "{}",
        "llm-1  | INFO 08-20 10:00:00 [metrics.py:120] {}",
        "[pod/vllm-7d9/server] 2026-08-20T10:00:00.123Z INFO {}",
        "Aug 20 10:00:00 gpu3 vllm[991]: #033[32mINFO#033[0m {}#033[0m",
        "2026-08-20 10:00:00.1 | INFO     | vllm.metrics:log:120 - {}",
        "\x1b[0;36m(APIServer pid=7)\x1b[0;0m \x1b[32m{}\x1b[0m",
        '{{"level": "INFO", "message": "{}", "line": 120, "took": 0.5}}',
        '{{"log":"\\u001b[36mINFO {}\\u001b[0m\\n","time":"2026-08-20T10:00:00Z"}}',
        "Loading 50%|##  |\r(Actor pid=3) INFO {} [repeated 2x across cluster]",
    ],
)
def test_a_line_reads_the_same_behind_any_prefix(load, around):
    loaded = load("caf\xe9 noise\n".encode("cp1252"), (around.format(WINDOW) + "\n") * 2)
    assert counts(loaded) == [(3, 2000, 6000, 3600)]
    assert loaded.warnings == []


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace(" ", "\xa0").encode(),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(load, save):
    assert counts(load(save(logged(WINDOW) * 2))) == [(3, 2000, 6000, 3600)]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "Speculative metrics: Draft acceptance rate: 0.600, Number of accepted tokens: 900, "
            "Number of draft tokens: 1500.",
            (None, None, 3000, 1800),
        ),
        (
            "SpecDecoding metrics: Draft acceptance rate: 60.0%, Accepted: 900 tokens, "
            "Drafted: 1500 tokens",
            (None, None, 3000, 1800),
        ),
        (
            "SpecDecoding metrics: Mean acceptance length: 2.80, Accepted: 900 tokens, "
            "Drafted: 1500 tokens",
            (None, 1000, 3000, 1800),
        ),
        (
            "SpecDecoding metrics: Per-position acceptance rate: 0.800, 0.600, 0.400, p99: 4.5 ms, "
            "Drafted: 1500 tokens, Tree accepted depth: 2, Accepted: 900 tokens",
            (3, 1000, 3000, 1800),
        ),
    ],
)
def test_fields_are_read_by_name_and_what_is_missing_is_null(load, message, expected):
    assert counts(load(logged(message) * 2)) == [expected]


def test_the_k_given_at_launch_supplies_the_rounds_of_an_old_line(load):
    old = "SpecDecoding metrics: Accepted: 900 tokens, Drafted: 1500 tokens"
    assert counts(load(logged(made.start_message(3)), logged(old))) == [(3, 500, 1500, 900)]


def test_drafts_of_varying_length_give_rounds_from_the_accepted_length(load):
    (segment,) = segments(load(logged(made.metrics_message(1000, [0.6, 0.3, 0.1], drafted=2100))))
    assert segment["rounds"] == 1000
    assert segment["conditional"] is None


def test_unverified_tokens_leave_conditional_acceptance_unknown(load):
    (segment,) = segments(load(logged(WINDOW.replace("Verified: 3000", "Verified: 2500"))))
    assert (segment["per_position"], segment["conditional"]) == ([0.8, 0.6, 0.4], None)


def test_an_idle_window_with_nan_counts_nothing(load):
    idle = made.metrics_message(5, [0, 0, 0], drafted=0)
    loaded = load(logged(WINDOW), logged(idle), logged(idle.replace("0.000", "nan")))
    assert (counts(loaded), loaded.warnings) == ([(3, 1000, 3000, 1800)], [])


def test_running_totals_that_fall_are_a_restart(load):
    totals = [(900, 1500), (1860, 3000), (1860, 3000), (100, 300), (400, 900)]
    loaded = load(*(logged(made.totals_message(*pair)) for pair in totals))
    assert counts(loaded) == [(3, 1000, 3000, 1860), (3, 300, 900, 400)]
    assert len(loaded.session.launches) == 2


def test_restarts_are_segments_with_their_own_settings(load):
    engine = (
        "Initializing a V1 LLM engine (v0.35.0) with config: model='org/target', "
        "speculative_config="
        "SpeculativeConfig(method='mtp', model='org/target', num_spec_tokens=2), tokenizer='x'"
    )
    report = summary(
        load(
            logged(made.start_message(3)) * 2,
            logged(WINDOW),
            logged(made.start_message()),
            logged(made.throughput_message(50)),
            logged(made.start_message(2, method=None).replace("'org/drafter'", "None")),
            logged(engine) * 2,
            logged(made.metrics_message(500, [0.9, 0.7])),
        ).session
    )
    assert [(s["method"], s["drafter"], s["k"], s["rounds"]) for s in report["segments"]] == [
        ("eagle3", "org/drafter", 3, 1000),
        ("none", None, 0, 0),
        ("mtp", None, 2, 500),
    ]
    assert report["launches"] == 3
    assert report["engines"][2]["versions"] == {"vllm": "0.35.0"}
    assert {engine["model"] for engine in report["engines"]} == {"org/target"}


def test_another_k_is_another_segment_even_where_the_start_is_missing(load):
    loaded = load(logged(WINDOW), logged(made.metrics_message(10, [0.5])))
    assert counts(loaded) == [(3, 1000, 3000, 1800), (1, 10, 10, 5)]


def test_engines_of_one_server_add_up_and_idle_time_is_left_out(load):
    window = [made.throughput_message(100, 0), WINDOW, made.throughput_message(60, 1), WINDOW]
    (segment,) = segments(load(*map(logged, [*window * 2, made.throughput_message(0)])))
    assert (segment["rounds"], segment["tokens_per_second"]) == (4000, 160)
    assert segment["speed_kind"] == "observed"


def test_containers_in_one_log_keep_their_own_running_totals(load):
    lines = [("a", 900, 1500), ("b", 100, 300), ("a", 1860, 3000), ("b", 400, 900)]
    loaded = load(*(f"{name}  | {logged(made.totals_message(*pair))}" for name, *pair in lines))
    assert [(s["replica"], s["accepted"]) for s in segments(loaded)] == [("a", 1860), ("b", 400)]


def test_no_secret_of_the_launch_is_kept(load):
    start = made.start_message(3, api_key=["sk-SECRET"], hf_token="SECRET", x={"pw": "SECRET"})
    loaded = load(logged(start.replace("org/target", "https://me:SECRET@host/m")), logged(WINDOW))
    assert "SECRET" not in repr(loaded.session.launches) + json.dumps(summary(loaded.session))


def test_a_prompt_that_quotes_a_metrics_line_is_not_counted(load):
    loaded = load(logged(f"Received request 1: prompt: 'Explain {WINDOW}'"), logged(WINDOW))
    assert counts(loaded) == [(3, 1000, 3000, 1800)]


def test_a_log_cut_at_any_byte_never_gives_wrong_counts(load):
    line = logged(WINDOW)
    for cut in range(line.index("metrics: "), len(line)):
        assert counts(load(line, line[:cut])) in ([(3, 1000, 3000, 1800)], [(3, 2000, 6000, 3600)])


@pytest.mark.parametrize(
    "damaged",
    [
        WINDOW[: WINDOW.index("0.400") - 2],
        WINDOW[: WINDOW.index("0 tokens, Verified")],
        WINDOW.replace("Accepted: 1800", "Accepted: 9800"),
        WINDOW.replace("3000 tokens", "3,000 tokens"),
        WINDOW.replace("0.800", "7.800"),
    ],
)
def test_a_damaged_line_is_skipped_with_a_warning(load, damaged):
    loaded = load(logged(WINDOW), logged(damaged), logged(WINDOW))
    assert counts(loaded) == [(3, 2000, 6000, 3600)]
    assert "skipped 1 cut or damaged" in loaded.warnings[0]


def test_a_long_log_keeps_exact_totals_in_few_windows_and_shows_a_late_collapse(load, monkeypatch):
    monkeypatch.setattr(server, "_FULL_DETAIL", 20)
    loaded = load(made.windows_log([(1000, [0.8, 0.6, 0.4])] * 5000 + [(1000, [0.02, 0, 0])] * 3))
    assert counts(loaded) == [(3, 5_003_000, 15_009_000, 9_000_060)]
    assert len(loaded.session.segments[1].windows()) < 300
    assert [finding["code"] for finding in summary(loaded.session)["findings"]] == ["collapse"]


def test_merged_running_totals_still_find_every_restart(load, monkeypatch):
    monkeypatch.setattr(server, "_FULL_DETAIL", 2)
    run = "".join(logged(made.totals_message(90 * n, 150 * n)) for n in range(1, 41))
    assert counts(load(run * 20)) == [(3, 2000, 6000, 3600)] * 20


def test_endless_restarts_are_merged_with_a_warning(load, monkeypatch):
    monkeypatch.setattr(server, "STARTS_KEPT_APART", 5)
    loaded = load((logged(made.start_message(3)) + logged(WINDOW)) * 50)
    assert len(counts(loaded)) < 10
    assert sum(drafted for _, _, drafted, _ in counts(loaded)) == 150_000
    assert "restart" in loaded.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "empty"),
        ("Dear diary\n", "no speculative decoding figures"),
        (logged(made.start_message(3)) + logged(made.throughput_message(9)), "no drafted token"),
        (logged(WINDOW[:46]), "none with whole"),
    ],
)
def test_a_file_without_figures_names_the_cause(load, content, cause):
    with pytest.raises(SpecviewError, match=cause):
        load(content)


@given(
    st.integers(0, 700), st.integers(0, 12), st.text("0123456789.,: e-n\n\x1b'{}\\", max_size=12)
)
def test_any_damage_gives_a_report_or_a_clear_error(load, at, removed, inserted):
    text = "".join(map(logged, [made.start_message(3), WINDOW, made.totals_message(9, 15)]))
    try:
        report = summary(load(text[:at] + inserted + text[at + removed :]).session)
    except SpecviewError as error:
        assert error.next_step
    else:
        assert all(s["accepted"] <= s["drafted"] for s in report["segments"] if s["drafted"])
        json.dumps(report, allow_nan=False)
