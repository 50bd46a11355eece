"""Writes a seeded capture of agents' traffic, for the benchmarks that read one.

Each conversation starts at 10,000 tokens, of which 8,000 are a system prompt that all share, and
grows to 60,000 over 50 turns. Answers partly copy from their prompt, as edits of code do.
"""

import random

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Message, Prompt, Sampling
from specview.sessions.store.writer import Recorder

MODEL = "agents/model"
DRAFTING = Drafting("eagle3", "agents/drafter", 3)
SYSTEM_TOKENS, SHORTEST, LONGEST, TURNS = 8_000, 10_000, 60_000, 50
ANSWER_TOKENS, COPIED_TOKENS, VOCABULARY = 390, 30, 150_000
SECONDS_APART, ROUND_SECONDS = 0.25, 0.02


def write_agent_capture(path, requests=2_000, at_once=1):
    """`at_once` conversations take turns."""
    recorder = Recorder.create(path)
    for event in agent_events(requests, at_once):
        recorder.write([event])
    recorder.close()
    return path


def agent_events(requests, at_once=1):
    rng = random.Random(0)
    command = ("vllm", "serve", MODEL, "--tensor-parallel-size", "2")
    yield ev.LaunchStarted(0, 1, "attach", MODEL, "inspect", DRAFTING, command)
    yield ev.LaunchReady(0, 1, max_k=DRAFTING.k, versions={"vllm": "0.36.0"})
    yield ev.SegmentStarted(0, 1, 1, DRAFTING, Sampling())
    system = _tokens(rng, SYSTEM_TOKENS)
    turn_tokens = (LONGEST - SHORTEST) // (TURNS - 1) - ANSWER_TOKENS
    conversations = {}  # the ids and messages of each open one
    t = 0.0
    for number in range(requests):
        slot, turn = number % at_once, number // at_once % TURNS + 1
        if turn == 1:
            ids, messages = system, (_message("system", system),)
            asked = _tokens(rng, SHORTEST - SYSTEM_TOKENS)
        else:
            ids, messages = conversations[slot]
            asked = _tokens(rng, turn_tokens)
        ids, messages = ids + asked, (*messages, _message("user", asked))
        request = number + 1
        prompt = Prompt(messages, body={"temperature": 0, "max_tokens": 512})
        t += SECONDS_APART
        yield ev.RequestStarted(
            t, request, prompt, len(ids), external=True, prompt_ids=ids, turn=turn
        )
        answer = _answer(rng, ids)
        for round_ in _rounds(rng, request, answer, t):
            t = round_.t
            yield round_
        yield ev.RequestEnded(t, request, kind="text")
        conversations[slot] = ids + answer, (*messages, _message("assistant", answer))


def _tokens(rng, count):
    return tuple(rng.choices(range(VOCABULARY), k=count))


def _text(token):
    return f" {token % 4096:x}"


def _message(role, ids):
    return Message(role, "".join(map(_text, ids)))


def _answer(rng, prompt):
    answer = ()
    while len(answer) < ANSWER_TOKENS:
        start = rng.randrange(len(prompt) - COPIED_TOKENS)
        answer += prompt[start : start + COPIED_TOKENS] + _tokens(rng, COPIED_TOKENS)
    return answer[:ANSWER_TOKENS]


def _rounds(rng, request, answer, t):
    yield ev.Round(t, request, 1, token_id=answer[0], token_text=_text(answer[0]))
    done = 1
    while done < len(answer):
        accepted = min(rng.randint(0, DRAFTING.k), len(answer) - done - 1)
        draft = answer[done : done + accepted] + _tokens(rng, DRAFTING.k - accepted)
        token = answer[done + accepted]
        t += ROUND_SECONDS
        yield ev.Round(
            t,
            request,
            1,
            DRAFTING.k,
            accepted,
            seconds=ROUND_SECONDS,
            draft_ids=draft,
            draft_text=tuple(map(_text, draft)),
            token_id=token,
            token_text=_text(token),
        )
        done += accepted + 1
