"""A segment's configuration as named, readable settings."""

import json
import shlex
from collections.abc import Sequence
from itertools import dropwhile

from specview.sessions.figures import counted
from specview.sessions.redact import command_without_secrets, env_without_secrets, hide_secrets
from specview.sessions.segment import Segment
from specview.sessions.session import Launch, Session

Settings = dict[str, str]

# These change with every launch, or repeat the drafting settings.
_UNTELLING_FLAGS = {
    "--uds",
    "--speculative-config",
    "--worker-extension-cls",
    "--scheduler-cls",
}
_UNTELLING_NAMES = {"address", "PYTHONPATH", "VLLM_RPC_BASE_PATH"}


def title_of(segment: Segment) -> str:
    """Its label, and the load where that is more than one request."""
    concurrency = segment.started.concurrency or 1
    return segment.label + (f" c={concurrency}" if concurrency > 1 else "")


def settings_of(session: Session, segment: Segment) -> Settings:
    """Only what is known: a missing key means that the source did not say."""
    started, drafting = segment.started, segment.drafting
    sampling = started.sampling
    found: dict[str, object] = {
        "method": drafting.method,
        "drafter": drafting.drafter,
        "k": drafting.k,
        **{key: json.dumps(value) for key, value in drafting.options.items()},
        "sampling": sampling and sampling.label,
        "concurrency": started.concurrency,
        "replica": started.replica,
    }
    if sampling and sampling.temperature:
        found |= {"top k": sampling.top_k or None, "seed": sampling.seed}
    if sampling and sampling.repetition_penalty != 1:
        found["repetition penalty"] = sampling.repetition_penalty
    if launch := session.launch_of(segment):
        found = {"model": started.model or launch.started.model} | found | _launch_settings(launch)
    return {
        name: hide_secrets(str(value)) for name, value in found.items() if value not in (None, "")
    }


def split_settings(each: Sequence[Settings]) -> tuple[Settings, dict[str, list[str | None]]]:
    """Those that all share, and those that differ, with everyone's value."""
    names = dict.fromkeys(name for settings in each for name in settings)
    values = {name: [settings.get(name) for settings in each] for name in names}
    differing = {name: row for name, row in values.items() if len(set(row)) > 1}
    return {name: each[0][name] for name in names if name not in differing}, differing


def _launch_settings(launch: Launch) -> dict[str, object]:
    started, ready = launch.started, launch.ready
    found: dict[str, object] = {"engine": started.engine, "launch kind": started.kind}
    if ready:
        found["hardware"] = ", ".join(counted(ready.devices))
        found |= {f"{name} version": version for name, version in ready.versions.items()}
        found |= ready.details
    found["flags"] = _flags(command_without_secrets(started.command))
    found |= env_without_secrets(started.env)
    return {
        name: value
        for name, value in found.items()
        if name not in _UNTELLING_NAMES and not name.startswith("SPECVIEW_")
    }


def _flags(command: Sequence[str]) -> str:
    kept, skipping = [], False
    for word in dropwhile(lambda word: not word.startswith("-"), command):
        if word.startswith("-"):
            skipping = word.partition("=")[0] in _UNTELLING_FLAGS
        if not skipping:
            kept.append(word)
    return shlex.join(kept)
