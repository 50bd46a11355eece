"""The `vllm serve` command for a setting, and the variables that go with it."""

import json
import re
import shlex
from collections.abc import Container, Mapping
from typing import Any

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import (
    PINNED_LENGTH,
    SUBFOLDER,
    method_named,
    options_for_method,
    subfolder_of,
)
from specview.engine.live.source import EngineOptions
from specview.engine.vllm_arguments import K_KEY, Arguments, flag_named
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import HIDDEN, command_without_secrets, env_without_secrets
from specview.sessions.text.shell import shell_assignments

_FLAG_VARIABLES = {"--api-key": "VLLM_API_KEY"}
_SHORTEST_SECRET = 6  # hiding every "1" would ruin the log
_CHANGES_BEHAVIOUR = re.compile(
    r"(VLLM|HIP|HSA|ROCR|AITER|NCCL|RCCL|TRITON|PYTORCH|TORCHINDUCTOR|HIPBLASLT|ROCBLAS|MIOPEN"
    r"|FLASH_ATTENTION|SAFETENSORS|RADIANCE|R4D)_\w+"  # the last two steer Radeon forks
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)|GPU_(DEVICE_ORDINAL|MAX_HW_QUEUES)"
    r"|TORCH_BLAS_PREFER_HIPBLASLT|OMP_NUM_THREADS",
    re.ASCII,
)


def speculative_config(drafting: Drafting) -> dict[str, Any] | None:
    """None where nothing is drafted."""
    if drafting.method == "none" or drafting.k == 0:
        return None
    own: dict[str, Any] = {
        "method": drafting.method,
        "model": bundled.drafter_for_vllm(drafting),
        K_KEY: drafting.k,
        SUBFOLDER: subfolder_of(drafting),
    }
    if method_named(drafting.method or "").drafter == "never":
        del own["model"]
    config = {key: value for key, value in own.items() if value is not None}
    for key, value in options_for_method(drafting).items():
        if key != SUBFOLDER:
            config.setdefault(key, value)
    if drafting.method == "draft_model" and drafting.options.get("method", "") is None:
        del config["method"]  # the user's config left it to vLLM
    if isinstance(config.get(PINNED_LENGTH), list):
        config[PINNED_LENGTH] = config[PINNED_LENGTH][: drafting.k]
    return config


def serve_arguments(options: EngineOptions, config: dict[str, Any] | None) -> list[str]:
    """What follows the program. The user's arguments come last, so they win."""
    user = options.arguments
    relabelled = config and bundled.relabelled_target(options.drafting)
    words = ["serve", relabelled or options.model]
    if relabelled and not user.has("--served-model-name"):
        words += ["--served-model-name", options.model]
    if config:
        words += ["--speculative-config", json.dumps(config)]
    if options.dtype and not user.has("--dtype"):
        words += ["--dtype", options.dtype]
    if options.trust_remote_code and not user.has("--trust-remote-code"):
        words.append("--trust-remote-code")
    return [*words, *user.words]


def deploy_command(options: EngineOptions) -> str:
    """Ready to paste into a shell: the setting as it would be served, with nothing of ours."""
    words = serve_arguments(options, speculative_config(options.drafting))
    for flag, value in (("--host", options.host), ("--port", options.port)):
        if value is not None and not options.arguments.has(flag):
            words += [flag, str(value)]
    variables = behaviour_variables(options.variables, also=options.env)
    variables = dict.fromkeys(options.env, HIDDEN) | variables
    values = {name: _quoted(value, name, []) for name, value in variables.items()}
    quoted: list[str] = []
    used: list[str] = []
    flag = "MODEL"
    for word in command_without_secrets(words):
        if word.startswith("-"):
            typed = word.partition("=")[0]
            flag = known.name if (known := flag_named(typed)) else typed
        quoted.append(_quoted(word, _FLAG_VARIABLES.get(flag, flag), used))
    return " ".join([*shell_assignments(values), "vllm", *quoted])


def _quoted(word: str, owner: str, used: list[str]) -> str:
    """For a shell, with a variable for each hidden secret. Unset, it stops the command.

    A variable is named after the secret's key, or else after `owner`, and unlike those `used`.
    """
    *leads, last = word.split(HIDDEN)
    pieces = []
    for lead in leads:
        key = re.search(r'([\w-]+)"?: ?\[?"(?:Bearer )?$', lead)
        part = "_QUERY" if lead.endswith("?") else "_LOGIN" if lead.endswith("://") else ""
        name = re.sub(r"[\W_]+", "_", key[1] if key else owner + part, flags=re.ASCII)
        used.append(name := name.lstrip("_0123456789").upper() or "SECRET")
        number = f"_{used.count(name)}" if used.count(name) > 1 else ""
        pieces += [lead and shlex.quote(lead), f'"${{{name}{number}:?}}"']
    return "".join(pieces) + (shlex.quote(last) if last or not leads else "")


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
