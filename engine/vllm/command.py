"""The `vllm serve` command for a setting."""

import json
import os
import shlex
from typing import Any

from specview.engine.methods import METHODS, PINNED_LENGTH, method_named
from specview.engine.source import EngineOptions
from specview.engine.vllm.environment import behaviour_variables
from specview.sessions.redact import command_without_secrets
from specview.sessions.settings import Drafting


def speculative_config(drafting: Drafting) -> dict[str, Any] | None:
    """None where nothing is drafted."""
    if drafting.method == "none" or drafting.k == 0:
        return None
    own: dict[str, Any] = {
        "method": drafting.method,
        "model": drafting.drafter,
        "num_speculative_tokens": drafting.k,
    }
    if method_named(drafting.method or "").drafter == "never":
        del own["model"]
    foreign = tuple(
        prefix
        for method in METHODS.values()
        if not (drafting.method or method.name).startswith(method.name)  # ngram_gpu is an ngram
        for prefix in method.option_prefixes
    )
    config = {key: value for key, value in own.items() if value is not None}
    for key, value in drafting.options.items():
        if not key.startswith(foreign):
            config.setdefault(key, value)
    if isinstance(config.get(PINNED_LENGTH), list):
        config[PINNED_LENGTH] = config[PINNED_LENGTH][: drafting.k]
    return config


def serve_arguments(options: EngineOptions, config: dict[str, Any] | None) -> list[str]:
    """What follows the program. The user's arguments come last, so they win."""
    user = options.arguments
    words = ["serve", options.model]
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
    variables = behaviour_variables({**os.environ, **options.env}, also=options.env)
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([*assignments, shlex.join(command_without_secrets(["vllm", *words]))])
