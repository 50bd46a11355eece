"""Inputs that once hid a cause or misled, with variations on each kind.

`diagnoses/expected.json` says each right answer in words.
"""

import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.inspector.cli.main import main
from specview.sessions.findings import find
from specview.sessions.inputs import load_file
from specview.sessions.inputs.bench_settings import dataset_named, drafting_named
from specview.sessions.inputs.log.failures import diagnose
from specview.sessions.model.settings import Drafting
from specview.sessions.speed.pooling import measurements
from tests.sessions.inputs.test_pasted import check

FOLDER = Path(__file__).with_name("diagnoses")
CASES = json.loads((FOLDER / "expected.json").read_text())


def text_of(name):
    return (FOLDER / name).read_text()


def result_of(name, **changes):
    return json.dumps(json.loads(text_of(name)) | changes)


@pytest.fixture
def saved(tmp_path):
    def save(*texts):
        paths = [tmp_path / f"file{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return [str(path) for path in paths]

    return save


@pytest.fixture
def session_of(saved):
    return lambda text: load_file(Path(saved(text)[0])).session


@pytest.fixture
def printed(capsys):
    def run(*arguments, status=0):
        assert main(list(arguments)) == status
        return " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['run'][0]} {case['run'][-1]}")
def test_each_case_gets_its_right_answer(case, capsys, monkeypatch):
    monkeypatch.chdir(FOLDER)
    check(case, capsys)
    if "prompts" in case:
        main([*case["run"], "--json"])
        assert len(json.loads(capsys.readouterr().out)["prompts"]) == case["prompts"]


@pytest.mark.parametrize("maker", ["HIP", "CUDA"])
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("out of memory", "ran out of memory"),
        ("invalid device ordinal", "cannot see"),
        ("operation not permitted when stream is capturing", "captured"),
        ("an illegal memory access was encountered", "kernel failed"),
        ("device-side assert triggered", "kernel failed"),
        ("something new", "error that is quoted"),
    ],
)
def test_the_error_above_torchs_footer_is_diagnosed_and_quoted(session_of, maker, error, cause):
    log = text_of("fail-hip-footer.log").replace("invalid device function", error)
    [finding] = find(session_of(log.replace("HIP", maker)))
    assert cause in finding.message
    assert finding.evidence == f"torch.AcceleratorError: {maker} error: {error}"


@pytest.mark.parametrize(
    "raised",
    [
        "torch._dynamo.exc.Unsupported: Data-dependent branching",
        "subprocess.TimeoutExpired: Command 'ninja' timed out",
        "socket.gaierror: [Errno -2] Name or service not known",
        "StopIteration",
        "_queue.Empty",
        "BackendCompilerFailed: inductor gave up",
    ],
)
def test_an_exception_of_any_name_is_the_evidence(session_of, raised):
    log = re.sub(r"triton\.runtime\.errors.*", raised, text_of("fail-other-name.log"))
    from_docker = "".join(json.dumps({"log": line}) + "\n" for line in log.splitlines(True))
    for text in (log, from_docker):
        [finding] = find(session_of(text))
        assert (finding.code, finding.evidence) == ("failed_start", raised)


def test_a_sign_far_into_a_long_line_is_still_quoted():
    diagnosis = diagnose([f"RuntimeError: {'x' * 2000} HIP error: invalid device function"])
    assert "invalid device function" in diagnosis.evidence


HUNG = text_of("ends-waiting.log").splitlines(keepends=True)
HEALTHY, SILENT, WAITS = "".join(HUNG[:-5]), HUNG[-5], "".join(HUNG[-4:])
PREFILL = "".join(SILENT.replace("usage: 3.0", f"usage: {use}.0") for use in range(4, 12))
MUCH_LATER = "(APIServer pid=7) INFO 11-03 09:20:00 [launcher.py:110] Shutting down FastAPI\n"
OTHER_ENGINE = SILENT.replace("Engine 000", "Engine 001").replace("usage: 3.0", "usage: 7.0")
OTHER_BUSY = OTHER_ENGINE.replace("generation throughput: 0.0", "generation throughput: 50.0")
HANGS = {
    "two engines": HEALTHY + OTHER_BUSY + SILENT + OTHER_ENGINE + MUCH_LATER,
    "frozen windows": HEALTHY + SILENT * 3,
    "waits alone": HEALTHY + WAITS,
    "silence until it is stopped": HEALTHY + SILENT + MUCH_LATER,
    "health checks alone go on": HEALTHY + SILENT + 'INFO: "GET /health HTTP/1.1" 200 OK\n' * 40,
    "quoted without prefixes": re.sub(r"(?m)^.*?\] ", "", HEALTHY + SILENT + WAITS),
    "then a restart": HEALTHY + SILENT + WAITS + HEALTHY.replace("09:0", "10:0"),
}
NO_HANGS = {
    "it goes on": HEALTHY + SILENT + WAITS + HUNG[-7].replace("09:02", "09:08"),
    "it compiles as it starts": HUNG[0] + WAITS + "".join(HUNG[1:-5]),
    "it is idle": HEALTHY + SILENT.replace("Running: 2", "Running: 0") * 5 + WAITS,
    "a long prefill": HEALTHY + PREFILL + MUCH_LATER,
    "one silent window": HEALTHY + SILENT,
}


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_is_found(session_of, name):
    [finding] = find(session_of(HANGS[name]))
    assert finding.code == "server_hung"
    assert "Running: 2" in finding.evidence


@pytest.mark.parametrize("name", NO_HANGS)
def test_a_pause_is_no_hang(session_of, name):
    assert find(session_of(NO_HANGS[name])) == []


def test_requests_that_a_grammar_ends_are_counted_and_quoted(session_of):
    [finding] = find(session_of(text_of("requests-fail.log")))
    assert finding.code == "grammar_fails"
    assert finding.evidence.startswith("The first of 3 such lines: Unexpected: grammar rejected")


def test_a_draft_that_a_grammar_turns_down_is_no_fault(session_of):
    line = "(EngineCore pid=212) DEBUG 11-03 09:03:00 [x.py:1] Failed to advance FSM for request\n"
    assert find(session_of(HEALTHY + line)) == []


def with_heading(name, heading):
    return f"{heading}\n{text_of(name).partition(chr(10))[2]}"


ARTIFICIAL = {
    "printed arguments": (text_of("noise-base.txt"), text_of("noise-k5.txt")),
    "a command with the default": [
        with_heading(name, "$ vllm bench serve \\\n  --model m --num-prompts 96")
        for name in ("noise-base.txt", "noise-k5.txt")
    ],
    "the data set's own log line": [
        with_heading(name, "INFO [utils.py:89] Sampling input_len from [2048, 2048]")
        for name in ("noise-base.txt", "noise-k5.txt")
    ],
    "metadata": (result_of("eos-base.json"), result_of("eos-k.json", dataset_name="random")),
    "on the baseline alone": (
        result_of("eos-base.json", **{"dataset-name": "prefix_repetition"}),
        result_of("eos-k.json"),
    ),
    "synthetic": (
        result_of("eos-base.json"),
        result_of("eos-k.json", speculative_config={"rejection_sample_method": "synthetic"}),
    ),
}


@pytest.mark.parametrize("name", ARTIFICIAL)
def test_no_command_gives_a_verdict_on_artificial_acceptance(saved, printed, name):
    base, drafted = ARTIFICIAL[name]
    files = saved(base, drafted, f"{base}\n{drafted}")
    advice = json.loads(printed("advise", *files[:2], "--json"))
    assert (advice["best_k"], advice["likely_k"], advice["k_by_acceptance"]) == (None, None, None)
    report = json.loads(printed("report", files[2], "--json"))
    assert report["findings"] == []
    for answer in (advice, report):
        [decision] = answer["decisions"]
        assert decision["verdict"] == "undecided"
        assert re.search("random prompts|synthetic", decision["lacks"])


def test_the_gate_does_not_pass_on_random_prompts(saved, printed):
    files = saved(text_of("noise-k5.txt"), text_of("noise-k5.txt"))
    assert "random prompts" in printed("compare", *files, "--fail-on", "length=5%", status=1)


def test_synthetic_acceptance_in_a_log_is_neither_healthy_nor_faulty(saved, printed):
    for log in (HEALTHY, text_of("past-window.log")):
        log = log.replace("'method'", "'rejection_sample_method': 'synthetic', 'method'")
        report = json.loads(printed("report", *saved(log), "--json"))
        assert (report["settings"][0]["health"], report["findings"]) == ("undecided", [])


def test_a_named_real_data_set_gets_its_verdict(saved, printed):
    heading = "vllm bench serve --model m --dataset-name sharegpt"
    files = saved(*(with_heading(name, heading) for name in ("noise-base.txt", "noise-k5.txt")))
    advice = printed("advise", *files)
    assert "do not speculate" in advice
    assert "random" not in advice


def test_only_poor_acceptance_on_an_unnamed_data_set_raises_the_question(saved, printed):
    for case, asks in (("overload", True), ("eos", False)):
        base, drafted = text_of(f"{case}-base.json"), text_of(f"{case}-k.json")
        files = saved(base, drafted, base + drafted)
        assert ("Were the prompts random" in printed("advise", *files[:2])) is asks
        assert ("Were the prompts random" in printed("report", files[2])) is asks


POOR = text_of("past-window.log")


def test_suspects_are_ranked_by_their_evidence(session_of):
    log = POOR.replace("'eagle3'", "'dflash'").replace("'org/target-27b'", "'org/target-AWQ'")
    log = log.replace("'max_model_len'", "'dtype': 'half', 'max_model_len'")
    [finding] = find(session_of(f"export VLLM_ROCM_USE_AITER=1\n{log}"))
    suspects = ["float16", "2,048 positions", "TRITON_ATTN", "AITER=0", "quantised (AWQ)"]
    assert sorted(suspects, key=finding.next_step.index) == suspects


def test_a_suspect_that_the_evidence_clears_is_not_named(session_of):
    log = POOR.replace("1320.0", "12.0").replace("'max_model_len'", "'dtype': 'half', 'x'")
    [finding] = find(session_of(log))
    assert finding.code == "weak_drafter"
    assert not re.search("2,048|float16|AITER|is quantised", finding.next_step)


def test_a_shorter_context_of_the_drafter_shows_its_positions(session_of):
    [finding] = find(session_of(re.sub(".*Overriding.*\n", "", POOR)))
    assert "2,048 positions" in finding.next_step


@pytest.mark.parametrize(("duration", "is_cold"), [(305, True), (360, False)])
def test_a_stall_is_a_cold_start_only_if_the_server_caught_up(session_of, duration, is_cold):
    speed = {"duration": duration, "output_throughput": 96000 / duration, "mean_tpot_ms": 10}
    waits = {"median_ttft_ms": 300, "p99_ttft_ms": 50_000}
    [measured] = measurements(session_of(result_of("overload-base.json", **speed, **waits)))
    assert bool(measured.cold) is is_cold


@pytest.mark.parametrize(
    "fields",
    [
        {"speculative-config": '{"method": "eagle3", "model": "d", "num_speculative_tokens": 3}'},
        {"speculative_config.method": "eagle3", "speculative_config.model": "d"},
        {"spec_method": "eagle3", "spec-model": "d"},
    ],
)
def test_a_sweeps_parameters_name_the_drafter_in_any_spelling(session_of, fields):
    [traffic] = session_of(result_of("eos-k.json", **fields)).traffic
    assert traffic.setting.drafting == Drafting("eagle3", "d", 3)


def test_a_result_with_a_drafter_and_no_counts_is_no_baseline(saved, printed):
    config = {"method": "eagle3", "num_speculative_tokens": 3}
    drafted = result_of("eos-base.json", speculative_config=config, output_throughput=603)
    assert "2.00×" in printed("advise", *saved(text_of("eos-base.json"), drafted))


def test_a_sweeps_csv_gives_the_advice_of_its_json(tmp_path, printed):
    files = sorted(FOLDER.glob("summary-*.json"))
    rows = [row for file in files for row in json.loads(file.read_text())]
    with (tmp_path / "summary.csv").open("w", newline="") as table:
        writer = csv.DictWriter(table, ["", *rows[0]])
        writer.writeheader()
        # pandas writes whole numbers as floats in a column that has gaps.
        writer.writerows(row | {"completed": 80.0} for row in rows)
    assert printed("advise", str(tmp_path / "summary.csv")) == printed("advise", *map(str, files))


@pytest.mark.parametrize("in_one_file", [True, False])
def test_a_sweeps_other_parameters_are_neither_pooled_nor_compared(saved, printed, in_one_file):
    def run(name, gpus, speed):
        row = json.loads(text_of(name))[0]
        varied = {"tensor_parallel_size": gpus, "api_key": "hunter22-hunter22"}
        return json.dumps([row | varied | {"output_throughput": speed}])

    runs = [run("summary-none.json", 1, 100), run("summary-a.json", 1, 150)]
    runs += [run("summary-none.json", 2, 400), run("summary-a.json", 2, 500)]
    advice = printed("advise", *(saved("\n".join(runs)) if in_one_file else saved(*runs)))
    assert "1.50×" in advice and "1.25×" in advice
    assert "--tensor-parallel-size=2" in advice and "hunter22" not in advice


def test_the_offline_example_keeps_its_rounded_positions(session_of):
    rates = "".join(f"acceptance at token {at}: {rate}\n" for at, rate in enumerate((0.12, 0.03)))
    counts = "num_drafts: 10000\nnum_draft_tokens: 20000\nnum_accepted_tokens: 1580\n"
    [traffic] = session_of(f"{counts}mean acceptance length: 1.16\n-----\n{rates}").traffic
    assert traffic.tally.accepted_at == [1200, 300]


KEYS = st.sampled_from(["speculative_config", "spec_tokens", "method", "model", "dataset_name"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_metadata_gives_a_usable_setting(fields):
    assert isinstance(hash(drafting_named(fields)), int)
    assert re.fullmatch(r"[\w./-]*", dataset_named(fields))
