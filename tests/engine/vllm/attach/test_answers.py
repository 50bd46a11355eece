import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.vllm.attach import prompts
from specview.engine.vllm.client.completions import CompletionChoice, share_out
from specview.engine.vllm.rounds.estimator import RoundEstimator
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.model.settings import Sampling
from specview.sessions.model.tokens import tokens_of
from tests.engine.vllm.attach.fake_vllm import chunk

CHAT = "/v1/chat/completions"
CHUNKS = [
    {"choices": [{"delta": {"role": "assistant", "content": ""}}]},
    chunk((1, "The")),
    chunk((2, " cat"), (3, "\u2028"), (4, " sat")),
    chunk((5, "."), finish="stop"),
]


def test_chunks_are_coloured_but_only_the_counters_are_counted(serve, attach):
    server = serve()

    def route(request):
        server.engines[0].step(2).step(0)
        request.stream(*CHUNKS)

    server.routes[CHAT] = route
    driver = attach(server.url, interval=3600)
    request = driver.ask("hello", 20)
    assert (request.text, request.token_ids) == ("The cat\u2028 sat.", [1, 2, 3, 4, 5])
    from_target = [token.from_target for round_ in request.rounds for token in tokens_of(round_)]
    assert from_target == [True, False, False, True, True]
    assert all(round_.estimated for round_ in request.rounds)
    assert request.rounds[0].seconds is None
    tally = driver.segments[0].tally
    assert (request.ended.reason, tally.rounds, tally.drafted, tally.accepted) == ("stop", 2, 6, 2)


def rounds_of(choice, k, is_first):
    estimator = RoundEstimator(Transcript(1, Sampling()), Vocabulary())
    if not is_first:
        estimator.rounds_of(CompletionChoice(text="x", token_ids=[9]), 0.5, 1, k)
    return estimator.rounds_of(choice, 1.0, 1, k)


def test_a_chunk_longer_than_a_round_is_never_shown_as_accepted():
    choice = CompletionChoice(text="abcdefg", token_ids=list(range(7)))
    assert [round_.accepted for round_ in rounds_of(choice, k=2, is_first=False)] == [0] * 7


def test_a_stream_that_does_not_count_its_tokens_gives_no_speed():
    (round_,) = rounds_of(CompletionChoice(text="several words"), k=4, is_first=False)
    assert (round_.kept_text, round_.seconds) == ("several words", None)


def test_special_tokens_and_halves_of_characters_take_no_text():
    assert share_out(" a你.", [" a", "\ufffd", "\ufffd", ".", "<eos>"]) == [" a", "", "", "你.", ""]


@given(st.text("ab ", max_size=12), st.lists(st.text("abc ", max_size=3), min_size=1, max_size=6))
def test_the_shares_always_join_up_to_the_servers_text(words, pieces):
    shares = share_out(words, pieces)
    assert ("".join(shares), len(shares)) == (words, len(pieces))


def test_what_a_server_refuses_is_left_out(serve, attach):
    server = serve()

    def complete(request):
        if request.body["model"] != "alias":
            request.reply("no such model", 404)
        elif "logprobs" in request.body:
            request.reply("Logprobs are not supported", 400)
        elif request.body["max_tokens"]:
            request.reply("max_tokens=512 cannot be greater than max_model_len=256", 400)
        else:
            request.stream({"choices": [{"text": "ok", "finish_reason": "length"}]})

    server.routes[CHAT] = lambda request: request.reply("You must provide a chat template", 400)
    server.routes["/v1/completions"] = complete
    server.routes["/v1/models"] = lambda r: r.reply(json.dumps({"data": [{"id": "alias"}]}))
    driver = attach(server.url)
    assert driver.ask("hello", None).text == "ok"
    assert driver.ask("hello", 512).ended.reason == "error"
    assert "max_model_len=256" in driver.notices("400")[0].detail


def endless(request):
    request.begin()
    while True:
        request.wfile.write(f"data: {json.dumps(chunk((1, 'a')))}\n\n".encode())


def heartbeats(request):
    request.begin()
    while not request.server.fake.stopped.wait(0.02):
        request.wfile.write(b": still here\n\n")


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        (lambda request: request.reply("", 401), "401"),
        (lambda request: request.stream(chunk((1, "a"))), "without finishing"),
        (lambda request: request.stream({"error": {"message": "EngineDead"}}), "mid-answer"),
        (lambda request: request.stream({"choices": 3}), "other than an answer"),
        (endless, "past max_tokens"),
        (heartbeats, "stopped answering"),
    ],
)
def test_a_failed_answer_ends_with_its_cause(serve, attach, monkeypatch, route, cause):
    if route is heartbeats:
        monkeypatch.setattr(prompts, "SILENCE_SECONDS", 0.2)
    server = serve()
    server.routes[CHAT] = route
    driver = attach(server.url)
    assert driver.ask("hello", 10).ended.reason == "error"
    assert driver.notices(cause)[0].level == "error"
    assert driver.session.launch.ended is None


@pytest.mark.parametrize("stop", ["cancel", "close"])
def test_stopping_ends_open_and_queued_prompts(serve, attach, stop):
    server = serve()
    server.routes[CHAT] = lambda request: (request.stream(chunk((1, "a"))), request.hang())
    driver = attach(server.url)
    numbers = [driver.submit(text, 10) for text in ("first", "second")]
    driver.wait_for(lambda: driver.session.tokens)
    getattr(driver.source, stop)()
    assert [driver.finish(number).ended.reason for number in numbers] == ["cancelled"] * 2
    assert [body["messages"][0]["content"] for *_, body in server.seen if body] == ["first"]


def test_a_first_chunk_with_more_than_the_prefills_token_was_merged():
    choice = CompletionChoice(text="abc", token_ids=[1, 2, 3])
    rounds = rounds_of(choice, k=4, is_first=True)
    assert [(round_.kept, round_.seconds) for round_ in rounds] == [(1, None)] * 3


def test_a_prompt_that_is_not_unicode_is_named_and_the_next_one_is_answered(serve, attach):
    server = serve()
    server.routes[CHAT] = lambda request: request.stream(*CHUNKS)
    driver = attach(server.url)
    assert driver.ask("half a pair: \ud83d", 20).ended.reason == "error"
    assert driver.notices("not valid Unicode")
    assert driver.ask("hello", 20).ended.reason == "stop"
