"""What vLLM's errors and warnings mean, and what to do about each."""

from typing import NamedTuple


class Cause(NamedTuple):
    """A known error or warning: how to recognise it, what it means, and what to do."""

    sign: str  # a pattern, in one line of the log
    message: str
    fix: str  # {0} is the sign's group
    within: str = ""  # a pattern that must also be somewhere in the same traceback


_OUT_OF_MEMORY = r"out of memory|OutOfMemoryError|not enough GPU memory|BLAS_STATUS_ALLOC_FAILED"
_LOADING = r"Failed to load model|, in (?:load_model|load_weights|create_weights)\b"
_DRAFTER_FILE = r'(?:(?:mtp|eagle|dflash|dspark|medusa|speculator)\w*|spec_decode/[\w/]+)\.py"'
_LOADING_DRAFTER = rf"{_DRAFTER_FILE}, line \d+, in \w*load|(?:drafter|speculator)\.load_model"
_BAD_WEIGHTS = r"\b(?:Key|Index|Assertion|Value|Runtime|Attribute)Error\b"
# Each fix goes through str.format, so its own braces are doubled.
_OTHER_BACKEND = (
    'Put {{"attention_backend": "TRITON_ATTN"}} in the speculative config for the drafter, or try '
    "--attention-backend TRITON_ATTN for the target."
)

_MORE_MEMORY = "If you set --gpu-memory-utilization, or vLLM is before 0.35, raise that share."

# Errors that stop a server. The first that matches wins, so the particular precede the general.
FAILURES = (
    Cause(
        r"fatal error: Python\.h",
        "Python's headers are missing, and Triton needs them to compile its kernels.",
        "Install python3-dev (python3-devel on Fedora and RHEL) for the Python that runs vLLM.",
    ),
    Cause(
        r"Failed to find C compiler|CalledProcessError: .*(?:cuda|hip)_utils",
        "Triton could not compile its helper.",
        "Install gcc, and python3-dev for the Python that runs vLLM.",
    ),
    Cause(
        r"Memory access fault by GPU|HSA_STATUS_ERROR_(?:MEMORY|EXCEPTION|ILLEGAL)",
        "A ROCm kernel touched memory that is not its own.",
        f"{_OTHER_BACKEND} Then try VLLM_ROCM_USE_AITER=0, and --enforce-eager to rule out graphs.",
    ),
    Cause(
        r"HW Exception by GPU|ErrorDeviceLost",
        "The GPU hung, and its driver reset it.",
        "`dmesg` has the driver's account. Try --enforce-eager, then no drafter.",
    ),
    Cause(
        r"illegal memory access|device-side assert triggered|unspecified launch failure"
        r"|error: (?:an illegal instruction|misaligned address)",
        "A GPU kernel failed. The traceback shows where that was noticed, not where it happened.",
        "Try --enforce-eager, k=1 and no drafter, one at a time, to find what sets it off. "
        "AMD_SERIALIZE_KERNEL=3 or CUDA_LAUNCH_BLOCKING=1 names the kernel.",
    ),
    Cause(
        r"out of resource: shared memory",
        "A Triton kernel needs more shared memory than this GPU has.",
        "Lower k or --block-size, or choose another attention back end, for the target with "
        '--attention-backend and for the drafter with "attention_backend" in its config.',
    ),
    Cause(
        r"exceeds available Mamba cache blocks \((\d+)\)",
        "There are fewer Mamba cache blocks than sequences, and a drafter needs more for each.",
        f"Set --max-num-seqs {{0}} or less, or lower k. {_MORE_MEMORY}",
    ),
    Cause(
        r"max_num_scheduled_tokens is set to (?:-\d+|0)\b|does not allow any tokens to be scheduled"
        r"|enough slots to schedule a token",
        "The slots for draft tokens use up the whole token budget of a step.",
        "Raise --max-num-batched-tokens, or lower --max-num-seqs or k.",
    ),
    Cause(
        r"Chunked prefill is disabled, but one step fits only (-?\d+)",
        "Without chunked prefill a whole prompt must fit in one step, beside the draft slots.",
        "Only {0} tokens do. Turn chunked prefill on, raise --max-num-batched-tokens, or lower "
        "--max-model-len or k.",
    ),
    Cause(
        r"max_num_batched_tokens \(\d+\) (?:must be greater than or equal to|is smaller than) "
        r"max_(?:num_seqs|model_len) \((\d+)\)",
        "The token budget of a step is too small for the other settings.",
        "Set --max-num-batched-tokens {0} or more.",
    ),
    Cause(
        r"Consider increasing max_num_batched_tokens or decreasing num_speculative_tokens",
        "With LoRA, a step's token budget must hold k + 1 tokens for every sequence.",
        "Raise --max-num-batched-tokens, or lower k or --max-num-seqs.",
    ),
    Cause(
        r"block_size \((\d+)\) must be <= max_num_batched_tokens",
        "The token budget of a step is smaller than one Mamba cache block.",
        "Set --max-num-batched-tokens {0} or more.",
    ),
    Cause(
        r"Pipeline parallelism is not supported",
        "The drafter does not support pipeline parallelism, whether or not the target does.",
        "Use --tensor-parallel-size in place of --pipeline-parallel-size, or no drafter.",
        within=r"speculative\.py|SpeculativeConfig|draft_model_config",
    ),
    Cause(
        r"(?i:pipeline parallel\w* (?:is|are) not (?:\w+ )?supported"
        r"|requires pipeline_parallel_size"
        r"|(?:not (?:\w+ )?(?:support|compatible)|incompatible).{0,60} pipeline.parallel)",
        "The model or its drafter does not support pipeline parallelism.",
        "Use --tensor-parallel-size in place of --pipeline-parallel-size.",
    ),
    Cause(
        r"ModelRunner' object has no attribute 'drafter'",
        "A rank has no drafter, which pipeline parallelism loads on its last stage alone.",
        "Use --tensor-parallel-size in place of --pipeline-parallel-size, or a newer vLLM.",
    ),
    Cause(
        r"is less than desired GPU memory utilization",
        "Something else is using the GPU's memory.",
        "`specview doctor` lists leftover engines. Or give vLLM --gpu-memory-utilization 0.7",
    ),
    Cause(
        r"estimated maximum model length is (\d+)",
        "The KV cache has no room for the model's full context.",
        "Give vLLM --max-model-len {0}",
    ),
    Cause(
        r"No available memory for the cache blocks|larger than the available KV cache",
        "The weights leave too little GPU memory for the KV cache.",
        f"Lower vLLM's --max-model-len, or raise its --tensor-parallel-size. {_MORE_MEMORY}",
    ),
    Cause(
        _OUT_OF_MEMORY,
        "The drafter's weights do not fit in the GPU's memory beside the target's.",
        "Raise --tensor-parallel-size, or use a smaller or quantised target or drafter. A lower k "
        "or batch size cannot help, and n-gram needs no weights.",
        within=_LOADING_DRAFTER,
    ),
    Cause(
        _OUT_OF_MEMORY,
        "The GPU ran out of memory while the weights were loading.",
        "Free the GPU, raise --tensor-parallel-size, or use a smaller or quantised model. A lower "
        "k or batch size cannot help.",
        within=_LOADING,
    ),
    Cause(
        _OUT_OF_MEMORY,
        "The GPU ran out of memory.",
        "Lower k and any --max-k, lower vLLM's --max-num-seqs or --gpu-memory-utilization, or "
        "raise its --tensor-parallel-size.",
    ),
    Cause(
        r"Unsupported attention metadata type for speculative decoding",
        "With this attention back end, the drafter works only at k=1.",
        f"Use k=1, or another back end. {_OTHER_BACKEND} For MLA, the name is TRITON_MLA.",
    ),
    Cause(
        r"No valid attention backend found|non-causal attention not supported"
        r"|[Bb]ackend \S+ is not valid for this configuration",
        "No attention back end that was tried suits the target or the drafter.",
        _OTHER_BACKEND,
    ),
    Cause(
        r"(?:Unsupported|Unknown) speculative method|Input should be .*'ngram'",
        "This vLLM does not know the drafting method.",
        "Choose another with --method, or use a newer vLLM.",
    ),
    Cause(
        r"(\w{1,60}) is not supported with speculative method",
        "The speculative config has a key that this method or drafter does not take.",
        "Take {0} out of it.",
    ),
    Cause(
        r"supports only the single_forward and double_forward",
        "This model drafts for itself, and takes no other method.",
        "Use --method single_forward or double_forward.",
    ),
    Cause(
        r"_forward drafts at most (\d+) tokens",
        "k is above the block that this model drafts.",
        "Keep -k and --max-k at {0} or below.",
    ),
    Cause(
        r"requested method=",
        "The drafter was made for another method.",
        "Leave --method out, and it is read from the drafter's config.",
    ),
    Cause(
        r"should have the same vocabulary size",
        "The draft model's vocabulary is not the target's.",
        "Use a smaller model of the target's own family.",
    ),
    Cause(
        r"must be divisible by n_predict=?(\d*)",
        "k does not suit the number of MTP layers.",
        "Make -k and --max-k multiples of n_predict {0}.",
    ),
    Cause(
        r"does not support EAGLE3 interface|(?i:eagle3|dflash|dspark) is only supported for",
        "vLLM's code for this target cannot hand hidden states to a drafter.",
        "No other drafter of this kind can help. Use a newer vLLM, or another method, such as MTP "
        "or n-gram.",
    ),
    Cause(
        r"concatenated aux hidden features",
        "The drafter does not fit this target.",
        "Use a drafter that was trained for this very model.",
    ),
    Cause(
        r"are not supported for now|does not recognize this architecture",
        "This vLLM does not know the architecture of the model or the drafter.",
        "Use a newer vLLM, or another checkpoint.",
    ),
    Cause(
        r"requires speculative decoding to be enabled",
        "One of the vLLM arguments needs a drafter, and this launch has none.",
        "Remove --per-request-spec-decode-metrics.",
    ),
    Cause(
        r"Arctic Inference is required|No module named 'arctic_inference'",
        "Before vLLM 0.34, suffix decoding needs another package.",
        "Install arctic-inference in vLLM's environment.",
    ),
    Cause(
        r"GatedRepoError|gated repo",
        "The model is gated.",
        "Accept its licence on the Hugging Face hub, and set HF_TOKEN.",
    ),
    Cause(
        r"trust_remote_code=True` to|contains custom code",
        "The model needs to run code of its own.",
        "If you trust it, add --trust-remote-code.",
    ),
    Cause(
        r"RepositoryNotFoundError|Repository Not Found|Invalid repository ID|HFValidationError"
        r"|is not a local folder|Repo id must|LocalEntryNotFoundError|couldn't connect to"
        r"|Can't load the configuration|Could not detect config format|failed to open GGUF file",
        "The model or the drafter was not found.",
        "Check its name or folder and the network. A private one needs HF_TOKEN.",
    ),
    Cause(
        r"greater than the derived max_model_len",
        "--max-model-len is above the context of the model.",
        "Lower it, or leave it out.",
    ),
    Cause(
        r"Inconsistent GPU visibility",
        "HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES differ.",
        "Set only one of them.",
    ),
    Cause(
        r"Failed to infer device type|libcuda(?:rt)?\.so\S*: |No (?:HIP|CUDA) GPUs"
        r"|no (?:ROCm|CUDA)-capable device",
        "vLLM finds no GPU that it was built for.",
        "`specview doctor` says why. Without a GPU, use --engine torch.",
    ),
    Cause(r"Address already in use", "The port is in use.", "Choose another with --port."),
    Cause(r"No space left on device", "The disk or /dev/shm is full.", "Free some space."),
    Cause(
        r"error: (?:unrecognized arguments|argument )",
        "vLLM does not accept one of its arguments.",
        "Check them against `vllm serve --help=all`.",
    ),
    Cause(
        r"invalid device function|hipErrorNoBinaryForGpu|no kernel image is available"
        r"|device kernel image is invalid|Cannot read \S*TensileLibrary",
        "This build of vLLM or torch has no kernels for this GPU.",
        "Use a build for its architecture. `specview doctor` names both.",
    ),
    Cause(
        r"invalid device ordinal",
        "vLLM asked for a GPU that it cannot see.",
        "Check the parallel sizes against HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES.",
    ),
    Cause(
        r"when stream is capturing|previous error during capture",
        "Something that ran while a graph was being captured cannot be captured.",
        'Put "enforce_eager": true in the speculative config. If it still fails, try '
        "--enforce-eager, or another attention back end.",
    ),
    Cause(
        r"(?:HIP|CUDA) error: ",
        "A call to the GPU failed, with the error that is quoted.",
        "AMD_SERIALIZE_KERNEL=3 or CUDA_LAUNCH_BLOCKING=1 shows which call. Try --enforce-eager, "
        "then no drafter.",
    ),
    Cause(
        r"not contain MTP weights|MTP .{0,60}weights missing|not initialized from checkpoint.*mtp",
        "The drafter's MTP weights are not in the checkpoint.",
        "Use a checkpoint that kept them, which quantising often does not, or another method.",
    ),
    Cause(
        _BAD_WEIGHTS,
        "The drafter's weights failed to load: their names or shapes are not what vLLM expects.",
        "Check that the drafter was made for this target and method. For MTP, check that the "
        "checkpoint kept its MTP weights, which quantising often drops or leaves in another form.",
        within=_LOADING_DRAFTER,
    ),
    Cause(
        _BAD_WEIGHTS,
        "Weights failed to load: their names or shapes are not what vLLM expects.",
        "Start without the drafter, to see whose they are. Then try a newer vLLM, or another "
        "checkpoint.",
        within=r", in load_weights\b",
    ),
    Cause(
        r"\b(?:Assertion|Value|Runtime|Attribute|NotImplemented)Error\b",
        "The attention back end failed.",
        f"{_OTHER_BACKEND} It may also work at k=1.",
        within=r'attention/(?:backends|ops)/[\w/]*(?:rocm|aiter)\w*\.py"',
    ),
    Cause(
        r"error loading model: ",
        "llama.cpp could not load the model or the drafter.",
        "Try a newer build, or another GGUF file.",
    ),
    Cause(
        r"RPC call to \w+ timed out|Watchdog caught collective operation timeout",
        "A worker stopped answering.",
        "Look for a GPU reset in `dmesg`. Try --enforce-eager, then no drafter.",
    ),
    Cause(
        r"OOMKilled|(?:^|\d )Killed\b|exit code:? -9\b|exited with code 137|status=9/KILL",
        "A process was killed, most often because the machine or its container ran out of memory.",
        "See `dmesg`, and raise the container's memory limit.",
    ),
    Cause(
        r"Fatal Python error|Segmentation fault|Segfault encountered",
        "Native code crashed.",
        "Check that vLLM, torch and ROCm or CUDA were built for each other: `specview doctor`.",
    ),
)

_WITHOUT_DRAFTER = (
    "Send those requests to a server with no drafter. If they pass there, use a newer vLLM, or try "
    "--no-async-scheduling or another structured output back end."
)

# Errors that end or spoil one request, while the server goes on. Each sign is plain text with no
# digits. Only the first row that a launch has is reported, since the later ones come with it.
REQUEST_FAULTS = (
    Cause(
        "grammar rejected tokens",
        "Requests with structured output or tool calls failed: their grammar rejected tokens.",
        _WITHOUT_DRAFTER,
    ),
    Cause(
        "Failed to advance FSM",
        "A grammar for structured output could not take a token, so its request may have failed.",
        _WITHOUT_DRAFTER,
    ),
    Cause(
        "LLMatcher error",
        "A grammar for structured output met an error, so its request may have failed.",
        _WITHOUT_DRAFTER,
    ),
)

# Warnings that vLLM runs, but more slowly than it could.
SLOW_PATHS = (
    Cause(
        r"not supported with spec-decode.*setting cudagraph_mode=(?:PIECEWISE|NONE)",
        "vLLM gave up its full graphs for the drafter's sake, which can cost more than it gains.",
        "Choose an --attention-backend that keeps them, such as TRITON_ATTN, and compare the two "
        "with `specview sweep`.",
    ),
    Cause(
        r"draft attention .*does not support (?i:full) CUDA graphs",
        "The drafter runs without full graphs, so each round costs more.",
        'Try another "attention_backend" in the speculative config, such as "TRITON_ATTN".',
    ),
    Cause(
        r"(?:[Ss]etting|Overriding) cudagraph_mode(?:=| (?:from \S+ )?to )(?:PIECEWISE|NONE)"
        r"|CUDA graph is not supported .*eager",
        "vLLM gave up its full graphs, so each step costs more.",
        "Its warning names the setting that forced this. Try without it.",
    ),
    Cause(
        r"Cannot use ROCm custom paged attention kernel|[Ff]alling back to (?:the )?(?:slow|unopt)"
        r"|using the PyTorch fallback|Emulation\w+Experts|AITER has no tuned config",
        "vLLM fell back to a slow kernel.",
        "Its warning names the kernel. Compare another back end, block size or quantisation with "
        "`specview sweep`.",
    ),
)
