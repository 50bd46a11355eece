import gzip
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.errors import SpecviewError
from specview.sessions.redact import command_without_secrets, env_without_secrets, hide_secrets
from specview.sessions.text import one_line, printable
from specview.sessions.textfile import decode, read_bytes


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_no_control_character_reaches_the_terminal(text):
    assert {c for c in printable(text) if unicodedata.category(c) == "Cc"} <= {"\n"}
    assert not any(unicodedata.category(c) == "Cc" for c in one_line(text))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, pack):
    (tmp_path / "f").write_bytes(pack("a café\n".encode(encoding)))
    assert decode(read_bytes(tmp_path / "f", 1 << 20)) == "a café\n"


def test_a_gzip_bomb_is_refused_at_the_limit(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress(b"a" * (8 << 20)))
    with pytest.raises(SpecviewError, match="more than 1 MB"):
        read_bytes(tmp_path / "f", 1 << 20)


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "SECRET1", "SECRET2"],
        ["--api_key=SECRET1"],
        ["--hf-token", "SECRET1"],
        ["--model-loader-extra-config", '{"s3_secret": "SECRET1", "hf_token": "SECRET2"}'],
        ["https://user:SECRET1@example.com/model"],
    ],
)
def test_secrets_leave_the_command(words):
    kept = command_without_secrets([*words, "--max-num-batched-tokens", "256"])
    assert "SECRET" not in " ".join(kept)
    assert kept[-2:] == ("--max-num-batched-tokens", "256")


def test_secrets_leave_variables_and_logs_and_settings_stay():
    env = {"HF_TOKEN": "x", "VLLM_API_KEY": "x", "VLLM_ROCM_USE_AITER": "1"}
    assert env_without_secrets(env) == {"VLLM_ROCM_USE_AITER": "1"}
    logged = hide_secrets("args: {'api_key': ['SECRET'], 'num_speculative_tokens': 5}")
    assert logged == "args: {'api_key': <hidden>, 'num_speculative_tokens': 5}"
