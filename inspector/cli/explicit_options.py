"""Reads the command line of `run` and `sweep`: what it really says, on top of any profile."""

import argparse
import copy
import difflib
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from specview.engine.vllm.compose import is_compose, words_for_compose
from specview.engine.vllm.container import variables_of
from specview.engine.vllm.reading import PastedCommand, command_words
from specview.engine.vllm_arguments import (
    SPECULATIVE_CONFIG,
    SPECULATIVE_FLAGS,
    Argument,
    VllmArguments,
    flag_named,
    known_flags,
)
from specview.engine.vllm_wrapper import Wrapper
from specview.inspector.profiles import load_profile, profiles_path
from specview.inspector.values import text
from specview.sessions.errors import UsageError
from specview.sessions.store.redact import (
    HIDDEN,
    command_without_secrets,
    env_without_secrets,
    hide_secrets,
    launcher_without_secrets,
)

_MODEL = ""  # the key of the positional MODEL, which has no flag
_FREE_TEXT = ("--prompt", "--system")  # prose may say "token: x" and hold no secret
_VLLM_HAS_TOO = ("--dtype", "--host", "--port")
# Early releases saved flags as typed, so a stored profile may abbreviate any of these. Where a
# newer flag starts with the same letters, the abbreviation still means the flag listed here.
_FLAGS_OF_EARLY_PROFILES = """
    --at --check-output --concurrency --drafter --dtype --engine --fast --force --headless --host
    --json --launches --limit --max-k --max-tokens --method --no-probabilities --no-text --port
    --profile --prompt --prompt-field --prompts --raw --repeats --resume --save --save-profile
    --seed --speculative-config --system --temperature --thinking --top-p --trust-remote-code --vllm
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class ExplicitOptions:
    """What a command line or a profile really says, as typed and with no default filled in."""

    options: dict[str, list[str]]  # each flag's values as typed; a switch has none
    vllm: VllmArguments  # what follows `--`
    variables: dict[str, str]  # environment variables for vLLM
    pasted: bool = False  # `vllm serve` was named, so no default model may stand in
    repeated: tuple[str, ...] = ()  # flags given twice, of which only the last counts
    wrapper: Wrapper | None = None  # `docker run ... IMAGE` or `uv run`, if pasted

    @classmethod
    def parse(cls, parser: argparse.ArgumentParser, words: Sequence[str]) -> "ExplicitOptions":
        """Parses with a copy of the parser that fills in no default and converts no value."""
        verbatim = copy.deepcopy(parser)
        for action in verbatim._actions:
            action.type = None
            action.default = argparse.SUPPRESS
        split = _end_of_own(words)
        parsed, unknown = verbatim.parse_known_args(words[:split])
        if unknown:
            raise _unknown_arguments_error(parser, unknown, words[:split])
        options = {}
        for action in verbatim._actions:
            value = getattr(parsed, action.dest, None)
            if value is None:
                continue
            flag = action.option_strings[0] if action.option_strings else _MODEL
            options[flag] = _values(value)
            if [] in options[flag]:  # all that argparse leaves of --prompt=--
                parser.error(f"argument {flag}: expected one argument")
        if "--from" in parser._option_string_actions and _names_a_file(options.get(_MODEL, ())):
            options["--from"] = options.pop(_MODEL)
        after_dashes = command_words([text(word) for word in words[split + 1 :]])
        _refuse_compose(parser, words[:split], after_dashes, options)
        command = PastedCommand.parse(after_dashes)
        _fill_in_from(command, options)
        typed = [word.partition("=")[0] for word in words[:split]]
        repeated = tuple(flag for flag in ("--vllm", SPECULATIVE_CONFIG) if typed.count(flag) > 1)
        if command.wrapper and "--launcher" in options:
            raise UsageError(
                "Both --launcher and the command after -- say what starts vLLM.",
                "Leave one of them out.",
            )
        return cls(
            options,
            command.arguments,
            command.variables,
            command.names_vllm,
            repeated,
            command.wrapper,
        )

    @property
    def own_words(self) -> list[str]:
        """specview's own options, as the words of a command line."""
        words = [*self.options.get(_MODEL, ())]
        for flag, values in self.without(_MODEL).options.items():
            if not values:
                words.append(flag)
            for value in values:
                if value.startswith("-"):  # on its own, it would be taken for a flag
                    words.append(f"{flag}={value}")
                else:
                    words += [flag, value]
        return words

    @property
    def words(self) -> list[str]:
        """The whole command line, with vLLM's variables and flags after `--`."""
        if self.wrapper:
            model = next(iter(self.options.get(_MODEL, ())), None)
            command = self.wrapper.around(model, self.vllm.words, self.variables)
            return [*self.own_words, "--", *command]
        for_vllm = [f"{name}={value}" for name, value in self.variables.items()]
        for_vllm += self.vllm.words
        if not for_vllm:
            return self.own_words
        return [*self.own_words, "--", *for_vllm]

    @property
    def overruled(self) -> list[str]:
        """The vLLM flags to drop from a profile or a config file, since our option was given."""
        flags = [flag for flag in _VLLM_HAS_TOO if flag in self.options]
        if SPECULATIVE_CONFIG in self.options:
            flags += SPECULATIVE_FLAGS
        return flags

    def over(self, saved: "ExplicitOptions") -> "ExplicitOptions":
        """These options on top of a profile's.

        A vLLM flag typed after `--` beats our option of the same name, but a profile's does not.
        A pasted wrapper and --launcher replace each other.
        """
        wrapper = self.wrapper
        if wrapper:
            pasted = variables_of(wrapper)  # these beat the profile's
            kept = {name: value for name, value in saved.variables.items() if name not in pasted}
            saved = replace(saved.without("--launcher", "--vllm"), variables=kept)
        elif "--launcher" not in self.options:
            wrapper = saved.wrapper
        return replace(
            self,
            wrapper=wrapper,
            options=saved.options | self.options,
            vllm=self.vllm.over(saved.vllm.without(*self.overruled)),
            variables=saved.variables | self.variables,
        )

    def without(self, *flags: str) -> "ExplicitOptions":
        options = {flag: values for flag, values in self.options.items() if flag not in flags}
        return replace(self, options=options)

    def without_secrets(self) -> "ExplicitOptions":
        options = {}
        for flag, values in self.options.items():
            harmless = [value for value in values if not _holds_a_secret(flag, value)]
            if harmless or not values:
                options[flag] = harmless
        shown = env_without_secrets(self.variables)
        variables = {name: value for name, value in shown.items() if value == self.variables[name]}
        arguments = VllmArguments(filter(_is_harmless, self.vllm))
        wrapper = self.wrapper.without_secrets()[0] if self.wrapper else None
        return ExplicitOptions(options, arguments, variables, wrapper=wrapper)

    @property
    def secret_names(self) -> list[str]:
        """The names of the options, flags and variables that `without_secrets` leaves out."""
        public = self.without_secrets()
        names = []
        for flag, values in self.options.items():
            if public.options.get(flag) != values:
                names.append(flag or "MODEL")
        names += [argument.flag for argument in self.vllm if not _is_harmless(argument)]
        names += [name for name in self.variables if name not in public.variables]
        if self.wrapper:
            names += self.wrapper.without_secrets()[1]
        return names


def parse_launch(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """Parses `run` or `sweep`, with --profile filling in. `args.given` has the explicit options."""
    given = ExplicitOptions.parse(parser, words)
    for name in filter(None, given.options.get("--profile", ())):
        given = given.over(_profile(parser, name))
    args = parser.parse_args(given.own_words)
    args.given = given
    return args


def _fill_in_from(command: PastedCommand, options: dict[str, list[str]]) -> None:
    """Adds the options that the command after `--` implies: the model, --vllm and --engine."""
    if command.model:
        named = options.setdefault(_MODEL, [command.model])
        if named != [command.model]:
            both = hide_secrets(f"{named[0]} and, after --, {command.model}")
            raise UsageError(f"Two models are named: {both}.", "Leave one of them out.")
    if command.program:
        options.setdefault("--vllm", [command.program])
    if command.names_vllm:
        options.setdefault("--engine", ["vllm"])


def _end_of_own(words: Sequence[str]) -> int:
    """The index at which specview's own options end: that of `--`, if it is there."""
    return words.index("--") if "--" in words else len(words)


def _refuse_compose(
    parser: argparse.ArgumentParser,
    own: Sequence[str],
    after_dashes: Sequence[str],
    options: dict[str, list[str]],
) -> None:
    """Answers a compose command or file, which may also be in MODEL's place, with what to type."""
    in_models_place = options.get(_MODEL) or options.get("--from") or []
    if not after_dashes and is_compose(in_models_place):
        own = [word for word in own if word not in in_models_place]
        after_dashes = in_models_place
    if is_compose(after_dashes):
        words = [*command_without_secrets(own), *words_for_compose(after_dashes)]
        raise UsageError(
            "A compose service is launched with `compose run`. This is the command for yours:",
            f"{parser.prog} {shlex.join(words)}",
        )


def _profile(parser: argparse.ArgumentParser, name: str) -> ExplicitOptions:
    words = _with_flags_in_full(parser, load_profile(name))
    try:
        # A stored profile may hold the abbreviated --save-profile that saved it.
        return ExplicitOptions.parse(parser, words).without("--save-profile")
    except UsageError as error:
        raise UsageError(
            f"The profile {name} does not suit `{parser.prog}`: {error.message}",
            f"Save it again, or edit {profiles_path()}.",
        ) from error


def _with_flags_in_full(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    """Writes out the abbreviated flags of a stored profile. vLLM's, after `--`, are left alone."""
    end = _end_of_own(words)
    expanded = []
    for word in words[:end]:
        typed, equals, value = word.partition("=")
        matches = _flags_starting_with(parser, typed)
        if len(matches) > 1 and typed not in matches:
            matches = [flag for flag in matches if flag in _FLAGS_OF_EARLY_PROFILES]
        if len(matches) == 1:
            word = matches[0] + equals + value
        expanded.append(word)
    return expanded + words[end:]


def _flags_starting_with(parser: argparse.ArgumentParser, typed: str) -> list[str]:
    if not typed.startswith("--"):
        return []
    return [flag for flag in parser._option_string_actions if flag.startswith(typed)]


def _unknown_arguments_error(
    parser: argparse.ArgumentParser, unknown: Sequence[str], words: Sequence[str]
) -> UsageError:
    """The error for unknown arguments, which are often vLLM's flags or its whole command."""
    flag = next((word.partition("=")[0] for word in unknown if word.startswith("-")), "")
    close = _flags_starting_with(parser, flag)
    if not close:
        close = difflib.get_close_matches(flag, parser._option_string_actions, n=1, cutoff=0.8)
    if "serve" in words:
        hint = f"vLLM's command goes after --, as in `{parser.prog} -- vllm serve MODEL`."
    elif close and flag not in known_flags():
        hint = f"Did you mean {' or '.join(close)}?"
    elif flag:
        whose = "is vLLM's" if flag_named(flag.partition(".")[0]) else "may be vLLM's"
        hint = f"{flag} {whose}, and those go after --, as in `{parser.prog} MODEL -- {flag}`."
    else:
        hint = f"See `{parser.prog} --help`."
    return UsageError(f"unrecognized arguments: {' '.join(command_without_secrets(unknown))}", hint)


def _names_a_file(words: Sequence[str]) -> bool:
    """Whether the word in MODEL's place is a recording. The only model that is a file is a GGUF."""
    return any(
        word.endswith((".jsonl", ".jsonl.gz")) or (os.path.isfile(word) and ".gguf" not in word)
        for word in words
    )


def _values(parsed: Any) -> list[Any]:
    """What argparse stored for a flag, as a list. A switch has no values."""
    if parsed is True:
        return []
    return parsed if isinstance(parsed, list) else [parsed]


def _holds_a_secret(flag: str, value: str) -> bool:
    if flag == "--launcher":
        return launcher_without_secrets(value) != value
    if flag == "--variant":  # it has flags and variables of its own
        words = tuple(value.partition("=")[2].split())
        variables = dict(word.split("=", 1) for word in words if "=" in word and word[0] != "-")
        if command_without_secrets(words) != words or env_without_secrets(variables) != variables:
            return True
    return flag not in _FREE_TEXT and hide_secrets(value) != value


def _is_harmless(argument: Argument) -> bool:
    shown = command_without_secrets(argument.words)
    return shown == argument.words and HIDDEN not in shown
