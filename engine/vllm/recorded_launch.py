"""A recorded launch, cut down to what may be launched again. harmless.py has the rule."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from specview.engine.vllm import harmless
from specview.engine.vllm_arguments import SPECULATIVE_FLAGS, VllmArguments
from specview.sessions.errors import UsageError
from specview.sessions.model.session import Launch
from specview.sessions.model.settings import Drafting
from specview.sessions.speed.sweep_command import BEHIND_A_LAUNCHER
from specview.sessions.store.redact import HIDDEN, env_without_secrets
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import joined

_NAMES_SHOWN = 30
_LONGEST_NAME = 80
_TOLD_ELSEWHERE = ("", "--model", *SPECULATIVE_FLAGS)  # by the launch's model and drafting
_API_KEYS = ("--api-key", "VLLM_API_KEY")  # only specview talks to a trial launch
FOR_CLIENTS = ("--host", "--port", *_API_KEYS)
_SET_BY_SPECVIEW = ("--uds",)
_SAME_SECRETS = {"--hf-token": "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN": "HF_TOKEN"}


@dataclass
class RecordedLaunch:
    """What was taken from a recorded launch, and what was left out."""

    model: str | None = None  # None: it is not known, or may not be taken
    drafting: Drafting | None = None  # None: it is not known, or may not be taken
    arguments: VllmArguments = field(default_factory=VllmArguments)  # no speculative config
    variables: dict[str, str] = field(default_factory=dict)
    has_flags: bool = True  # False where the recording does not hold the server's command
    left: list[str] = field(default_factory=list)  # the names of what was not taken
    left_values: list[object] = field(default_factory=list)  # only to tell two launches apart
    secrets: list[str] = field(default_factory=list)  # the names of those that a launch may need

    def notes(self, given: Container[str] = ()) -> Iterator[str]:
        """Says what is not as recorded. `given` has the flags and variables that the user gave."""
        if not self.has_flags:
            yield (
                "The recording lacks the server's flags, its variables and the further keys of its "
                "speculative config. Give them after --, or capture again with `attach --probe`."
            )
        not_given = [name for name in self.left if name not in given]
        if "--launcher" in not_given:
            not_given.remove("--launcher")
            yield BEHIND_A_LAUNCHER
        for_clients = [name for name in not_given if name in FOR_CLIENTS]
        if for_clients:
            yield (
                f"Each launch goes without the recorded {_listed(for_clients)}. "
                "Put that back when you deploy."
            )
        left = [name for name in not_given if name not in FOR_CLIENTS]
        if left:
            yield (
                f"Not taken from the recording: {_listed(left)}. Only known, harmless tuning is. "
                "Give what you need of those after --."
            )

    def missing_secrets(self, given: Container[str]) -> list[str]:
        return [
            name
            for name in self.secrets
            if name not in given and _SAME_SECRETS.get(name, name) not in given
        ]

    def require_secrets(self, given: Container[str]) -> None:
        if missing := self.missing_secrets(given):
            raise UsageError(
                f"The recorded server had {_listed(missing)}, and a recording holds no secret.",
                "Give that again, in the environment or after --. To go without, add --force.",
            )


def recorded_launch(launch: Launch) -> RecordedLaunch:
    started = launch.started
    taken = RecordedLaunch(has_flags="serve" in started.command)
    if harmless.is_harmless_model(started.model):
        taken.model = started.model
    elif started.model:
        taken.left.append("the model")
    taken.drafting, left = harmless_drafting(started.drafting)
    taken.left += left
    if taken.has_flags:
        after_serve = started.command[started.command.index("serve") + 1 :]
        _take_flags(taken, VllmArguments.parse(after_serve))
    for name, value in started.env.items():
        if harmless.is_harmless_variable(name, value):
            taken.variables[name] = value
        else:
            taken.left.append(name)
            taken.left_values.append((name, value))
    for name in started.withheld:
        is_secret = not env_without_secrets({name: ""})
        if is_secret and name not in _API_KEYS:
            taken.secrets.append(name)
        else:
            taken.left.append(name)
    if launch.ready and "launcher" in launch.ready.details:
        taken.left.append("--launcher")
    return taken


def harmless_drafting(drafting: Drafting) -> tuple[Drafting | None, list[str]]:
    """Returns as much of a recorded drafting as may be launched, and the names of the rest."""
    if drafting.method is None:
        return None, []
    if not harmless.is_harmless_method(drafting.method):
        return None, [f"the method {drafting.method}"]
    if drafting.drafter and not harmless.is_harmless_model(drafting.drafter):
        return None, [f"the drafter of {drafting.method}"]
    options = {}
    left = []
    for key, value in drafting.options.items():
        if harmless.is_harmless_key(key, value):
            options[key] = value
        else:
            left.append(f"--speculative-config.{key}")
    return replace(drafting, options=options), left


def _take_flags(taken: RecordedLaunch, recorded: VllmArguments) -> None:
    words = []
    for argument in recorded.without(*_TOLD_ELSEWHERE, *_SET_BY_SPECVIEW):
        if argument.values == (HIDDEN,) and argument.flag not in _API_KEYS:
            taken.secrets.append(argument.flag)
            continue
        harmless_words, left = harmless.harmless_part(argument)
        words += harmless_words
        if left:
            taken.left += left
            taken.left_values.append(argument.words)
    taken.arguments = VllmArguments.parse(words)


def _listed(names: list[str]) -> str:
    return joined([one_line(name, _LONGEST_NAME) for name in dict.fromkeys(names)], _NAMES_SHOWN)
