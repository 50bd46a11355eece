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

# Details of a launch that its log gives.
DRAFTER_POSITIONS = "drafter positions"
PREFILL_PEAK = "most prompt tokens in a window"

# These change with every launch, or repeat the drafting settings.
_IGNORED_FLAGS = re.compile(
    r"--(uds|host|port|worker-extension-cls|scheduler-cls|spec-\w+|speculative-config(\..+)?)|-sc"
)
_FLAG = re.compile(r"--?[A-Za-z]")
_IGNORED_NAMES = {"address", "PYTHONPATH", "VLLM_RPC_BASE_PATH"}


def title_of(segment: Segment) -> str:
    """The segment's label, with its concurrency if that is above 1."""
    concurrency = segment.started.concurrency or 1
    if concurrency > 1:
        return f"{segment.label} c={concurrency}"
    return segment.label


def settings_of(session: Session, segment: Segment) -> Settings:
    """What the segment ran with. A missing key means that the source did not say."""
    started, drafting = segment.started, segment.drafting
    sampling = started.sampling
    settings: dict[str, object] = {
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
        settings |= {"top k": sampling.top_k or None, "seed": sampling.seed}
    if sampling and sampling.repetition_penalty != 1:
        settings["repetition penalty"] = sampling.repetition_penalty
    if launch := session.launch_of(segment):
        settings = (
            {"model": started.model or launch.started.model} | settings | _launch_settings(launch)
        )
    return {
        name: hide_secrets(str(value))
        for name, value in settings.items()
        if value not in (None, "")
    }


def split_settings(
    configurations: Sequence[Settings],
) -> tuple[Settings, dict[str, list[str | None]]]:
    """Returns the settings that all share, and each one's value of those that differ."""
    names = dict.fromkeys(name for settings in configurations for name in settings)
    values = {name: [settings.get(name) for settings in configurations] for name in names}
    differing = {name: row for name, row in values.items() if len(set(row)) > 1}
    return {name: configurations[0][name] for name in names if name not in differing}, differing


def runs_on_transformers(launch: Launch | None) -> bool:
    """Whether the launch is of the built-in engine, which runs on Transformers.

    That engine pads no draft, and has no attention back ends to choose from.
    """
    return bool(launch and launch.ready and "transformers" in launch.ready.versions)


def build_of(launch: Launch) -> Settings:
    """The versions, flags and variables of a launch: what moves its speed, besides its drafting."""
    versions = launch.ready.versions if launch.ready else {}
    build = {f"{name} version": version for name, version in versions.items()}
    build["flags"] = shlex.join(chain.from_iterable(flags_of(launch)))
    build |= env_without_secrets(launch.started.env)
    shown = {}
    for name, value in build.items():
        if value and name not in _IGNORED_NAMES and not name.startswith("SPECVIEW_"):
            shown[name] = hide_secrets(value)
    return shown


def _launch_settings(launch: Launch) -> dict[str, object]:
    started, ready = launch.started, launch.ready
    settings: dict[str, object] = {"engine": started.engine, "launch kind": started.kind}
    if ready:
        settings["hardware"] = ", ".join(counted(ready.devices))
        settings |= {
            name: text for name, text in ready.details.items() if name not in _IGNORED_NAMES
        }
    return settings | build_of(launch)


def flags_of(launch: Launch) -> list[list[str]]:
    """The launch's flags, each with its values, sorted and in one spelling."""
    command = command_without_secrets(launch.started.command)
    flags: list[list[str]] = []
    words = command
    if "serve" in command:  # the words before it are a launcher's
        words = command[command.index("serve") :]
    for word in dropwhile(lambda word: not word.startswith("-"), words):
        if flags and not _FLAG.match(word):
            flags[-1].append(word)
        else:
            name, *value = word.split("=", 1)
            flags.append([name.replace("_", "-"), *value])
    relevant = (flag for flag in flags if not _IGNORED_FLAGS.fullmatch(flag[0]))
    return sorted(relevant, key=itemgetter(0))
