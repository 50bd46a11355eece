"""Turns vLLM's log into the cause of a failure, and its fix."""

import re
import signal
from collections.abc import Iterable

from specview.sessions.errors import SpecviewError

NO_PROBE = "SPECVIEW_NO_PROBE"

# What the log says, the cause, and the fix, in which {0} is the pattern's group. The first that
# matches wins, so the particular come before the general.
_KNOWN = (
    (
        r"is less than desired GPU memory utilization",
        "Something else is using the GPU's memory.",
        "`specview doctor` lists leftover engines. Or add: -- --gpu-memory-utilization 0.7",
    ),
    (
        r"estimated maximum model length is (\d+)",
        "The KV cache has no room for the model's full context.",
        "Add: -- --max-model-len {0}",
    ),
    (
        r"No available memory for the cache blocks|larger than the available KV cache",
        "The weights leave too little GPU memory for the KV cache.",
        "After --, raise --gpu-memory-utilization or --tensor-parallel-size, or lower "
        "--max-model-len.",
    ),
    (
        r"out of memory|OutOfMemoryError|not enough GPU memory",
        "The GPU ran out of memory.",
        "Lower --max-k, or after -- lower --max-num-seqs or --gpu-memory-utilization, or raise "
        "--tensor-parallel-size.",
    ),
    (
        r"(?:Unsupported|Unknown) speculative method|Input should be .*'ngram'",
        "This vLLM does not know the drafting method.",
        "Choose another with --method, or use a newer vLLM.",
    ),
    (
        r"requested method=",
        "The drafter was made for another method.",
        "Leave --method out, and it is read from the drafter's config.",
    ),
    (
        r"should have the same vocabulary size",
        "The draft model's vocabulary is not the target's.",
        "Use a smaller model of the target's own family.",
    ),
    (
        r"must be divisible by n_predict=?(\d*)",
        "k does not suit the number of MTP layers.",
        "Make -k and --max-k multiples of n_predict {0}.",
    ),
    (
        r"does not support EAGLE3 interface|concatenated aux hidden features",
        "The drafter does not fit this target.",
        "Use a drafter that was trained for this very model.",
    ),
    (
        r"No valid attention backend found|non-causal attention not supported",
        "No attention back end suits the target or the drafter.",
        'Try --speculative-config \'{{"attention_backend": "TRITON_ATTN"}}\' for the drafter, or '
        "-- --attention-backend TRITON_ATTN for the target.",
    ),
    (
        r"are not supported for now|does not recognize this architecture",
        "This vLLM does not know the architecture of the model or the drafter.",
        "Use a newer vLLM, or another checkpoint.",
    ),
    (
        r"requires speculative decoding to be enabled",
        "One of the vLLM arguments needs a drafter, and this launch has none.",
        "Remove --per-request-spec-decode-metrics.",
    ),
    (
        r"Arctic Inference is required|No module named 'arctic_inference'",
        "Before vLLM 0.34, suffix decoding needs another package.",
        "Install arctic-inference in vLLM's environment.",
    ),
    (
        r"GatedRepoError|gated repo",
        "The model is gated.",
        "Accept its licence on the Hugging Face hub, and set HF_TOKEN.",
    ),
    (
        r"trust_remote_code=True` to|contains custom code",
        "The model needs to run code of its own.",
        "If you trust it, add --trust-remote-code.",
    ),
    (
        r"RepositoryNotFoundError|Repository Not Found|Invalid repository ID|HFValidationError"
        r"|is not a local folder|Repo id must|LocalEntryNotFoundError|couldn't connect to"
        r"|Can't load the configuration|Could not detect config format",
        "The model or the drafter was not found.",
        "Check its name or folder and the network. A private one needs HF_TOKEN.",
    ),
    (
        r"greater than the derived max_model_len",
        "--max-model-len is above the context of the model.",
        "Lower it, or leave it out.",
    ),
    (
        r"Inconsistent GPU visibility",
        "HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES differ.",
        "Set only one of them.",
    ),
    (
        r"Failed to infer device type|libcudart\.so|libcuda\.so|No (?:HIP|CUDA) GPUs",
        "vLLM finds no GPU that it was built for.",
        "`specview doctor` says why. Without a GPU, use --engine torch.",
    ),
    (r"Address already in use", "The port is in use.", "Choose another with --port."),
    (r"No space left on device", "The disk or /dev/shm is full.", "Free some space."),
    (
        r"error: (?:unrecognized arguments|argument )",
        "vLLM does not accept one of its arguments.",
        "Check those after --, against `vllm serve --help=all`.",
    ),
)
_PREFIX = re.compile(r"^(?:\([\w ]+ pid=\d+\) )*(?:[A-Z]+ [\d-]+ [\d:.]+ \[[^\]]*\] ?)?")
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)\b(?::|$)|.{0,20}: error: ")
# These only say that something failed earlier.
_WRAPPER = re.compile(r"Engine core initialization failed|WorkerProc init|EngineDeadError")
_HARMLESS = re.compile(r"^(?:\([\w ]+ pid=\d+\) )*(?:INFO|WARNING|DEBUG)\b")
_PROBE_BLAMED = re.compile(
    r"^(?:[\w.]*Error|.{0,20}: error): .*(?:specview_probe|--scheduler-cls|--worker-extension-cls)"
)


class ProbeRefused(SpecviewError):
    """The launch failed only because of the probe."""


def explain(log: Iterable[str], status: int | None, fallback: str) -> SpecviewError:
    """`fallback` is the message where the cause is not a known one."""
    everything = list(log)
    # Before its arguments, vLLM prints tracebacks of optional imports that it does not need.
    parsed = [at for at, line in enumerate(everything) if "non-default args:" in line]
    everything = everything[parsed[0] + 1 :] if parsed else everything
    lines = [_PREFIX.sub("", line) for line in everything if not _HARMLESS.match(line)]
    for at, line in enumerate(lines):
        if _PROBE_BLAMED.match(line):
            return ProbeRefused("This vLLM does not take the probe.", "", _excerpt(lines, at))
    said = [(at, line) for at, line in enumerate(lines) if not _is_source(lines, at)]
    for sign, cause, fix in _KNOWN:
        for at, line in reversed(said):
            if found := re.search(sign, line):
                return SpecviewError(cause, fix.format(*found.groups()), _excerpt(lines, at))
    errors = [at for at, line in said if _EXCEPTION.match(line) and not _WRAPPER.search(line)]
    last = "\n".join(_PREFIX.sub("", line) for line in everything[-8:])
    if status == 128 + signal.SIGKILL:
        fix = "If you did not kill it, the machine ran out of memory: see `dmesg`."
        return SpecviewError(f"{fallback} It was killed.", fix, last)
    if not errors:
        return SpecviewError(fallback, "Its last words are below. Try `specview doctor`.", last)
    shown = (errors[0], errors[-1]) if parsed else errors[-1:]
    detail = "\n".join(dict.fromkeys(_excerpt(lines, at) for at in shown))
    fix = f"Its own error is below. To rule the probe out, set {NO_PROBE}=1."
    return SpecviewError(fallback, fix, detail)


def _is_source(lines: list[str], at: int) -> bool:
    """A traceback quotes code, which can hold the words of an error that was never raised."""
    return lines[at].startswith("    ") and any(
        line.startswith('  File "') for line in lines[max(at - 2, 0) : at]
    )


def _excerpt(lines: list[str], at: int) -> str:
    """The line, and the indented ones that go on from it."""
    taken = [lines[at].strip()]
    names_field = "validation error" in taken[0]  # pydantic may, on the next line
    for offset, line in enumerate(lines[at + 1 : at + 4]):
        goes_on = line.startswith("  ") or (names_field and offset == 0)
        if not goes_on or line.startswith('  File "'):
            break
        taken.append(line.strip())
    return "\n".join(line[:600] for line in taken if line)
