"""The user's own vLLM arguments, read as vLLM would. `EngineOptions.arguments` holds them.

The rules are those of vLLM's utils/argparse_utils.py, and vllm_flags.csv lists the flags of its
newest release. Any other flag passes through, with the words that follow it.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from specview.engine.drafters.methods import canonical_name
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import MAX_K
from specview.sessions.store.redact import hide_secrets

SPECULATIVE_CONFIG = "--speculative-config"
K_KEY = "num_speculative_tokens"
_KEY_FLAGS = {"--spec-method": "method", "--spec-model": "model", "--spec-tokens": K_KEY}
SPECULATIVE_FLAGS = (SPECULATIVE_CONFIG, *_KEY_FLAGS)
_CONFIG_EXAMPLE = """Write it as '{"method": "ngram", "num_speculative_tokens": 4}', in quotes."""
_FLAG = re.compile(r"--?[A-Za-z][^\s=]*(?:=|$)")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=", re.ASCII)
_MOST_VALUES = {"switch": 0, "0": 0, "1": 1, "?": 1, "+": None}
_OPPOSITES = {"--enable-": "--disable-", "--disable-": "--enable-"}
_SUFFIXED = re.compile(r"(\d{1,9}(?:\.\d+)?)([kmgt])", re.IGNORECASE | re.ASCII)


class Flag(NamedTuple):
    name: str  # the long one. Any spelling that turns a switch off is its --no- form.
    most_values: int | None = None


@cache
def known_flags() -> dict[str, Flag]:
    """vLLM's flags, keyed by each of their spellings."""
    flags: dict[str, Flag] = {}
    with Path(__file__).with_name("vllm_flags.csv").open(encoding="ascii") as file:
        for name, values, others in list(csv.reader(file))[1:]:
            flags |= dict.fromkeys((name, *others.split()), Flag(name, _MOST_VALUES[values]))
            if values == "switch":
                off = Flag(f"--no-{name[2:]}", 0)
                flags[off.name] = off
                for prefix, opposite in _OPPOSITES.items():
                    if name.startswith(prefix):
                        flags[opposite + name.removeprefix(prefix)] = off
    return flags


def flag_named(typed: str) -> Flag | None:
    """The flag with this spelling, or the only flag that starts with it."""
    flags = known_flags()
    name = typed.replace("_", "-")
    if name in flags:
        return flags[name]
    matches = {flag for spelling, flag in flags.items() if spelling.startswith(name)}
    return matches.pop() if len(matches) == 1 else None


@dataclass(frozen=True)
class Argument:
    """One use of a flag, with its values."""

    flag: str  # its long name, with dashes; empty for words that belong to no flag
    key: str  # what follows the dot, as in --speculative-config.method
    values: tuple[str, ...]
    words: tuple[str, ...]  # as they were typed

    def replaces(self, other: "Argument") -> bool:
        """A flag replaces its --no- form and all its keys. A key replaces only itself."""
        same_flag = self.flag.replace("--no-", "--") == other.flag.replace("--no-", "--")
        return same_flag and self.key in ("", other.key)


def _arguments_in(words: tuple[str, ...]) -> Iterator[Argument]:
    """Yields the flag in `words[0]` with its values, and then any words that it does not take."""
    taken = 0
    if _FLAG.match(words[0]):
        name, equals, attached = words[0].partition("=")
        name, _, key = name.partition(".")
        flag = flag_named(name)
        if not flag and not name.startswith("--"):  # as in -O3 and -qawq
            flag = known_flags().get(name[:2].replace("-O", "--optimization-level"))
            if flag and name != words[0][:2]:
                equals, attached = "=", words[0][2:]
        flag = flag or Flag(name.replace("_", "-"))
        if equals:
            taken = 1
        elif key:
            taken = 2
        elif flag.most_values is None:
            taken = len(words)
        else:
            taken = 1 + flag.most_values
        values = (attached,) if equals else words[1:taken]
        yield Argument(flag.name, key, values, words[:taken])
    if rest := words[taken:]:
        yield Argument("", "", rest, rest)


class VllmArguments:
    """A parsed vLLM command line. Its methods take a flag's long name, with dashes."""

    def __init__(self, arguments: Iterable[Argument] = ()) -> None:
        self._arguments = tuple(arguments)
        self.words = tuple(word for argument in self for word in argument.words)

    @classmethod
    def parse(cls, words: Sequence[str]) -> "VllmArguments":
        # Each group is a flag and the words up to the next flag.
        groups: list[list[str]] = []
        for word in words:
            if not groups or _FLAG.match(word):
                groups.append([])
            groups[-1].append(word)
        arguments: list[Argument] = []
        for group in groups:
            arguments += _arguments_in(tuple(group))
        return cls(arguments)

    def __iter__(self) -> Iterator[Argument]:
        return iter(self._arguments)

    def has(self, *flags: str) -> bool:
        return any(argument.flag in flags for argument in self)

    def values(self, flag: str) -> list[str]:
        """The values of the flag's last use, which is the one that counts."""
        for argument in reversed(self._arguments):
            if argument.flag == flag and not argument.key:
                return list(argument.values)
        return []

    def value(self, flag: str) -> str | None:
        return next(iter(self.values(flag)), None)

    def key_of(self, flag: str, key: str) -> Any:
        """One key of a flag that takes a JSON object, whether given whole or as --flag.key."""
        uses = [argument for argument in self if argument.flag == flag]
        for argument in reversed(uses):
            if argument.key.replace("-", "_") == key:
                return _json_or_text(" ".join(argument.values))
        whole = _json_or_text(" ".join(self.values(flag)))
        return whole.get(key) if isinstance(whole, dict) else None

    @property
    def uses_monokernel(self) -> bool:
        """Whether the monokernel is on. See _resolve_specialized_decode_switch in vLLM."""
        return (
            self.has("--monokernel")
            or self.key_of("--kernel-config", "monokernel") in (True, "True")
            or self.key_of("--additional-config", "decode_backend") == "latency_specialized"
        )

    def above_one(self, flag: str) -> bool:
        value = self.value(flag) or ""
        return value.isdecimal() and value.lstrip("0") not in ("", "1")

    def without(self, *flags: str) -> "VllmArguments":
        return VllmArguments(argument for argument in self if argument.flag not in flags)

    def over(self, earlier: "VllmArguments") -> "VllmArguments":
        """Merges two command lines. Where both set a flag, this one wins."""
        kept = [old for old in earlier if not any(new.replaces(old) for new in self)]
        # Words without a flag stay in front, or they would read as another flag's values.
        return VllmArguments(sorted([*kept, *self], key=lambda argument: bool(argument.flag)))

    def speculative_config(self, warn: Callable[[str], None] = lambda _: None) -> dict[str, Any]:
        """The config from --speculative-config, its dotted keys and --spec-*. Refuses a bad one."""
        wholes: list[dict[str, Any]] = []
        keys: dict[str, Any] = {}
        for argument in self:
            if argument.flag != SPECULATIVE_CONFIG:
                continue
            text = " ".join(argument.values)
            if argument.key:
                _set_key(keys, argument.key, text)
            else:
                wholes.append(_whole_config(text))
        # For vLLM any key displaces the JSON. Keys that name no drafter could not start alone.
        if keys.keys() & {"method", "model"}:
            wholes.append({})
        if len(wholes) > 1:
            warn(f"{SPECULATIVE_CONFIG} is given more than once. As in vLLM, the last one counts.")
        whole = wholes[-1] if wholes else {}
        config = {key.replace("-", "_"): value for key, value in (whole | keys).items()}
        for flag, key in _KEY_FLAGS.items():
            if self.has(flag) and key in config:
                message = f"{flag} and {key} in {SPECULATIVE_CONFIG} exclude each other."
                raise UsageError(message, "Give only one of them.")
            if self.has(flag):
                value = self.value(flag) or ""
                config[key] = _json_or_text(value) if key == K_KEY else value
        return _checked(config)


def split_variables(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The NAME=VALUE words in front, as a shell takes them, and the rest."""
    variables = {}
    rest = list(words)
    while rest and _VARIABLE.match(rest[0]):
        name, _, value = rest.pop(0).partition("=")
        variables[name] = value
    return variables, rest


def _whole_config(text: str) -> dict[str, Any]:
    config = None if text in ("", "None") else _json_or_text(text)
    if not isinstance(config, dict | None):
        message = f"{SPECULATIVE_CONFIG} is not a JSON object: {hide_secrets(text)[:80]}"
        raise UsageError(message, _CONFIG_EXAMPLE)
    return config or {}


def _set_key(table: dict[str, Any], path: str, text: str) -> None:
    """Sets one --flag.key. The path has dots between nested keys, and ends in + to append."""
    *outer, key = path.removesuffix("+").split(".")
    for name in outer:
        if not isinstance(table.get(name), dict):
            table[name] = {}
        table = table[name]
    value = text.split(",") if path.endswith("+") else _json_or_text(text)
    if isinstance(value, str) and (size := _SUFFIXED.fullmatch(text)):
        number, suffix = size.groups()  # as in vLLM, 1k is 1000 and 1K is 1024
        base = 1024 if suffix.isupper() else 1000
        power = "kmgt".index(suffix.lower()) + 1
        value = int(float(number) * base**power)
    if isinstance(value, list) and isinstance(table.get(key), list):
        value = table[key] + value
    table[key] = value


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    """Validates a speculative config, and names its method as vLLM's config/speculative.py does."""
    for key in ("method", "model", "subfolder"):
        if not isinstance(config.get(key) or "", str):
            raise UsageError(f"In {SPECULATIVE_CONFIG}, {key} must be a string.", _CONFIG_EXAMPLE)
    k = config.get(K_KEY)
    if k is not None and (type(k) is not int or not 0 <= k <= MAX_K):
        raise UsageError(
            f"In {SPECULATIVE_CONFIG}, {K_KEY} is out of range: {k}.",
            f"Use a whole number from 0 to {MAX_K}.",
        )
    if not config.get("method") and config.get("model") in ("ngram", "[ngram]"):
        config["method"] = config.pop("model")
    if method := config.get("method"):
        config["method"] = canonical_name(method)
    return config
