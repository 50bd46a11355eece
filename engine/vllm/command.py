"""The `vllm serve` command for a setting, and the variables that go with it."""

import json
import re
import shlex
from collections.abc import Container, Mapping
from dataclasses import replace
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
from specview.engine.vllm.probe.startup import CHANGES_BEHAVIOUR, NAMED_ONLY
from specview.engine.vllm_arguments import K_KEY, VllmArguments, flag_named, split_variables
from specview.engine.vllm_wrapper import ShellBody, Wrapper
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import (
    HIDDEN,
    command_without_secrets,
    env_without_secrets,
    launcher_without_secrets,
)
from specview.sessions.text.shell import shell_assignments

_FLAG_VARIABLES = {"--api-key": "VLLM_API_KEY"}
_SHORTEST_SECRET = 6  # hiding every "1" would ruin the log


def speculative_config(drafting: Drafting) -> dict[str, Any] | None:
    """Returns the value of vLLM's --speculative-config, or None where nothing is drafted."""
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
    """Returns what follows the program. The user's arguments come last, so they win."""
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
    """Returns a shell command that serves the setting, with nothing of specview's in it."""
    words = serve_arguments(options, speculative_config(options.drafting))
    wrapper = options.wrapper
    if wrapper and wrapper.address:
        words += wrapper.address
    else:
        for flag, value in (("--host", options.host), ("--port", options.port)):
            if value is not None and not options.arguments.has(flag):
                words += [flag, str(value)]
    in_container = wrapper is not None and wrapper.image is not None
    # A container's own variables are in its flags already.
    known = options.env if in_container else options.variables
    variables = dict.fromkeys(options.env, HIDDEN) | behaviour_variables(known, also=options.env)
    words = list(command_without_secrets(words))
    if wrapper is None:
        return _shell_line(variables, ["vllm", *words])
    _serve, model, *flags = words
    wrapper = _with_secrets_hidden(wrapper)
    if not in_container:
        return _shell_line(variables, wrapper.around(model, flags, {}))
    return _shell_line(*split_variables(wrapper.around(model, flags, variables)))


def _with_secrets_hidden(wrapper: Wrapper) -> Wrapper:
    flags = [flag._replace(words=command_without_secrets(flag.words)) for flag in wrapper.flags]
    return replace(
        wrapper,
        start=command_without_secrets(wrapper.start),
        flags=tuple(flags),
        runner=command_without_secrets(wrapper.runner),
        body=wrapper.body and ShellBody(*map(launcher_without_secrets, wrapper.body)),
    )


def _shell_line(variables: Mapping[str, str], words: list[str]) -> str:
    """Quotes a command whose secrets are hidden."""
    values = {name: _quoted(value, name, []) for name, value in variables.items()}
    quoted: list[str] = []
    used: list[str] = []
    flag = "MODEL"
    for word in words:
        if word.startswith("-"):
            typed = word.partition("=")[0]
            known = flag_named(typed)
            flag = known.name if known else typed
        quoted.append(_quoted(word, _FLAG_VARIABLES.get(flag, flag), used))
    return " ".join([*shell_assignments(values), *quoted])


def _quoted(word: str, owner: str, used: list[str]) -> str:
    """Quotes a word for a shell, with a variable in place of each hidden secret.

    A variable that is not set stops the command. Names are added to `used`, and a name that
    comes again is numbered.
    """
    *leads, last = word.split(HIDDEN)
    references = []
    for lead in leads:
        name = _variable_for_secret(lead, owner)
        used.append(name)
        if used.count(name) > 1:
            name += f"_{used.count(name)}"
        references.append("${" + name + ":?}")
    # Double quotes keep the script of `bash -c` readable, but an interactive shell expands a !.
    if "'" in word and "!" not in word:
        texts = [re.sub(r'([\\"$`])', r"\\\1", text) for text in (*leads, last)]
        inside = ""
        for text, reference in zip(texts, [*references, ""], strict=True):
            inside += text + reference
        return f'"{inside}"'
    quoted = ""
    for lead, reference in zip(leads, references, strict=True):
        if lead:
            quoted += shlex.quote(lead)
        quoted += f'"{reference}"'
    if last or not leads:
        quoted += shlex.quote(last)
    return quoted


def _variable_for_secret(text_before: str, owner: str) -> str:
    """Names a variable after the secret's JSON key, or else after its flag or variable."""
    key = re.search(r'([\w-]+)"?: ?\[?"(?:Bearer )?$', text_before)
    # In a container's -e or shell command, the name stands in the same word.
    named = re.search(r"([\w-]+)(?:=| '?)$", text_before)
    if key:
        name = key[1]
    elif named and not text_before.startswith("-"):
        name = _FLAG_VARIABLES.get(named[1], named[1])
    elif text_before.endswith("?"):
        name = f"{owner}_QUERY"
    elif text_before.endswith("://"):
        name = f"{owner}_LOGIN"
    else:
        name = owner
    name = re.sub(r"[\W_]+", "_", name, flags=re.ASCII)
    return name.lstrip("_0123456789").upper() or "SECRET"


def behaviour_variables(env: Mapping[str, str], also: Container[str] = ()) -> dict[str, str]:
    """Returns the variables that change how vLLM runs, without secrets: safe to record."""
    chosen = [name for name in sorted(env) if name in also or CHANGES_BEHAVIOUR.fullmatch(name)]
    return env_without_secrets({name: env[name] for name in chosen})


def withheld_variables(env: Mapping[str, str], also: Container[str] = ()) -> tuple[str, ...]:
    """Returns the names of the variables that matter to a launch, but are not safe to record."""
    recorded = behaviour_variables(env, also)
    names = []
    for name in sorted(env):
        matters = name in also or name in NAMED_ONLY or CHANGES_BEHAVIOUR.fullmatch(name)
        if matters and name not in recorded:
            names.append(name)
    return tuple(names)


def secret_values(user: VllmArguments, env: Mapping[str, str]) -> list[str]:
    """Returns the secrets, longest first, to hide wherever they appear in a log."""
    harmless = env_without_secrets(env)
    values = [env[name] for name in env if name not in harmless]
    values += [*user.values("--api-key"), *user.values("--hf-token")]
    long_enough = {value for value in values if len(value) >= _SHORTEST_SECRET}
    return sorted(long_enough, key=len, reverse=True)
