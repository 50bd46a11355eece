"""What a sweep is asked to measure."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import msgspec

from specview.engine.backends import BACKENDS, Backend
from specview.engine.source import EngineOptions
from specview.sessions.redact import command_without_secrets, env_without_secrets
from specview.sessions.settings import NO_DRAFTER, Drafting, Prompt, Sampling

DEFAULT_REPEATS = 3
MAX_CATEGORIES = 50  # more than this are labels of single prompts, not kinds of work


class Setting(NamedTuple):
    drafting: Drafting
    concurrency: int

    def __hash__(self) -> int:
        return hash((self.drafting.label, self.concurrency))  # a drafting holds a dict

    @property
    def is_baseline(self) -> bool:
        return self.drafting.method == "none"

    @property
    def baseline(self) -> "Setting":
        return Setting(NO_DRAFTER, self.concurrency)


@dataclass(frozen=True)
class SweepPlan:
    options: EngineOptions  # its drafting and concurrency give way to each setting's
    draftings: Sequence[Drafting]  # each with its k, and without the baseline
    concurrencies: Sequence[int]
    prompts: Sequence[Prompt]
    sampling: Sampling
    max_tokens: int | None = None
    repeats: int = DEFAULT_REPEATS  # timed passes in each launch
    launches: int = 1  # of each setting
    fast: bool = False
    check_output: bool = False

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.options.engine]

    @cached_property
    def workload(self) -> str:
        """Equal only where speeds compare: the same prompts, sampling and engine flags."""
        options = self.options
        engine = (options.engine, options.model, options.dtype, options.raw, options.thinking)
        flags = (command_without_secrets(options.vllm_args), env_without_secrets(options.env))
        facts = (engine, flags, self.prompts, self.sampling, self.max_tokens)
        return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:12]

    @property
    def settings(self) -> list[Setting]:
        return [
            Setting(drafting, concurrency)
            for concurrency in self.concurrencies
            for drafting in (NO_DRAFTER, *self.draftings)
        ]

    def options_for(self, setting: Setting) -> EngineOptions:
        drafting, concurrency = setting
        return replace(
            self.options,
            kind="measure",
            drafting=drafting,
            max_k=drafting.k,
            concurrency=concurrency,
            probabilities=False,
            host=None,  # another client's requests would spoil the timing
            port=None,
        )

    def command(self, setting: Setting) -> str | None:
        return (
            self.backend.deploy_command(self.options_for(setting)) if self.backend.serves else None
        )

    def batches(self, concurrency: int) -> dict[str | None, list[Prompt]]:
        """The prompts of each trial. Categories stay apart only if each can fill the batch."""
        groups = by_category(self.prompts)
        if len(groups) <= MAX_CATEGORIES and min(map(len, groups.values())) >= concurrency:
            return groups
        return {None: cycled(self.prompts, max(len(self.prompts), concurrency))}

    def name(self, setting: Setting) -> str:
        """As short as tells it from the plan's other settings."""
        several = len(self.concurrencies) > 1
        at = f" at concurrency {setting.concurrency}" if several else ""
        return f"{'baseline' if setting.is_baseline else self.drafting_name(setting.drafting)}{at}"

    def drafting_name(self, drafting: Drafting) -> str:
        return f"{self.method_name(drafting)} k={drafting.k}"

    def method_name(self, drafting: Drafting) -> str:
        drafters = {other.drafter for other in self.draftings if other.method == drafting.method}
        if len(drafters) < 2 or not drafting.drafter:
            return str(drafting.method)
        short = {(drafter or "").rstrip("/").rpartition("/")[2] for drafter in drafters}
        name = drafting.drafter.rstrip("/").rpartition("/")[2]
        return f"{drafting.method} {name if len(short) == len(drafters) else drafting.drafter}"


def by_category(prompts: Sequence[Prompt]) -> dict[str | None, list[Prompt]]:
    groups: dict[str | None, list[Prompt]] = {}
    for prompt in prompts:
        groups.setdefault(prompt.category, []).append(prompt)
    return groups


def cycled(prompts: Sequence[Prompt], count: int) -> list[Prompt]:
    return list(itertools.islice(itertools.cycle(prompts), count))


def spread(prompts: Sequence[Prompt], limit: int) -> list[Prompt]:
    """At most `limit` prompts, taken from each category in turn."""
    turns = itertools.zip_longest(*by_category(prompts).values())
    return list(itertools.islice((prompt for turn in turns for prompt in turn if prompt), limit))


def with_k(drafting: Drafting, k: int | None) -> Drafting:
    return msgspec.structs.replace(drafting, k=k)


def families(draftings: Sequence[Drafting]) -> list[list[Drafting]]:
    """Those that differ only in k, each in order of k."""
    found: dict[bytes, list[Drafting]] = {}
    for drafting in draftings:
        key = msgspec.json.encode(with_k(drafting, None), order="sorted")
        found.setdefault(key, []).append(drafting)
    return [sorted(family, key=lambda drafting: drafting.k or 0) for family in found.values()]
