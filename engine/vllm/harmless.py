"""The one rule for what may be taken from a recording into a launch.

A recording is someone else's file. Only tuning that is listed here is taken, and only with a plain
value. So it never supplies a program, an address, a file to read or write, or code. The choice of
GPUs is not taken either: the recorded server may still be running on them.
"""

import json
import re
from typing import Any

from specview.engine.drafters.methods import METHODS
from specview.engine.vllm_arguments import Argument

# Numbers, and names with no dot or slash, which cannot be a path, a host or a Python class.
_PLAIN = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?[kmgt]?|\.\d+|[\w+][\w+,-]*(::\w+)?", re.ASCII | re.I)
_PLAIN_IN_JSON = re.compile(r"-\w+", re.ASCII)  # as in custom_ops, where it turns an op off
_MODEL = re.compile(r"[\w/.~][\w/.@+=, -]*(:\w+)?")  # a hub id or a folder, but no URL
_LONGEST_VALUE = 4096
_DEEPEST_JSON = 4

_FLAGS = """
    all2all-backend allow-deprecated-quantization api-server-count async-scheduling
    async-scheduling-depth attention-backend block-size cache-aware-admission-threshold
    cache-aware-admission-window chat-template-content-format config-format
    cp-kv-cache-interleave-size cpu-offload-gb cudagraph-capture-sizes data-parallel-size
    dbo-decode-token-threshold dbo-prefill-token-threshold dbo-schedule dcp-comm-backend
    dcp-kv-cache-interleave-size dcp-q-replicate decode-context-parallel-size disable-cascade-attn
    disable-chunked-mm-input disable-custom-all-reduce disable-hybrid-kv-cache-manager
    disable-log-stats disable-nccl-for-dp-synchronization disable-sliding-window
    disable-uvicorn-access-log distributed-timeout-seconds dp-sync-interval dtype
    enable-auto-tool-choice enable-batch-sharded-sampling enable-chunked-prefill
    enable-cumem-allocator enable-dbo enable-ep-weight-filter enable-eplb enable-expert-parallel
    enable-extensible-kv-cache enable-flashinfer-autotune enable-force-include-usage enable-hc-sp
    enable-lora enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint
    enable-per-request-metrics enable-prefill-hold enable-prefix-caching enable-prompt-token-ids
    enable-prompt-tokens-details enable-request-id-headers enable-server-load-tracking
    encoder-cache-size enforce-eager exclude-tools-when-tool-choice-none expert-placement-strategy
    gdn-prefill-backend gpu-memory-utilization kda-decode-backend kda-prefill-backend
    kv-cache-dtype kv-cache-dtype-skip-layers kv-cache-memory-bytes kv-offloading-size
    kv-sharing-fast-prefill language-model-only linear-backend logprobs-mode
    long-prefill-token-threshold long-prefill-token-threshold-adaptive lora-dtype mamba-backend
    mamba-block-size mamba-cache-dtype mamba-cache-mode mamba-prefill-backend mamba-ssm-cache-dtype
    mamba-ssu-algorithm max-cudagraph-capture-size max-logprobs max-lora-rank max-loras
    max-model-len max-num-active-seqs max-num-batched-tokens max-num-queued-reqs
    max-num-queued-tokens max-num-scheduled-tokens max-num-seqs max-parallel-loading-workers
    mm-encoder-attn-backend mm-encoder-tp-mode mm-processor-cache-gb model-impl moe-backend
    monokernel num-gpu-blocks-override optimization-level per-request-spec-decode-metrics
    performance-mode pipeline-parallel-size pp-microbatch-min-tokens prefill-context-parallel-size
    prefill-hold-max-wait prefill-hold-ttft-weight prefill-schedule-interval
    prefix-cache-retention-interval prefix-caching-hash-algo prefix-match-unit quantization
    reasoning-parser renderer-num-workers replayssm-buffer-len safetensors-load-strategy
    scheduler-reserve-full-isl scheduling-policy seed skip-mm-profiling sparse-indexer-topk-backend
    stream-interval swa-bounded-replay swap-space tensor-parallel-size tokenizer-mode
    tool-call-parser tool-strict-level ubatch-size use-fp64-gumbel use-replayssm uvicorn-log-level
"""
_PLAIN_FLAGS = frozenset(_FLAGS.split())
_FLAGS_THAT_NAME_A_MODEL = ("revision", "served-model-name", "tokenizer", "tokenizer-revision")
# Other values of these flags name a class, a folder or a cluster.
_CHOICES = {
    "distributed-executor-backend": ("mp", "uni"),
    "generation-config": ("auto", "vllm"),
    "load-format": ("auto", "dummy", "fastsafetensors", "mistral", "safetensors"),
}
_KEYS_OF_JSON_FLAGS = {
    "additional-config": "decode_backend",
    "attention-config": """backend backend_per_kind disable_flashinfer_q_quantization
        flash_attn_max_num_splits_for_cuda_graph flash_attn_version indexer_kv_dtype
        mla_prefill_backend use_prefill_query_quantization use_trtllm_attention""",
    "compilation-config": """compile_mm_encoder compile_ranges_endpoints compile_sizes
        cudagraph_capture_sizes cudagraph_copy_inputs cudagraph_mode cudagraph_num_of_warmups
        custom_ops decode_cudagraph_capture_request_sizes fast_moe_cold_start level
        max_cudagraph_capture_size max_decode_cudagraph_capture_requests
        max_decode_cudagraph_capture_tokens max_prefill_cudagraph_capture_tokens mode pass_config
        prefill_cudagraph_capture_token_sizes splitting_ops use_breakable_cudagraph
        use_inductor_graph_partition""",
    "default-chat-template-kwargs": "enable_thinking preserve_thinking reasoning_effort thinking",
    "eplb-config": "num_redundant_experts step_interval use_async window_size",
    "hf-overrides": """index_topk_freq max_position_embeddings rope_parameters rope_scaling
        rope_theta sliding_window use_index_cache""",
    "kernel-config": """amd_kernels enable_flashinfer_autotune enable_jit_warmup ir_op_priority
        enable_rocm_aiter_gemm_warmup enable_rocm_segmented_attn_autotune linear_backend
        moe_backend monokernel""",
    "limit-mm-per-prompt": "audio image video",
    "override-generation-config": """max_new_tokens min_p presence_penalty repetition_penalty
        temperature top_k top_p""",
    "structured-outputs-config": """backend disable_additional_properties disable_any_whitespace
        enable_in_reasoning reasoning_parser""",
}

_VARIABLE = re.compile(
    r"""VLLM_ROCM_(USE|FP8|MOE|AITER|QUICK_REDUCE|SHUFFLE|CUSTOM|MUSE|PARALLEL)_\w+
    | VLLM_(KIMI_K3|ALLREDUCE|DEEPEP|MARLIN|SPARSE_INDEXER|ENABLE_INDUCTOR)_\w+
    | VLLM_USE_(AOT_COMPILE|BREAKABLE_CUDAGRAPH|DEEP_GEMM\w*|FLASHINFER_\w+|FUSED_\w+|NCCL_SYMM_MEM
        |RUST_FRONTEND|STANDALONE_COMPILE|TRITON_\w+|V1|V2_MODEL_RUNNER)
    | VLLM_DISABLE_(COMPILE_CACHE|PYNCCL|SHARED_EXPERTS_STREAM)
    | VLLM_(ALLOW_LONG_MAX_MODEL_LEN|ATTENTION_BACKEND|BATCH_INVARIANT|CPU_KVCACHE_SPACE
        |CPU_OMP_THREADS_BIND|DISABLED_KERNELS|DO_NOT_TRACK|ENABLE_V1_MULTIPROCESSING|ENGINE_READY_TIMEOUT_S
        |EXECUTE_MODEL_TIMEOUT_SECONDS|FLOAT32_MATMUL_PRECISION|FP8_MOE_REQUANT(_ACT)?
        |KV_CACHE_LAYOUT|MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS|MLA_DISABLE|MOE_USE_DEEP_GEMM
        |NO_USAGE_STATS|PP_LAYER_PARTITION|RPC_TIMEOUT|SKIP_P2P_CHECK|SSM_CONV_STATE_LAYOUT
        |V1_USE_PREFILL_DECODE_ATTENTION|WORKER_MULTIPROC_METHOD)
    | AITER_(ENABLE_VSKIP|ONLINE_TUNE) | HIP_(FORCE_DEV_KERNARG|ONLINE_TUNING)
    | HSA_(ENABLE_IPC_MODE_LEGACY|ENABLE_SDMA|FORCE_FINE_GRAIN_PCIE|NO_SCRATCH_RECLAIM|XNACK)
    | NCCL_(ALGO|IB_DISABLE|MAX_NCHANNELS|MIN_NCHANNELS|P2P_DISABLE|P2P_LEVEL|PROTO)
    | RCCL_MSCCL(PP)?_ENABLE | FLASH_ATTENTION_TRITON_AMD_ENABLE | GPU_MAX_HW_QUEUES
    | OMP_NUM_THREADS | SAFETENSORS_FAST_GPU | TORCH_BLAS_PREFER_HIPBLASLT
    | PYTORCH_TUNABLEOP_(ENABLED|TUNING)""",
    re.ASCII | re.VERBOSE,
)
_NAMES_A_PLACE = re.compile(r"_(PATH|DIR|FILE|FOLDER|DUMP|HOST|IP|PORT|URL)(_|$)")
_ALLOCATOR_OPTIONS = re.compile(r"\w+:[\w.]+(,\w+:[\w.]+)*", re.ASCII)
_SPECIAL_VARIABLES = {
    "HSA_OVERRIDE_GFX_VERSION": re.compile(r"\d+\.\d+\.\d+"),
    "PYTORCH_ALLOC_CONF": _ALLOCATOR_OPTIONS,
    "PYTORCH_CUDA_ALLOC_CONF": _ALLOCATOR_OPTIONS,
    "PYTORCH_HIP_ALLOC_CONF": _ALLOCATOR_OPTIONS,
}

_METHODS = {*METHODS, "eagle", "medusa", "mlp_speculator", "ngram_gpu"}
_KEYS = """
    attention_backend disable_padded_drafter_batch draft_decode_context_parallel_size
    draft_enable_eplb draft_lm_head_quantization draft_sample_method draft_temperature_scale
    draft_tensor_parallel_size dspark_draft_topk enable_adaptive_verification enforce_eager
    fly_entropy_threshold fly_entropy_top_k fly_window_size index_share_for_mtp_iteration
    kv_cache_dtype max_model_len method moe_backend num_speculative_tokens_per_batch_size
    parallel_drafting prefill_context_kv_only prefill_skip_draft_verification prompt_lookup_max
    prompt_lookup_min quantization rejection_sample_method revision speculator_options subfolder
    suffix_decoding_corpus_tokens suffix_decoding_max_cached_requests
    suffix_decoding_max_spec_factor suffix_decoding_max_tree_depth suffix_decoding_min_token_prob
    synthetic_acceptance_length synthetic_acceptance_rates use_local_argmax_reduction xpress_topc
"""
_SPECULATIVE_KEYS = frozenset(_KEYS.split())


def is_harmless_model(name: str) -> bool:
    return len(name) <= _LONGEST_VALUE and bool(_MODEL.fullmatch(name))


def is_harmless_method(method: str | None) -> bool:
    """Any other method may be a plugin's, or a class to import."""
    return method in _METHODS


def is_harmless_key(key: str, value: Any) -> bool:
    """Whether a further key of the speculative config may be taken."""
    if key == "method":  # it is None where the user left the method to vLLM
        return value is None
    return key in _SPECULATIVE_KEYS and _is_plain_json(value)


def is_harmless_variable(name: str, value: str) -> bool:
    if name in _SPECIAL_VARIABLES:
        return len(value) <= _LONGEST_VALUE and bool(_SPECIAL_VARIABLES[name].fullmatch(value))
    return bool(_VARIABLE.fullmatch(name)) and not _NAMES_A_PLACE.search(name) and _is_plain(value)


def harmless_part(argument: Argument) -> tuple[list[str], list[str]]:
    """Returns the words that may be passed on, and the names of what may not.

    A flag is written out in full, so that no vLLM can read an abbreviation as another flag.
    """
    name = argument.flag.removeprefix("--")
    if name in _KEYS_OF_JSON_FLAGS:
        return _harmless_keys(argument, _KEYS_OF_JSON_FLAGS[name].split())
    if name in _CHOICES:
        is_harmless = all(value in _CHOICES[name] for value in argument.values)
    elif name in _FLAGS_THAT_NAME_A_MODEL:
        is_harmless = all(map(is_harmless_model, argument.values))
    else:
        is_listed = name.removeprefix("no-") in _PLAIN_FLAGS
        is_harmless = is_listed and all(map(_is_plain, argument.values))
    if is_harmless and not argument.key:
        return [argument.flag, *argument.values], []
    return [], [argument.flag]


def _harmless_keys(argument: Argument, keys: list[str]) -> tuple[list[str], list[str]]:
    """For a flag that takes a JSON object, whether whole or as --flag.key VALUE."""
    text = " ".join(argument.values)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    if argument.key:
        flag = f"{argument.flag}.{argument.key}"
        path = argument.key.replace("-", "_").split(".")
        if path[0] in keys and all(map(_is_plain, path)) and _is_plain_json(value):
            return [f"{flag}={text}"], []
        return [], [flag]
    if not isinstance(value, dict):
        return [], [argument.flag]
    harmless = {}
    left_out = []
    for key, inner in value.items():
        if key in keys and _is_plain_json(inner):
            harmless[key] = inner
        else:
            left_out.append(f"{argument.flag}.{key}")
    if not harmless:
        return [], left_out
    return [argument.flag, json.dumps(harmless)], left_out


def _is_plain(value: str) -> bool:
    return len(value) <= _LONGEST_VALUE and bool(_PLAIN.fullmatch(value))


def _is_plain_json(value: Any, depth: int = 0) -> bool:
    if isinstance(value, str):
        return _is_plain(value) or bool(_PLAIN_IN_JSON.fullmatch(value))
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return depth < _DEEPEST_JSON and all(_is_plain_json(inner, depth + 1) for inner in value)
    return True
