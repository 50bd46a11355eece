"""What to try next about the largest loss, and what a large batch calls for."""

import math
from typing import Any

from specview.sessions.speed.losses import Cause, Losses, losses_of
from specview.sessions.speed.results import SettingResult

ADAPTIVE = "enable_adaptive_verification"
# In vLLM's own runs, adaptive verification loses at batches of up to 32 requests.
_ADAPTIVE_FROM_BATCH = 64
_GRAPH_STRIDE = 16  # tokens between the sizes that vLLM captures, from 256 up

_EXPERIMENTS: dict[Cause, str] = {
    "prefill": (
        "No drafter shortens prefill. Check that the answers are as long as in real traffic "
        "(`--max-tokens`), and that prompts which share a beginning hit the prefix cache."
    ),
    "no_draft": (
        "Find a drafter that drafts more often: `specview whatif` on a capture compares shorter "
        "n-gram matches and suffix decoding."
    ),
    "answer_ends": "Answers are too short for this k. Raise `--max-tokens`, or sweep a lower k.",
    "round_cost": (
        "Sweep `-k 1` beside it. If that round is nearly as slow, the cost is the drafter's own or "
        "the server's, so try a smaller drafter or another attention back end. If not, lower k."
    ),
    "mixed_steps": "Add a lower `--concurrency`, at which rounds and prefill can be timed apart.",
    "slower_prefill": (
        "The drafter reads each prompt too. Sweep with a smaller drafter, or with "
        "`--variant wide='--max-num-batched-tokens N'` at twice your N."
    ),
    "prefix_cache": (
        "Look in vLLM's log for whether this drafter turns prefix caching off, and sweep with "
        "`--variant cached=--enable-prefix-caching`, or with another method."
    ),
    "kv_cache": (
        "Make room in the KV cache: sweep with `--variant fp8='--kv-cache-dtype fp8'`, a lower k "
        "or a smaller drafter."
    ),
    "smaller_batch": (
        "Look in vLLM's log for a lowered max_num_active_seqs, which a larger "
        "`--max-num-batched-tokens` lifts. If there is none, fill the batch with more prompts."
    ),
    "unexplained": "Time it again with `--launches 3` on an idle machine, and at concurrency 1.",
}


def next_experiment(row: SettingResult, losses: Losses) -> str:
    """The experiment for the largest part, or "" if none stands out from the noise."""
    cause = losses.largest
    if cause is None:
        return ""
    size = graph_size_needed(row)
    if size and cause in ("round_cost", "mixed_steps"):
        return f"Sweep with `--variant graphs='--max-cudagraph-capture-size {size}'`."
    if cause == "round_cost" and row.drafting.k == 1:
        return "k is at its lowest, so try a smaller drafter or another attention back end."
    return _EXPERIMENTS[cause]


def step_tokens(row: SettingResult) -> int:
    """The tokens that the target verifies in one step of the largest batch that was seen."""
    k = row.drafting.k or 0
    return row.largest_batch * (k + 1)


def graph_size_needed(row: SettingResult) -> int | None:
    """A size of graph that would hold the largest step, if none of vLLM's did.

    vLLM runs a larger step with no graph. It keeps a size for decoding only as a multiple of
    k + 1: see _set_cudagraph_sizes in its config/vllm.py.
    """
    k = row.drafting.k
    if not k or not row.largest_graph or row.drafting.options.get(ADAPTIVE):
        return None
    if step_tokens(row) <= row.largest_graph:
        return None
    stride = math.lcm(_GRAPH_STRIDE, k + 1)
    return math.ceil(step_tokens(row) / stride) * stride


def may_gain_from_adaptive(row: SettingResult) -> bool:
    """Adaptive verification needs graphs, a drafter with confidences, and a draft to shorten."""
    drafting = row.drafting
    if drafting.copies_from_text or drafting.options.get(ADAPTIVE) or (drafting.k or 0) < 2:
        return False
    return bool(row.largest_graph) and row.largest_batch >= _ADAPTIVE_FROM_BATCH


def losses_json(row: SettingResult) -> dict[str, Any] | None:
    losses = losses_of(row.comparison)
    if losses is None:
        return None
    return losses.as_json() | {"next_step": next_experiment(row, losses) or None}
