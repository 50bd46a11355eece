"""The `specview sweep` that would time what a recording shows, as its server was launched."""

import shlex
from collections.abc import Iterable, Sequence

import msgspec

from specview.sessions.acceptance.configuration import flags_of, runs_on_transformers
from specview.sessions.model.session import Launch
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import HIDDEN


def sweep_command(
    model: str,
    draftings: Sequence[Drafting],
    ks: Iterable[int],
    launch: Launch | None,
    recording: str | None,
) -> str:
    """`recording` is a file that has the requests to send."""
    words = ["specview", "sweep", model.lstrip("-") or "MODEL"]
    for drafting in draftings:
        if drafting.method:
            words += ["--method", "=".join(filter(None, (drafting.method, drafting.drafter)))]
        else:
            words += ["--drafter", "DRAFTER"]
    words += ["-k", ",".join(map(str, sorted(ks)))]
    options = {key: value for drafting in draftings for key, value in drafting.options.items()}
    if options:
        words += ["--speculative-config", msgspec.json.encode(options).decode()]
    if recording:
        words += ["--prompts", recording]
    flags = [word for flag in _own_flags(launch) or () if _is_repeatable(flag) for word in flag]
    if flags:
        words += ["--", *flags]
    return shlex.join(words)


def what_command_lacks(launch: Launch | None) -> str:
    """A sentence on what the user must add to the command, or "" if it is whole."""
    flags = _own_flags(launch)
    if flags is None:
        return "To measure it as you serve it, add your vLLM's flags to the command, after --."
    if lost := [flag[0] for flag in flags if not _is_repeatable(flag)]:
        return f"The recorded launch also had {', '.join(lost)}: add that yourself."
    return ""


def _own_flags(launch: Launch | None) -> list[list[str]] | None:
    """The user's own flags. A server that specview did not start has None."""
    if launch and (runs_on_transformers(launch) or "serve" in launch.started.command):
        return flags_of(launch)
    return None


def _is_repeatable(flag: list[str]) -> bool:
    """A hidden secret is not. And trust in a model's code is never taken over from a file."""
    return HIDDEN not in " ".join(flag) and not flag[0].startswith("--tru")
