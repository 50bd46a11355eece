"""A sweep's client on one core: 256 streams, 10,000 tokens a second, one token to a chunk.

Also its latencies against a stand-in's known delays.

python -m benchmarks.load_generator [SHARE]   runs that share of the load, such as 0.1
"""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.engine.sweep.plan import SweepPlan, Variant
from specview.engine.sweep.runner import Sweep
from specview.engine.vllm.client.address import server_addresses
from specview.inspector.cli.main import favour_latency
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.speed.latency import Distribution
from specview.sessions.store.writer import Recorder
from tests.engine.sweep.stand_in import seen_by, stand_in

STREAMS, TOKENS_A_SECOND, GOAL_LATE_MS, GOAL_ERROR = 256, 10_000, 5, 0.02
_ANSWER_TOKENS, _PROMPT_TOKENS, _SECONDS = 200, 200, 20


def _swept(url, count, rate, max_tokens):
    """The sweep, its feed and its CPU time. It records, as the command does."""
    options = EngineOptions("vllm", "made-up/model")
    prompts = [Prompt(ids=(number, *range(_PROMPT_TOKENS))) for number in range(count)]
    named = [Variant("stand-in", options, server=server_addresses([url])[0])]
    plan = SweepPlan(
        options, [], [], prompts, Sampling(), max_tokens, 1, request_rates=[rate], named=named
    )
    with tempfile.TemporaryDirectory() as folder:
        feed, began = Feed(Recorder.create(Path(folder, "sweep.jsonl"))), time.process_time()
        (sweep := Sweep(plan, feed)).start()
        while not sweep.wait(0.25):
            feed.drain()
        feed.close()
    [row] = sweep.outcome.rows
    if sweep.error or row.failure or row.latency.refusals:
        sys.exit(f"the sweep failed: {sweep.error or row.failure or row.latency.refusal}")
    return sweep, feed, time.process_time() - began


def _against(truth, latency):
    for metric, known in truth.items():
        samples = latency.distributions[metric]
        errors = (f"p{at} {samples.percentile(at) / known - 1:+.1%}" for at in (50, 90))
        print(f"{metric}, known to be {1000 * known:g} ms: {', '.join(errors)}")


def _accuracy():
    first, gap, k, chunks = 0.25, 0.03, 2, 20
    truth = {"ttft": first, "tpot": gap / (k + 1), "gap": gap, "end_to_end": first + chunks * gap}
    with stand_in(first_token=first, gap=gap, k=k) as url:
        sweep, _, _ = _swept(url, 60, 10, 1 + chunks * (k + 1))
    _against(truth, sweep.outcome.rows[0].latency)
    print(f"(goal: the medians within {GOAL_ERROR:.0%})")


def _load(share):
    rate = 1.02 * share * TOKENS_A_SECOND / _ANSWER_TOKENS  # some margin, for the chance in it
    count, cores = round(rate * _SECONDS), sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-1:])
    first, gap = 0.25, STREAMS / TOKENS_A_SECOND
    with stand_in(first_token=first, gap=gap) as url:
        os.sched_setaffinity(0, cores[:1])  # this thread's, and so that of all it starts
        sweep, feed, cpu = _swept(url, count, rate, _ANSWER_TOKENS)
        seen = seen_by(url)
    latency, requests = sweep.outcome.rows[0].latency, [*sweep.session.requests.values()][-count:]
    reached = {body["prompt"][0]: feed.at(when) for when, body in seen["requests"]}
    late = Distribution(
        Counter(
            reached[request.prompt_ids[0]] - (request.rounds[0].t - answer.first_token)
            for request, answer in zip(requests, latency.answers, strict=True)
        )
    )
    start, end = requests[0].ended.t, requests[-1].started.t  # the steady part
    tokens = sum(start <= one.t < end for request in requests for one in request.rounds)
    per_token = cpu / (count * _ANSWER_TOKENS)
    print(
        f"{tokens / (end - start):,.0f} tokens/s (goal {TOKENS_A_SECOND:,}) from up to "
        f"{seen['most_running']} streams (goal {STREAMS})"
    )
    busy = per_token * share * TOKENS_A_SECOND
    print(f"{1e6 * per_token:.0f} µs of CPU a token: {busy:.0%} of a core")
    _against({"ttft": first, "tpot": gap, "gap": gap}, latency)
    print(
        f"requests reach the server {1000 * late.percentile(50):.1f} ms late at p50, and "
        f"{1000 * late.percentile(99):.1f} ms at p99 (goal {GOAL_LATE_MS} ms)"
    )


if __name__ == "__main__":
    favour_latency()
    if not sys.argv[1:]:
        _accuracy()
    _load(float(sys.argv[1]) if sys.argv[1:] else 1.0)
