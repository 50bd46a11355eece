"""The worker's hook: the draft's token ids, and the target's probabilities.

Nothing here waits for the device, except `HostCopies.wait`, on the link's thread.
"""

import functools
import itertools
import secrets
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from . import facts
from .hook_point import HookPoint
from .link import Hook, Link
from .messages import MARK, TOP, WARM_UP, Drafts, Orders, ScoringFault, WorkerReady
from .roster import Roster

_COPIES_KEPT = 64
_PROBABILITY_DIGITS = 5  # as many as a recording should hold
# vLLM's memory profile does not know of our temporaries. With the results they stay under 64 MB.
_CHUNK_BYTES = 60_000_000
_BYTES_PER_LOGIT = 8  # softmax makes a float32 copy of its input, and a float32 output


class HostCopies:
    """Tensors on their way to pinned host memory, in the order of the current stream."""

    def __init__(self, device: torch.device, drafts: torch.Tensor | None = None) -> None:
        """With `drafts`, it has a buffer of that shape, which `copy_drafts` fills in each step."""
        self._device = device
        self._buffers: list[torch.Tensor] = []
        self._copies: list[torch.Tensor] = []
        self._arrived: Any = None
        on_gpu = device.type != "cpu"
        if on_gpu:
            # Not torch.Event, whose wait spins before torch 2.14, and then stalls other ranks.
            self._arrived = torch.get_device_module(device).Event(blocking=True)
        if drafts is not None:
            buffer = torch.empty(drafts.shape, dtype=drafts.dtype, device="cpu", pin_memory=on_gpu)
            self._buffers.append(buffer)

    def copy_drafts(self, drafts: torch.Tensor) -> None:
        self._buffers[0].copy_(drafts, non_blocking=True)

    def copy(self, tensors: list[torch.Tensor]) -> None:
        self._copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]

    def finish(self) -> None:
        """Marks the end of the copies in the stream, for `wait`."""
        if self._arrived is not None:
            self._arrived.record()

    def wait(self) -> list[Any]:
        """Returns the copies as arrays, the drafts first."""
        if self._arrived is not None:
            torch.get_device_module(self._device).set_device(self._device)
            self._arrived.synchronize()
        arrays = []
        for tensor in (*self._buffers, *self._copies):
            array = tensor.numpy()
            if array.dtype.kind == "f":
                array = array.astype(float).round(_PROBABILITY_DIGITS)
            arrays.append(array)
        self._copies = []
        return arrays


def probabilities(logits: torch.Tensor, judged: torch.Tensor) -> list[torch.Tensor]:
    """Returns three flat tensors: the `judged` tokens' probabilities, the top ids, and theirs."""
    rows = max(_CHUNK_BYTES // (_BYTES_PER_LOGIT * logits.shape[1]), 1)
    judged = judged.long().clamp(0, logits.shape[1] - 1).unsqueeze(1)  # -1 marks an empty slot
    parts = []
    for start in range(0, len(logits), rows):
        chunk = logits[start : start + rows]
        tokens = judged[start : start + rows]
        probs = torch.softmax(chunk, dim=-1, dtype=torch.float32)
        top = probs.topk(TOP)
        parts.append((probs.gather(1, tokens), top.indices, top.values))
        del probs  # or it would outlive the next chunk's softmax
    return [torch.cat(column).flatten() for column in zip(*parts, strict=True)]


class WorkerHook(Hook):
    """Wraps the sampling of vLLM's model runner. No error of its own may reach the engine."""

    name = "worker"

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._mark = ""
        self._marked_link: Link | None = None  # the link whose mark has come by
        self._steps = 0  # since then
        self._idle: deque[HostCopies] = deque(maxlen=_COPIES_KEPT)
        self._samplers: dict[Any, Callable[..., Any]] = {}  # each class, and its own __call__
        self._probabilities = False
        self._unscored_link: Link | None = None  # the link on which scoring has failed
        self._scores: list[torch.Tensor] | None = []  # None while waiting for the logits
        self._facts = facts.versions(), facts.devices(runner), facts.details(runner)
        speculator = getattr(runner, "speculator", None)
        self._roster = speculator if isinstance(speculator, Roster) else None
        self._resident_costs = self._roster.costs() if self._roster else []
        if hasattr(runner, "req_states"):
            self._sample = HookPoint(runner, "sample", self.sample)
            for sampler in (runner.sampler, runner.rejection_sampler):
                if sampler is not None:
                    self._samplers[type(sampler)] = type(sampler).__call__
        else:  # the runner that is gone since 0.34
            self._sample = HookPoint(runner, "_sample", self.old_sample)
        self._execute = HookPoint(runner, "execute_model", self.execute_model)
        self.hook_points = self._sample, self._execute

    def obey(self, orders: Orders) -> None:
        # Where sampling is sharded over ranks, this one has only some requests' logits.
        sharded = getattr(self._runner, "batch_sharder", None) is not None
        wanted = orders.probabilities and not sharded
        if wanted == self._probabilities:
            return
        self._probabilities = wanted
        for sampler_class, original in self._samplers.items():
            sampler_class.__call__ = self._scoring(original) if wanted else original

    def greeting(self) -> WorkerReady:
        self._mark = secrets.token_hex(8)
        return WorkerReady(self._mark, self._probabilities, *self._facts, self._resident_costs)

    def execute_model(self, *args: Any, **kwargs: Any) -> Any:
        """Wraps GPUModelRunner.execute_model, until the marked step comes."""
        scheduled = args[0] if args else kwargs.get("scheduler_output")
        if self._mark and getattr(scheduled, MARK, None) == self._mark:
            self._marked_link = self.link
            self._steps = 0
            self._mark = ""
            self._execute.leave()
        return self._execute.original(*args, **kwargs)

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        """Wraps GPUModelRunner.sample, after which `sample_tokens` overwrites the drafts."""
        try:
            batch = args[1]
            counts = batch.req_ids[0][0] != WARM_UP  # graph capture comes right after the warm-up
        except Exception:  # an exception that left the probe would kill the engine
            counts = False
            self.fail()
        link = self._marked_link
        if not (link and counts and link.working):
            return self._sample.original(*args, **kwargs)
        self._steps += 1
        scoring = self._probabilities and link is not self._unscored_link
        if scoring:
            self._scores = None
        result = self._sample.original(*args, **kwargs)
        try:
            # Every request's draft, a few kilobytes: picking the batch's out would launch a kernel.
            drafts = self._runner.req_states.draft_tokens
            copies = self._idle.pop() if self._idle else HostCopies(self._runner.device, drafts)
            copies.copy_drafts(drafts)
            if scoring:
                copies.copy(self._scores or [])
                self._scores = []
            copies.finish()
            step = (self._steps, batch.req_ids, batch.idx_mapping_np, copies)
            if self._roster and self._roster.racing:  # the race's drafts are made after sampling
                self._roster.after_race = functools.partial(self._copy_raced, link, step)
            else:
                link.later(self._send, link, *step)
        except Exception:
            self._scores = []
            self.fail()
        return result

    def _copy_raced(self, link: Link, step: tuple[Any, ...], drafts: torch.Tensor) -> None:
        try:
            raced = HostCopies(self._runner.device)
            raced.copy([drafts])
            raced.finish()
            link.later(self._send, link, *step, raced)
        except Exception:
            self.fail()

    def old_sample(self, *args: Any, **kwargs: Any) -> Any:
        """Wraps GPUModelRunner._sample, of the old runner."""
        try:
            link = self._marked_link
            if link and link.working and self._runner.input_batch.req_ids[0][0] != WARM_UP:
                self._steps += 1
                self._before_old_sample(link, *args, *kwargs.values())
        except Exception:
            self.fail()
        return self._sample.original(*args, **kwargs)

    def _scoring(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a Sampler's or RejectionSampler's __call__, which may edit the logits in place."""

        def call(sampler: Any, *args: Any, **kwargs: Any) -> Any:
            if self._scores is None:
                self._scores = self._try_scoring(self._score, *args, *kwargs.values())
            return original(sampler, *args, **kwargs)

        return call

    def _try_scoring(
        self, score: Callable[..., list[torch.Tensor]], *arguments: Any
    ) -> list[torch.Tensor]:
        """A failure, such as a full device, ends the probabilities. The drafts go on."""
        try:
            return score(*arguments)
        except Exception:
            link = self._unscored_link = self._marked_link
            if link:
                link.later(link.send, ScoringFault(traceback.format_exc()))
            return []

    def _score(self, logits: torch.Tensor, batch: Any, *_: Any) -> list[torch.Tensor]:
        if logits.shape[1] == 0:  # a monokernel picked this step's tokens, and made no logits
            return []
        judged = batch.input_ids.index_select(0, batch.logits_indices).roll(-1)
        return [batch.cu_num_logits, *probabilities(logits, judged)]

    def _score_old(self, logits: torch.Tensor, spec: Any) -> list[torch.Tensor]:
        judged = logits.new_zeros(len(logits), dtype=torch.long)
        if spec:
            judged.scatter_(0, spec.target_logits_indices.long(), spec.draft_token_ids.long())
        return probabilities(logits, judged)

    def _before_old_sample(self, link: Link, logits: torch.Tensor, spec: Any) -> None:
        batch = list(self._runner.input_batch.req_ids)
        if spec:
            lengths = list(spec.num_draft_tokens)
            tensors = [spec.draft_token_ids]
        else:
            lengths = [0] * len(batch)
            tensors = [logits.new_empty(0, dtype=torch.long)]
        if self._probabilities and link is not self._unscored_link:
            tensors += self._try_scoring(self._score_old, logits, spec)
        copies = HostCopies(logits.device)
        copies.copy(tensors)
        copies.finish()
        link.later(self._send_old, link, self._steps, batch, lengths, copies)

    # These two run on the link's thread. specview notices a skipped number.

    def _send(
        self,
        link: Link,
        number: int,
        batch: list[str],
        places: Any,
        copies: HostCopies,
        raced: HostCopies | None = None,
    ) -> None:
        if not link.full:
            drafts, *scores = copies.wait()
            columns = [array.tolist() for array in scores]
            message = Drafts(number, batch, drafts[places].tolist(), *columns)
            if raced:
                message.raced = raced.wait()[0].tolist()
            link.send(message)
            self._idle.append(copies)

    def _send_old(
        self, link: Link, number: int, batch: list[str], lengths: list[int], copies: HostCopies
    ) -> None:
        if not link.full:
            flat, *scores = (array.tolist() for array in copies.wait())
            starts = [0, *itertools.accumulate(lengths)]
            drafts = [flat[start:end] for start, end in itertools.pairwise(starts)]
            first_rows = [start + place for place, start in enumerate(starts)]
            link.send(Drafts(number, batch, drafts, first_rows, *scores))
