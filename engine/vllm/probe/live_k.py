"""Lowers k in a running scheduler, and leaves no trace at the launched k."""

import sys
from pathlib import Path
from typing import Any


class LiveK:
    """Nothing is changed at launch, so vLLM captures the graphs that it would without the probe."""

    def __init__(self, scheduler: Any) -> None:
        self.launched: int = scheduler.num_spec_tokens
        self.wanted: int = self.launched  # set from another thread
        self._applied = self.launched
        self._scheduler = scheduler
        self._own_lookup = getattr(scheduler, "dynamic_sd_lookup", None)  # the user's schedule
        self.by_lookup = hasattr(scheduler, "dynamic_sd_lookup") and _drafter_follows(scheduler)
        self.lowest = 0
        if not self.by_lookup and _has_recurrent_layers(scheduler.vllm_config.model_config):
            # Before 0.32, in a step with no draft, such a layer reads a state that lacks the
            # drafts just accepted (v1/attention/backends/gdn_attn.py: build).
            self.lowest = min(1, self.launched)

    def want(self, k: int | None) -> None:
        if k is None:
            k = self.launched
        self.wanted = min(max(k, self.lowest), self.launched)

    def apply(self) -> int:
        """Returns the k in force. Call it just before Scheduler.schedule, on that thread."""
        k = self.wanted
        if self.by_lookup and k != self._applied:
            self._scheduler.dynamic_sd_lookup = self._lookup(k)
            self._applied = k
        elif not self.by_lookup and k < self.launched:
            for request in self._scheduler.running:  # a copy: requests share their placeholders
                request.spec_token_ids = request.spec_token_ids[:k]
        return k

    def _lookup(self, k: int) -> list[int] | None:
        """Returns the k for each batch size, and at the launched k vLLM's own lookup, if any.

        With any lookup, vLLM stops padding new requests to keep a full graph.
        """
        if k == self.launched:
            return self._own_lookup
        sizes = self._scheduler.vllm_config.scheduler_config.max_num_seqs + 1
        if self._own_lookup:
            return [min(scheduled_k, k) for scheduled_k in self._own_lookup]
        return [k] * sizes


def _has_recurrent_layers(model_config: Any) -> bool:
    return any(getattr(model_config, kind, False) for kind in ("is_hybrid", "is_attention_free"))


def _drafter_follows(scheduler: Any) -> bool:
    """Whether the drafter takes its k from the scheduler, as on the new runner from 0.32.

    The old runner asserts that suffix decoding drafts the launched k.
    """
    if not getattr(scheduler.vllm_config, "use_v2_model_runner", True):
        return False
    runner = Path(sys.modules["vllm"].__path__[0], "v1/worker/gpu/model_runner.py")
    return runner.is_file() and b"num_spec_tokens_to_schedule" in runner.read_bytes()
