"""Where the speed-up went, on a made-up batching server whose costs are known."""

import random
from dataclasses import dataclass, replace

import pytest

from specview.engine.sweep.steps import decode_steps
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.report.document import Heading
from specview.sessions.report.recording import report_document
from specview.sessions.report.summary import summary
from specview.sessions.speed.cautions import doubts
from specview.sessions.speed.losses import losses_of
from specview.sessions.speed.outcome import outcome_of

PROMPT_TOKENS = 1000


@dataclass
class Costs:
    accepted: int = 2  # in every round that has a draft
    drafts: float = 1.0  # the share of such rounds
    step: float = 0.01
    prompt_token: float = 2e-5
    hit_rate: float = 0.9
    slots: int = 1000
    kv_cache: int = 1_000_000
    tokens: int = 120  # in an answer, at least


@dataclass
class Answer:
    arrived: float
    wanted: int
    first: float | None = None
    last: float = 0.0
    tokens: int = 0


def trial_of(costs, concurrency, segment):
    """A step decodes every running request, and prefills those that have just got room."""
    rng, lengths = random.Random(0), random.Random(1)
    now, unsent = 0.0, 10 * concurrency
    sent, done, rounds = [], [], []
    drafts = 0
    while unsent or sent:
        while unsent and len(sent) < concurrency:
            sent.append(Answer(now, costs.tokens + lengths.randrange(costs.tokens)))
            unsent -= 1
        batch = sent[: costs.slots]
        new = sum(answer.first is None for answer in batch)
        began = now
        now += costs.step + new * PROMPT_TOKENS * (1 - costs.hit_rate) * costs.prompt_token
        for answer in batch:
            gained = 1
            if answer.first is None:
                answer.first = now
            else:
                rounds.append((began, now))
                if costs.accepted and rng.random() < costs.drafts:
                    drafts += 1
                    gained += costs.accepted
            answer.tokens, answer.last = min(answer.tokens + gained, answer.wanted), now
        done += [answer for answer in sent if answer.tokens == answer.wanted]
        sent = [answer for answer in sent if answer.tokens < answer.wanted]
    timings = tuple(
        ev.AnswerTiming(a.arrived, a.first - a.arrived, a.last - a.arrived, a.tokens) for a in done
    )
    prefills = [(answer.arrived, answer.first) for answer in done]
    decodes = [(answer.first, answer.last) for answer in done]
    waits = ev.TrialLatency(
        timings,
        kv_cache_tokens=costs.kv_cache,
        preemptions=0,
        prompt_tokens=PROMPT_TOKENS * len(done),
        prefix_hits=round(PROMPT_TOKENS * len(done) * costs.hit_rate),
        steps=decode_steps(prefills, decodes, rounds, 0),
    )
    tokens = sum(answer.tokens - 1 for answer in done)
    accepted = drafts * costs.accepted
    return ev.Trial(0, segment, tokens, now, 0, None, "", drafts, 3 * drafts, accepted, waits=waits)


def session_of(costs, concurrency, plain=None, graph=None, method="eagle3"):
    sides = [
        (NO_DRAFTER, replace(plain or Costs(), accepted=0)),
        (Drafting(method, None, 3), costs),
    ]
    events = []
    for number, (drafting, side) in enumerate(sides, 1):
        events += [
            ev.LaunchStarted(0, number, "vllm", "m", "measure", drafting),
            ev.LaunchReady(0, number, largest_graph=graph),
            ev.SegmentStarted(0, number, number, drafting, concurrency=concurrency),
            trial_of(side, concurrency, number),
            ev.LaunchEnded(0, number),
        ]
    return Session(events)


def losses_in(session):
    [comparison] = outcome_of(session).comparisons
    return losses_of(comparison)


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize(
    ("cause", "costs"),
    [
        ("no_draft", Costs(drafts=0.2)),
        ("round_cost", Costs(step=0.03)),
        ("slower_prefill", Costs(prompt_token=6e-3)),
        ("prefix_cache", Costs(hit_rate=0, prompt_token=4e-4)),
    ],
)
def test_a_planted_cause_is_the_largest_part(cause, costs, concurrency):
    plain = Costs(prompt_token=costs.prompt_token) if cause == "prefix_cache" else None
    losses = losses_in(session_of(costs, concurrency, plain))
    assert losses.largest == cause and losses.shares[cause] > 0.7
    assert abs(losses.shares["unexplained"]) < 0.02
    assert losses.own.step_seconds == pytest.approx(costs.step, rel=0.1)
    throughputs = losses.own.latency.throughput / losses.baseline.latency.throughput
    assert losses.left_after["unexplained"] == pytest.approx(throughputs)


@pytest.mark.parametrize(("kv_cache", "cause"), [(4000, "kv_cache"), (900_000, "smaller_batch")])
def test_a_smaller_batch_is_laid_to_the_kv_cache_only_if_that_was_full(kv_cache, cause):
    session = session_of(Costs(slots=3, kv_cache=kv_cache), 12)
    assert losses_in(session).largest == cause
    assert "for eagle3 k=3: it decoded at most 3 at once" in " ".join(doubts(outcome_of(session)))


def test_steps_that_nearly_all_hold_a_prefill_are_not_split():
    short = Costs(tokens=8, hit_rate=0, prompt_token=1e-4)
    losses = losses_in(session_of(replace(short, step=2), 48, short))
    assert losses.largest == "mixed_steps" and "round_cost" not in losses.parts


def test_a_loss_within_the_noise_of_two_starts_names_no_cause():
    assert losses_in(session_of(Costs(step=0.0104), 1)).largest is None


def test_the_wait_of_a_preempted_request_is_no_part_of_a_round():
    steady = [(at, at + 1) for at in range(10)]
    steps = decode_steps([], [(0, 10), (0, 10)], [*steady, (0, 1), (1, 9), (9, 10)], 1)
    assert (steps.clear_rounds, steps.clear_seconds, steps.steps) == (12, 12, 11)


def test_the_report_and_its_json_have_the_losses_and_the_next_experiment():
    session = session_of(Costs(step=0.03), 1)
    assert Heading("Where the speed-up went", "eagle3 k=3") in report_document(session).blocks
    [losses] = [speedup["losses"] for speedup in summary(session)["speedups"]]
    assert losses["largest"] == "round_cost" and "-k 1" in losses["next_step"]
    assert sum(part["share"] for part in losses["parts"]) == pytest.approx(1)


@pytest.mark.parametrize(("graph", "warned"), [(248, True), (256, False), (0, False)])
def test_a_step_past_the_largest_graph_is_warned_of(graph, warned):
    short = Costs(tokens=16)
    said = " ".join(doubts(outcome_of(session_of(short, 64, short, graph))))
    assert ("256 tokens against 248" in said and "capture-size 256'" in said) == warned
    assert ("past vLLM's largest graph" in said) == warned
    assert ("enable_adaptive_verification" in said) == bool(graph)
