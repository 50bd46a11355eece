import json

import pytest
from msgspec.structs import replace

from specview.inspector.cli.main import main
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import without_text
from tests.support.made_up import record


def launch(number, k, model="m"):
    yield ev.LaunchStarted(0, number, "vllm", model)
    yield ev.SegmentStarted(0, number, number, Drafting("eagle3", "d", k))


def answer(request, accepted=1, rounds=20, k=3, segment=1, prompt=None, reason="stop", **started):
    yield ev.RequestStarted(0, request, prompt_ids=prompt or (request, 2), **started)
    for _ in range(rounds):
        draft = (7,) * accepted + (99,) * (k - accepted)
        yield ev.Round(0, request, segment, k, accepted, draft_ids=draft, token_id=8)
    yield ev.RequestEnded(0, request, reason)


@pytest.fixture
def export(tmp_path, capsys):
    def export(events, *options):
        path = record(tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl", events)
        status = main(["export", str(path), "--format", "train", *options])
        out, errors = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], errors

    return export


def test_a_row_is_the_prompt_and_the_kept_tokens_with_loss_on_the_answer(export):
    *first, ended = answer(1, rounds=1, prompt=(4, 5, 6))
    past_the_end = ev.Round(0, 1, 1, 3, 3, cut=2, draft_ids=(10, 11, 12), token_id=13)
    row = {"input_ids": [4, 5, 6, 7, 8, 10, 11], "loss_mask": [0, 0, 0, 1, 1, 1, 1], "request": 1}
    assert export([*launch(1, 3), *first, past_the_end, ended]) == (0, [row], "")


def test_what_would_teach_something_false_or_twice_is_left_out_and_named(export):
    events = [*launch(1, 3), *launch(2, 3, "other"), *answer(1, rounds=2, prompt=(5,))]
    events += [*answer(2, prompt=(5,)), *answer(3, prompt=(5,)), *answer(4, 2, prompt=(5,))]
    events += [*answer(5, lacks=("images",)), *answer(6, reason="error"), *answer(7, segment=2)]
    events += [replace(e, token_id=None) if isinstance(e, ev.Round) else e for e in answer(8)]
    _, rows, errors = export(events)
    assert [row["request"] for row in rows] == [2, 4]
    for cause in ("2 requests whose prompt", "images", "failed", "model, other", "without token"):
        assert cause in errors


@pytest.mark.parametrize(
    ("options", "requests"),
    [(("--worst", "2"), [5, 1]), (("--worst", "10%"), [5]), (("--request", "3"), [3])],
)
def test_the_worst_are_judged_against_their_own_k_and_not_by_one_round(export, options, requests):
    events = [*launch(1, 2), *launch(2, 8), *answer(1, 1, k=2), *answer(2, 2, k=2)]
    events += [*answer(3, 0, rounds=1, k=2), *answer(4, 8, k=8, segment=2)]
    events += [*answer(5, 2, k=8, segment=2), *answer(6, 0, k=0)]
    assert [row["request"] for row in export(events, *options)[1]] == requests


@pytest.mark.parametrize(
    "options",
    [("--redact",), ("--limit", "5"), ("--worst", "0"), ("--worst", "1", "--format", "csv")],
)
def test_options_that_do_not_apply_are_refused(export, options):
    assert export([*launch(1, 3), *answer(1)], *options)[:2] == (2, [])


def test_a_recording_without_text_is_refused_and_leaves_no_file(export, tmp_path):
    events = map(without_text, [*launch(1, 3), *answer(1)])
    status, _, errors = export(events, "-o", str(tmp_path / "rows.jsonl"))
    assert status == 1 and "--no-text" in errors and not (tmp_path / "rows.jsonl").exists()
