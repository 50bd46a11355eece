"""What the probe can tell of another client's request: its id, its kind and its turn."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.model.conversations import Conversations
from specview.sessions.model.kinds import kind_answered, kind_asked
from specview.sessions.model.server_ids import client_id
from specview.sessions.model.settings import Prompt

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = "Tools: " + json.dumps([{"name": "weather", "parameters": CITY}], indent=2)
REQUIRED = {"type": "array", "items": {"anyOf": [{"required": ["name", "parameters"]}]}}
MAY_CALL = {"structural_tag": json.dumps({"triggers": ["<tool_call>"]})}


def kind(text, grammar, answer):
    body = {"structured_outputs": grammar} if grammar else {}
    prompt = Prompt(Prompt.of(text).messages, body=body)
    return kind_asked(prompt) or kind_answered(prompt, answer)


@pytest.mark.parametrize(
    ("text", "grammar", "answer", "expected"),
    [
        (TOOLS, {"json": CITY}, "{}", "tool_call"),
        (TOOLS, {"json": json.dumps(CITY)}, "{}", "tool_call"),
        ("", {"json": REQUIRED}, "[]", "tool_call"),
        (f"Answer in {json.dumps(CITY)}", {"json": CITY}, "{}", "structured"),
        (TOOLS, {"json": {"type": "array", "items": True}}, "[]", "structured"),
        ("", {"regex": "a+"}, "aa", "structured"),
        ("", {"structural_tag": "{}"}, "aa", "structured"),
        (TOOLS, MAY_CALL, "It is warm.", "text"),
        (TOOLS, MAY_CALL, "<tool_call>{}", "tool_call"),
        (TOOLS, None, "<think>No <tool_call> here.</think>It is warm.", "text"),
        (TOOLS, None, "[see(1)](http://a)", "text"),
        (TOOLS, None, '[weather(city="Lima")]', "tool_call"),
        (TOOLS, None, '{"name": "weather", "parameters": {}}', "tool_call"),
        (TOOLS, None, "<｜tool▁calls▁begin｜>", "tool_call"),
        (TOOLS, None, "<|tool_calls_section_begin|>", "tool_call"),
        (TOOLS, None, "Let me look.<minimax:tool_call>", "tool_call"),
        (TOOLS, None, "<|channel|>commentary to=functions.weather", "tool_call"),
    ],
)
def test_a_kind_is_told_from_the_grammar_or_else_the_answer(text, grammar, answer, expected):
    assert kind(text, grammar, answer) == expected


@given(st.text())
def test_any_text_as_a_schema_is_structured_output(schema):
    assert kind("", {"json": schema}, "") == "structured"


@pytest.mark.parametrize(
    ("engine_id", "expected"),
    [
        ("chatcmpl-9f86d081884c7d65-0a1b2c3d", "chatcmpl-9f86d081884c7d65"),
        ("chatcmpl-9f86d081884c7d65", "chatcmpl-9f86d081884c7d65"),
        ("1_chatcmpl-req-deadbeef-0a1b2c3d", "chatcmpl-req-deadbeef"),
        ("cmpl-trace-7-0-0a1b2c3d", "cmpl-trace-7"),
        ("resp_9f86d081_1-0a1b2c3d", "resp_9f86d081"),
    ],
)
def test_an_id_is_the_one_in_the_response(engine_id, expected):
    assert client_id(engine_id) == expected


@pytest.mark.parametrize(
    ("prompt", "turn"),
    [
        ("<|im_start|> user \n hi <|im_start|> assistant \n <think> </think>", 1),
        ("<|im_start|> assistant \n <|im_end|> <|im_start|> tool \n <|im_start|> assistant \n", 2),
        ("<|start_header_id|> user <|end_header_id|> <|start_header_id|> assistant <|end|>", 1),
        ("<|start|> assistant <|channel|> <|start|> assistant <|channel|> <|start|> functions . "
         "<|start|> assistant", 2),
        ("<｜User｜> hi <｜Assistant｜> hi <｜User｜> hi <｜Assistant｜>", 2),
        ("<s> Once upon a time an assistant \n", None),
    ],
)  # fmt: skip
def test_a_turn_is_counted_from_the_templates_headers_or_is_unknown(prompt, turn):
    pieces = prompt.split(" ")
    special = [at for at, piece in enumerate(pieces) if piece.startswith("<")]
    starts = Vocabulary(pieces, special=special).answer_starts(range(len(pieces)))
    assert (len(starts) or None) == turn


def test_a_request_continues_a_conversation_only_if_it_starts_with_a_whole_earlier_prompt():
    examples = "<｜User｜> example <｜Assistant｜> answer <｜User｜>"
    prompts = {
        1: f"{examples} one <｜Assistant｜> <think>",
        2: f"{examples} two <｜Assistant｜> <think>",
        3: f"{examples} two <｜Assistant｜> answer <｜User｜> more <｜Assistant｜> <think>",
        4: f"{examples} one <｜Assistant｜> answer <｜User｜> more <｜Assistant｜> <think>",
    }
    pieces = sorted(set(" ".join(prompts.values()).split()))
    vocabulary = Vocabulary(pieces, [at for at, piece in enumerate(pieces) if "<" in piece])
    conversations = Conversations()
    found = []
    for request, prompt in prompts.items():
        ids = list(map(pieces.index, prompt.split()))
        found.append(conversations.of_ids(request, ids, vocabulary.answer_starts(ids)))
    assert found == [1, 2, 2, 1]
