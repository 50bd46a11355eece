"""Splits a pasted `docker run`, `podman run` or `uv run` into a wrapper and vLLM's arguments."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from specview.engine.vllm.shell_words import (
    API_SERVER,
    is_other_program,
    serve_spans,
    shown,
    split_body,
)
from specview.engine.vllm_arguments import split_variables
from specview.engine.vllm_wrapper import ContainerFlag, Wrapper
from specview.sessions.errors import UsageError

CONTAINER_ENGINES = ("docker", "podman", "nerdctl")
OFFICIAL_IMAGES = "vllm/vllm-openai"  # their entry point is `vllm serve`
_SHELLS = ("bash", "sh", "dash", "zsh")
_SHELL_COMMAND = re.compile(r"-[a-z]*c[a-z]*")  # -c, -lc
# The flags of `docker run` and `podman run` that take no value. Every other takes one.
_SWITCHES = """
    --detach --disable-content-trust --env-host --help --http-proxy --init --interactive
    --no-healthcheck --no-hostname --no-hosts --oom-kill-disable --passwd --privileged
    --publish-all --quiet --read-only --read-only-tmpfs --replace --rm --rmi --rootfs --sig-proxy
    --tls-verify --tty --unsetenv-all --use-api-socket
""".split()  # noqa: SIM905
_SHORT_SWITCHES = re.compile(r"-([ditPq]*)(?:=(?:true|false)$)?")
_SHORT_FLAGS = {
    "a": "--attach",
    "c": "--cpu-shares",
    "e": "--env",
    "h": "--hostname",
    "l": "--label",
    "m": "--memory",
    "p": "--publish",
    "u": "--user",
    "v": "--volume",
    "w": "--workdir",
}
_OTHER_NAMES = {"--net": "--network", "--net-alias": "--network-alias"}
_IMAGE = re.compile(r"\w[\w.:/@-]*", re.ASCII)


def engine_at(words: Sequence[str]) -> int | None:
    """Returns where docker or podman stands, if only variables and sudo come before it."""
    _, rest = split_variables(words)
    names = [os.path.basename(word).removesuffix("-compose") for word in rest]
    if names[:1] != ["sudo"]:
        names = names[:1]
    for at, name in enumerate(names):
        if name in CONTAINER_ENGINES:
            return len(words) - len(rest) + at
    return None


def split_uv(words: Sequence[str]) -> tuple[Wrapper, list[str]] | None:
    """Returns the wrapper and vLLM's arguments, or None if this is no `uv run` of vLLM."""
    spans = serve_spans(words)
    if not spans:
        return None
    start, end = spans[0]
    if os.path.basename(words[0]) != "uv" or "run" not in words[:start]:
        return None
    serve = tuple(words[start:end])
    wrapper = Wrapper(tuple(words[:start]), serve=serve, model_flag=API_SERVER in serve)
    return wrapper, list(words[end:])


def split_container(words: Sequence[str]) -> tuple[Wrapper, list[str]] | None:
    """Returns the wrapper and vLLM's arguments, or None if this is no `docker run`."""
    engine = engine_at(words)
    if engine is None or "run" not in words[engine:]:
        return None
    end = words.index("run", engine) + 1
    if {"exec", "compose"} & set(words[engine:end]):
        return None
    rest = list(words[end:])
    flags: list[ContainerFlag] = []
    while rest and rest[0].startswith("-"):
        if rest[0] == "--":
            rest.pop(0)
            break
        flags += _take_flag(rest)
    if not rest or not _IMAGE.fullmatch(rest[0]):
        opening = f"{shown(rest[:1])} stands where" if rest else "The command ends before"
        raise UsageError(
            f"{opening} the container's image belongs.",
            "Check the flag before it. A \\ must be the last character of its line, and a flag "
            "begins with plain hyphens.",
        )
    return with_command(Wrapper(tuple(words[:end]), tuple(flags), rest[0]), rest[1:])


def _take_flag(rest: list[str]) -> list[ContainerFlag]:
    """Removes a flag and its value from the front. A word such as -itp holds several."""
    word = rest.pop(0)
    flags = []
    if word.startswith("--"):
        typed, equals, value = word.partition("=")
        name = _OTHER_NAMES.get(typed, typed)
        if name in _SWITCHES:
            return [ContainerFlag(name, value, (word,))]
        if equals and name != "--env":
            return [ContainerFlag(name, value, (word,))]
        has_value = bool(equals)
    else:
        switches = _SHORT_SWITCHES.match(word)
        assert switches
        letters = word[switches.end() :]
        if switches[1]:
            flags.append(ContainerFlag("", "", (switches[0],)))
            if not letters:
                return flags
        typed = f"-{letters[:1]}"
        if letters[:1] not in _SHORT_FLAGS:
            raise UsageError(
                f"{typed} is not a flag of `docker run`.", "vLLM's flags go after the image."
            )
        name = _SHORT_FLAGS[letters[0]]
        value = letters[1:].removeprefix("=")
        has_value = len(letters) > 1
    if not has_value:
        if not rest or rest[0].startswith("--"):
            raise UsageError(
                f"The container's flag {shown([typed])} has no value.",
                "Give it one, or write a switch as --flag=true. vLLM's flags go after the image.",
            )
        value = rest.pop(0)
    return [*flags, ContainerFlag(name, value, (typed, value))]


def with_command(wrapper: Wrapper, after_image: Sequence[str]) -> tuple[Wrapper, list[str]]:
    """Reads what the container runs. Returns the wrapper with that, and vLLM's arguments."""
    entry_points = wrapper.values("--entrypoint")
    entry_point = _entry_point(entry_points[-1]) if entry_points else ()
    wrapper = replace(wrapper, entry_point=entry_point)
    words = [*entry_point, *after_image]
    if not words and entry_points:
        words = ["vllm", "serve"]
    elif not words and OFFICIAL_IMAGES not in (wrapper.image or ""):
        # Nothing says what this image runs, so name a program that works with any entry point.
        flag = ContainerFlag("--entrypoint", "vllm", ("--entrypoint", "vllm"))
        return with_command(replace(wrapper, flags=(*wrapper.flags, flag)), ["serve"])
    if script_at := _script_at(words):
        if words[script_at + 1 :] or script_at < len(entry_point):
            raise UsageError(
                "The container's shell command must be one word, after the image.",
                "Put quotes around the whole of what follows -c.",
            )
        body, command = split_body(words[script_at])
        wrapper = replace(wrapper, runner=tuple(words[:script_at]), body=body)
        words = command
    if spans := serve_spans(words):
        start, end = spans[0]
        if len(entry_point) > end:
            raise UsageError("--entrypoint holds vLLM's arguments.", "Put them after the image.")
        serve = tuple(words[start:end])
        runner = (*wrapper.runner, *words[:start])
        wrapper = replace(wrapper, runner=runner, serve=serve, model_flag=API_SERVER in serve)
        return wrapper, words[end:]
    if entry_points or (words and is_other_program(words[0])):
        raise UsageError(
            f"The container runs `{shown(words[:3])}`, in which vLLM's command cannot be seen.",
            "Write `vllm serve MODEL ...` after the image, with --entrypoint '' before it. "
            "To start it yourself, see `specview probe --help`.",
        )
    if words[:1] == ["serve"]:
        return replace(wrapper, serve=("serve",)), words[1:]
    return wrapper, words


def _entry_point(value: str) -> tuple[str, ...]:
    with suppress(ValueError, RecursionError):
        listed = json.loads(value)  # podman takes a list
        if isinstance(listed, list):
            return tuple(str(word) for word in listed if word)
    return (value,) if value else ()


def _script_at(words: Sequence[str]) -> int | None:
    """Returns where the script of `bash -c SCRIPT` stands."""
    if words and os.path.basename(words[0]) in _SHELLS:
        for at, word in enumerate(words[:-1]):
            if _SHELL_COMMAND.fullmatch(word):
                return at + 1
    return None
