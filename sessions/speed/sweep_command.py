"""The `specview sweep` that would time what a recording shows, as its server was launched."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from specview.sessions.acceptance.configuration import flags_of, runs_on_transformers
from specview.sessions.model.session import Launch
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import HIDDEN, launcher_without_secrets
from specview.sessions.text.shell import shell_command

BEHIND_A_LAUNCHER = (
    "The recorded vLLM ran in a container or behind a launcher, which is never taken from a file. "
    "Paste that command after `--`, or give --launcher. Otherwise this machine's own vLLM runs."
)


class LiveStart(NamedTuple):
    """How the user has just started the engine.

    These decide which program runs, so they are repeated only from the user's own command line,
    and never from a file.
    """

    vllm: str | None
    launcher: str | None
    variables: Mapping[str, str]  # a secret's value is HIDDEN
    # The flags and the names of the variables that `sweep FILE` will not take from the recording.
    untaken_flags: Sequence[str] = ()
    untaken_variables: Container[str] = ()
    pasted: str = ""  # their `docker run` or `uv run` line, quoted for a shell, with no drafter


def sweep_command(
    model: str,
    draftings: Sequence[Drafting],
    ks: Iterable[int],
    launch: Launch | None,
    recording: str | None,
    live: LiveStart | None = None,
) -> str:
    """The shell command that sweeps these drafters at these ks.

    `recording` is a file that has the requests to send. It also gives the model and flags.
    With no `draftings`, the sweep chooses them from that file.
    """
    model = model.lstrip("-") or "MODEL"
    words = ["specview", "sweep"]
    if recording:
        words += _recording_words(recording, model, launch)
    else:
        words.append(model)
    if draftings:
        words += _drafter_words(draftings, ks)
    if live and live.pasted:
        return f"{shell_command({}, words)} -- {live.pasted}"

    flags: list[str] = []
    if not recording:
        for flag in _own_flags(launch) or ():
            if _is_repeatable(flag):
                flags += flag
    elif live:
        flags += live.untaken_flags

    variables = {}
    if live:
        for name, value in live.variables.items():
            is_needed = not recording or name in live.untaken_variables
            if is_needed and HIDDEN not in value:
                variables[name] = value
        if live.vllm:
            words += ["--vllm", live.vllm]
        if live.launcher:
            words += ["--launcher", launcher_without_secrets(live.launcher)]
        if live.launcher and variables:
            # A launcher need not pass our own variables on, but those of a vLLM command reach it.
            assignments = [f"{name}={value}" for name, value in variables.items()]
            flags = [*assignments, live.vllm or "vllm", "serve", model, *flags]
            variables = {}
    if flags:
        words += ["--", *flags]
    return shell_command(variables, words)


def _drafter_words(draftings: Sequence[Drafting], ks: Iterable[int]) -> list[str]:
    words = []
    options = {}
    for drafting in draftings:
        if not drafting.method:
            words += ["--drafter", "DRAFTER"]
        elif drafting.drafter:
            words += ["--method", f"{drafting.method}={drafting.drafter}"]
        else:
            words += ["--method", drafting.method]
        options.update(drafting.options)
    words += ["-k", ",".join(map(str, sorted(ks)))]
    if options:
        words += ["--speculative-config", msgspec.json.encode(options).decode()]
    return words


def _recording_words(recording: str, model: str, launch: Launch | None) -> list[str]:
    """The words that name the file, and the model too where the file has another."""
    if recording.startswith("-"):
        recording = f"./{recording}"
    if not launch or launch.started.model.lstrip("-") != model:
        return [model, "--from", recording]
    if recording.endswith((".jsonl", ".jsonl.gz")):
        return [recording]
    return ["--from", recording]  # a bundled example's name would be taken for a model


def what_command_lacks(
    launch: Launch | None, live: LiveStart | None = None, names_the_file: bool = False
) -> str:
    """A sentence on what the user must add to the command, or "" if it is whole.

    A sweep of the file itself names the flags and variables that it does not take.
    """
    if live and live.pasted:
        return ""
    flags = _own_flags(launch)
    if launch is None or flags is None:
        return "To measure it as you serve it, add your vLLM's flags to the command, after --."
    if names_the_file and live:
        lost = [flag[0] for flag in flags if _has_secret(flag)]
    else:
        lost = [flag[0] for flag in flags if not _is_repeatable(flag)]
    lost = [flag for flag in lost if flag != "--api-key"]  # only specview talks to a sweep's launch
    if live:
        lost += [name for name, value in live.variables.items() if HIDDEN in value]
        if live.launcher and launcher_without_secrets(live.launcher) != live.launcher:
            lost.append("a secret in its --launcher")
    elif not names_the_file:
        lost += launch.started.env
    sentences = []
    if not live and launch.ready and "launcher" in launch.ready.details:
        sentences.append(BEHIND_A_LAUNCHER)
    if lost:
        sentences.append(f"The recorded launch also had {', '.join(lost)}: add that yourself.")
    return " ".join(sentences)


def _own_flags(launch: Launch | None) -> list[list[str]] | None:
    """The user's own flags, each with its values, or None if specview did not start the server."""
    if launch and (runs_on_transformers(launch) or "serve" in launch.started.command):
        return flags_of(launch)
    return None


def _is_repeatable(flag: list[str]) -> bool:
    """Whether a flag from a file may go into a command. Trust in a model's code never does."""
    trusts_code = flag[0].startswith("--tru")  # vLLM takes --trust-remote-code abbreviated too
    return not _has_secret(flag) and not trusts_code


def _has_secret(flag: list[str]) -> bool:
    return HIDDEN in " ".join(flag)
