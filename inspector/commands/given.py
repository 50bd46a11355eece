"""The options that were really given to `run` or `sweep`, which is what a profile keeps."""

import argparse
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from specview.engine.vllm_arguments import Argument, Arguments
from specview.inspector.profiles import load_profile, profiles_path
from specview.inspector.values import text
from specview.sessions.errors import UsageError
from specview.sessions.redact import HIDDEN, command_without_secrets, hide_secrets

_MODEL = ""  # it has no flag
_FREE_TEXT = ("--prompt", "--system")  # prose may say "token: x" and hold no secret
_VLLM_HAS_TOO = ("--dtype", "--host", "--port", "--speculative-config")


@dataclass(frozen=True)
class Given:
    options: dict[str, list[str]]  # each full flag's values as typed; a switch has none
    vllm: Arguments

    @classmethod
    def parse(cls, parser: argparse.ArgumentParser, words: Sequence[str]) -> "Given":
        """By a copy of the parser that fills in no default and converts no value."""
        verbatim = copy.deepcopy(parser)
        for action in verbatim._actions:
            action.type, action.default = None, argparse.SUPPRESS
        split = words.index("--") if "--" in words else len(words)
        found, options = vars(verbatim.parse_args(words[:split])), {}
        for action in verbatim._actions:
            if (value := found.get(action.dest)) is not None:
                flag = action.option_strings[0] if action.option_strings else _MODEL
                options[flag] = _values(value)
                if [] in options[flag]:  # all that argparse leaves of --prompt=--
                    parser.error(f"argument {flag}: expected one argument")
        return cls(options, Arguments.parse([text(word) for word in words[split + 1 :]]))

    @property
    def own_words(self) -> list[str]:
        words = [*self.options.get(_MODEL, ())]
        for flag, values in self.without(_MODEL).options.items():
            if not values:
                words.append(flag)
            for value in values:
                words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        return words

    @property
    def words(self) -> list[str]:
        return [*self.own_words, "--", *self.vllm.words] if self.vllm.words else self.own_words

    def over(self, saved: "Given") -> "Given":
        """What follows `--` beats our own flags, but not where it is the profile's."""
        overruled = (flag for flag in _VLLM_HAS_TOO if flag in self.options)
        return Given(saved.options | self.options, self.vllm.over(saved.vllm.without(*overruled)))

    def without(self, *flags: str) -> "Given":
        return Given({f: values for f, values in self.options.items() if f not in flags}, self.vllm)

    def without_secrets(self) -> "Given":
        options = {}
        for flag, values in self.options.items():
            kept = [value for value in values if flag in _FREE_TEXT or hide_secrets(value) == value]
            if kept or not values:
                options[flag] = kept
        return Given(options, Arguments(filter(_is_harmless, self.vllm)))


def parse_launch(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """A profile fills in what was not given. Adds `vllm_arguments`, and the whole as `given`."""
    given = Given.parse(parser, words)
    for name in filter(None, given.options.get("--profile", ())):
        given = given.over(_profile(parser, name))
    args = parser.parse_args(given.own_words)
    args.vllm_arguments, args.given = given.vllm, given
    return args


def _profile(parser: argparse.ArgumentParser, name: str) -> Given:
    words = load_profile(name)
    try:
        # A stored profile may hold the abbreviated --save-profile that saved it.
        return Given.parse(parser, words).without("--save-profile")
    except UsageError as error:
        raise UsageError(
            f"The profile {name} does not suit `{parser.prog}`: {error.message}",
            f"Save it again, or edit {profiles_path()}.",
        ) from error


def _values(parsed: Any) -> list[Any]:
    if parsed is True:
        return []
    return parsed if isinstance(parsed, list) else [parsed]


def _is_harmless(argument: Argument) -> bool:
    shown = command_without_secrets(argument.words)
    return shown == argument.words and HIDDEN not in shown
