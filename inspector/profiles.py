"""Saved command lines, and the options that were really given, which is what a profile keeps."""

import argparse
import copy
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import tomli_w

from specview.engine.vllm_arguments import Argument, Arguments
from specview.inspector.values import text
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.redact import HIDDEN, command_without_secrets, hide_secrets
from specview.sessions.text import one_line
from specview.sessions.textfile import decode, read_bytes, replacing

_MODEL = ""  # it has no flag
_FREE_TEXT = ("--prompt", "--system")  # prose may say "token: x" and hold no secret
_VLLM_HAS_TOO = ("--dtype", "--host", "--port", "--speculative-config")
MAX_BYTES = 4 << 20
_NAME = re.compile(r"\w[\w.+-]{0,63}")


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


def profiles_path() -> Path:
    folder = os.environ.get("SPECVIEW_CONFIG_DIR") or platformdirs.user_config_dir("specview")
    return Path(folder) / "profiles.toml"


def saved_profiles() -> dict[str, list[str]]:
    """Each name's arguments, without the subcommand."""
    return {name: table["args"] for name, table in _read().get("profiles", {}).items()}


def load_profile(name: str) -> list[str]:
    profiles = saved_profiles()
    if name not in profiles:
        known = f"Saved: {', '.join(profiles)}." if profiles else "None is saved yet."
        raise UsageError(
            f"No profile is named '{one_line(name, 64)}' in {profiles_path()}.",
            f"{known} Add --save-profile NAME to a command to save it.",
        )
    return profiles[name]


def save_profile(name: str, argv: Sequence[str]) -> Path:
    """Replaces a profile of that name."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"'{one_line(name, 64)}' cannot name a profile.",
            "Use up to 64 letters, digits, dots, dashes and underscores.",
        )
    document = _read()
    document.setdefault("profiles", {}).setdefault(name, {})["args"] = list(argv)
    path = profiles_path()
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.resolve(), 0o600) as file:
            tomli_w.dump(document, file)
    except UnicodeEncodeError as error:
        raise UsageError("An argument is not valid text.", "Type it again in UTF-8.") from error
    except OSError as error:
        raise SpecviewError(
            f"Cannot write {path}: {error.strerror}.",
            "Set SPECVIEW_CONFIG_DIR to a folder that you can write to.",
        ) from error
    return path


def _read() -> dict[str, Any]:
    path = profiles_path()
    if not path.exists():
        return {}
    try:
        document = tomllib.loads(decode(read_bytes(path, MAX_BYTES)))
    except tomllib.TOMLDecodeError as error:
        raise _damaged(f"it is not TOML: {error}") from error
    except (RecursionError, ValueError) as error:
        raise _damaged("a value is too large or nested too deeply") from error
    profiles = document.get("profiles", {})
    if not isinstance(profiles, dict):
        raise _damaged("`profiles` is not a table")
    for name, table in profiles.items():
        args = table.get("args") if isinstance(table, dict) else None
        if not isinstance(args, list) or not all(isinstance(word, str) for word in args):
            raise _damaged(f"[profiles.{one_line(name, 64)}] needs `args`, a list of strings")
    return document


def _damaged(cause: str) -> SpecviewError:
    return SpecviewError(
        f"Cannot use {profiles_path()}: {cause}.",
        "Mend the file or move it away. It has not been changed.",
    )
