"""What the probe costs vLLM's decode loop, and how fast specview turns its messages into events.

The hooks are the real ones, around a step from which vLLM's own work is left out, on CPU tensors.
On a GPU each tensor call also launches a kernel: `make check-gpu` measures the whole there.
"""

import ast
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch

from specview.engine.live.feed import Feed
from specview.engine.vllm.probe.messages import EngineFacts, RequestAdded, SchedulerReady
from specview.engine.vllm.rounds.channel import parse_messages
from specview.engine.vllm.rounds.tracker import RoundTracker
from specview.sessions.model.session import Session
from specview.sessions.store.writer import Recorder
from tests.engine.vllm.fake.step import DecodeStep
from tests.engine.vllm.processes import wait_until
from tests.rig import RIG

BATCH = 64
K = 7
STEPS = 600
STEP_SECONDS = 0.005  # a fast GPU's step, during which the decode loop lets go of the GIL
GOAL_SHARE = 0.5
GOAL_TOKENS_PER_SECOND = 100_000
VLLM_COUNTING = "_get_num_drafted_and_verified"  # a method of GPUModelRunner, from 0.35 on


def vllm_counting(step):
    """Returns vLLM's own counting of a step's drafts, ready to call.

    It is compiled from the rig's source, so that it shares a process and a torch with the probe.
    """
    files = list(RIG.glob("lib/*/site-packages/vllm/v1/worker/gpu/model_runner.py"))
    if not files:
        sys.exit(f"the vLLM rig is not built: run tests/rig/make-env {RIG}")
    nodes = ast.walk(ast.parse(files[0].read_text()))
    [method] = [node for node in nodes if getattr(node, "name", "") == VLLM_COUNTING]
    names = {"torch": torch, "InputBatch": object}
    exec(ast.unparse(method), names)
    runner = SimpleNamespace(
        speculator=object(),
        req_states=step.runner.req_states,
        model_state=SimpleNamespace(num_new_sampled_tokens_per_step=1),
    )
    batch = SimpleNamespace(**vars(step.batch), num_draft_tokens_per_req=[K] * BATCH)
    count = names[VLLM_COUNTING]
    assert count(runner, batch)[1].tolist() == [K] * BATCH
    return lambda: count(runner, batch)


def microseconds_after_a_pause(work, step):
    """Every figure is taken alike: on the cold caches that waiting for a GPU leaves."""
    output = pickle.dumps(step.output)
    time.sleep(STEP_SECONDS)
    step.output = pickle.loads(output)  # as vLLM makes or receives a new one in each step
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e6


@torch.inference_mode()  # as vLLM's model runner is
def report_step_cost(label, step, goal):
    bare = DecodeStep(BATCH, K)  # the stand-in's own calls are neither the probe's nor vLLM's
    count_drafts = vllm_counting(bare)

    def run_and_count():
        bare.run()
        count_drafts()

    with_probe, with_counting, with_neither = [], [], []
    for _ in range(STEPS):
        with_probe.append(microseconds_after_a_pause(step.run, step))
        with_counting.append(microseconds_after_a_pause(run_and_count, bare))
        with_neither.append(microseconds_after_a_pause(bare.run, bare))
    probe = statistics.median(with_probe) - statistics.median(with_neither)
    counting = statistics.median(with_counting) - statistics.median(with_neither)
    print(
        f"  {label:12} {probe / counting:5.2f} of vLLM's own counting   goal {goal}   "
        f"({probe:.1f} µs against {counting:.1f})"
    )


def loop_cost():
    print(f"The probe's time in the decode loop: batch of {BATCH}, k={K}, probabilities off")
    step = DecodeStep(BATCH, K)
    with step.probed(False):
        report_step_cost("attached", step, f"at most {GOAL_SHARE}")
    report_step_cost("unattached", step, "nothing")


def decode_rate(probabilities, steps=100):
    step = DecodeStep(BATCH, K, vocabulary=200)
    with step.probed(probabilities) as received:
        for _ in range(steps):
            step.run()
        wait_until(lambda: all(len(parse_messages(bytes(data))[0]) > steps for data in received))
    with tempfile.TemporaryDirectory() as folder:
        feed = Feed(Recorder.create(Path(folder, "run.jsonl")))
        session = Session()
        pieces = [f"Ġw{token}" for token in range(200)]
        tracker = RoundTracker(feed, lambda k, sampling: 1)
        tracker.take([SchedulerReady(EngineFacts("model"), True, 0.0, pieces, [], [])])
        tracker.take([RequestAdded(name, 1, [1]) for name in step.batch.req_ids])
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
