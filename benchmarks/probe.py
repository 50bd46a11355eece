"""What the probe costs vLLM's decode loop, and how fast specview turns its messages into events.

The hooks are the real ones, around a step from which vLLM's own work is left out, on CPU tensors.
On a GPU each tensor call also launches a kernel: `make check-gpu` measures the whole there.
"""

import statistics
import tempfile
import time
from pathlib import Path

from specview.engine.feed import Feed
from specview.engine.vllm.probe.messages import Added, Engine, SchedulerReady
from specview.engine.vllm.rounds.channel import parse_messages
from specview.engine.vllm.rounds.tracker import Tracker
from specview.sessions.recording.writer import Recorder
from specview.sessions.session import Session
from tests.engine.vllm.fake.step import DecodeStep
from tests.engine.vllm.processes import wait_until

BATCH, K, STEPS = 64, 7, 600
STEP_SECONDS = 0.005  # a fast GPU's step, during which the decode loop lets go of the GIL
GOAL_MICROSECONDS = 50
GOAL_TOKENS_PER_SECOND = 100_000


def microseconds(work):
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e6


def loop_cost():
    step = DecodeStep(BATCH, K)
    drafts, places = step.runner.req_states.draft_tokens, step.batch.idx_mapping

    def vllms_own_bookkeeping():  # the tensor calls of GPUModelRunner._get_num_drafted_and_verified
        drafted = (drafts[places] != -1).sum(dim=-1)
        (step.batch.cu_num_logits.diff() - 1).minimum(drafted)

    with step.probed(probabilities=False):
        samples, process, thread = [], time.process_time(), time.thread_time()
        for _ in range(STEPS):
            time.sleep(STEP_SECONDS)
            # vLLM's own calls come first, as in the engine.
            samples.append([microseconds(w) for w in (vllms_own_bookkeeping, step.run)])
        beside = (time.process_time() - process - time.thread_time() + thread) / STEPS * 1e6
        warm = statistics.median(microseconds(step.run) for _ in range(STEPS))
    reference, cost = map(statistics.median, zip(*samples, strict=True))
    print(f"Probe, batch of {BATCH}, k={K}, probabilities off")
    print(f"  in the decode loop  {cost:7.1f} µs a step (median)   goal {GOAL_MICROSECONDS}")
    print(f"  with warm caches    {warm:7.1f} µs a step, one straight after another")
    print(f"  reference           {reference:7.1f} µs for vLLM's own count of the drafts")
    print(f"  ratio               {cost / reference:7.2f}")
    print(f"  on other threads    {beside:7.1f} µs of CPU a step, the socket's reader included")


def decode_rate(probabilities, steps=100):
    step = DecodeStep(BATCH, K, vocabulary=200)
    with step.probed(probabilities) as received:
        for _ in range(steps):
            step.run()
        wait_until(lambda: all(len(parse_messages(bytes(each))[0]) > steps for each in received))
    with tempfile.TemporaryDirectory() as folder:
        feed, session = Feed(Recorder.create(Path(folder, "run.jsonl"))), Session()
        pieces = [f"Ġw{token}" for token in range(200)]
        tracker = Tracker(feed, lambda k, sampling: 1)
        tracker.take([SchedulerReady(Engine("model"), True, 0.0, pieces, [], [])])
        tracker.take([Added(name, 1, [1]) for name in step.batch.req_ids])
        started = time.thread_time()
        (_, *counted), (ready, *drafts) = (parse_messages(data)[0] for data in received)
        parsing = time.thread_time() - started
        tracker.take([ready])
        for pair in zip(counted, drafts, strict=True):
            tracker.take(list(pair))
            for event in feed.drain():
                session.apply(event)
        feed.close()
        seconds = time.thread_time() - started
    assert session.rounds == steps * BATCH and len(session.last_round.draft_ids) == K
    label = f"probabilities {'on' if probabilities else 'off'}"
    print(
        f"  {label:18} {session.tokens / seconds:9,.0f} tokens a CPU second   "
        f"goal {GOAL_TOKENS_PER_SECOND:,}   {seconds / parsing:.1f} times the parsing alone"
    )


if __name__ == "__main__":
    loop_cost()
    print("From the probe's bytes through decode, record and fold")
    decode_rate(probabilities=False)
    decode_rate(probabilities=True)
