"""With torch alone: does the probe's device code work on your card's own stream?

    python -m benchmarks.check_device [DEVICE]

It needs no vLLM and no model. The real hooks run around a stand-in for vLLM's step, behind a queue
of matrix products that keeps the stream busy.
"""

import sys
import time

import torch

from specview.engine.vllm.probe.messages import TOP, Drafts, Fault
from specview.engine.vllm.rounds.channel import parse_messages
from tests.engine.vllm.fake.step import DecodeStep
from tests.engine.vllm.processes import wait_until

BATCH, K, VOCABULARY, STEPS = 64, 7, 150_000, 8
BUSY_SECONDS = 1.0
NO_GPU = 77  # the exit status


def keep_busy(device):
    """Returns a function that queues about BUSY_SECONDS of work."""
    matrix, module = torch.randn(4096, 4096, device=device), torch.get_device_module(device)
    for _ in range(2):  # the first product also loads its kernel
        module.synchronize()
        started = time.perf_counter()
        matrix @ matrix
        module.synchronize()
    products = int(BUSY_SECONDS / (time.perf_counter() - started)) + 1

    def queue():
        for _ in range(min(products, 500)):  # a full launch queue would make the host wait
            matrix @ matrix

    return queue


def reports(received, count):
    def found():
        return [m for m in parse_messages(bytes(received))[0] if isinstance(m, Drafts | Fault)]

    wait_until(lambda: len(found()) >= count or any(isinstance(m, Fault) for m in found()))
    return found()


def is_right(report, drafts, step):
    chances = step.logits.float().softmax(-1)
    judged = chances.gather(1, step.tokens.flatten().roll(-1)[:, None]).view(-1, K + 1)[:, :K]
    told = torch.tensor(report.draft_probs).view(-1, K + 1)[:, :K]
    best = torch.tensor(report.top_probs[::TOP])
    return (
        report.drafts == drafts
        and torch.allclose(told, judged.cpu(), atol=1e-4)
        and torch.allclose(best, chances.max(-1).values.cpu(), atol=1e-4)
    )


def check_runner(device, old_runner, vocabulary):
    """Yields each check's name, and whether it passed."""
    step = DecodeStep(BATCH, K, vocabulary, old_runner, device)
    step.logits *= 8  # so that the probabilities are far from nothing
    module, drafts = torch.get_device_module(device), step.tokens[:, 1:].tolist()
    busy = keep_busy(device) if device.type != "cpu" else None
    with step.probed(probabilities=True) as (_, received):
        for _ in range(STEPS):  # kernels load, and memory is pinned
            step.run()
        reports(received, STEPS)
        if busy:
            busy()
            ahead = module.Event()
            ahead.record()
        for _ in range(STEPS):
            step.run()
        if busy:
            yield "the decode loop does not wait for the device", not ahead.query()
        # As the drafter does, straight after the step.
        (step.spec.draft_token_ids if old_runner else step.runner.req_states.draft_tokens).fill_(-1)
        started, cpu = time.perf_counter(), time.process_time()
        time.sleep(BUSY_SECONDS / 4)
        if busy and not ahead.query():
            share = (time.process_time() - cpu) / (time.perf_counter() - started)
            yield f"the probe's thread waits without spinning ({share:.0%} of a core)", share < 0.5
        found = reports(received, 2 * STEPS)
    faults = [each.error for each in found if isinstance(each, Fault)]
    right = not faults and all(is_right(each, drafts, step) for each in found)
    yield " ".join(["drafts and probabilities arrive right", *faults]), right


def check(device, vocabulary=VOCABULARY):
    """Returns the lines of the report, and whether all was well."""
    lines, well = [], True
    for old_runner in (False, True):
        with torch.inference_mode():
            for name, passed in check_runner(device, old_runner, vocabulary):
                runner = "old runner" if old_runner else "runner"
                lines.append(f"{runner}: {name}: {'yes' if passed else 'NO'}")
                well &= passed
    return lines, well


def main(name=None):
    if name is None and not torch.cuda.is_available():
        print(f"Not run: the device code, since torch {torch.__version__} here sees no GPU.")
        print(f"For that part, install the torch for your card into {sys.prefix}.")
        return NO_GPU
    device = torch.device(name or "cuda:0")
    title = torch.cuda.get_device_name(device) if device.type == "cuda" else "no stream"
    lines, well = check(device)
    verdict = f"specview check-gpu: device code {'PASS' if well else 'FAIL'}"
    print("```", verdict, f"{device} ({title}), torch {torch.__version__}", *lines, "```", sep="\n")
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
