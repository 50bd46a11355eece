"""Works out, from a compose file, the words with which specview launches its vLLM service."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from specview.engine.vllm.address import ADDRESS_FLAGS
from specview.engine.vllm.container import (
    SHARED_FOLDER,
    env_file_lines,
    program_in,
    running_what_follows,
    shell_line,
)
from specview.engine.vllm.reading import read_yaml
from specview.engine.vllm.shell_words import PROGRAM
from specview.engine.vllm.wrapped import engine_at, with_command
from specview.engine.vllm_arguments import VllmArguments
from specview.engine.vllm_wrapper import ContainerFlag, Wrapper
from specview.sessions.errors import UsageError
from specview.sessions.store.redact import command_without_secrets, launcher_without_secrets

_DEFAULT_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_ACTIONS = ("up", "run", "start", "restart", "create")
_VARIABLE = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)(?:(:?[-?])([^}]*))?\}")
_BY_HAND = (
    f"""Give --launcher 'docker compose run --rm -T {SHARED_FOLDER} --entrypoint "" SERVICE', """
    "and vLLM's own command after --."
)


def is_compose(words: Sequence[str]) -> bool:
    """Whether the words are a compose command, or the name of a YAML file alone."""
    engine = engine_at(words)
    if engine is None:
        return len(words) == 1 and words[0].endswith((".yaml", ".yml")) and words[0][0] != "-"
    return words[engine].endswith("-compose") or "compose" in words[engine + 1 : engine + 2]


def words_for_compose(words: Sequence[str]) -> list[str]:
    """Returns specview's --launcher, then -- and vLLM's command, with secrets hidden."""
    if len(words) == 1 and engine_at(words) is None:
        words = ["docker", "compose", "-f", words[0]]
    compose = list(takewhile(lambda word: word not in _ACTIONS, words))
    after_action = words[len(compose) + 1 :]
    files = _compose_files(compose)
    name, service = _vllm_service(files, after_action)
    variables = _compose_variables(compose, files[0].parent)
    entry_point = _command(service.get("entrypoint"), variables)
    command = _command(service.get("command"), variables)
    flags = []
    if service.get("entrypoint") is not None:
        flags.append(ContainerFlag("--entrypoint", "", ()))
    wrapper, rest = with_command(Wrapper((), tuple(flags), name), entry_point + command)
    if not rest:
        raise UsageError(f"The compose service {name} has no arguments for vLLM.", _BY_HAND)
    before, after = running_what_follows(wrapper)
    # `compose run` publishes no port and takes a name of its own. Such a launch needs no API key.
    launcher = f"{shell_line(compose)} run --rm -T --no-deps {SHARED_FOLDER} "
    if before:
        launcher += '--entrypoint "" '  # in double quotes, since the whole is put in single ones
    launcher += shell_line([name, *after])
    arguments = VllmArguments.parse(rest).without(*ADDRESS_FLAGS, "--api-key")
    serve = [program_in(wrapper) or PROGRAM, "serve", *command_without_secrets(arguments.words)]
    if "VLLM_API_KEY" in _variable_names(service.get("environment")) or "env_file" in service:
        serve.insert(0, "VLLM_API_KEY=")
    return ["--launcher", launcher_without_secrets(launcher), "--", *serve]


def _compose_files(compose: Sequence[str]) -> list[Path]:
    """The files that the command names, or else the one that compose would find."""
    named = _values(compose, "-f", "--file")
    if named:
        return [Path(name) for name in named]
    for name in _DEFAULT_FILES:
        if os.path.exists(name):
            return [Path(name)]
    raise UsageError("There is no compose file in this folder.", "Name it with -f FILE.")


def _compose_variables(compose: Sequence[str], folder: Path) -> dict[str, str]:
    """The variables that compose fills into its file. The environment wins over a .env file."""
    variables = {}
    for path in _values(compose, "--env-file") or [str(folder / ".env")]:
        for line in env_file_lines(Path(path)):
            variable, _, value = line.removeprefix("export ").partition("=")
            variables[variable.strip()] = value.strip().strip("'\"")
    return {**variables, **os.environ}


def _values(words: Sequence[str], *flags: str) -> list[str]:
    """The value of each use of these flags."""
    values: list[str] = []
    for at, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if flag in flags and equals:
            values.append(value)
        elif flag in flags:
            values += words[at + 1 : at + 2]
    return values


def _variable_names(environment: object) -> list[str]:
    if not isinstance(environment, list | dict):
        return []
    return [entry.partition("=")[0] for entry in environment if isinstance(entry, str)]


def _vllm_service(files: Sequence[Path], named: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Returns the service that the command names, or else the only one that mentions vLLM."""
    services: dict[str, dict[str, Any]] = {}
    for path in files:
        listed = read_yaml(path, _unreadable).get("services")
        if not isinstance(listed, dict):
            raise UsageError(f"{path} has no services.", "vLLM's own file goes after --config.")
        for name, service in listed.items():
            if isinstance(service, dict):
                services.setdefault(str(name), {}).update(service)
    chosen = [name for name in services if name in named]
    if len(chosen) != 1:
        chosen = [name for name in chosen or services if _mentions_vllm(name, services[name])]
    if len(chosen) != 1:
        raise UsageError(
            f"Which compose service runs vLLM is not clear: {', '.join(chosen or services)}.",
            "Name it, as in `-- docker compose up SERVICE`.",
        )
    return chosen[0], services[chosen[0]]


def _mentions_vllm(name: str, service: Mapping[str, Any]) -> bool:
    texts: list[object] = [name]
    for key in ("image", "entrypoint", "command"):
        value = service.get(key)
        texts += value if isinstance(value, list) else [value]
    return any(isinstance(text, str) and PROGRAM in text.lower() for text in texts)


def _command(value: object, variables: Mapping[str, str]) -> list[str]:
    """Returns the words of `command` or `entrypoint`, with compose's variables filled in."""

    def fill(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        name, operator = match[1] or match[2], match[3] or ""
        if variables.get(name) or (name in variables and not operator.startswith(":")):
            return variables[name]
        if operator.endswith("-"):
            return match[4]
        raise UsageError(f"The compose file needs the variable {name}.", "Export it first.")

    if value is None:
        return []
    if isinstance(value, list) and not any(isinstance(word, list | dict) for word in value):
        return [_VARIABLE.sub(fill, str(word)) for word in value]
    if not isinstance(value, str):
        raise UsageError("The compose service's command is not a list of words.", _BY_HAND)
    try:
        return shlex.split(_VARIABLE.sub(fill, value))
    except ValueError as error:
        message = f"The compose service's command cannot be split into words: {error}."
        raise UsageError(message, _BY_HAND) from error


def _unreadable(path: Path, cause: str) -> UsageError:
    return UsageError(f"Cannot read the compose file {path}: {cause}.", _BY_HAND)
