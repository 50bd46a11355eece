"""The user's own vLLM arguments, read as vLLM would. `EngineOptions.arguments` holds them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from specview.sessions.errors import UsageError
from specview.sessions.settings import MAX_K

SPECULATIVE_CONFIG = "--speculative-config"
_CONFIG_EXAMPLE = """Write it as '{"method": "ngram", "num_speculative_tokens": 4}', in quotes."""
_FLAG = re.compile(r"--?[A-Za-z]")
_LONG_NAMES = {
    "-cc": "--compilation-config",
    "-dp": "--data-parallel-size",
    "-dpa": "--data-parallel-address",
    "-dpb": "--data-parallel-backend",
    "-n": "--nnodes",
    "-pp": "--pipeline-parallel-size",
    "-q": "--quantization",
    "-sc": SPECULATIVE_CONFIG,
    "-tp": "--tensor-parallel-size",
}


@dataclass(frozen=True)
class Argument:
    flag: str  # its long name, with dashes; empty for words that stand before any flag
    key: str  # what follows the dot, as in --speculative-config.method
    values: tuple[str, ...]
    words: tuple[str, ...]  # as they were typed

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Argument":
        if not _FLAG.match(words[0]):
            return cls("", "", tuple(words), tuple(words))
        name, equals, attached = words[0].partition("=")
        flag, _, key = name.partition(".")
        flag = flag.replace("_", "-")
        values = (attached, *words[1:]) if equals else tuple(words[1:])
        return cls(_LONG_NAMES.get(flag, flag), key, values, tuple(words))

    def replaces(self, other: "Argument") -> bool:
        """A flag replaces its --no- form and all its keys. A key replaces only itself."""
        same_flag = self.flag.replace("--no-", "--") == other.flag.replace("--no-", "--")
        return same_flag and self.key in ("", other.key)


class Arguments:
    """Ask for a flag by its long name, with dashes."""

    def __init__(self, arguments: Iterable[Argument] = ()) -> None:
        self._arguments = tuple(arguments)
        self.words = tuple(word for argument in self for word in argument.words)

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Arguments":
        starts = [at for at, word in enumerate(words) if at == 0 or _FLAG.match(word)]
        ends = [*starts[1:], len(words)]
        return cls(Argument.parse(words[a:b]) for a, b in zip(starts, ends, strict=False))

    def __iter__(self) -> Iterator[Argument]:
        return iter(self._arguments)

    def has(self, *flags: str) -> bool:
        return any(argument.flag in flags for argument in self)

    def values(self, flag: str) -> list[str]:
        """Of its last use, which is the one that counts."""
        found = [one.values for one in self if one.flag == flag and not one.key]
        return list(found[-1]) if found else []

    def value(self, flag: str) -> str | None:
        return next(iter(self.values(flag)), None)

    def above_one(self, flag: str) -> bool:
        value = self.value(flag) or ""
        return value.isdecimal() and value.lstrip("0") not in ("", "1")

    def without(self, *flags: str) -> "Arguments":
        return Arguments(argument for argument in self if argument.flag not in flags)

    def over(self, earlier: "Arguments") -> "Arguments":
        """These, after those of `earlier` that they do not replace."""
        kept = [old for old in earlier if not any(new.replaces(old) for new in self)]
        # Words without a flag stay in front, or they would read as another flag's values.
        return Arguments(sorted([*kept, *self], key=lambda argument: bool(argument.flag)))

    def speculative_config(self) -> dict[str, Any]:
        """From each use of the flag, whole or by a key. Refuses one that we cannot work with."""
        config: dict[str, Any] = {}
        for argument in self:
            if argument.flag != SPECULATIVE_CONFIG:
                continue
            value = _json_or_text(text := " ".join(argument.values))
            if argument.key:
                config[argument.key.replace("-", "_")] = value
            elif isinstance(value, dict):
                config |= value
            else:
                message = f"--speculative-config is not a JSON object: {text[:80]}"
                raise UsageError(message, _CONFIG_EXAMPLE)
        _check_config(config)
        return config


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _check_config(config: dict[str, Any]) -> None:
    for key in ("method", "model"):
        if not isinstance(config.get(key) or "", str):
            raise UsageError(f"In --speculative-config, {key} must be a string.", _CONFIG_EXAMPLE)
    k = config.get("num_speculative_tokens")
    if k is not None and (type(k) is not int or not 0 <= k <= MAX_K):
        raise UsageError(
            f"In --speculative-config, num_speculative_tokens is out of range: {k}.",
            f"Use a whole number from 0 to {MAX_K}.",
        )
