"""An agent's traffic through the port, and the same again from its recording. Real weights."""

import json
import os

import openai
import pytest

from specview.sessions import load
from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Sampling
from tests.engine.vllm.processes import free_port
from tests.rig import RIG_ENV, RIG_FLAGS, SMALL, rig_options, rig_vllm
from tests.sessions.store.test_sharing import save
from tests.support.cli import specview
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

# SmolLM2's own template ignores tools.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
TURNS = [
    {"role": "user", "content": "Is it warm in Lima?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "25 degrees", "tool_call_id": "1"},
]
NAMED = {"type": "function", "function": {"name": "weather"}}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
COUNT = [{"role": "user", "content": "Continue: 1, 2, 3,"}]
REQUESTS = [
    {"messages": TURNS[:1], "tools": TOOLS, "tool_choice": NAMED, "max_tokens": 12},
    {"messages": TURNS, "tools": TOOLS, "max_tokens": 7, "presence_penalty": 1.5},
    {"messages": TURNS[:1], "response_format": SCHEMA, "max_tokens": 11},
    {"messages": COUNT, "stop": [" is"], "max_tokens": 20},
]
REQUESTS = [request | {"temperature": 0} for request in REQUESTS]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The recording of the agent's requests, and the same requests sent from a prompt file."""
    folder = tmp_path_factory.mktemp("agent")
    (folder / "chat.jinja").write_text(TEMPLATE)
    (folder / "requests.json").write_text(json.dumps(REQUESTS))
    flags = ("--chat-template", str(folder / "chat.jinja"), "--enable-auto-tool-choice")
    flags += ("--tool-call-parser", "llama4_pythonic")
    options = rig_options("none", flags=flags, port=free_port(), dtype="float32")
    with Driver(options) as driver:
        driver.wait_until_ready()
        url = driver.session.launch.ready.details["serving"]
        ids = []
        with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
            for number, request in enumerate(REQUESTS, 1):
                headers = {"X-Request-Id": "trace-7"} if number == 2 else {}
                answer = client.chat.completions.create(
                    model=SMALL, extra_headers=headers, **request
                )
                ids.append(answer.id)
                driver.finish(number)
        recording = save(folder / "agent.jsonl", driver.events)
        prompts = read_prompts(folder / "requests.json")
        from_file = [driver.finish(driver.source.submit(one, Sampling())) for one in prompts]
        assert [event for event in driver.events if isinstance(event, ev.Notice)] == []
    return recording, from_file, ids


def assert_same(requests, captured):
    assert [one.prompt_ids for one in requests] == [one.prompt_ids for one in captured]
    assert [one.token_ids for one in requests[:3]] == [one.token_ids for one in captured[:3]]
    # The engine may run a step past a stop string, before the API server finds it.
    ours, theirs = (one.text.partition(" is") for one in (requests[3], captured[3]))
    assert ours[:2] == theirs[:2] and ours[1] and requests[3].tokens < 20


def test_a_prompt_file_runs_as_the_agents_own_requests_did(served):
    recording, from_file, _ = served
    captured = list(load(recording).session.requests.values())
    assert "weather" in captured[0].prompt.messages[0].content
    assert all(captured[number].text.lstrip().startswith("{") for number in (0, 2))
    assert_same(from_file, captured)


def test_a_capture_knows_each_requests_id_kind_and_turn(served):
    recording, _, ids = served
    requests = load(recording).requests
    assert [request["id"] for request in requests] == ids and ids[1] == "chatcmpl-trace-7"
    assert [request["kind"] for request in requests] == ["tool_call", "text", "structured", "text"]
    assert [request["turn"] for request in requests] == [1, 2, 1, 1]


def test_a_sweep_of_the_recording_gives_the_same_prompt_ids_and_answers(served, tmp_path):
    recording, *_ = served
    command = ["sweep", SMALL, "--vllm", rig_vllm(), "--dtype", "float32", "--method", "ngram"]
    command += ["-k", "2", "--repeats", "1", "--launches", "1", "--prompts", recording, "--json"]
    env = os.environ | RIG_ENV
    ran = specview(*command, "--save", tmp_path / "sweep.jsonl", "--", *RIG_FLAGS, env=env)
    assert ran.returncode == 0 and "can be sent again" not in ran.stderr
    captured = list(load(recording).session.requests.values())
    swept = load(tmp_path / "sweep.jsonl").session
    assert len(swept.launches) == 2
    for launch in swept.launches:
        segments = {key for key, one in swept.segments.items() if one.started.launch == launch}
        timed = [one for one in swept.requests.values() if segments & {*one.segments}][-4:]
        assert_same(timed, captured)
