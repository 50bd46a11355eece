"""Peak memory after many long requests of other clients, with the screen and the recording.

    python -m benchmarks.agent_memory [REQUESTS]      of 20,000 tokens each; default: 10,000

The probe's own messages go through its socket, from another process. Shared prompts differ only in
their last turn, as an agent's do. Distinct prompts have nothing in common, and 10,000 of them take
about 4 GB of disk while they run. Requests come as fast as the screen takes them.
"""

import asyncio
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.memory import GOAL_MB, Bystander
from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed, Segmenter
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm.probe_folder import release
from specview.engine.vllm.rounds.channel import ProbeChannel
from specview.engine.vllm.rounds.tracker import RoundTracker
from specview.inspector.cli.main import favour_latency
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.live import LiveScreen
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.store.writer import Recorder

PROMPT_TOKENS, LAST_TURN_TOKENS, VOCABULARY = 20_000, 500, 150_000
BATCH, ROUNDS, K = 8, 20, 3
TURN_START = 0  # the only special token


def prompts(kind, rng):
    def turn(length):
        return [TURN_START, *rng.choices(range(1, VOCABULARY), k=length - 1)]

    beginning = turn(PROMPT_TOKENS - LAST_TURN_TOKENS)
    while True:
        yield beginning + turn(LAST_TURN_TOKENS) if kind == "shared" else turn(PROMPT_TOKENS)


def batch_messages(names, next_prompt, rng):
    for name in names:
        yield probe.RequestAdded(name, PROMPT_TOKENS, next_prompt())
    for _ in range(ROUNDS):
        emitted = [rng.choices(range(1, VOCABULARY), k=rng.randint(1, K + 1)) for _ in names]
        kept = dict(zip(names, map(len, emitted), strict=True))
        slots = dict.fromkeys(names, K)
        yield probe.SchedulerStep(
            time.monotonic(), batch=names, emitted=emitted, kept=kept, slots=slots
        )
    yield probe.SchedulerStep(time.monotonic(), ended=dict.fromkeys(names, "stop"))


def play_the_probe(kind, folder):
    """Sends one batch of requests for each line on standard input."""
    rng = random.Random(0)
    next_prompt = prompts(kind, rng).__next__
    pieces = ["Ġ" + "".join(rng.choices("abcdefghijklmnop", k=3)) for _ in range(VOCABULARY)]
    engine = probe.EngineFacts("model", "ngram", None, K)
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(str(folder / probe.SOCKET))
        line.sendall(probe.framed(probe.Hello(release(), "scheduler", "engine")))
        line.recv(1 << 16)  # the orders
        ready = probe.SchedulerReady(engine, False, time.monotonic(), pieces, [], [TURN_START])
        line.sendall(probe.framed(ready))
        for batch, _ in enumerate(sys.stdin):
            names = [f"request-{batch}-{place}" for place in range(BATCH)]
            for message in batch_messages(names, next_prompt, rng):
                line.sendall(probe.framed(message))


async def watch(kind, requests, folder):
    feed, drafting = Feed(Recorder.create(folder / "run.jsonl")), Drafting("ngram", None, K)
    conductor = Conductor(Bystander(feed, 0), RunPlan())
    session, segmenter = conductor.session, Segmenter(feed, None)
    tracker = RoundTracker(feed, lambda _, sampling: segmenter.segment(1, drafting, sampling))
    channel = ProbeChannel(probe.Orders(), tracker.take, sys.exit)
    await channel.open(folder)
    feed.emit(ev.LaunchStarted(0, 1, "attach", "model", drafting=drafting), ev.LaunchReady(0, 1))
    command = [sys.executable, "-m", "benchmarks.agent_memory", "probe", kind, folder]
    sender = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE)
    async with SpecviewApp(LiveScreen(conductor)).run_test(size=(140, 45)):
        for sent in range(BATCH, requests + BATCH, BATCH):
            sender.stdin.write(b"\n")
            while len(session.requests) < sent - BATCH:  # one batch is always on its way
                assert sender.returncode is None
                await asyncio.sleep(0.01)
        sender.stdin.close()
        while len(session.requests) < requests or session.requests.running:
            await asyncio.sleep(0.01)
    await sender.wait()
    channel.close()
    conductor.close()
    assert len(session.requests[requests].prompt_ids) == PROMPT_TOKENS
    assert session.rounds >= requests * ROUNDS
    assert not feed.recording_failed and not session.spool.full, "the disk is too full"


def peak(kind, requests):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.agent_memory", "watch", kind, folder]
        return float(subprocess.check_output([*command, str(requests)]))


def main(requests):
    print(f"{requests:,} requests of {PROMPT_TOKENS:,} tokens")
    print(f"{'peak, MB':16}{'a tenth':>9}{'all':>7}{'ratio':>7}  goal")
    for kind in ("shared", "distinct"):
        short, long = peak(kind, max(requests // 10, 1)), peak(kind, requests)
        print(f"{kind:16}{short:9.0f}{long:7.0f}{long / short:7.2f}  {GOAL_MB}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["probe", kind, folder]:
            play_the_probe(kind, Path(folder))
        case ["watch", kind, folder, requests]:
            favour_latency()
            asyncio.run(watch(kind, int(requests), Path(folder)))
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
        case arguments:
            main(int(arguments[0]) if arguments else 10_000)
