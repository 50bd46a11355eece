"""A segment's configuration as named, readable settings."""

import json
import re
import shlex
from collections.abc import Sequence
from itertools import chain, dropwhile
from operator import itemgetter

from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Launch, Session
from specview.sessions.store.redact import (
    command_without_secrets,
    env_without_secrets,
    hide_secrets,
)
from specview.sessions.text.figures import counted

Settings = dict[str, str]

# These change with every launch, or repeat the drafting settings.
_UNTELLING_FLAGS = re.compile(
    r"--(uds|host|port|worker-extension-cls|scheduler-cls|spec-\w+|speculative-config(\..+)?)|-sc"
)
_FLAG = re.compile(r"--?[A-Za-z]")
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
        **{key: json.dumps(value) for key, value in drafting.options.items() if key != "method"},
        "sampling": sampling and sampling.label,
        "concurrency": started.concurrency,
        "request rate": started.request_rate,
        "context": started.context,
        "variant": started.variant,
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


def runs_on_transformers(launch: Launch | None) -> bool:
    """As the built-in engine does. It pads no draft, and has no attention back ends to choose."""
    return bool(launch and launch.ready and "transformers" in launch.ready.versions)


def build_of(launch: Launch) -> Settings:
    """The versions, flags and variables of a launch: what moves its speed, besides its drafting."""
    started, versions = launch.started, launch.ready.versions if launch.ready else {}
    found = {f"{name} version": version for name, version in versions.items()}
    found["flags"] = shlex.join(chain.from_iterable(flags_of(launch)))
    found |= env_without_secrets(started.env)
    return {
        name: hide_secrets(value)
        for name, value in found.items()
        if value and name not in _UNTELLING_NAMES and not name.startswith("SPECVIEW_")
    }


def _launch_settings(launch: Launch) -> dict[str, object]:
    started, ready = launch.started, launch.ready
    found: dict[str, object] = {"engine": started.engine, "launch kind": started.kind}
    if ready:
        found["hardware"] = ", ".join(counted(ready.devices))
        found |= {
            name: text for name, text in ready.details.items() if name not in _UNTELLING_NAMES
        }
    return found | build_of(launch)


def flags_of(launch: Launch) -> list[list[str]]:
    """Each with its values, in one order and spelling. Words before `serve` are a launcher's."""
    command = command_without_secrets(launch.started.command)
    flags: list[list[str]] = []
    words = command[command.index("serve") :] if "serve" in command else command
    for word in dropwhile(lambda word: not word.startswith("-"), words):
        if flags and not _FLAG.match(word):
            flags[-1].append(word)
        else:
            name, *value = word.split("=", 1)
            flags.append([name.replace("_", "-"), *value])
    telling = (flag for flag in flags if not _UNTELLING_FLAGS.fullmatch(flag[0]))
    return sorted(telling, key=itemgetter(0))
