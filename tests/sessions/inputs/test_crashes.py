"""Failures in a pasted log. The lines follow the wording in the servers' source."""

import json
from pathlib import Path

import pytest

from specview.sessions.errors import SpecviewError
from specview.sessions.findings import find
from specview.sessions.inputs import load_file
from specview.sessions.inputs.log.failures import explain
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from tests.support import vllm_files as made
from tests.support.vllm_files import logged

PASTED = Path(__file__).with_name("pasted")
FAILURES = sorted(PASTED.glob("fail-*.log"))
START = logged(made.start_message(3))
SERVING = logged(made.metrics_message(1000, [0.8, 0.6, 0.4]))
WRAPPER = "(APIServer pid=7) RuntimeError: Engine core initialization failed. See root cause.\n"


def traceback(error, file="v1/engine/core.py", function="run", pid=9):
    lines = ["Traceback (most recent call last):", f'  File "/vllm/{file}", line 9, in {function}']
    lines += ['    raise OutOfMemoryError("only quoted")', error]
    return "".join(f"(EngineCore pid={pid}) ERROR 08-01 00:00:00 [core.py:9] {x}\n" for x in lines)


@pytest.fixture
def load(tmp_path):
    def of(*parts):
        (tmp_path / "log").write_text("".join(parts))
        return load_file(tmp_path / "log").session

    return of


def told(session):
    return [(one.code, one.message, one.next_step, one.evidence) for one in find(session)]


@pytest.mark.parametrize("path", FAILURES, ids=lambda path: path.stem)
@pytest.mark.parametrize(
    "around",
    [
        lambda line: f"vllm-1  | {line}",
        lambda line: f"2026-08-20T10:00:00.123456789Z {line}",
        lambda line: f"Aug 20 10:00:00 gpu3 vllm[991]: {line}",
        lambda line: f"[pod/vllm-7d9/server] \x1b[0;36m{line}\x1b[0m",
        lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
    ],
    ids=["compose", "timestamps", "journal", "kubectl", "json"],
)
def test_a_cause_is_the_same_behind_any_prefix(load, path, around):
    (plain,) = find(load_file(path).session)
    (found,) = find(load(*(around(line) + "\n" for line in path.read_text().splitlines())))
    assert (found.code, found.message, found.next_step) == (
        plain.code,
        plain.message,
        plain.next_step,
    )
    assert plain.evidence.splitlines()[0] in found.evidence


@pytest.mark.parametrize("path", FAILURES, ids=lambda path: path.stem)
def test_a_launch_of_ours_and_a_report_give_one_cause_and_neither_suspects_the_probe(path):
    (reported,) = find(load_file(path).session)
    launched = explain(path.read_text().splitlines(), 1, "The server failed to start.")
    assert (launched.message, launched.detail) == (reported.message, reported.evidence)
    assert "probe" not in launched.next_step.lower()


@pytest.mark.parametrize("path", [*FAILURES, PASTED / "warn-piecewise.log"], ids=lambda p: p.stem)
def test_a_cause_is_the_same_where_a_terminal_or_markdown_moved_the_line_breaks(load, path):
    (plain,) = told(load_file(path).session)
    assert "Engine core initialization failed" not in plain[3]
    lines = path.read_text().splitlines()
    for width in (60, 80, 100):
        pieces = (line[at : at + width] for line in lines for at in range(0, len(line), width))
        assert told(load("\n".join(piece.rstrip() for piece in pieces))) == [plain]
    assert [one[:3] for one in told(load(" ".join(lines)))] == [plain[:3]]


@pytest.mark.parametrize(
    ("error", "function", "step"),
    [
        ("ValueError: X does not support eagle3 with pipeline parallelism", "run", "--tensor-par"),
        ("AttributeError: 'GPUModelRunner' object has no attribute 'drafter'", "run", "--tensor-"),
        (
            "ValueError: max_num_batched_tokens (128) must be greater than or equal to "
            "max_num_seqs (256).",
            "run",
            "--max-num-batched-tokens 256",
        ),
        ("ValueError: The Inkling checkpoint does not contain MTP weights", "run", "kept them"),
        ("KeyError: 'layers.0.w'", "load_weights", "whose they are"),
    ],
)
def test_other_wordings_of_a_cause_get_its_fix(load, error, function, step):
    ((code, _, fix, evidence),) = told(load(START, traceback(error, function=function), WRAPPER))
    assert (code, step in fix, evidence) == ("failed_start", True, error)


@pytest.mark.parametrize(
    "beside",
    [
        'vllm:spec_decode_num_draft_tokens_total{engine="0"} 129.0\n'
        'vllm:spec_decode_num_accepted_tokens_total{engine="0"} 10.0\n',
        (PASTED / "other-per-request.json").read_text(),
    ],
    ids=["metrics", "response"],
)
def test_what_is_pasted_beside_a_log_is_read_and_does_not_hide_its_crash(load, beside):
    log = (PASTED / "crash-while-serving.log").read_text()
    for session in (load(log, beside), load(beside, "\n", log)):
        assert [one.tally.drafted for one in session.segments.values()] == [1500, 129]
        assert told(session)[0][0] == "engine_died"


def test_the_error_of_a_benchmarks_client_is_not_the_servers(load):
    error = traceback("ClientConnectorError: x", "benchmarks/lib/endpoint_request_func.py")
    session = load(error, (PASTED / "console-base.txt").read_text())
    assert (told(session), len(session.launches)) == ([], 1)


def test_the_first_error_wins_over_a_known_one_that_follows_from_it(load):
    later = traceback("OSError: [Errno 98] Address already in use")
    ((_, _, _, evidence),) = told(load(START, traceback("TypeError: first"), later, WRAPPER))
    assert evidence == "TypeError: first"


def test_a_chained_error_explains_the_one_that_it_wraps(load):
    chain = "During handling of the above exception, another exception occurred:\n"
    later = traceback("ValueError: Transformers does not recognize this architecture")
    assert "architecture" in told(load(START, traceback("KeyError: 'x'"), chain, later))[0][1]


def test_an_error_that_the_start_outlived_is_not_its_cause(load):
    harmless = traceback("HFValidationError: Repo id must be in the form 'repo_name'")
    log = (START, harmless, logged("Loading") * 5)
    assert told(load(*log, SERVING)) == []
    assert told(load(*log, traceback("TypeError: real"), WRAPPER))[0][3] == "TypeError: real"


def test_an_optional_import_before_the_arguments_is_no_failed_launch(load):
    session = load(traceback("ImportError: libcuda.so.1: cannot open"), START, SERVING)
    assert (told(session), len(session.launches)) == ([], 1)


@pytest.mark.parametrize(
    "death",
    [
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7. Reason: Unknown.\n",
        ":0:rocdevice.cpp :3020: Callback: Queue aborting with error : HSA_STATUS_ERROR_ILLEGAL\n",
        "(APIServer pid=7) ERROR [core_client.py:9] Engine core proc X died unexpectedly\n",
        "(APIServer pid=7) vllm.v1.engine.exceptions.EngineDeadError: EngineCore had an issue.\n",
        "start.sh: line 3:   123 Killed                  vllm serve\n",
        "Segmentation fault (core dumped)\n",
        "ggml-cuda.cu:97: ROCm error\n",
        "HW Exception by GPU node-1 (Agent handle: 0x1) reason :GPU Hang\n",
        "CRITICAL 08-01 00:00:00 launcher.py:9] MQLLMEngine is already dead, terminating\n",
        "vllm-1 exited with code 137\n",
    ],
)
def test_a_log_that_holds_a_crash_gets_no_all_clear(load, death):
    noise = logged('"POST /v1/chat/completions HTTP/1.1" 200 OK') * 6000
    for log in ((START, SERVING, noise, death, noise), (death,), (SERVING, death, START, SERVING)):
        assert [code for code, *_ in told(load(*log))] == ["engine_died"]


@pytest.mark.parametrize("function", ["run_busy_loop", "execute_model"])
def test_an_error_in_a_step_is_a_death_even_where_the_paste_ends_there(load, function):
    death = traceback("AssertionError", function=function)
    assert told(load(START, SERVING, death))[0][::3] == ("engine_died", "AssertionError")


def test_a_refused_request_is_no_crash_but_is_named(load):
    refusal = traceback("ValueError: The prompt is too long.", function="create_chat_completion")
    for log in ((SERVING, refusal, SERVING), (SERVING, refusal)):
        session = load(START, *log)
        assert told(session) == []
        assert [notice.detail for notice in session.notices] == [
            "ValueError: The prompt is too long."
        ]


def test_a_server_that_was_told_to_stop_did_not_die(load):
    stop = logged("[shutdown] EngineCore: trigger received signal=SIGTERM")
    session = load(START, SERVING, stop, traceback("vllm.EngineDeadError: see above"))
    assert (told(session), list(session.notices)) == ([], [])
    assert told(load(START, SERVING, "Gracefully stopping...\nllm-1 exited with code 137\n")) == []


def test_a_loop_of_failed_starts_is_one_finding_and_the_last_start_still_counts(load):
    session = load((START + traceback("TypeError: x") + WRAPPER) * 30, START, SERVING)
    ((code, _, _, evidence),) = told(session)
    assert (code, evidence) == ("failed_start", "Launch 1 and 29 more: TypeError: x")
    assert session.segments[1].started.launch == 31


def test_of_two_servers_the_one_whose_worker_failed_has_died(load):
    other = (START.replace("target", "other") + SERVING).replace("pid=7", "pid=500")
    session = load(START, other, SERVING, traceback("RuntimeError: HIP error: x", pid=40))
    assert [bool(launch.ended) for launch in session.launches.values()] == [True, False]


def test_another_servers_failure_gets_none_of_vllms_flags(load):
    ((code, message, step, _),) = told(
        load(
            "Scheduler hit an exception: Traceback\n", traceback("HIP out of memory", "sglang/a.py")
        )
    )
    assert (code, "memory" in message, "--" in step) == ("engine_died", True, False)


def test_llama_cpps_first_error_is_its_cause(load):
    """As build 9222 printed it."""
    log = (
        "0.07.067.206 I srv    load_model: loading draft model 'missing.gguf'\n"
        "0.07.067.343 E gguf_init_from_file: failed to open GGUF file 'missing.gguf' (No such)\n"
        "0.07.067.401 E llama_model_load: error loading model: llama_model_loader: failed\n"
        "0.07.114.924 E srv          main: exiting due to model loading error\n"
    )
    ((code, message, _, evidence),) = told(load(log))
    assert (code, "not found" in message, "missing.gguf" in evidence) == (
        "failed_start",
        True,
        True,
    )


def test_evidence_holds_no_secret_and_a_prompt_cannot_fake_a_crash(load):
    assert "SECRET" not in str(told(load(START, traceback("OSError: api_key=SECRET"), WRAPPER)))
    assert told(load(SERVING, logged("Received request 1: prompt: 'a HIP error: why?'"))) == []


def test_a_traceback_of_another_program_is_not_a_servers(load):
    with pytest.raises(SpecviewError, match="no speculative decoding figures"):
        load('Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3\n')


@pytest.mark.parametrize(("reason", "code"), [("failed", "failed_start"), ("died", "engine_died")])
def test_a_recording_shows_its_failed_launch(reason, code):
    cause = ev.Notice(2, "error", "cause", "fix", "its line")
    session = Session([ev.LaunchStarted(1, 1, "vllm"), cause, ev.LaunchEnded(3, 1, reason)])
    assert told(session) == [(code, "cause", "fix", "its line")]
