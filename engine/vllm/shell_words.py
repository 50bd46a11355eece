"""Finds vLLM's command among a shell's words, or in the text of `bash -c`."""

import os
import re
import shlex
from collections.abc import Sequence

from specview.engine.vllm_wrapper import ShellBody
from specview.sessions.errors import UsageError
from specview.sessions.store.redact import command_without_secrets

PROGRAM = "vllm"
API_SERVER = "vllm.entrypoints.openai.api_server"
_AS_MODULES = (["-m", API_SERVER], ["-m", "vllm.entrypoints.cli.main", "serve"])
_LONGEST_SERVE = 5  # python -u -m MODULE serve
_OTHER_PROGRAM = re.compile(
    r"docker|podman|sudo|ssh|singularity|apptainer|srun|kubectl|bash|sh|python[\d.]*|vllm|sleep|tail"
    r"|.*\.(sh|py)"
)
_CONTINUATION = re.compile(r"\\\r?\n")
_QUOTED_OR_ESCAPED = re.compile(
    r"""(?<!\S)#[^\n]*|'[^']*'|"(?:[^"\\]|\\.)*"|\\\r\n|\\.""", re.DOTALL
)
# Passes over what is escaped or quoted, and finds what only a shell could carry out.
_SHELL_SYNTAX = re.compile(r"""\\.|'[^']*'|"(?:[^"\\$`]|\\.)*"|([$`|&;<>"]|(?<!\S)~)""", re.DOTALL)
# One word of a script, quotes included. `end` matches what ends a command's arguments: a comment,
# a redirection, a separator or a line break.
_TOKEN = re.compile(
    r"""(?P<end>\#[^\n]*|\d?[<>]|[;&|\n])"""
    r"""|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>])+|\S""",
    re.DOTALL,
)


def shown(words: Sequence[str]) -> str:
    return shlex.join(command_without_secrets(words))


def is_other_program(word: str) -> bool:
    """Whether a word in the model's place is plainly a program or a script."""
    return bool(_OTHER_PROGRAM.fullmatch(os.path.basename(word)))


def serve_spans(words: Sequence[str]) -> list[tuple[int, int]]:
    """Returns the start and end of each `vllm serve`, or of the same as a Python module."""
    spans = []
    for at, word in enumerate(words):
        name = os.path.basename(word)
        following = list(words[at + 1 : at + _LONGEST_SERVE])
        if name == PROGRAM and following[:1] == ["serve"]:
            spans.append((at, at + 2))
        elif name.startswith("python"):
            for module in _AS_MODULES:
                for rest in (module, ["-u", *module]):
                    if following[: len(rest)] == rest:
                        spans.append((at, at + 1 + len(rest)))
    return spans


def split_line(line: str) -> list[str]:
    """Splits a command that was pasted in quotes."""
    return _split(
        line,
        "The command after -- is in quotes, and",
        "Paste vLLM's command alone, without quotes around the whole.",
    )


def split_body(script: str) -> tuple[ShellBody, list[str]]:
    """Returns the text around vLLM's command in a shell's script, and that command's words."""
    script = _with_lines_joined(script)
    tokens = list(_TOKEN.finditer(script))
    spans = serve_spans([token[0] for token in tokens])
    if len(spans) != 1:
        times = "more than once" if spans else "nowhere"
        raise UsageError(
            f"The container's shell command has `vllm serve` {times}.",
            "Write vLLM's command there once, so that specview can change its drafter.",
        )
    first, _ = spans[0]
    last = first
    while last + 1 < len(tokens) and not tokens[last + 1]["end"]:
        last += 1
    start, end = tokens[first].start(), tokens[last].end()
    words = _split(
        script[start:end],
        "In the container's shell command, vLLM's own",
        "Write the values themselves in vLLM's arguments.",
    )
    return ShellBody(script[:start], script[end:]), words


def _with_lines_joined(script: str) -> str:
    """Joins each line that ends in a backslash to the next, except in single quotes or comments."""

    def joined(match: re.Match[str]) -> str:
        if match[0].startswith(("'", "#")):
            return match[0]
        return _CONTINUATION.sub("" if match[0].startswith('"') else " ", match[0])

    return _QUOTED_OR_ESCAPED.sub(joined, script)


def _split(line: str, subject: str, next_step: str) -> list[str]:
    """Splits a line that needs no shell. `subject` starts the error's sentence if it does."""
    try:
        words = shlex.split(_with_lines_joined(line))
    except ValueError as error:
        message = f"{subject} cannot be split into words: {error}."
        raise UsageError(message, "Check its quotes.") from error
    if any(_SHELL_SYNTAX.findall(line)):
        raise UsageError(
            f"{subject} has a variable, a ~, a redirection or a second command, which only a shell "
            "can carry out.",
            next_step,
        )
    return words
