"""A seeded target whose distributions are known, and a server with known faults that runs it."""

import itertools
import math
import random
from functools import cache

from specview.sessions.audit.scores import TokenScore
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Sampling

MODEL = "made-up/toy"
VOCABULARY = 120
DRAFTING = Drafting("eagle3", "made-up/drafter", 3)
SAMPLED = Sampling(temperature=0.7, top_p=0.9)


def state_of(ids):
    return (ids[-1] * 31 + ids[-2] * 7 + len(ids)) % 400


@cache
def logprobs_in(state, rounding=0.0, seed=0):
    """Log-probabilities by token. `rounding` is the spread of each logit's error."""
    rng = random.Random(state)
    slope = rng.uniform(1.2, 4)
    logits = [rng.gauss(0, 0.5) - slope * math.log(rank + 1) for rank in range(VOCABULARY)]
    rng.shuffle(logits)
    errors = random.Random(f"{state} {seed}")
    logits = [logit + errors.gauss(0, rounding) for logit in logits]
    total = math.log(sum(map(math.exp, logits)))
    return [logit - total for logit in logits]


def ranked(logprobs):
    return sorted(range(len(logprobs)), key=logprobs.__getitem__, reverse=True)


def chances_of(logprobs, temperature, top_p=1.0, top_k=0, min_p=0.0):
    """The distribution that is sampled, by token, in vLLM's order of steps."""
    tokens = ranked(logprobs)[: top_k or None]
    if temperature == 0:
        return {tokens[0]: 1.0}
    weights = [math.exp((logprobs[token] - logprobs[tokens[0]]) / temperature) for token in tokens]
    weights = [weight for weight in weights if weight >= min_p]
    limit = top_p * sum(weights) if top_p < 1 else math.inf
    size = sum(ahead < limit for ahead in itertools.accumulate(weights[:-1], initial=0))
    total = sum(weights[:size])
    return {token: weight / total for token, weight in zip(tokens, weights[:size], strict=False)}


@cache
def _served_chances(state, rounding, sampling):
    logprobs = logprobs_in(state, rounding, seed=1)
    return chances_of(logprobs, sampling.temperature, sampling.top_p, sampling.top_k)


@cache
def _draft_in(state):
    return ranked(logprobs_in(state, 1.2, seed=2))[0]


def score_of(logprobs, token, top):
    likeliest = {top_id: logprobs[top_id] for top_id in ranked(logprobs)[:top]}
    texts = {shown: f" w{shown}" for shown in (token, *likeliest)}
    return TokenScore.of(token, logprobs[token], likeliest, texts)


class ToyScorer:
    """Its decode steps round as the toy server does, and its prefill rounds otherwise."""

    def __init__(self, rounding=0.0):
        self.rounding = rounding

    def score(self, ids, start, top):
        states = [state_of(ids[:at]) for at in range(start, len(ids))]
        return [
            score_of(logprobs_in(state, self.rounding), token, top)
            for state, token in zip(states, ids[start:], strict=True)
        ]

    def decode_greedily(self, ids, count, top):
        ids, scores = list(ids), []
        for _ in range(count):
            logprobs = logprobs_in(state_of(ids), self.rounding, seed=1)
            ids.append(ranked(logprobs)[0])
            scores.append(score_of(logprobs, ids[-1], top))
        return scores


class ToyServer:
    """Records speculative decoding. Set a fault's attribute between two answers to plant it."""

    def __init__(self, seed=0, rounding=0.0, drafting=DRAFTING):
        self.unchecked = 0.0  # the share of drafts that are kept with no check
        self.resamples_the_draft = False
        self.serves = None  # the sampling that is used, whatever was asked
        self.rng = random.Random(seed)
        self.rounding = rounding
        self.drafting = drafting
        self.t = 0.0
        self.requests = 0
        self.events = [
            ev.LaunchStarted(0, 1, "attach", MODEL, drafting=drafting),
            ev.LaunchReady(0, 1, details={"draft sampling": "greedy"}),
        ]
        self._segments = {}

    def answer(self, count, sampling=SAMPLED, tokens=100, prompt_tokens=8, **started):
        """Adds answers, one after another. `started` has further fields of their starts."""
        if sampling not in self._segments:
            self._segments[sampling] = len(self._segments) + 1
            segment = ev.SegmentStarted(self.t, len(self._segments), 1, self.drafting, sampling)
            self.events.append(segment)
        for _ in range(count):
            self.requests += 1
            ids = self.rng.choices(range(VOCABULARY), k=prompt_tokens)
            fields = {"prompt": Prompt.of("A question."), "prompt_ids": tuple(ids)} | started
            self.events.append(ev.RequestStarted(self.t, self.requests, **fields))
            k = 0
            while len(ids) < prompt_tokens + tokens:
                self._round(ids, k, self.serves or sampling, self._segments[sampling])
                k = self.drafting.k
            self.t += 0.01
            self.events.append(ev.RequestEnded(self.t, self.requests, "length"))
            self.t += 0.01
        return self

    def _round(self, ids, k, sampling, segment):
        draft = []
        for _ in range(k):
            draft.append(_draft_in(state_of([*ids, *draft])))
        accepted = 0
        while True:
            chances = dict(_served_chances(state_of(ids), self.rounding, sampling))
            if accepted == k:
                break
            proposed = draft[accepted]
            if self.rng.random() >= max(
                self.rng.random() < self.unchecked, chances.get(proposed, 0)
            ):
                if not self.resamples_the_draft:
                    chances.pop(proposed, None)
                break
            ids.append(proposed)
            accepted += 1
        [token] = self.rng.choices(list(chances), list(chances.values()))
        ids.append(token)
        self.t += 0.02
        self.events.append(
            ev.Round(
                self.t,
                self.requests,
                segment,
                drafted=k,
                accepted=accepted,
                draft_ids=tuple(draft),
                draft_text=tuple(f" w{proposed}" for proposed in draft),
                token_id=token,
                token_text=f" w{token}",
            )
        )
