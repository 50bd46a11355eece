"""A sweep's load against that of the rig's `vllm bench serve`: CPU for a token, and lateness.

Each client has one core, and sends the same Poisson schedule to the same kind of stand-in, which
has another: about 256 streams and 10,000 tokens a second, one token to a chunk. The stand-in closes
each connection after its answer, so neither client can reuse one.

python -m benchmarks.load_generator [SHARE]   runs that share of the load, such as 0.1
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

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
from tests.rig import RIG, SMALL

TURNS = 5
STREAMS = 256
TOKENS_A_SECOND = 10_000
PROMPT_TOKENS = 200
ANSWER_TOKENS = 200
SECONDS_OF_ARRIVALS = 8
FIRST_TOKEN_SECONDS = 0.25
INTER_TOKEN_SECONDS = STREAMS / TOKENS_A_SECOND
CORES = sorted(os.sched_getaffinity(0))
# A sweep imports these once it has begun. Imports count for neither client.
LATE_IMPORTS = ("specview.engine.vllm.client.connections", "prometheus_client.parser", "uvloop")


class LoadRun(NamedTuple):
    cpu_seconds: float
    due: list[float]  # when each request was to be sent, by `time.monotonic()`
    arrived: list[float]  # when the stand-in had read it

    def microseconds_a_token(self):
        return 1e6 * self.cpu_seconds / (len(self.due) * ANSWER_TOKENS)

    def milliseconds_late(self, percentile):
        pairs = zip(sorted(self.due), sorted(self.arrived), strict=True)
        lateness = Counter(arrived - due for due, arrived in pairs)
        return 1000 * Distribution(lateness).percentile(percentile)


@contextmanager
def stand_in_on_its_own_core():
    os.sched_setaffinity(0, CORES[-1:])  # threads and processes inherit it from this thread
    with stand_in(first_token=FIRST_TOKEN_SECONDS, gap=INTER_TOKEN_SECONDS) as url:
        os.sched_setaffinity(0, CORES[:1])
        yield url


def last_arrivals(url, count):
    """Leaves out the warm-up, which comes first."""
    return [arrived for arrived, _ in seen_by(url)["requests"][-count:]]


def run_vllm_bench(folder, rate):
    count = round(rate * SECONDS_OF_ARRIVALS)
    result_file = folder / "vllm.json"
    command = [RIG / "bin/python", Path(__file__).with_name("vllm_bench_client.py"), result_file]
    command += ["--model", SMALL, "--dataset-name", "random", "--disable-tqdm"]
    command += ["--input-len", str(PROMPT_TOKENS), "--output-len", str(ANSWER_TOKENS)]
    command += ["--num-prompts", str(count), "--request-rate", str(rate)]
    with stand_in_on_its_own_core() as url:
        process = subprocess.run([*command, "--base-url", url], capture_output=True, text=True)
        arrived = last_arrivals(url, count)
    if process.returncode:
        sys.exit(f"vllm bench serve failed:\n{process.stderr[-2000:]}")
    result = json.loads(result_file.read_text())
    if result["completed"] != count:
        sys.exit(f"vllm bench serve completed {result['completed']} of {count} requests")
    return LoadRun(result["cpu_after"] - result["cpu_before"], result["due"], arrived)


def run_sweep(folder, schedule):
    """Its CPU time is that of the whole sweep, which records as the command does."""
    for module in LATE_IMPORTS:
        importlib.import_module(module)
    options = EngineOptions("vllm", "made-up/model")
    prompts = [
        Prompt(ids=(number, *range(PROMPT_TOKENS - 1)), arrival=due - schedule[0])
        for number, due in enumerate(schedule)
    ]
    with stand_in_on_its_own_core() as url:
        plan = SweepPlan(
            options,
            draftings=[],
            concurrencies=[],
            prompts=prompts,
            sampling=Sampling(),
            max_tokens=ANSWER_TOKENS,
            repeats=1,
            request_rates=["recorded"],
            named=[Variant("stand-in", options, server=server_addresses([url])[0])],
        )
        feed = Feed(Recorder.create(folder / "sweep.jsonl"))
        cpu_before = time.process_time()
        sweep = Sweep(plan, feed)
        sweep.start()
        while not sweep.wait(0.25):
            feed.drain()
        feed.close()
        cpu_seconds = time.process_time() - cpu_before
        arrived = last_arrivals(url, len(prompts))
    [row] = sweep.outcome.rows
    if sweep.error or row.failure or row.latency.refusals:
        sys.exit(f"the sweep failed: {sweep.error or row.failure or row.latency.refusal}")
    requests = list(sweep.session.requests.values())[-len(prompts) :]
    due = [
        feed.monotonic(request.rounds[0].t - answer.first_token)  # TTFT counts from the due time
        for request, answer in zip(requests, row.latency.answers, strict=True)
    ]
    return LoadRun(cpu_seconds, due, arrived), row.latency


def compare(what, turns, figure):
    """Prints the medians. A machine's speed drifts, so each ratio is that of one turn."""
    ratios = sorted(figure(sweep) / figure(vllm) for sweep, vllm in turns)
    sweep, vllm = (median(map(figure, runs)) for runs in zip(*turns, strict=True))
    print(
        f"{what:18} sweep {sweep:6.1f}   vllm bench {vllm:6.1f}   "
        f"ratio {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def main():
    if not (RIG / "ready").exists():
        sys.exit(f"the vLLM rig is not built: run tests/rig/make-env {RIG}")
    favour_latency()
    share = float(sys.argv[1]) if sys.argv[1:] else 1.0
    turns = []
    for _ in range(TURNS):
        with tempfile.TemporaryDirectory() as folder:
            vllm = run_vllm_bench(Path(folder), share * TOKENS_A_SECOND / ANSWER_TOKENS)
            sweep, latency = run_sweep(Path(folder), vllm.due)
        turns.append((sweep, vllm))
    print(f"{len(vllm.due)} requests of {ANSWER_TOKENS} tokens. Goal: each ratio at most 1.")
    compare("µs of CPU a token", turns, LoadRun.microseconds_a_token)
    for at in (50, 99):
        compare(f"ms late at p{at}", turns, partial(LoadRun.milliseconds_late, percentile=at))
    for metric, known in (("ttft", FIRST_TOKEN_SECONDS), ("tpot", INTER_TOKEN_SECONDS)):
        error = latency.distributions[metric].percentile(50) / known - 1
        print(f"The sweep's median {metric} is {error:+.1%} from the stand-in's known delay.")


if __name__ == "__main__":
    main()
