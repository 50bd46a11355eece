import json

import pytest

from specview.inspector.cli.main import main
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt
from tests.support.made_up import made_up_run, record

POEM = "请写一首关于春天的诗。"
SWEEP = ["sweep", "--engine", "torch", "--dry-run", "--json", "--method", "ngram", "-k", "3"]


@pytest.fixture
def recording(tmp_path):
    events = [
        ev.RequestStarted(event.t, event.request, Prompt.of(POEM))
        if isinstance(event, ev.RequestStarted)
        else event
        for event in made_up_run(answers=1, tokens=8)
    ]
    path = record(tmp_path / "r.jsonl", events)
    path.write_bytes(path.read_text().encode("gbk"))
    return str(path)


def test_a_prompt_file_is_refused_until_its_encoding_is_named(tmp_path, capsys):
    (tmp_path / "p").write_bytes(POEM.encode("gbk"))
    command = [*SWEEP, "--prompts", str(tmp_path / "p")]
    assert main(command) == 1 and "--encoding" in capsys.readouterr().err
    assert main([*command, "--encoding", "GBK"]) == 0
    [prompt] = json.loads(capsys.readouterr().out)["prompts"]
    assert prompt["messages"][0]["content"] == POEM


def test_a_garbled_recording_gives_no_prompts(recording, capsys):
    assert main([*SWEEP, "--prompts", recording]) == 1
    assert "this is not UTF-8 text" in capsys.readouterr().err


def test_a_config_file_for_vllm_is_refused_unless_it_is_unicode(tmp_path, capsys):
    config = tmp_path / "c.yaml"
    config.write_bytes("dtype: auto\nserved-model-name: 你好\n".encode("gbk"))
    assert main(["run", "/m", "--engine", "vllm", "--dry-run", "--", "--config", str(config)]) == 1
    assert "line 2: this is not UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["replay", "--headless"], ["export", "--format", "html"]])
def test_a_recording_is_read_in_the_named_encoding(recording, capsys, command):
    assert main([*command, recording, "--encoding", "gbk"]) == 0
    out, err = capsys.readouterr()
    assert POEM in out and not err


@pytest.mark.parametrize("command", ["report", "advise", "compare"])
def test_the_warning_goes_once_the_encoding_is_named(recording, capsys, command):
    words = [command, recording, *["tour"] * (command == "compare")]
    main(words)
    assert "--encoding" in capsys.readouterr().err
    main([*words, "--encoding", "gbk"])
    assert "--encoding" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["klingon", "base64", "idna", "undefined", "", "a\0"])
def test_an_unknown_encoding_is_a_usage_error(capsys, name):
    assert main(["report", "tour", "--encoding", name]) == 2
    assert "is not a known encoding" in capsys.readouterr().err


def test_a_wrong_encoding_is_an_error_that_names_the_flag(recording, capsys):
    assert main(["report", recording, "--encoding", "utf-16"]) == 1
    assert "--encoding" in capsys.readouterr().err
