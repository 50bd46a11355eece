"""The worker's hook: the draft's token ids, and the target's probabilities.

Nothing here waits for the device, except `Copies.wait`, on the link's thread.
"""

import contextlib
import functools
import itertools
import logging
import os
import pkgutil
from collections.abc import Callable
from typing import Any

import torch

from . import facts
from .link import Link
from .messages import OWN_EXTENSION, PROBABILITIES, TOP, Drafts, WorkerReady

_SAMPLERS = ("gpu.sample.sampler:Sampler", "gpu.spec_decode.rejection_sampler:RejectionSampler")
_CHUNK_BYTES = 64 << 20  # the float32 temporary is not in vLLM's memory profile


class Copies:
    """Tensors on their way to pinned host memory, in the order of the current stream."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._hosts = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]
        self._device = tensors[0].device if tensors else torch.device("cpu")
        self._arrived = None
        if self._device.type != "cpu":
            self._arrived = torch.Event(self._device, blocking=True)
            self._arrived.record()

    def wait(self) -> list[Any]:
        """As arrays. Probabilities get no more digits than a recording should hold."""
        if self._arrived is not None:
            torch.accelerator.set_device_index(self._device)
            self._arrived.synchronize()
        arrays = [host.numpy() for host in self._hosts]
        return [each.astype(float).round(5) if each.dtype.kind == "f" else each for each in arrays]


def probabilities(logits: torch.Tensor, judged: torch.Tensor) -> list[torch.Tensor]:
    """For each row: the probability of its `judged` token, then the top ids and theirs."""
    rows = max(_CHUNK_BYTES // (4 * logits.shape[1]), 1)
    judged = judged.long().clamp(0, logits.shape[1] - 1).unsqueeze(1)  # -1 marks an empty slot
    parts = []
    for start in range(0, len(logits), rows):
        chunk, tokens = logits[start : start + rows], judged[start : start + rows]
        chances = torch.softmax(chunk, dim=-1, dtype=torch.float32)
        top = chances.topk(TOP)
        parts.append((chances.gather(1, tokens), top.indices, top.values))
    return [torch.cat(column).flatten() for column in zip(*parts, strict=True)]


class WorkerHook:
    def __init__(self, runner: Any, link: Link) -> None:
        self.link = link
        self._numbers = itertools.count()
        # Where sampling is sharded over ranks, this one has only some requests' logits.
        self._wants_probabilities = (
            os.environ.get(PROBABILITIES) == "1" and getattr(runner, "batch_sharder", None) is None
        )
        self._scores: list[torch.Tensor] | None = []  # None while waiting for the logits
        details = facts.details(runner)
        ready = WorkerReady(
            self._wants_probabilities, facts.versions(), facts.devices(runner), details
        )
        link.later(link.send, ready)

    def before_sample(self) -> None:
        self._scores = None if self._wants_probabilities else []

    def before_sampler(self, logits: torch.Tensor, batch: Any, *_: Any) -> None:
        """Sampler.__call__ or RejectionSampler.__call__, which may edit the logits in place."""
        if self._scores is None:
            judged = batch.input_ids.index_select(0, batch.logits_indices).roll(-1)
            self._scores = [batch.cu_num_logits, *probabilities(logits, judged)]

    def after_sample(self, runner: Any, _hidden: Any, batch: Any, *_: Any) -> None:
        """GPUModelRunner.sample. `sample_tokens` overwrites the draft tokens only afterwards."""
        tensors, self._scores = self._scores or [], []
        # Every request's draft, a few kilobytes: picking the batch's out would launch a kernel.
        copies = Copies([runner.req_states.draft_tokens, *tensors])
        self.link.later(self._send, batch.req_ids, batch.idx_mapping_np, copies)

    def before_old_sample(self, runner: Any, logits: torch.Tensor, spec: Any) -> None:
        """GPUModelRunner._sample of the runner that is gone since 0.34."""
        batch = list(runner.input_batch.req_ids)
        lengths = list(spec.num_draft_tokens) if spec else [0] * len(batch)
        tensors = [spec.draft_token_ids if spec else logits.new_empty(0, dtype=torch.long)]
        if self._wants_probabilities:
            judged = logits.new_zeros(len(logits), dtype=torch.long)
            if spec:
                judged.scatter_(0, spec.target_logits_indices.long(), spec.draft_token_ids.long())
            tensors += probabilities(logits, judged)
        self.link.later(self._send_old, batch, lengths, Copies(tensors))

    # These two run on the link's thread. specview notices a skipped number.

    def _send(self, batch: list[str], places: Any, copies: Copies) -> None:
        number = next(self._numbers)
        if not self.link.full:
            drafts, *scores = copies.wait()
            lists = [array.tolist() for array in (drafts[places], *scores)]
            self.link.send(Drafts(number, batch, *lists))

    def _send_old(self, batch: list[str], lengths: list[int], copies: Copies) -> None:
        number = next(self._numbers)
        if not self.link.full:
            flat, *scores = (array.tolist() for array in copies.wait())
            starts = [0, *itertools.accumulate(lengths)]
            drafts = [flat[start:end] for start, end in itertools.pairwise(starts)]
            first_rows = [start + place for place, start in enumerate(starts)]
            self.link.send(Drafts(number, batch, drafts, first_rows, *scores))


class Installer:
    """Wraps both runners, since only a first step tells which one is in use, and on which rank."""

    decided = False
    hook: WorkerHook | None = None

    def install(self) -> None:
        with contextlib.suppress(ImportError, AttributeError):
            _wrap("gpu.model_runner:GPUModelRunner", "sample", self.around_sample)
            for sampler in _SAMPLERS:
                _wrap(sampler, "__call__", self.around_sampler)
        with contextlib.suppress(ImportError, AttributeError):
            _wrap("gpu_model_runner:GPUModelRunner", "_sample", self.around_old_sample)

    def around_sample(self, original: Any, runner: Any, *args: Any, **kwargs: Any) -> Any:
        self._decide(runner)
        self._call(WorkerHook.before_sample)
        result = original(runner, *args, **kwargs)
        self._call(WorkerHook.after_sample, runner, *args, *kwargs.values())
        return result

    def around_sampler(self, original: Any, sampler: Any, *args: Any, **kwargs: Any) -> Any:
        self._call(WorkerHook.before_sampler, *args, *kwargs.values())
        return original(sampler, *args, **kwargs)

    def around_old_sample(self, original: Any, runner: Any, *args: Any, **kwargs: Any) -> Any:
        self._decide(runner)
        self._call(WorkerHook.before_old_sample, runner, *args, *kwargs.values())
        return original(runner, *args, **kwargs)

    def _call(self, step: Callable[..., None], *args: Any) -> None:
        """An exception that left the probe would kill the engine."""
        hook = self.hook
        if hook is not None and hook.link.working:
            try:
                step(hook, *args)
            except Exception:
                hook.link.fail()

    def _decide(self, runner: Any) -> None:
        if self.decided:
            return
        self.decided = True
        try:
            from vllm.distributed import get_tensor_model_parallel_rank

            if get_tensor_model_parallel_rank() == 0:  # every rank sees the same rounds
                self.hook = WorkerHook(runner, Link("worker"))
        except Exception:
            logging.getLogger("vllm.specview").exception("specview cannot watch this worker")


def _wrap(name: str, method: str, around: Callable[..., Any]) -> None:
    owner = pkgutil.resolve_name(f"vllm.v1.worker.{name}")
    original = getattr(owner, method)
    setattr(owner, method, lambda *args, **kwargs: around(original, *args, **kwargs))


@functools.cache
def worker_extension() -> Any:
    """For WorkerWrapperBase.init_worker, which mixes the class into the worker."""
    Installer().install()
    own = os.environ.get(OWN_EXTENSION)
    return pkgutil.resolve_name(own) if own else type("WorkerExtension", (), {})
