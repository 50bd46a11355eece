"""Real vLLM on a CPU: its own scheduler, GPU model runner, drafters and rejection sampler.

`make-env` builds it, and `vllm_on_cpu.py` supplies what a CPU lacks. With real weights acceptance
is real. Timings mean nothing, and it proves nothing about GPU kernels, graphs or streams.
"""

import os
from pathlib import Path

import pytest

from specview.engine.drafters import bundled
from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.rig.tiny_checkpoints import tiny_checkpoint

RIG = Path(os.environ.get("SPECVIEW_RIG") or Path.home() / ".cache/specview-rig/0.36.0")
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-360M-Instruct"

# As with one GPU: async scheduling, and the worker inside the engine's process.
RIG_ENV = {
    "RIG_ASYNC_SCHEDULING": "1",
    "RIG_WORKER_IN_ENGINE": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "PYTHONPATH": str(Path(__file__).parent),  # this vllm_on_cpu.py, not a cached rig's older copy
    "VLLM_USE_V2_MODEL_RUNNER": os.environ.get("VLLM_USE_V2_MODEL_RUNNER", "1"),  # 0: before 0.34
}
TWO_RANKS = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
RIG_FLAGS = (
    "--enforce-eager",
    *("--max-model-len", "1024"),
    *("--max-num-seqs", "4"),
    *("--max-num-batched-tokens", "256"),
    *("--kv-cache-memory-bytes", "536870912"),
)

# The target, the drafter and further options.
REAL = {
    "draft_model": (LARGE, SMALL, {}),
    "ngram": (SMALL, None, {"prompt_lookup_max": 3}),
    "suffix": (SMALL, None, {}),
    "none": (SMALL, None, {}),
}
# The target and the drafter, with random weights: acceptance is synthetic, and k at most 5.
TINY = {"eagle3": ("qwen3", "eagle3")}
SYNTHETIC = {
    "rejection_sample_method": "synthetic",
    "synthetic_acceptance_rates": [0.8, 0.6, 0.45, 0.3, 0.2],
}


def rig_vllm():
    if not (RIG / "ready").exists():
        pytest.skip(f"the vLLM rig is not built: run tests/rig/make-env {RIG}")
    return str(RIG / "bin" / "vllm")


def tiny(name):
    return tiny_checkpoint(RIG.parent / "checkpoints", name, SMALL)


def rig_drafting(method, k=5):
    if method == "none":
        return NO_DRAFTER
    if method in REAL:
        _, drafter, options = REAL[method]
        return Drafting(method, drafter, k, options)
    return Drafting(method, tiny(TINY[method][1]), k, SYNTHETIC)


def rig_options(method, k=5, flags=(), env=None, **changes):
    """`method` is a key of REAL or TINY; eagle3 starts quickest. `changes` are EngineOptions."""
    vllm = rig_vllm()
    if method in TINY:
        flags = ("--load-format", "dummy", *flags)
    fields = {
        "model": REAL[method][0] if method in REAL else tiny(TINY[method][0]),
        "drafting": rig_drafting(method, k),
        "vllm": vllm,
        "vllm_args": (*RIG_FLAGS, *flags),
        "env": RIG_ENV | (env or {}),
    }
    return EngineOptions("vllm", **fields | changes)


def bundled_options(method, k, **changes):
    """Real weights and real acceptance, in float32, launched at that very k."""
    fields = {"drafting": Drafting(method, bundled.NAME, k), "max_k": k, "dtype": "float32"}
    return rig_options("none", **fields | changes)
