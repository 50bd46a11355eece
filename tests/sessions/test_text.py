import gzip
import json
import tracemalloc
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.inspector.cli.main import main
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import (
    command_without_secrets,
    env_without_secrets,
    hide_secrets,
)
from specview.sessions.store.writer import Recorder
from specview.sessions.text.escapes import one_line, printable
from specview.sessions.text.files import decode, read_bytes


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_no_control_character_reaches_the_terminal(text):
    assert {c for c in printable(text) if unicodedata.category(c) == "Cc"} <= {"\n"}
    assert not any(unicodedata.category(c) == "Cc" for c in one_line(text))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, pack):
    (tmp_path / "f").write_bytes(pack("a café\n".encode(encoding)))
    assert decode(read_bytes(tmp_path / "f", 1 << 20)) == "a café\n"


def test_a_stray_byte_in_a_log_is_replaced_and_spoils_no_other_character():
    assert decode("naïve caf".encode() + b"\xe9") == "naïve caf\ufffd"


def test_a_gzip_bomb_is_refused_before_it_fills_memory(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress(b"a" * (8 << 20)) * 17)
    tracemalloc.start()
    try:
        with pytest.raises(SpecviewError, match="more than 128 MB"):
            read_bytes(tmp_path / "f", 128 << 20)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 32 << 20
    assert len(read_bytes(tmp_path / "f", 136 << 20)) == 136 << 20


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "SECRET1", "SECRET2"],
        ["--api_key=SECRET1"],
        ["--hf-token", "SECRET1"],
        ["--model-loader-extra-config", '{"s3_secret": "SECRET1", "hf_token": "SECRET2"}'],
        ["https://user:SECRET1@example.com/model"],
        ["--api-k", "SECRET1", "--hf-t=SECRET2", "--hf_toke", "SECRET3"],
        ["https://example.com/model?X-Amz-Credential=SECRET1&X-Amz-Signature=SECRET2"],
        ["--tokenizer=https://example.com/model?sv=1&sig=SECRET1"],
        [
            "--model-loader-extra-config",
            '{"s3_access_key_id": "SECRET1", "a": ["hf_token=SECRET2"]}',
        ],
        ["--model-loader-extra-config.s3_access_key_id", "SECRET1", "-cc.token=SECRET2"],
    ],
)
def test_secrets_leave_the_command(words):
    kept = command_without_secrets([*words, "--max-num-batched-tokens", "256"])
    assert "SECRET" not in " ".join(kept)
    assert kept[-2:] == ("--max-num-batched-tokens", "256")


@pytest.mark.parametrize(
    "harmless",
    [
        ["-O3", "-tp=2", "-cc.mode=3"],
        ["--enable-request-id-headers", "org/model", "--allowed-headers", '["*"]'],
        ["--reasoning-config", '{"think_end_token":"</think>"}', "--max-tokenize-tokens", "9"],
        ["--tokenizer", "https://example.com/model?revision=main"],
    ],
)
def test_nothing_but_the_secret_is_hidden(harmless):
    assert command_without_secrets(["--api-key", "k", *harmless])[2:] == tuple(harmless)


@given(st.text(), st.text())
def test_json_stays_json_without_its_secret(secret, other):
    word = json.dumps({"api_key": f"SECRET{secret}", "other": [other]})
    for hidden in (command_without_secrets([word])[0], hide_secrets(word)):
        assert "SECRET" not in json.loads(hidden)["api_key"]


def test_a_signed_url_leaves_the_export_of_an_older_recording(tmp_path):
    url = "https://example.com/model?Signature=SECRET"
    drafting = Drafting("eagle3", url, 3, {"s3_access_key_id": "SECRET"})
    recorder = Recorder.create(None, url)
    recorder.write(
        [
            ev.LaunchStarted(0, 1, "vllm", url, "inspect", drafting, ("--hf-tok", "SECRET")),
            ev.Configured(0, drafting),
            ev.SegmentStarted(0, 1, 1, drafting),
            ev.Notice(0, "warning", f"No {url}"),
        ]
    )
    recorder.close()
    for name in ("out.jsonl", "out.json", "out.html"):
        assert main(["export", str(recorder.path), "--redact", "-o", str(tmp_path / name)]) == 0
        assert "SECRET" not in (tmp_path / name).read_text()


def test_secrets_leave_variables_and_logs_and_settings_stay():
    env = {"HF_TOKEN": "x", "VLLM_API_KEY": "x", "VLLM_ROCM_USE_AITER": "1"}
    assert env_without_secrets(env) == {"VLLM_ROCM_USE_AITER": "1"}
    logged = hide_secrets("args: {'api_key': ['SECRET'], 'num_speculative_tokens': 5}")
    assert logged == "args: {'api_key': <hidden>, 'num_speculative_tokens': 5}"
