"""How the server was started: its arguments and its variables."""

import contextlib
import multiprocessing
import os
import re
import sys
from pathlib import Path

CHANGES_BEHAVIOUR = re.compile(
    r"(VLLM|HIP|HSA|ROCR|AITER|NCCL|RCCL|TRITON|PYTORCH|TORCHINDUCTOR|HIPBLASLT|ROCBLAS|MIOPEN"
    r"|FLASH_ATTENTION|SAFETENSORS|RADIANCE|R4D)_\w+"  # the last two steer Radeon forks
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)|GPU_(DEVICE_ORDINAL|MAX_HW_QUEUES)"
    r"|TORCH_BLAS_PREFER_HIPBLASLT|OMP_NUM_THREADS",
    re.ASCII,
)
# The server may depend on these too, but only their names leave it.
NAMED_ONLY = ("HF_ENDPOINT", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "LD_PRELOAD")


def serve_arguments() -> list[str] | None:
    """What follows `vllm serve`. None where something else started the engine, as Ray does.

    Whether it is forked or spawned, the engine's process has the sys.argv of the first one.
    """
    if sys.argv[1:2] == ["serve"]:
        return _with_config_file(sys.argv[2:])
    if sys.argv and Path(sys.argv[0]).name == "api_server.py":
        return _with_config_file(sys.argv[1:])
    return None


def _with_config_file(words: list[str]) -> list[str]:
    """Puts the flags of a --config file first, so that those on the command line win."""
    with contextlib.suppress(Exception):
        at = words.index("--config")
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        from_file = FlexibleArgumentParser().load_config_file(words[at + 1])
        rest = words[:at] + words[at + 2 :]
        first_flag = 1 if rest and not rest[0].startswith("-") else 0  # after the model
        return [*rest[:first_flag], *from_file, *rest[first_flag:]]
    return words


def variables() -> dict[str, str]:
    chosen = {}
    for name, value in _as_started().items():
        if CHANGES_BEHAVIOUR.fullmatch(name):
            chosen[name] = value
        elif name in NAMED_ONLY:
            chosen[name] = ""
    return chosen


def _as_started() -> dict[str, str]:
    """The first process's environment at its start. vLLM has since set variables of its own."""
    parent = multiprocessing.parent_process()
    started = {}
    with contextlib.suppress(OSError):
        block = Path(f"/proc/{parent.pid if parent else 'self'}/environ").read_bytes()
        for entry in block.decode(errors="replace").split("\0"):
            name, equals, value = entry.partition("=")
            if equals:
                started[name] = value
    return started or dict(os.environ)  # a new process title wipes that block
