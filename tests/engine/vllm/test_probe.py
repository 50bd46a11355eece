"""The probe's hooks, on stand-ins for vLLM's objects."""

import ast
import copy
import queue
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest

from specview.engine.vllm import probe
from specview.engine.vllm.probe import facts, link, live_k
from specview.engine.vllm.probe.messages import (
    TOP,
    Drafts,
    Fault,
    Orders,
    SchedulerStep,
    ScoringFault,
)
from specview.engine.vllm.probe.scheduler import SchedulerHook
from specview.engine.vllm.rounds.channel import parse_messages
from tests.engine.vllm.fake.engine import Request, Scheduler, config_of
from tests.engine.vllm.processes import wait_until

torch = pytest.importorskip("torch")

from torch.overrides import TorchFunctionMode  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from specview.engine.vllm.probe import worker as worker_hook  # noqa: E402
from tests.engine.vllm.fake.step import DecodeStep  # noqa: E402

BOTH_RUNNERS = pytest.mark.parametrize("old_runner", [False, True], ids=["runner", "old runner"])


class Waits:
    """Notes each call on this thread that, on a GPU, would wait for the device."""

    def __init__(self):
        self.found, self.calls = found, calls = [], []

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                kwargs, name = kwargs or {}, func.overloadpacket.__name__
                calls.append(name)
                reads_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
                if name == "index":  # tagged dynamic, though only a mask makes it so
                    waits = any(index.dtype == torch.bool for index in args[1] if index is not None)
                elif name == "_to_copy":
                    moves = kwargs.get("device") and kwargs.get("dtype") in (None, args[0].dtype)
                    waits = moves and not kwargs.get("non_blocking")
                elif name == "copy_":
                    waits = args[2:] != (True,)
                else:  # lift_fresh is a tensor made from host data, which is a blocking upload
                    waits = name == "lift_fresh" or reads_values & set(func.tags)
                found.extend([name] if waits else [])
                return func(*args, **kwargs)

        class Methods(TorchFunctionMode):  # on a CPU these never reach the dispatcher
            def __torch_function__(self, func, types, args=(), kwargs=None):
                name, kwargs = func.__name__, kwargs or {}
                blocking_move = (
                    name == "to" and "cpu" in args[1:] and not kwargs.get("non_blocking")
                )
                found.extend([name] if blocking_move or name in ("tolist", "numpy", "cpu") else [])
                return func(*args, **kwargs)

        self._modes = Operators(), Methods()

    def during(self, work):
        with self._modes[0], self._modes[1]:
            work()
        return self


def numbers(kind, data, count):
    def found():
        return [m.number for m in parse_messages(bytes(data))[0] if isinstance(m, kind)]

    wait_until(lambda: len(found()) >= count)
    return found()


def first(kind, data):
    return wait_until(lambda: [m for m in parse_messages(bytes(data))[0] if isinstance(m, kind)])[0]


@BOTH_RUNNERS
@pytest.mark.parametrize("probabilities", [False, True])
def test_the_probe_calls_nothing_that_waits_for_the_device(old_runner, probabilities):
    step = DecodeStep(64, 7, old_runner=old_runner)
    with step.probed(probabilities) as (_, worker):
        waits = Waits().during(step.run)
        assert bool(first(Drafts, worker).draft_probs) == probabilities
    assert {"_to_copy", "copy_"} & set(waits.calls)
    assert waits.found == []


@pytest.mark.parametrize(
    "wait",
    [
        lambda tensor: tensor[0].item(),
        lambda tensor: bool(tensor[0]),
        lambda tensor: tensor[tensor > 0],
        lambda tensor: tensor[[0, 1]],
        lambda tensor: tensor.nonzero(),
        lambda tensor: tensor.tolist(),
        lambda tensor: tensor.cpu(),
        lambda tensor: tensor.to("cpu"),
        lambda tensor: torch.empty_like(tensor).copy_(tensor),
    ],
)
def test_that_check_sees_each_kind_of_wait(wait):
    tensor = torch.arange(4)
    assert Waits().during(lambda: wait(tensor)).found


@BOTH_RUNNERS
def test_each_row_judges_the_next_draft_token_also_across_chunks(old_runner, monkeypatch):
    monkeypatch.setattr(worker_hook, "_CHUNK_BYTES", 5 * 8 * 1000)
    step = DecodeStep(3, 3, old_runner=old_runner)
    with step.probed(probabilities=True) as (_, worker):
        step.run()
        drafts = first(Drafts, worker)
    chances = step.logits.float().softmax(-1)
    assert drafts.drafts == step.tokens[:, 1:].tolist()
    assert drafts.first_rows == [0, 4, 8, 12]
    for start, draft in zip(drafts.first_rows, drafts.drafts, strict=False):
        for row, token in enumerate(draft, start):
            assert drafts.draft_probs[row] == pytest.approx(chances[row, token].item(), abs=1e-5)
            assert drafts.top_probs[row * TOP] == pytest.approx(chances[row].max().item(), abs=1e-5)


def test_drafts_are_taken_before_the_drafter_overwrites_them():
    step = DecodeStep(2, 3)
    with step.probed(probabilities=False) as (_, worker):
        step.run()
        step.runner.req_states.draft_tokens.fill_(-1)
        assert first(Drafts, worker).drafts == step.tokens[:, 1:].tolist()


def test_before_0_35_drafts_that_the_grammar_forbids_are_not_counted():
    step = DecodeStep(2, 3)
    del step.output.num_drafted_tokens_per_req
    step.scheduled.num_invalid_spec_tokens = {step.batch.req_ids[0]: 2}
    with step.probed(probabilities=False) as (scheduler, _):
        step.run()
        assert [counted.drafted for counted in first(SchedulerStep, scheduler).rounds()] == [1, 3]


def test_an_exception_in_a_hook_is_reported_and_never_reaches_vllm():
    step = DecodeStep(2, 3)
    with step.probed(probabilities=True) as (scheduler, worker):
        del step.runner.req_states, step.output.sampled_token_ids
        step.run()
        step.run()
        assert "req_states" in first(Fault, worker).error
        assert "sampled_token_ids" in first(Fault, scheduler).error


@BOTH_RUNNERS
def test_a_failure_in_scoring_costs_only_the_probabilities_of_that_visit(old_runner, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("no room for the softmax")

    step = DecodeStep(2, 3, old_runner=old_runner)
    hooks = step.hook()
    with step.probed(True, hooks) as (_, worker), monkeypatch.context() as patch:
        patch.setattr(worker_hook, "probabilities", out_of_memory)
        step.run()
        step.run()
        assert numbers(Drafts, worker, 2) == [1, 2]
        _, fault, *reports = parse_messages(bytes(worker))[0]
    assert isinstance(fault, ScoringFault) and "no room for the softmax" in fault.error
    drafts = step.tokens[:, 1:].tolist()
    assert [(report.drafts, report.draft_probs) for report in reports] == [(drafts, [])] * 2
    with step.probed(True, hooks) as (_, worker):
        step.run()
        assert first(Drafts, worker).draft_probs


def test_a_monokernels_step_has_no_probabilities_and_the_next_step_has_them():
    step = DecodeStep(2, 3)
    logits, step.logits = step.logits, step.logits[:, :0]
    with step.probed(probabilities=True) as (_, worker):
        step.run()
        step.logits = logits
        step.run()
        numbers(Drafts, worker, 2)
        _, *reports = parse_messages(bytes(worker))[0]
    assert [len(report.draft_probs) for report in reports] == [0, 8]
    assert reports[0].drafts == step.tokens[:, 1:].tolist()


class Allocations(TorchDispatchMode):
    """Adds up the bytes of the tensors that are made under it, for as long as each lives."""

    alive = peak = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            for tensor in result if isinstance(result, tuple) else [result]:
                self._grow(tensor.nbytes)
                weakref.finalize(tensor.untyped_storage(), self._grow, -tensor.nbytes)
        return result

    def _grow(self, size):
        self.alive += size
        self.peak = max(self.peak, self.alive)


@pytest.mark.parametrize(("rows", "vocabulary"), [(256, 151_936), (4096, 262_144), (4096, 32_000)])
def test_the_probabilities_take_at_most_64_mb(rows, vocabulary):
    logits = torch.empty(rows, vocabulary, dtype=torch.bfloat16, device="meta")
    judged = torch.empty(rows, dtype=torch.int32, device="meta")
    with Allocations() as allocations:
        worker_hook.probabilities(logits, judged)
    assert 32e6 < allocations.peak <= 64e6


def probe_calls(work):
    """The names of the probe's functions that it runs."""
    folder, names = str(Path(probe.__file__).parent), []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(folder):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return names


@BOTH_RUNNERS
def test_with_nobody_attached_the_decode_loop_runs_none_of_the_probe(old_runner):
    step = DecodeStep(2, 3, old_runner=old_runner)
    hooks = step.hook()
    assert probe_calls(step.run) == []
    with step.probed(False, hooks):
        assert {"schedule", "execute_model"} <= set(probe_calls(step.run))
        later = set(probe_calls(step.run))
        assert "update_from_output" in later and not later & {"schedule", "execute_model"}
    assert probe_calls(step.run) == []


def test_another_plugins_wrapper_outlives_a_visit_and_is_not_wrapped_twice():
    step, calls = DecodeStep(2, 3), []
    hooks = step.hook()
    with step.probed(False, hooks):
        inner = step.scheduler.update_from_output
        step.scheduler.update_from_output = lambda *given: (calls.append(1), inner(*given))[1]
    step.run()
    with step.probed(False, hooks) as (scheduler, _):
        assert probe_calls(step.run).count("update_from_output") == 1
        assert first(SchedulerStep, scheduler).number == 1
    assert calls == [1, 1]


def test_both_hooks_number_the_steps_from_the_mark_and_leave_out_warm_ups():
    step = DecodeStep(2, 3)
    hooks, names = step.hook(), step.batch.req_ids
    for _ in range(2):  # a second specview starts anew
        in_flight = copy.copy(step.scheduled)  # the second time, with the first one's mark
        with step.probed(True, hooks) as (scheduler, worker):
            step.runner.execute_model(in_flight)
            step.runner.sample(None, step.batch, None)
            step.scheduler.update_from_output(in_flight, step.output)
            step.run()
            step.batch.req_ids = ["_warmup_0_", "_warmup_1_"]
            assert Waits().during(lambda: step.runner.sample(None, step.batch, None)).calls == []
            step.batch.req_ids = names
            step.run()
            assert numbers(SchedulerStep, scheduler, 3) == [None, 1, 2]
            assert numbers(Drafts, worker, 2) == [1, 2]


@pytest.mark.parametrize("own", [None, [4, 4, 1]], ids=["plain", "own schedule"])
def test_at_the_launched_k_the_scheduler_has_the_lookup_that_it_was_launched_with(own, monkeypatch):
    monkeypatch.setattr(live_k, "_drafter_follows", lambda _: True)
    scheduler = Scheduler(config_of("model", {"method": "mtp", "num_speculative_tokens": 4}))
    scheduler.dynamic_sd_lookup = own
    hook = SchedulerHook(scheduler)
    hook.obey(Orders(k=2))
    hook.schedule()
    assert scheduler.dynamic_sd_lookup == ([2, 2, 1] if own else [2] * 257)
    hook.obey(Orders(k=9))
    hook.schedule()
    assert scheduler.dynamic_sd_lookup is own


@pytest.mark.parametrize(
    ("kind", "drafter_follows", "lowest"),
    [("is_hybrid", False, 1), ("is_attention_free", False, 1), ("is_hybrid", True, 0)],
)
def test_no_order_takes_a_recurrent_model_to_k_0_before_0_32(
    kind, drafter_follows, lowest, monkeypatch
):
    monkeypatch.setattr(live_k, "_drafter_follows", lambda _: drafter_follows)
    config = config_of("model", {"method": "mtp", "num_speculative_tokens": 4})
    setattr(config.model_config, kind, True)
    scheduler, request = Scheduler(config), Request("r", {"prompt": [1], "max_tokens": 9})
    scheduler.add_request(request)
    request.spec_token_ids = [5, 6, 7, 8]
    hook = SchedulerHook(scheduler)
    hook.obey(Orders(k=0))
    scheduled = hook.schedule()
    assert scheduled.specview_k == hook.greeting().lowest_k == lowest
    assert scheduled.scheduled_spec_decode_tokens["r"]


def test_the_check_for_a_card_passes_on_a_cpu_and_fails_wrong_probabilities(monkeypatch):
    from benchmarks.check_device import check

    assert check(torch.device("cpu"), vocabulary=50)[1]
    score = worker_hook.probabilities
    monkeypatch.setattr(
        worker_hook, "probabilities", lambda logits, judged: score(logits, judged + 1)
    )
    assert not check(torch.device("cpu"), vocabulary=50)[1]


def test_the_probe_imports_only_what_vllms_environment_has():
    imported = set()
    for path in Path(probe.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"torch", "vllm", "msgspec"}


@pytest.mark.parametrize(
    ("fields", "lacks"),
    [
        ({"mm_features": [], "lora_request": None}, []),
        ({"mm_features": [object()], "lora_request": object()}, ["images", "LoRA"]),
        ({"prompt_embeds": torch.zeros(2, 4), "prompt_token_ids": None}, ["embeddings"]),
    ],
)
def test_a_request_tells_what_its_token_ids_cannot_repeat(fields, lacks):
    request = Request("r", {"prompt": [1, 2], "max_tokens": 9})
    vars(request).update(fields)
    assert facts.added(request, [], True).lacks == lacks


def test_steps_slower_than_its_pause_never_have_to_wake_the_sending_thread(monkeypatch):
    """It would sleep on its queue, and waking it costs the decode loop as much as all the rest."""
    asleep = []

    class Jobs(queue.SimpleQueue):
        def get(self, block):
            asleep.append(block)
            return super().get(block=False)

    def pause(_):
        if len(asleep) % 3 == 0:
            sending.later(lambda: None)
        sending._open = len(asleep) < 10 * link._IDLE_PAUSES

    monkeypatch.setattr(link, "time", SimpleNamespace(sleep=pause))
    monkeypatch.setattr(link, "queue", SimpleNamespace(SimpleQueue=Jobs, Empty=queue.Empty))
    sending = link.Link(DecodeStep(1, 1).hook()[0], connection=None)
    sending._run()
    assert len(asleep) > link._IDLE_PAUSES and not any(asleep)
