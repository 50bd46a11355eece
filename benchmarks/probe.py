"""What the probe costs vLLM's decode loop, and how fast specview turns its messages into events.

The hooks are the real ones, around a step from which vLLM's own work is left out, on CPU tensors.
On a GPU each tensor call also launches a kernel: `make check-gpu` measures the whole there.
"""

import pickle
import statistics
import tempfile
import time
from pathlib import Path

import torch

from specview.engine.live.feed import Feed
from specview.engine.vllm.probe.messages import Added, Engine, SchedulerReady
from specview.engine.vllm.rounds.channel import parse_messages
from specview.engine.vllm.rounds.tracker import Tracker
from specview.sessions.model.session import Session
from specview.sessions.store.writer import Recorder
from tests.engine.vllm.fake.step import DecodeStep
from tests.engine.vllm.processes import wait_until

BATCH, K, STEPS = 64, 7, 400
STEP_SECONDS = 0.005  # a fast GPU's step, during which the decode loop lets go of the GIL
CONDITIONS = ("after a pause", "with a fresh output", "back to back")
GOAL_MICROSECONDS = {"nobody attached": 5, "attached": 50}
GOAL_TOKENS_PER_SECOND = 100_000


def microseconds(work):
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e6


@torch.inference_mode()  # as vLLM's model runner is
def step_cost(step):
    """Medians in µs: vLLM's own count of the drafts, and then the probe in each of CONDITIONS."""
    bare = DecodeStep(BATCH, K)  # the stand-in's own calls are not the probe's
    drafts, places = step.runner.req_states.draft_tokens, step.batch.idx_mapping
    output, references = pickle.dumps(step.output), []

    def vllms_own_bookkeeping():  # the tensor calls of GPUModelRunner._get_num_drafted_and_verified
        drafted = (drafts[places] != -1).sum(dim=-1)
        (step.batch.cu_num_logits.diff() - 1).minimum(drafted)

    def timed(which, condition):
        if condition != "back to back":
            time.sleep(STEP_SECONDS)
            references.append(microseconds(vllms_own_bookkeeping))
        if condition == "with a fresh output":  # as vLLM makes or receives one in each step
            which.output = pickle.loads(output)
        return microseconds(which.run)

    costs = []
    for condition in CONDITIONS:
        pairs = [(timed(step, condition), timed(bare, condition)) for _ in range(STEPS)]
        hooked, unhooked = map(statistics.median, zip(*pairs, strict=True))
        costs.append(hooked - unhooked)
    return statistics.median(references), costs


def loop_cost():
    step = DecodeStep(BATCH, K)
    hooks = step.hook()
    with step.probed(False, hooks):
        process, thread = time.process_time(), time.thread_time()
        measured = {"attached": step_cost(step)}
        beside = time.process_time() - process - time.thread_time() + thread
    measured["nobody attached"] = step_cost(step)
    print(f"Probe, batch of {BATCH}, k={K}, probabilities off: µs a step in the decode loop")
    for state, goal in GOAL_MICROSECONDS.items():
        reference, costs = measured[state]
        each = ", ".join(f"{cost:.1f} {name}" for cost, name in zip(costs, CONDITIONS, strict=True))
        print(f"  {state:16} goal {goal:2}   {each}")
        print(f"  {'':26}{costs[0] / reference:.2f} times vLLM's own count ({reference:.0f})")
    beside *= 1e6 / (len(CONDITIONS) * STEPS)
    print(f"  other threads    {beside:.0f} of CPU while attached, the socket's reader included")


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
