"""The environment variables that change what vLLM does, and the secrets of a launch."""

import re
from collections.abc import Container, Mapping

from specview.engine.vllm_arguments import Arguments
from specview.sessions.redact import env_without_secrets

_SHORTEST_SECRET = 6  # hiding every "1" would ruin the log
_CHANGES_BEHAVIOUR = re.compile(
    r"(VLLM|HIP|HSA|ROCR|AITER|NCCL|RCCL|TRITON|PYTORCH|TORCHINDUCTOR|HIPBLASLT|ROCBLAS|MIOPEN"
    r"|FLASH_ATTENTION|SAFETENSORS)_\w+"
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)|GPU_(DEVICE_ORDINAL|MAX_HW_QUEUES)"
    r"|TORCH_BLAS_PREFER_HIPBLASLT|OMP_NUM_THREADS",
    re.ASCII,
)


def behaviour_variables(env: Mapping[str, str], also: Container[str] = ()) -> dict[str, str]:
    """Without secrets, so fit to record and to print."""
    chosen = [name for name in sorted(env) if name in also or _CHANGES_BEHAVIOUR.fullmatch(name)]
    return env_without_secrets({name: env[name] for name in chosen})


def secret_values(user: Arguments, env: Mapping[str, str]) -> list[str]:
    """To be hidden wherever they appear, also with no name before them."""
    harmless = env_without_secrets(env)
    values = [env[name] for name in env if name not in harmless]
    values += [*user.values("--api-key"), *user.values("--hf-token")]
    return sorted({v for v in values if len(v) >= _SHORTEST_SECRET}, key=len, reverse=True)
