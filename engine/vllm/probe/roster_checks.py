"""What the roster checks inside vLLM, where the real configs and models are known.

A drafter that is set up wrongly still gives the right text, only with lower acceptance. So each of
these stops the launch, and specview then starts vLLM without residents.
"""

from typing import Any

from .messages import RESIDENTS


def check_config(launch: Any, speculative: Any, asked: dict[str, Any], lane: int) -> None:
    """Compares a resident's needs (spec_decode/speculator_config.py) with what the launch gives."""
    needs = speculative.speculator_config
    context = launch.model_config.max_model_len
    hash_lookahead = 0
    if launch.cache_config.enable_prefix_caching:
        hash_lookahead = needs.num_hash_lookahead_tokens
    scheduler = launch.scheduler_config
    batch = scheduler.max_num_active_seqs or scheduler.max_num_seqs
    own_batch = needs.max_num_draft_seqs(scheduler.max_num_batched_tokens) or batch
    faults = {
        "the probe was loaded too late": RESIDENTS not in launch.additional_config,
        f"vLLM takes it for {speculative.method}": speculative.method != asked["method"],
        "its k is not the launch's": needs.num_speculative_tokens != launch.num_speculative_tokens,
        "the target takes images": launch.model_config.supports_multimodal_inputs,
        "it samples its drafts": speculative.draft_sample_method == "probabilistic",
        "it uses adaptive verification": speculative.enable_adaptive_verification,
        "it has several MTP modules": speculative.use_multi_module_mtp(),
        f"it drafts for at most {needs.max_model_len} tokens, so lower --max-model-len": (
            (needs.max_model_len or context) < context
        ),
        "its workspace is not as planned": needs.uses_separate_workspace_lane != (lane > 0),
        "it needs more room than the scheduler leaves": (
            needs.num_lookahead_tokens > launch.num_lookahead_tokens
            or needs.num_prefill_lookahead_tokens > launch.num_prefill_lookahead_tokens
            or hash_lookahead > launch.num_hash_lookahead_tokens
            or needs.max_num_new_slots_for_drafting > 0
            or own_batch < batch
        ),
    }
    for fault, holds in faults.items():
        if holds:
            raise ValueError(f"{asked['method']} cannot be resident: {fault}.")


def check_loaded(speculator: Any) -> None:
    if not speculator.draft_attn_layer_names:
        message = "it has no KV cache of its own"
        raise ValueError(f"{speculator.method} cannot be resident: {message}.")


def check_hidden_states(given: int, layers: list[int]) -> None:
    """With one state too many or too few, a member would read another layer's."""
    if given != len(layers):
        raise ValueError(f"The target gave {given} hidden states for the layers {layers}.")
