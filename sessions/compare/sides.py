"""What is being compared: segments, picked by FILE or FILE:N, and their settings by name."""

import json
import re
import shlex
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

from specview.sessions.analysis.segment_figures import Figures, figures_of
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.examples import recording_named
from specview.sessions.figures import counted
from specview.sessions.importers import load_file
from specview.sessions.redact import command_without_secrets, env_without_secrets, hide_secrets
from specview.sessions.request import Request
from specview.sessions.segment import Segment
from specview.sessions.session import Launch, Session

LETTERS = string.ascii_uppercase
_WITH_SEGMENTS = re.compile(r"(?P<file>.+):(?P<numbers>\d{1,16}(?:,\d{1,16})*)", re.S)
_SEGMENTS_LISTED = 40
Settings = dict[str, str]

# These change with every launch, or repeat the drafting settings.
_UNTELLING_FLAGS = {
    "--uds",
    "--speculative-config",
    "--worker-extension-cls",
    "--scheduler-cls",
}
_UNTELLING_NAMES = {"address", "PYTHONPATH", "VLLM_RPC_BASE_PATH"}


@dataclass(frozen=True)
class Side:
    letter: str
    file: str
    session: Session
    segment: Segment

    @property
    def source(self) -> str:
        """What picks this side on the command line."""
        return f"{self.file}:{self.segment.id}"

    @cached_property
    def figures(self) -> Figures:
        return figures_of(self.session, self.segment)

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.session, self.segment)

    @cached_property
    def requests(self) -> list[Request]:
        """Those with at least one round here."""
        return [r for r in self.session.requests.values() if self.segment.id in r.segments]


def load_sides(
    arguments: Sequence[str], encoding: str | None = None
) -> tuple[list[Side], list[str]]:
    """The sides, and what was wrong with their files."""
    sessions: dict[str, Session] = {}
    warnings: list[str] = []
    picked: list[tuple[str, Segment]] = []
    for argument in arguments:
        file, numbers = _split(argument)
        if file not in sessions:
            loaded = load_file(recording_named(file), encoding)
            sessions[file] = loaded.session
            warnings += loaded.warnings
        picked += [(file, segment) for segment in _pick(file, sessions[file], numbers)]
    if len(picked) < 2:
        raise UsageError(
            f"{arguments[0]} gives one segment, and a comparison needs two.",
            "Name another file or segment too, or use `specview report` on this one.",
        )
    if len(picked) > len(LETTERS):
        raise UsageError(
            f"That is {len(picked):,} segments, and a comparison takes at most {len(LETTERS)}.",
            f"Pick some, as FILE:1,2. The first are:\n{_listing(picked)}",
        )
    lettered = zip(LETTERS, picked, strict=False)
    return [Side(letter, f, sessions[f], segment) for letter, (f, segment) in lettered], warnings


def _split(argument: str) -> tuple[str, list[int]]:
    found = _WITH_SEGMENTS.fullmatch(argument)
    if found is None or Path(argument).exists():  # a file's own name may end in :30
        return argument, []
    return found["file"], [int(number) for number in found["numbers"].split(",")]


def _pick(file: str, session: Session, numbers: Sequence[int]) -> list[Segment]:
    usable = {
        number: segment
        for number, segment in session.segments.items()
        if segment.tally.drafted or segment.tokens_per_second is not None
    }
    if not usable:
        raise SpecviewError(
            f"{file} has no drafts and no timing to compare.",
            "See why with `specview report`, or compare another file.",
        )
    for number in numbers:
        if number not in usable:
            listing = _listing([(file, segment) for segment in usable.values()])
            raise UsageError(f"{file} has no segment {number} with figures.", f"It has:\n{listing}")
    return [usable[number] for number in numbers or usable]


def _listing(picked: Sequence[tuple[str, Segment]]) -> str:
    shown = picked[:_SEGMENTS_LISTED]
    return "\n".join(f"  {file}:{segment.id}  {title_of(segment)}" for file, segment in shown)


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
