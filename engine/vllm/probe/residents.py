"""Prepares vLLM to hold several drafters. Only a launch that specview starts asks for this.

The variable RESIDENTS holds each drafter's speculative config. The first is also the launch's own,
and vLLM plans its scheduler for that one alone, so the others' needs are added here.
"""

import functools
import json
import os
from typing import Any

from .messages import BLOCK_METHODS, RESIDENTS


def resident_configs() -> list[dict[str, Any]]:
    return list(json.loads(os.environ.get(RESIDENTS, "[]")))


def install() -> None:
    """Unlike the probe's hooks, these let errors out: a wrong launch must not come up."""
    configs = resident_configs()
    if configs:
        _widen_config(configs)
        _install_roster(configs)


def _widen_config(configs: list[dict[str, Any]]) -> None:
    """Gives the scheduler what the most demanding resident needs (config/vllm.py)."""
    from vllm.config import VllmConfig

    methods = {config["method"] for config in configs}
    finish = VllmConfig.__post_init__
    own_lookahead = VllmConfig.num_lookahead_tokens.fget

    def lookahead(config: Any) -> int:
        """A block drafter writes KV for its anchor as well as for its draft."""
        if config.speculative_config is None or not methods.intersection(BLOCK_METHODS):
            return int(own_lookahead(config))
        return int(config.num_speculative_tokens + 1)

    @functools.wraps(finish)
    def finish_for_residents(config: Any, *args: Any, **kwargs: Any) -> None:
        finish(config, *args, **kwargs)
        if config.speculative_config is None:
            return
        # The tapped layers are not in vLLM's compile key, and additional_config is.
        config.additional_config = {**config.additional_config, RESIDENTS: configs}
        if config.cache_config.enable_prefix_caching and methods & {"eagle3", "mtp"}:
            # Their KV at a position depends on the next token, so a block's hash must cover it.
            config.num_hash_lookahead_tokens = 1
        if methods.intersection(BLOCK_METHODS):
            # Every request's block must fit in one forward pass of the drafter.
            scheduler = config.scheduler_config
            fitting = scheduler.max_num_batched_tokens // lookahead(config)
            if fitting < (scheduler.max_num_active_seqs or scheduler.max_num_seqs):
                scheduler.max_num_active_seqs = fitting

    VllmConfig.num_lookahead_tokens = property(lookahead)
    VllmConfig.__post_init__ = finish_for_residents


def _install_roster(configs: list[dict[str, Any]]) -> None:
    """Swaps the runner's speculator for a roster, on every rank, before any weights are loaded."""
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    init_device = WorkerWrapperBase.init_device

    @functools.wraps(init_device)
    def init_device_with_roster(wrapper: Any) -> None:
        from vllm.v1.worker import gpu_worker

        from .roster import install_roster, workspace_lanes

        gpu_worker._num_workspace_lanes = lambda _: 1 + max(workspace_lanes(configs))
        init_device(wrapper)
        install_roster(wrapper.worker.model_runner, configs)

    WorkerWrapperBase.init_device = init_device_with_roster
