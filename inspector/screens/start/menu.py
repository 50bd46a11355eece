"""What the start screen finds on this machine, and what it offers, each as a command line."""

import itertools
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from specview.engine.backends import BACKENDS, BUILTIN
from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.drafters import bundled
from specview.engine.drafters.methods import METHODS
from specview.engine.machine.gpus.gpu import visible
from specview.engine.machine.gpus.readers import first_working
from specview.inspector.profiles import saved_profiles
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts import bundled_prompts
from specview.sessions.model.events import LaunchStarted
from specview.sessions.model.settings import Drafting
from specview.sessions.store.examples import EXAMPLES
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.redact import command_without_secrets
from specview.sessions.store.writer import saved_recordings
from specview.sessions.text.figures import counted

Found = list[tuple[bool, str]]  # whether each thing is there, and the words for it
NO_GPU = (False, "no AMD or NVIDIA GPU")
RECENT = 5
DEFAULT_DRAFTING = Drafting("draft_model", DEFAULT_DRAFTER, METHODS["draft_model"].default_k)
_WATCH_FOR = {
    "code editing": "Most of the answer is in the prompt already, so expect long accepted runs.",
    "arithmetic": "The pattern is easy to guess. Watch whether the numbers are.",
    "JSON": "Brackets and keys are easy to draft. Watch for rejections at the values.",
    "prose": "Many next words would do, so expect the drafter to miss early and often.",
}
_EVENTS_TO_LAUNCH = 20


@dataclass(frozen=True)
class Setup:
    """The engine, model and drafter that a prompt will run on."""

    engine: str
    model: str = DEFAULT_TARGET
    drafting: Drafting = DEFAULT_DRAFTING

    @property
    def argv(self) -> list[str]:
        drafting = self.drafting
        flags = {
            "--engine": self.engine,
            "--method": drafting.method,
            "--drafter": drafting.drafter,
            "-k": None if drafting.method == "none" else drafting.k,
        }
        argv = ["run", self.model]
        for flag, value in flags.items():
            if value is not None:
                argv += [flag, str(value)]
        return argv


@dataclass(frozen=True)
class Offer:
    """One row of the start screen's lists."""

    kind: str
    label: str
    about: str
    argv: tuple[str, ...]  # for a prompt, what follows the setup's own
    body: str = ""


_FOUR_METHODS = Offer(
    "methods",
    "Four live drafters",
    "EAGLE-3, MTP, DFlash and DSpark: tiny real drafters for a small model. "
    "Press m to change between them and n-gram in mid-answer.",
    (
        *("run", bundled.TARGET, "--engine", BUILTIN.name, "--drafter", bundled.NAME),
        *("--prompt", "In what ways did the telegraph change newspapers?"),
    ),
)
_RACE = Offer(
    "race",
    "Rank five drafters",
    "EAGLE-3, MTP, DFlash, DSpark and n-gram all draft the same answers, and are ranked live.",
    ("run", "--race", "--engine", BUILTIN.name, "--prompts", "race"),
)


def prompt_offers() -> list[Offer]:
    prompts = bundled_prompts()
    offers = []
    for category, about in _WATCH_FOR.items():
        text = next(prompt.text for prompt in prompts if prompt.category == category)
        offers.append(Offer(category, text.partition("\n")[0], about, ("--prompt", text), text))
    return [*offers, Offer("your own", "Type it in the app", "Starts with an empty prompt.", ())]


def open_offers(engines: Sequence[str]) -> tuple[list[Offer], SpecviewError | None]:
    """Returns the "Or open" list, and the error if the profiles could not be read."""
    try:
        profiles, trouble = saved_profiles(), None
    except SpecviewError as error:
        profiles, trouble = {}, error
    about = "A tour of speculative decoding on real recordings. It needs no model."
    offers = [Offer("learn", "A ten-minute tour", about, ("learn",))]
    if BUILTIN.name in engines:
        offers += [_RACE, _FOUR_METHODS]
    for name, args in profiles.items():
        saved = shlex.join(command_without_secrets(args))
        offers.append(Offer("profile", name, saved, ("run", "--profile", name)))
    recent = map(_recording, saved_recordings()[: RECENT * 4])  # some may be unreadable
    offers += itertools.islice(filter(None, recent), RECENT)
    for name, about in EXAMPLES.items():
        offers.append(
            Offer("example", f"{name}: {about}", f"A real recording: {about}.", ("replay", name))
        )
    return offers, trouble


def command_line(argv: Sequence[str]) -> str:
    return shlex.join(["specview", *argv])


def _recording(path: Path) -> Offer | None:
    try:
        when = datetime.fromtimestamp(path.stat().st_mtime)
        with RecordingReader(path) as reader:
            events = itertools.islice(reader.events(), _EVENTS_TO_LAUNCH)
            launch = next(event for event in events if isinstance(event, LaunchStarted))
    except (OSError, SpecviewError, StopIteration):
        return None
    time = f"{when:%H:%M}" if when.date() == datetime.now().date() else f"{when:%d %b}"
    model = launch.model or launch.engine
    about = f"{model} with {launch.drafting.label}, on {launch.engine}, {when:%d %b %Y %H:%M}."
    return Offer("recent", f"{time} {Path(model).name}", about, ("replay", str(path)))


def installed_engines() -> list[str]:
    """Names the engines, the default first. It starts no process, so the first frame can wait."""
    return [name for name, backend in BACKENDS.items() if not backend.missing()]


def found(engines: Sequence[str], *, look: bool = True) -> Found:
    """Lists the engines, then the GPUs. Versions and GPUs take a moment, and need `look`."""
    things = []
    for name, backend in BACKENDS.items():
        if name in engines:
            version = backend.version().partition("+")[0] if look else ""
            things.append((True, f"{backend.title} {version}".strip()))
        else:
            things.append((False, f"no {backend.title}"))
    if not look:
        return [*things, (False, "looking for GPUs…")]
    gpus = counted(gpu.name for gpu in visible(first_working()[1], os.environ))
    if gpus:
        return [*things, (True, ", ".join(gpus))]
    return [*things, NO_GPU]
