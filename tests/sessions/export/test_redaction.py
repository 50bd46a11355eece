import json

import pytest
from msgspec.structs import replace

from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Message, Prompt, Sampling
from specview.sessions.store.examples import example
from tests.sessions.export.support import REPORTS, exported
from tests.support.made_up import record


def private_run(word, first_id):
    """A looping answer and a dead drafter, with `word` and the ids wherever text can be."""
    drafting, ids = Drafting("eagle3", "d", 2), (first_id, first_id + 1)
    top = ((ev.Alternative(first_id, word, 0.5),),) * 3
    looping = ev.Round(0, 1, 1, 2, 2, seconds=0.01, draft_ids=ids, draft_text=(word, f" {word}"))
    looping = replace(looping, token_id=first_id + 2, token_text=word, target_probs=(0.5, 0.25))
    looping = replace(looping, target_top=top, drafter_top=top[:2])
    yield ev.LaunchStarted(0, 1, "vllm", "m", drafting=drafting)
    for number, accepted in ((1, 2), (2, 0)):
        own = replace(drafting, drafter=f"d{number}")
        yield ev.SegmentStarted(number, number, 1, own, Sampling(), 1)
        messages = tuple(Message(role, word) for role in ("system", "user", "assistant", "user"))
        yield ev.RequestStarted(number, number, Prompt(messages))
        for at in range(120):
            moment = number * 2 + at / 100
            yield replace(looping, t=moment, request=number, segment=number, accepted=accepted)
        yield ev.RequestEnded(number * 2 + 2, number, "length")
    yield ev.OutputCheck(6, 1, 1, 3, word, word, 0.1)
    yield ev.Notice(6, "error", "The request failed.", "Try again.", f"bad input: {word}")


@pytest.fixture
def private(tmp_path):
    path = record(tmp_path / "run.jsonl", private_run("xyzzy", 987650))
    with path.open("a") as file:
        file.write('{"event":"from_the_future","t":7,"text":"xyzzy"}\n{"event":"round","xyzzy\n')
        file.write('{"event":"dropped","t":7,"count":0,"new_field":"xyzzy"}\n')
    return path


@pytest.mark.parametrize("name", REPORTS)
def test_no_text_or_token_id_survives(private, name):
    assert "xyzzy" in exported(private, name)
    redacted = exported(private, name, redact=True)
    assert "xyzzy" not in redacted and "98765" not in redacted


@pytest.mark.parametrize("name", REPORTS)
def test_runs_that_differ_only_in_their_text_redact_to_the_same_bytes(tmp_path, name):
    """So nothing leaks in any encoding, not even a token's length."""
    header = b'{"format":"specview","version":1}\n'
    outputs = []
    for word, first_id in (("xyzzy", 987650), ("a much longer 秘密\n", 12)):
        path = record(tmp_path / f"{first_id}.jsonl", private_run(word, first_id))
        path.write_bytes(header + path.read_bytes().partition(b"\n")[2])
        outputs.append(exported(path, name, redact=True))
    assert outputs[0] == outputs[1]


def test_a_finding_that_needs_the_text_is_kept_without_its_evidence(private):
    whole, bare = (json.loads(exported(private, "json", redact=on)) for on in (False, True))
    assert any("xyzzy" in finding["evidence"] for finding in whole["findings"])
    codes = [finding["code"] for finding in bare["findings"]]
    assert codes == [finding["code"] for finding in whole["findings"]]
    assert {"repetitive_output", "dead_drafter"} <= set(codes)


def test_a_redacted_copy_of_a_real_run_keeps_every_figure(tmp_path):
    (copy := tmp_path / "copy.jsonl").write_text(exported(example("tour"), "jsonl", redact=True))
    whole, bare = (json.loads(exported(path, "json")) for path in (example("tour"), copy))
    assert bare["redacted"] and not load_file(copy).warnings
    assert bare["segments"] == whole["segments"]
    for key in ("accepted", "target_probs", "seconds"):
        assert [r[key] for r in bare["rounds"]] == [r[key] for r in whole["rounds"]]
    assert (bare["requests"][0]["text"], bare["rounds"][1]["draft_ids"]) == (None, None)


@pytest.mark.parametrize("name", REPORTS)
def test_a_key_in_a_launch_is_never_exported(tmp_path, name):
    command, env = ("vllm", "serve", "m", "--api-key", "xyzzy"), {"HF_TOKEN": "xyzzy"}
    launch = ev.LaunchStarted(0, 1, "vllm", "m", command=command, env=env)
    path = record(tmp_path / "a", [launch, ev.SegmentStarted(0, 1, 1)])
    assert "xyzzy" not in exported(path, name)
