"""A prompt file's whole request is kept, and what is not sent is named."""

import io
import json
import sys

import msgspec
import pyarrow
import pyarrow.parquet
import pytest

from specview.inspector.cli.main import main
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.model.settings import Message, Prompt
from tests.sessions.inputs.prompts.test_files import lines, table
from tests.sessions.inputs.test_pasted import CASES, PASTED, check

TOOL = {"type": "function", "function": {"name": "get_weather"}}
CALL = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": "weather?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "sunny", "tool_call_id": "1"},
]
BODY = {
    "tools": [TOOL],
    "response_format": {"type": "json_object"},
    "stop": ["}"],
    "temperature": 0.7,
    "max_tokens": 9,
}
REQUEST = {"messages": MESSAGES, **BODY}


def parquet(*records):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), out)
    return out.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        lines(REQUEST),
        lines({"custom_id": "a", "method": "POST", "body": REQUEST | {"stream": True, "n": 1}}),
        lines({"messages": MESSAGES, "extra_body": BODY}),
        table([REQUEST, map(json.dumps, REQUEST.values())]),
        parquet(REQUEST),
    ],
    ids=["chat", "batch", "extra body", "cells", "parquet"],
)
def test_tools_calls_schema_stop_sampling_and_length_are_kept(read, content):
    [prompt] = read(content, warn=pytest.fail)
    assert json.loads(msgspec.json.encode(prompt)) == {"messages": MESSAGES, "body": BODY}


def test_bfcl_keeps_its_functions_as_tools_with_json_types(read):
    schema = {"type": "dict", "properties": {"type": {"type": "float"}}}
    function = {"name": "get_tide", "parameters": schema}
    record = {"id": "s0", "question": [MESSAGES[:1]], "function": [function]}
    [prompt] = read(lines(record), warn=pytest.fail)
    schema = {"type": "object", "properties": {"type": {"type": "number"}}}
    assert prompt.text == "weather?"
    assert prompt.body["tools"] == [{**TOOL, "function": function | {"parameters": schema}}]


def test_a_passage_choices_and_a_system_prompt_belong_to_the_question(read):
    record = {"system": "Be brief.", "context": "The Normans.", "question": "Who?"}
    [prompt] = read(lines(record | {"choices": ["Us", "Them"], "answer": 1}), warn=pytest.fail)
    question = "The Normans.\n\nWho?\n\nA. Us\nB. Them"
    assert prompt.messages == (Message("system", "Be brief."), Message("user", question))


def test_columns_keep_their_rows_together_and_share_the_rest(read):
    columns = {"prompt": ["a", "b"], "category": ["x", "y"], "stop": ["1", "2"], "seed": [1, 2]}
    assert read(json.dumps(columns)) == [
        Prompt((Message("user", text),), category, {"stop": ["1", "2"], "seed": seed})
        for text, category, seed in (("a", "x", 1), ("b", "y", 2))
    ]


def test_token_ids_are_a_prompt(read):
    prompts = read(lines({"prompt": [5, 6]}, {"body": {"prompt": [[7], [8, 9]]}}))
    assert [prompt.ids for prompt in prompts] == [(5, 6), (7,), (8, 9)]


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"prompt": "a", "n": 4}, "`n` is not sent"),
        ({"prompt": "a", "image": "cat.png"}, "`image` is not sent"),
        ({"prompt": "a", "temperature": "hot"}, "temperature (its value is not valid)"),
        ({"turns": ["a", "b"]}, "only the first turn"),
        ({"messages": [{**MESSAGES[0], "audio": "x"}]}, "a message's `audio` is not sent"),
        ({"url": "/v1/completions", "body": {"prompt": "a"}}, "--raw"),
    ],
)
def test_what_is_not_sent_is_named_once_with_its_count(read, record, named):
    warnings = []
    assert len(read(lines({"prompt": "b"}, record, record), warn=warnings.append)) == 3
    assert len(warnings) == 1 and named in warnings[0]
    assert "(2 records, first on line 2)" in warnings[0]


def test_a_table_of_one_column_is_read_once_its_field_is_named(read):
    prompts = read('query\n"Which, then?"\n"def f():\n  pass"\n', "query")
    assert [prompt.text for prompt in prompts] == ["Which, then?", "def f():\n  pass"]


def test_parquet_names_a_bad_row_and_a_missing_extra(read, monkeypatch):
    content = parquet({"prompt": "a"}, {"prompt": None})
    warnings = []
    assert read(content, warn=warnings.append) == [Prompt.of("a")] and "row 2" in warnings[0]
    with pytest.raises(SpecviewError, match="cut or damaged"):
        read(content[:-20])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SpecviewError, match="needs pyarrow"):
        read(content)


def test_a_dry_run_shows_the_body_and_a_typed_option_beats_it(tmp_path, capsys):
    (path := tmp_path / "requests.jsonl").write_text(lines(REQUEST))
    sweep = ["sweep", "--engine", "torch", "--method", "ngram", "-k", "3", "--dry-run"]
    assert main([*sweep, "--prompts", str(path)]) == 0
    assert "tools get_weather" in capsys.readouterr().out
    assert main([*sweep, "--prompts", str(path), "--json", "--temperature", "0"]) == 0
    printed = capsys.readouterr()
    [prompt] = json.loads(printed.out)["prompts"]
    assert prompt["messages"] == MESSAGES
    assert prompt["body"] == {key: BODY[key] for key in BODY if key != "temperature"}
    assert "--temperature overrules the temperature of 1 request" in printed.err


@pytest.mark.parametrize(
    "case", [case for case in CASES if "--prompts" in case["run"]], ids=lambda case: case["run"][-1]
)
def test_a_pasted_prompt_file_is_read_rightly_or_refused_with_the_way_out(
    case, capsys, monkeypatch
):
    monkeypatch.chdir(PASTED)
    if "or_says" in case:
        assert main(case["run"]) == 1 and case["or_says"] in capsys.readouterr().err
        case = case | {"run": [*case["run"], "--prompt-field", "query"]}
    check(case, capsys)
    if "prompts" in case:
        assert main([*case["run"], "--json"]) == 0
        assert len(json.loads(capsys.readouterr().out)["prompts"]) == case["prompts"]


def test_a_csv_of_one_column_loses_its_quotes_and_warns_of_an_unknown_header(tmp_path):
    (path := tmp_path / "tickets.CSV").write_text('Ticket body\n"Say ""hi"", twice"\nWhy?\n')
    warnings = []
    prompts = read_prompts(path, warn=warnings.append)
    assert [one.text for one in prompts] == ["Ticket body", 'Say "hi", twice', "Why?"]
    assert len(warnings) == 1 and "`Ticket body`" in warnings[0] and "--prompt-field" in warnings[0]
    assert read_prompts(path, "Ticket body") == prompts[1:]
