"""Requests of the Responses API and of Anthropic's, and the rows of SPEED-Bench."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.inputs.prompts.records import BadRecord, Record
from specview.sessions.inputs.prompts.request import prompt_in

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
ARGUMENTS = '{"port": "Dover"}'
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "High water?"},
        {"role": "assistant", "content": "Looking.", "reasoning": "Ask.", "tool_calls": [CALL]},
        {"role": "tool", "content": "14:02", "tool_call_id": "c1"},
    ],
    "tools": [{"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "tide"}},
    "max_tokens": 50,
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "High water?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Ask."}]},
        {"type": "message", "role": "assistant", "status": "completed", "content": "Looking."},
        {"type": "function_call", "call_id": "c1", "name": "tide", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c1", "output": "14:02"},
    ],
    "tools": [{"type": "function", "name": "tide", "parameters": SCHEMA}],
    "tool_choice": {"type": "function", "name": "tide"},
    "text": {"format": {"type": "text"}},
    "max_output_tokens": 50,
}
ANSWER = [
    {"type": "thinking", "thinking": "Ask.", "signature": "x"},
    {"type": "text", "text": "Looking."},
    {"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "Dover"}},
]
RESULT = {
    "type": "tool_result",
    "tool_use_id": "c1",
    "content": [{"type": "text", "text": "14:02"}],
}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": "High water?"},
        {"role": "assistant", "content": ANSWER},
        {"role": "user", "content": [RESULT]},
    ],
    "tools": [{"name": "tide", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "tide"},
    "max_tokens": 50,
}


@pytest.fixture
def read_rows(tmp_path):
    def read(*rows):
        path = tmp_path / "prompts.jsonl"
        path.write_text("\n".join(map(json.dumps, rows)))
        warnings = []
        return read_prompts(path, warn=warnings.append), " ".join(warnings)

    return read


@pytest.mark.parametrize(
    "record",
    [
        RESPONSES,
        {"custom_id": "a", "url": "/v1/responses", "body": RESPONSES},
        {"responses_create_params": RESPONSES},
        ANTHROPIC,
        {"requests": [{"custom_id": "a", "params": ANTHROPIC}]},
    ],
)
def test_another_apis_request_is_the_same_prompt_as_the_chat_apis(read_rows, record):
    assert read_rows(record) == read_rows(CHAT)


def test_a_responses_schema_is_sent_and_what_a_server_stores_is_named(read_rows):
    text = {"format": {"type": "json_schema", "name": "tide", "schema": SCHEMA}}
    request = {"input": "When?", "text": text, "previous_response_id": "r"}
    [prompt], warnings = read_rows(request | {"tools": [{"type": "web_search"}]})
    assert prompt.body == {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "tide", "schema": SCHEMA},
        }
    }
    assert "previous_response_id" in warnings
    assert "not a function" in warnings


def test_a_request_for_embeddings_is_no_prompt(read_rows):
    with pytest.raises(SpecviewError, match="no field holds a prompt"):
        read_rows({"url": "/v1/embeddings", "body": {"model": "m", "input": "buoy"}})


def test_only_a_data_sets_user_messages_in_a_row_are_later_turns(read_rows):
    request = {"messages": [{"role": "user", "content": text} for text in ("First.", "Second.")]}
    (row, real), warnings = read_rows(request | {"question_id": "q"}, request)
    assert (row.untemplated, real.untemplated) == ("First.", "First.\n\nSecond.")
    assert "only the first turn" in warnings


def test_a_file_of_placeholders_is_refused_with_the_way_to_fill_it(read_rows):
    with pytest.raises(SpecviewError, match="placeholder") as refusal:
        read_rows({"turns": ["FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE USING X"]})
    assert "prepare.py" in refusal.value.next_step


KEYS = st.sampled_from(["type", "role", "content", "name", "input", "output", "summary", "text"])
WORDS = ["user", "assistant", "function_call", "reasoning", "tool_use", "tool_result", "thinking"]
VALUES = st.recursive(
    st.none() | st.integers(0, 3) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@given(st.sampled_from(["input", "messages"]), st.lists(st.dictionaries(KEYS, VALUES), max_size=3))
def test_any_items_give_text_messages_or_a_clear_refusal(key, items):
    with suppress(BadRecord):
        prompt = prompt_in(Record(1, {key: items}), None, lambda _: None)
        assert prompt is None or all(isinstance(turn.content, str) for turn in prompt.messages)
