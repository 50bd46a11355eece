"""Reading vLLM's log. The lines follow the wording in vLLM's source."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.live.feed import Feed
from specview.engine.vllm.running.log import VllmLog
from specview.sessions.findings import find
from specview.sessions.inputs.log.failures import explain
from specview.sessions.inputs.log.startup import stage_of
from specview.sessions.model.session import Session

CORE = "(EngineCore pid=7) ERROR 01-02 03:04:05 [core.py:99] "
START = [
    "Traceback (most recent call last):",
    "ImportError: libcuda.so.1: an optional import",
    "(APIServer pid=6) INFO 01-02 03:04:00 [startup.py:96] non-default args: {'model': 'm'}",
]
END = ["(APIServer pid=6) RuntimeError: Engine core initialization failed. See root cause above."]


def explained(*lines, status=1):
    return explain(
        [*START, *(CORE + line for line in lines), *END], status, "vLLM failed to start."
    )


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("ValueError: Free memory on device is less than desired GPU memory utilization", "doctor"),
        ("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.", "--max-k"),
        ("ValueError: No available memory for the cache blocks.", "KV cache"),
        (
            "ValueError: 4 GiB KV cache is needed, which is larger than the available KV cache "
            "memory. The estimated maximum model length is 20480.",
            "--max-model-len 20480",
        ),
        ("NotImplementedError: Unsupported speculative method: 'x'", "--method"),
        ("ValueError: checkpoint is for dflash, requested method='eagle3'", "another method"),
        ("ValueError: num_speculative_tokens:3 must be divisible by n_predict=2", "n_predict 2"),
        (
            "ValueError: Chunked prefill is disabled, but one step fits only 2040 prompt tokens "
            "with the configured budget and draft slots. Increase max_num_batched_tokens (and "
            "max_num_scheduled_tokens, if set), or decrease max_model_len (2048).",
            "Only 2040 tokens",
        ),
        (
            "ValueError: xpress_topc is not supported with speculative method 'ngram'.",
            "Take xpress_topc out",
        ),
        (
            "NotImplementedError: ZAYA1 supports only the single_forward and double_forward "
            "speculative methods.",
            "--method single_forward",
        ),
        ("ValueError: double_forward drafts at most 15 tokens per step", "at 15 or below"),
        ("ValueError: No available memory for the cache blocks", "or vLLM is before 0.35"),
        ("ValueError: max_num_seqs (9) exceeds available Mamba cache blocks (4)", "seqs 4 or less"),
        (
            "RuntimeError: Model does not support EAGLE3 interface",
            "a newer vLLM, or another method",
        ),
        ("ValueError: No valid attention backend found for rocm", '{"attention_backend"'),
        ("ValueError: Model architectures ['X'] are not supported for now.", "newer vLLM"),
        ("OSError: a/b is not a local folder and is not a valid model identifier", "not found"),
        ("OSError: You are trying to access a gated repo.", "HF_TOKEN"),
        ("RuntimeError: Failed to infer device type", "no GPU"),
        ("vllm: error: unrecognized arguments: --fast", "arguments"),
    ],
)
def test_a_common_failure_gets_its_cause_and_fix_beside_vllms_own_words(line, said):
    error = explained("Traceback (most recent call last):", line)
    assert said in f"{error.message} {error.next_step}"
    assert error.detail == line


def test_an_unknown_failure_shows_the_first_error_and_not_its_wrapper():
    error = explained(
        '  File "model.py", line 3, in load',
        '    raise OutOfMemoryError("quoted source, never run")',
        "KeyError: 'fc.weight'",
    )
    assert (error.message, error.detail) == ("vLLM failed to start.", "KeyError: 'fc.weight'")


def test_the_probe_is_suspected_only_where_the_error_arose_in_it():
    ours = '  File "/tmp/probe/specview_probe/worker.py", line 9, in around_sample'
    theirs = '  File "/vllm/v1/sample/sampler.py", line 9, in forward'
    assert "probe" not in explained(ours, theirs, "RuntimeError: shapes differ").next_step
    assert "SPECVIEW_NO_PROBE" in explained(theirs, ours, "KeyError: 3").next_step


@pytest.mark.parametrize(
    ("line", "stage"),
    [
        ("model-00001-of-00004.safetensors:  25%|██   | 1.2G/4.9G", ("download", 0.25)),
        ("Loading safetensors checkpoint shards:  75% Completed | 3/4", ("load", 0.75)),
        ("INFO Dynamo bytecode transform time: 4.1 s", ("compile", None)),
        ("Capturing CUDA graphs (FULL):  10%|█   | 5/51", ("capture", 0.1)),
        ("WARNING Enforce eager set, disabling torch.compile, CUDAGraphs", None),
    ],
)
def test_a_line_tells_the_stage(line, stage):
    found = stage_of(line)
    assert (found and found[::2]) == stage


def read(tmp_path, *blocks, secrets=()):
    feed, path = Feed(), tmp_path / "log"
    path.unlink(missing_ok=True)
    log = VllmLog(path, feed, secrets)
    for block in blocks:
        with path.open("ab") as file:
            file.write(block)
        log.read()
    log.close()
    return log, Session(feed.drain())


def test_lines_are_whole_without_colours_or_secrets(tmp_path):
    blocks = b"\x1b[1mone\x1b[0m\r\ntw", b"o has hunter22\rthree \xff"
    _, session = read(tmp_path, *blocks, secrets=["hunter22"])
    assert list(session.log) == ["one", "two has <hidden>", "three \ufffd"]


def test_older_releases_name_their_attention_back_ends_in_a_sentence(tmp_path):
    lines = (
        b"INFO Using ROCM_ATTN backend out of potential backends: ['ROCM_ATTN'].\n"
        b"INFO Using TRITON_ATTN backend (selected via --attention-backend).\n"
    )
    assert read(tmp_path, lines)[0].clues.details == {
        "attention in the log": "ROCM_ATTN TRITON_ATTN"
    }


@given(st.lists(st.text() | st.sampled_from([*START, *END, CORE, '  File "', "    x", "Error"])))
def test_any_log_gets_a_message_and_a_next_step(lines):
    error = explain(lines, 1, "vLLM died.")
    assert error.message and error.next_step


def test_a_warning_of_a_slow_path_becomes_one_finding_however_many_ranks_give_it(tmp_path):
    line = b"WARNING [x.py:1] Cannot use ROCm custom paged attention kernel, falling back\n"
    (finding,) = find(read(tmp_path, line * 8)[1])
    assert (finding.code, finding.evidence[:15]) == ("slow_path", "Cannot use ROCm")


def test_requests_that_a_grammar_kills_become_one_finding(tmp_path):
    line = b"ERROR [scheduler.py:1] Unexpected: grammar rejected tokens [7] for request a.\n"
    (finding,) = find(read(tmp_path, line * 3)[1])
    assert finding.code == "grammar_fails" and "request a" in finding.evidence
    assert not find(read(tmp_path, line.replace(b"ERROR", b"DEBUG"))[1])
