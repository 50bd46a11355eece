"""Takes a `vllm serve` command as people bring it: pasted whole, or with a YAML file."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from specview.engine.live.source import EngineOptions
from specview.engine.vllm.shell_words import is_other_program, serve_spans, shown, split_line
from specview.engine.vllm.wrapped import split_container, split_uv
from specview.engine.vllm_arguments import K_KEY, SPECULATIVE_FLAGS, VllmArguments, split_variables
from specview.engine.vllm_wrapper import Wrapper
from specview.sessions.errors import UsageError
from specview.sessions.store.redact import hide_secrets
from specview.sessions.text.files import decode_exactly, read_bytes

Warn = Callable[[str], None]

MAX_CONFIG_BYTES = 1 << 20
_WORDS_QUOTED = 3
_SIGNS_OF_A_LINE = ("vllm serve ", " run ", "compose ")


@dataclass(frozen=True)
class PastedCommand:
    """What follows `--`: [NAME=VALUE...] [WRAPPER] [vllm serve] [MODEL] ARGUMENTS..."""

    arguments: VllmArguments = field(default_factory=VllmArguments)
    model: str | None = None
    program: str | None = None  # where it is named by its path
    variables: dict[str, str] = field(default_factory=dict)
    names_vllm: bool = False
    wrapper: Wrapper | None = None

    @classmethod
    def parse(cls, words: Sequence[str]) -> "PastedCommand":
        words = command_words(words)
        variables, rest = split_variables(words)
        program = None
        wrapper = None
        names_vllm = True
        if container := split_container(words):
            wrapper, rest = container
            variables = {}  # those in front are for docker, and stay in the wrapper
        elif uv_run := split_uv(rest):
            wrapper, rest = uv_run
        else:
            program, rest, names_vllm = _after_program(rest)
        arguments = VllmArguments.parse(rest)
        models: list[str] = []
        for argument in arguments:
            if argument.flag in ("", "--model"):
                models += argument.values
        if len(set(models)) > 1:
            arguments.speculative_config()  # JSON without its quotes falls into several words
            raise UsageError(
                f"After --, {shown(models[:1])} is the model, and these words belong to no flag: "
                f"{shown(models[1:])}.",
                _advice_for_stray(models),
            )
        model = models[0] if models else None
        if wrapper and arguments.has("--model"):
            wrapper = replace(wrapper, model_flag=True)
        return cls(arguments.without("", "--model"), model, program, variables, names_vllm, wrapper)


def command_words(words: Sequence[str]) -> Sequence[str]:
    """Splits a command that was pasted in quotes, and leaves out an `env` in front."""
    if len(words) == 1 and any(sign in words[0] for sign in _SIGNS_OF_A_LINE):
        words = split_line(words[0])
    if words and words[0] == "env":
        return words[1:]
    return words


def with_config_file(
    arguments: VllmArguments, overruled: Sequence[str], warn: Warn, wrapper: Wrapper | None = None
) -> VllmArguments:
    """Puts the flags of a --config file in its place, but for those that are `overruled`."""
    uses = [argument.words for argument in arguments if argument.flag == "--config"]
    if not uses:
        return arguments
    has_equals_sign = len(uses[0]) == 1  # or has no value at all
    if len(uses) > 1 or has_equals_sign:
        name = arguments.value("--config")
        if len(uses) > 1 or not name:
            raise UsageError("vLLM takes one file, as --config FILE.", "Name it once.")
        warn(f"vLLM ignores --config={name}, and so does specview. To use it, leave out the =.")
        return arguments.without("--config")
    file_name = uses[0][1]
    path = wrapper.host_path(file_name) if wrapper else Path(file_name)
    if not path or not path.exists():  # it may be in a container; pre-flight says so
        return arguments
    from_file = VllmArguments.parse(list(_flags_in(path, warn))).without(*overruled)
    stray: list[str] = []
    for argument in from_file:
        if not argument.flag:
            stray += argument.words
    if stray:
        message = f"{path} has a value that its key does not take: {shown(stray)}."
        raise UsageError(message, "Write a switch as true, and a list only where vLLM takes one.")
    return arguments.without("--config").over(from_file)


def changed(options: EngineOptions, env: Mapping[str, str], words: Sequence[str]) -> EngineOptions:
    """Returns the same launch under further variables and vLLM arguments, which win over its own.

    Speculative keys among them change the drafting, unless there is none.
    """
    arguments = with_config_file(VllmArguments.parse(words), (), lambda _: None)
    if arguments.has("", "--model"):
        message = f"These must be variables and vLLM's flags alone: {shown(words)}."
        raise UsageError(message, "Put NAME=VALUE first, and leave the model out.")
    drafting = options.drafting
    keys = arguments.speculative_config()
    if drafting.method != "none":
        drafting = msgspec.structs.replace(
            drafting,
            method=keys.pop("method", drafting.method),
            drafter=keys.pop("model", drafting.drafter),
            k=keys.pop(K_KEY, drafting.k),
            options=drafting.options | keys,
        )
    flags = arguments.without(*SPECULATIVE_FLAGS).over(options.arguments).words
    return replace(options, drafting=drafting, vllm_args=flags, env={**options.env, **env})


def _advice_for_stray(words: Sequence[str]) -> str:
    if any(word.startswith(("\N{EN DASH}", "\N{EM DASH}")) for word in words):
        return "A long dash stands where vLLM needs two hyphens."
    if any(word.startswith((" ", "\r", "\\")) for word in words):
        return "A \\ must be the last character of its line, with no space after it."
    return "Name one model, and put quotes around a value that has spaces."


def _after_program(words: list[str]) -> tuple[str | None, list[str], bool]:
    """Returns the vllm program's path if given, its arguments, and whether vLLM was named."""
    if words[:1] == ["serve"]:
        return None, words[1:], True
    spans = serve_spans(words)
    start, end = spans[0] if spans else (0, 0)
    if spans and start == 0:
        folder = os.path.dirname(words[0])
        is_module = "-m" in words[:end]
        if not folder:
            return None, words[end:], True
        program = folder if is_module else words[0]
        return program, words[end:], True
    if spans or (words and is_other_program(words[0])):
        in_front = words[: start or _WORDS_QUOTED]
        raise UsageError(
            f"After -- comes `{shown(in_front)}`, where vLLM's own command belongs.",
            "Give what starts vLLM as --launcher 'PREFIX', or a script that takes vLLM's arguments "
            "as --vllm PATH. To start it yourself, see `specview probe --help`.",
        )
    return None, words, False


def _flags_in(path: Path, warn: Warn) -> Iterator[str]:
    """Yields a YAML file's arguments, as vLLM's argparse_utils.py: load_config_file does."""
    table = read_yaml(path, _not_a_config)
    if "services" in table:
        raise UsageError(f"{path} is a compose file.", f"Give it alone after --, as `-- {path}`.")
    ignored = []
    for key, value in table.items():
        if value is False:
            ignored.append(str(key))
        elif value is True:
            yield f"--{key}"
        elif value != []:
            yield f"--{key}"
            yield from _as_words(path, value)
    if ignored:
        warn(f"vLLM ignores `false` in {path}, so these keep their defaults: {', '.join(ignored)}.")


def _as_words(path: Path, value: object) -> list[str]:
    """Returns a YAML value as vLLM's arguments.

    Aliases can make a small file's value endless, so it is measured while it is written.
    """
    size = 0
    try:
        for piece in json.JSONEncoder(default=str).iterencode(value):
            size += len(piece)
            if size > MAX_CONFIG_BYTES:
                raise ValueError("a value is longer than 1 MB")
    except (ValueError, TypeError, RecursionError) as error:
        raise _not_a_config(path, str(error)) from error
    if isinstance(value, dict):
        return [json.dumps(value, default=str)]
    if isinstance(value, list):
        return [str(item) for item in value]
    return [str(value)]


def read_yaml(path: Path, error_for: Callable[[Path, str], UsageError]) -> dict[Any, Any]:
    import yaml  # most commands have no such file

    try:
        table = yaml.safe_load(decode_exactly(path, read_bytes(path, MAX_CONFIG_BYTES)))
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise error_for(path, hide_secrets(f"{line}{error.problem}")) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise error_for(path, "it is not YAML, or is nested too deeply") from error
    if not isinstance(table, dict):
        raise error_for(path, "it holds no keys")
    return table


def _not_a_config(path: Path, cause: str) -> UsageError:
    return UsageError(
        f"Cannot read --config {path}: {hide_secrets(cause)}.",
        "Each key is a flag of `vllm serve`, as in `max-model-len: 8192`.",
    )
