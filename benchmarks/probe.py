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
GOAL_MICROSECONDS = {"nobody attached": 5, "attached": 50}
GOAL_TOKENS_PER_SECOND = 100_000


def microseconds(work):
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e6


def step_cost(step):
    """Medians in µs: vLLM's own count, the probe after a pause, and it with warm caches."""
    bare = DecodeStep(BATCH, K)  # the stand-in's own calls are not the probe's
    drafts, places = step.runner.req_states.draft_tokens, step.batch.idx_mapping

    def vllms_own_bookkeeping():  # the tensor calls of GPUModelRunner._get_num_drafted_and_verified
        drafted = (drafts[places] != -1).sum(dim=-1)
        (step.batch.cu_num_logits.diff() - 1).minimum(drafted)

    def after_a_pause(work):
        time.sleep(STEP_SECONDS)
        return microseconds(vllms_own_bookkeeping), microseconds(work)  # in the engine's order

    samples = [(*after_a_pause(step.run), after_a_pause(bare.run)[1]) for _ in range(STEPS)]
    reference, hooked, unhooked = map(statistics.median, zip(*samples, strict=True))
    warm = [statistics.median(microseconds(s.run) for _ in range(STEPS)) for s in (step, bare)]
    return reference, hooked - unhooked, warm[0] - warm[1]


def loop_cost():
    step = DecodeStep(BATCH, K)
    hooks = step.hook()
    with step.probed(False, hooks):
        process, thread = time.process_time(), time.thread_time()
        costs = {"attached": step_cost(step)}
        beside = (time.process_time() - process - time.thread_time() + thread) / (2 * STEPS) * 1e6
    costs["nobody attached"] = step_cost(step)
    print(f"Probe, batch of {BATCH}, k={K}, probabilities off: µs a step in the decode loop")
    for state, goal in GOAL_MICROSECONDS.items():
        reference, cost, warm = costs[state]
        print(
            f"  {state:16} {cost:6.1f} after a pause   goal {goal:2}   {warm:5.1f} with warm caches"
            f"   {cost / reference:.2f} times vLLM's own count of the drafts ({reference:.0f})"
        )
    print(f"  other threads    {beside:6.1f} of CPU while attached, the socket's reader included")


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
