from pathlib import Path

import pytest

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt, Sampling
from tests.sessions.store.test_sharing import save

GREEDY = {"temperature": 0.0, "top_p": 1.0, "top_k": 0, "repetition_penalty": 1.0}
BODY = {"max_tokens": 50, "seed": 7, "stop_token_ids": [2], "structured_outputs": {"regex": "a+"}}


def launch(number, kind="inspect"):
    yield ev.LaunchStarted(0, number, "vllm", "org/target", kind)
    yield ev.SegmentStarted(0, number, number, sampling=Sampling())


def served(number, t, reason="stop", segment=1, text="Hi", body=BODY, **fields):
    prompt = Prompt(Prompt.of(text).messages, body=body)
    yield ev.RequestStarted(t, number, prompt, prompt_ids=(1, len(text)), **fields)
    if reason != "error":
        yield ev.Round(t, number, segment, drafted=2, accepted=2)
    yield ev.RequestEnded(t, number, reason)


def test_requests_go_again_as_they_ran_and_the_others_are_named(tmp_path):
    events = [
        *launch(1),
        *served(1, 5.0, external=True),
        *served(2, 5.5, external=True, lacks=("images",)),
        *served(3, 6.0, "error"),
        *served(4, 7.5, "cancelled", external=True),
    ]
    notes = []
    first, second = read_prompts(save(tmp_path / "run.jsonl", events), warn=notes.append)
    assert first == Prompt(
        Prompt.of("Hi").messages, None, GREEDY | BODY, (1, 2), 0.0, from_client=True
    )
    assert (second.arrival, second.max_tokens) == (2.5, 3)
    assert [note.partition(": ")[2] for note in notes] == [
        "2 of 4 recorded requests can be sent again.",
        "Left out 1 request that the recording holds without images.",
        "Left out 1 request that got no answer.",
        "For 1 request, the answer ends where its client gave up.",
    ]


def test_another_model_gets_the_messages_and_no_token_id(tmp_path):
    path, notes = save(tmp_path / "run.jsonl", [*launch(1), *served(1, 0)]), []
    assert read_prompts(path, model="/models/target")[0].ids
    [prompt] = read_prompts(path, warn=notes.append, model="org/other")
    assert not prompt.ids and "stop_token_ids" not in prompt.body and prompt.text == "Hi"
    assert "the token ids are those of org/target" in notes[-1]


def test_a_measurement_gives_each_prompt_once_and_not_its_warm_up(tmp_path):
    events = [*launch(2, "measure")]
    for number, (text, limit) in enumerate([("a", 32), *[("a", 99), ("bb", 99)] * 2], 10):
        events += served(number, number, segment=2, text=text, body={}, max_tokens=limit)
    prompts = read_prompts(save(tmp_path / "sweep.jsonl", events))
    assert [(one.text, one.max_tokens, one.arrival) for one in prompts] == [
        ("a", 99, None),
        ("bb", 99, None),
    ]
    with_traffic = save(tmp_path / "run.jsonl", [*launch(1), *served(1, 0), *events])
    assert [prompt.text for prompt in read_prompts(with_traffic)] == ["Hi"]


def test_a_recording_of_the_first_release_gives_its_messages():
    prompts = read_prompts(Path(__file__).parents[2] / "store/fixtures/version-1.jsonl")
    assert prompts and all(prompt.text for prompt in prompts)


def test_a_recording_with_nothing_to_send_is_refused(tmp_path):
    with pytest.raises(SpecviewError, match="without its text"):
        read_prompts(save(tmp_path / "bare.jsonl", [*launch(1), *served(1, 0)], redact=True))
    with pytest.raises(SpecviewError, match="0 of 0 recorded requests"):
        read_prompts(save(tmp_path / "idle.jsonl", launch(1)))
