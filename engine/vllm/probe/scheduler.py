"""The scheduler's hook: which rounds count, and live k."""

import contextlib
import itertools
import logging
import os
import pkgutil
import time
from typing import Any

from .link import Link
from .messages import FIRST_K, OWN_SCHEDULER, Added, SchedulerReady, Step

_PROMPT_TOKENS_SENT = 32768  # the end of a longer prompt is enough to know it by


def build_scheduler(*args: Any, vllm_config: Any, **kwargs: Any) -> Any:
    """Stands in for the class in EngineCore.__init__: builds the real one, and watches it."""
    if vllm_config.scheduler_config.async_scheduling:
        default = "vllm.v1.core.sched.async_scheduler.AsyncScheduler"
    else:
        default = "vllm.v1.core.sched.scheduler.Scheduler"
    scheduler_class = pkgutil.resolve_name(os.environ.get(OWN_SCHEDULER) or default)
    scheduler = scheduler_class(*args, vllm_config=vllm_config, **kwargs)
    try:
        SchedulerHook(scheduler, Link("scheduler")).announce(vllm_config)
    except Exception:
        logging.getLogger("vllm.specview").exception("specview cannot watch this scheduler")
    return scheduler


class SchedulerHook:
    def __init__(self, scheduler: Any, link: Link) -> None:
        self._scheduler, self._link = scheduler, link
        self._add_request = scheduler.add_request
        self._free_request = scheduler._free_request
        self._update_from_output = scheduler.update_from_output
        self._ended_in_step: dict[str, str] | None = None
        self._numbers = itertools.count()
        self._unsent: Step | None = None
        scheduler.add_request = self.add_request
        scheduler._free_request = self.free_request
        scheduler.update_from_output = self.update_from_output
        link.catch_up = self._send_unsent

    def announce(self, vllm_config: Any) -> None:
        live_k = FIRST_K in os.environ and bool(getattr(self._scheduler, "dynamic_sd_lookup", None))
        if live_k:
            self._set_k(int(os.environ[FIRST_K]))
            self._link.on_new_k(self._set_k)
        self._link.later(self._link.send, SchedulerReady(live_k, *_vocabulary(vllm_config)))

    def _set_k(self, k: int) -> None:
        """Scheduler.schedule reads each step's k from this list, and checks nothing."""
        scheduler = self._scheduler
        k = min(k, scheduler.num_spec_tokens)
        scheduler.dynamic_sd_lookup = [k] * len(scheduler.dynamic_sd_lookup)

    def add_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        self._link.later(self._send_added, request)
        return self._add_request(request, *args, **kwargs)

    def free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """Every request leaves through Scheduler._free_request, aborted ones too."""
        try:
            reason = str(request.get_finished_reason())
            if reason == "abort" and getattr(request.sampling_params, "stop", None):
                reason = "stop"  # the API server finds stop strings, and then aborts
            if self._ended_in_step is None:
                ended = Step(time.monotonic(), ended={request.request_id: reason})
                self._link.later(self._send_step, ended)
            else:
                self._ended_in_step[request.request_id] = reason
        except Exception:
            self._link.fail()
        return self._free_request(request, *args, **kwargs)

    def update_from_output(self, scheduled: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        """A round counts in /metrics exactly when this returns tokens for its request."""
        now, emitted = time.monotonic(), []
        try:
            if self._link.working:  # a copy, since vLLM cuts the last round's list in place
                emitted = list(map(tuple, output.sampled_token_ids or ()))
        except Exception:
            self._link.fail()
        ended = self._ended_in_step = {}
        try:
            results = self._update_from_output(scheduled, output, *args, **kwargs)
        finally:
            self._ended_in_step = None
        try:
            if emitted or ended:
                clients = [client.outputs for client in results.values()]
                self._link.later(self._report, now, scheduled, output, emitted, clients, ended)
        except Exception:
            self._link.fail()
        return results

    # The rest runs on the link's thread.

    def _send_added(self, request: Any) -> None:
        prompt, sampling = request.prompt_token_ids or [], request.sampling_params
        if sampling is not None:
            added = Added(
                request.request_id,
                request.num_prompt_tokens,
                [] if self._link.full else list(prompt[-_PROMPT_TOKENS_SENT:]),
                sampling.temperature,
                sampling.top_p,
                sampling.top_k,
                sampling.repetition_penalty,
            )
            self._link.send(added)

    def _report(
        self,
        now: float,
        scheduled: Any,
        output: Any,
        emitted: list[Any],
        clients: list[list[Any]],
        ended: dict[str, str],
    ) -> None:
        slots = scheduled.scheduled_spec_decode_tokens
        step = Step(
            now,
            ended,
            next(self._numbers) if emitted else None,
            getattr(scheduled, "num_spec_tokens_to_schedule", None),
            output.req_ids,
            emitted,
            getattr(output, "num_drafted_tokens_per_req", None),
            getattr(output, "num_verified_tokens_per_req", None),
            {each.request_id: len(each.new_token_ids) for client in clients for each in client},
            dict(zip(slots, map(len, slots.values()), strict=True)),
            getattr(scheduled, "num_invalid_spec_tokens", None),
        )
        self._send_step(step)

    def _send_step(self, step: Step) -> None:
        """With no room, keeps only what the text needs, and counts the rest as dropped."""
        if not self._link.full:
            self._send_unsent()
            self._link.send(step)
            return
        unsent = self._unsent = self._unsent or Step(step.time)
        unsent.time = step.time
        unsent.ended.update(step.ended)
        for counted in step.rounds():
            unsent.dropped += 1
            unsent.missed.setdefault(counted.request, []).extend(counted.emitted[: counted.kept])

    def _send_unsent(self) -> None:
        if self._unsent:
            self._link.send(self._unsent)
            self._unsent = None


def _vocabulary(vllm_config: Any) -> tuple[list[str], list[int], list[int]]:
    """Each token's piece, the added ids and the special ids, from vLLM's own tokenizer."""
    with contextlib.suppress(Exception):
        from vllm.tokenizers import cached_tokenizer_from_config

        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        size = max(len(tokenizer), getattr(tokenizer, "max_token_id", 0) + 1)
        pieces = tokenizer.convert_ids_to_tokens(list(range(size)), skip_special_tokens=False)
        described = getattr(tokenizer, "added_tokens_decoder", {})
        special = {*tokenizer.all_special_ids, *(i for i in described if described[i].special)}
        added = list(tokenizer.get_added_vocab().values())
        return [_as_text(piece) for piece in pieces], added, sorted(special)
    return [], [], []


def _as_text(piece: str | bytes | None) -> str:
    if isinstance(piece, bytes):  # Mistral's tokenizer, for part of a character
        return "".join(f"<0x{byte:02X}>" for byte in piece)
    return piece or ""
