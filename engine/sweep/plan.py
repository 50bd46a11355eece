"""What a sweep is asked to measure."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from specview.engine.backends import BACKENDS, Backend
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.client.address import Address
from specview.sessions.model.settings import (
    AS_IT_RUNS,
    NO_DRAFTER,
    Drafting,
    LoadLevel,
    Prompt,
    RequestRate,
    Sampling,
    Setting,
)
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.latency import Limit
from specview.sessions.speed.names import SettingNames
from specview.sessions.store.redact import (
    command_without_secrets,
    drafting_without_secrets,
    env_without_secrets,
    hide_secrets,
)

DEFAULT_REPEATS = 3
MAX_CONCURRENCY = 4096
MAX_CATEGORIES = 50  # more than this are labels of single prompts, not kinds of work


@dataclass(frozen=True)
class Variant:
    """The engine with a named change, or a server that already runs."""

    name: str | None  # None: as given
    options: EngineOptions
    draftings: Sequence[Drafting] = ()
    server: Address | None = None


@dataclass(frozen=True)
class SweepPlan:
    """The options of a sweep, and the settings, launches and names that follow from them."""

    options: EngineOptions  # each setting's drafting replaces the one in here
    draftings: Sequence[Drafting]  # each with its k, and without the baseline
    concurrencies: Sequence[int]
    prompts: Sequence[Prompt]
    sampling: Sampling
    max_tokens: int | None = None
    repeats: int = DEFAULT_REPEATS  # timed passes in each launch
    launches: int = 1  # of each setting
    fast: bool = False
    check_output: bool = False
    request_rates: Sequence[RequestRate] = ()
    contexts: Sequence[int] = ()
    named: Sequence[Variant] = ()  # if any, these are swept in place of `options` and `draftings`
    slo: Sequence[Limit] = ()
    relaunches: bool = False  # whether a close decision may add to `launches`
    current: Setting | None = None  # what the user runs today, at no load
    notes: Sequence[str] = ()  # how its launches differ from those of the file that it came from

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.options.engine]

    @cached_property
    def variants(self) -> dict[str | None, Variant]:
        variants = self.named or [Variant(None, self.options, self.draftings)]
        return {variant.name: variant for variant in variants}

    @cached_property
    def servers(self) -> dict[str | None, Address]:
        """The running servers that are measured in place of launches, the baseline first."""
        return {variant.name: variant.server for variant in self.named if variant.server}

    @cached_property
    def workload(self) -> str:
        """A digest of the prompts, sampling and engine flags. Speeds compare if it is equal."""
        options = self.options
        model = "" if self.servers else options.model
        engine = (options.engine, model, options.dtype, options.raw, options.thinking)
        where: list[object] = [(name, address.root) for name, address in self.servers.items()]
        if options.launcher:
            where.append(hide_secrets(options.launcher))
        # Who wrote a prompt does not change the work.
        prompts = [msgspec.structs.replace(prompt, from_client=False) for prompt in self.prompts]
        return _digest(engine, _flags(options), prompts, self.sampling, self.max_tokens, *where)

    @cached_property
    def workloads(self) -> dict[str | None, str]:
        """Each variant's workload. One that keeps its name but changes is measured anew."""
        workloads = {}
        for name, variant in self.variants.items():
            workloads[name] = self.workload
            if name and not variant.server:
                workloads[name] += "+" + _digest(_flags(variant.options), variant.options.dtype)
        return workloads

    def workload_of(self, setting: Setting) -> str | None:
        """Returns the setting's workload, or None if the plan no longer has its variant."""
        return self.workloads.get(setting.given_variant)

    @property
    def may_schedule(self) -> bool:
        """Whether a schedule of k could follow: only vLLM has one, and it sees only the batch."""
        is_launched = self.backend.serves and not self.servers
        return is_launched and len(self.concurrencies) > 1 and len(self.contexts) < 2

    @cached_property
    def loads(self) -> list[LoadLevel]:
        contexts: Sequence[int | None] = self.contexts or [None]
        loads = []
        for concurrency in self.concurrencies:
            loads += [LoadLevel(concurrency, None, context) for context in contexts]
        for rate in self.request_rates:
            loads += [LoadLevel(None, rate, context) for context in contexts]
        return loads

    @cached_property
    def settings(self) -> list[Setting]:
        first_server = next(iter(self.servers), None)
        settings = []
        for load in self.loads:
            for name, variant in self.variants.items():
                if first_server:
                    settings.append(Setting("", AS_IT_RUNS, load, name, against=first_server))
                    continue
                for drafting in (NO_DRAFTER, *variant.draftings):
                    settings.append(Setting(self.options.model, drafting, load, name))
        return settings

    @cached_property
    def launched(self) -> dict[Setting, list[Setting]]:
        """The settings that each launch serves. Running servers need no launch."""
        if self.servers:
            return {}
        return grouped(self.settings, self.launch_of)

    def launch_of(self, setting: Setting) -> Setting:
        """Returns a key for the launch. Only the client knows the load, so all loads share it."""
        variant = None if self.servers else setting.variant
        return Setting(setting.model, setting.drafting, LoadLevel(), variant)

    def options_for(self, setting: Setting) -> EngineOptions:
        """Returns the options of the clean launch that times a setting."""
        drafting = setting.drafting
        return replace(
            self.variants[setting.given_variant].options,
            kind="measure",
            drafting=drafting,
            max_k=drafting.k,
            probabilities=False,
            host=None,  # another client's requests would spoil the timing
            port=None,
        )

    def deploy_command(self, setting: Setting) -> str | None:
        if self.servers:
            return None
        options = self.variants[setting.given_variant].options
        return self.backend.deploy_command(
            replace(options, kind="measure", drafting=setting.drafting)
        )

    def launch_command(self, setting: Setting) -> str | None:
        if self.servers or not self.backend.serves:
            return None
        return self.backend.deploy_command(self.options_for(setting))

    @cached_property
    def _names(self) -> SettingNames:
        return SettingNames(self.settings)

    def name(self, setting: Setting) -> str:
        """Returns the shortest name that tells a setting from the plan's others."""
        return self._names.name(setting)

    def rival_name(self, setting: Setting) -> str:
        """Returns the name that tells a setting from the others at its load."""
        return self._names.rival_name(setting)


def as_recorded(setting: Setting) -> Setting:
    """Gives a planned setting as the recording names it, which is without its secrets."""
    return msgspec.structs.replace(
        setting,
        model=hide_secrets(setting.model),
        drafting=drafting_without_secrets(setting.drafting),
    )


def _flags(options: EngineOptions) -> object:
    return command_without_secrets(options.vllm_args), env_without_secrets(options.env)


def _digest(*facts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:12]


def by_category(prompts: Sequence[Prompt]) -> dict[str | None, list[Prompt]]:
    return grouped(prompts, lambda prompt: prompt.category)


def batches(prompts: Sequence[Prompt], concurrency: int | None) -> dict[str | None, list[Prompt]]:
    """Splits the prompts into trials. Categories stay apart only if each can fill the batch."""
    if concurrency is None:
        return {None: list(prompts)}
    groups = by_category(prompts)
    if len(groups) <= MAX_CATEGORIES and min(map(len, groups.values())) >= concurrency:
        return groups
    return {None: cycled(prompts, max(len(prompts), concurrency))}


def cycled(prompts: Sequence[Prompt], count: int) -> list[Prompt]:
    return list(itertools.islice(itertools.cycle(prompts), count))


def spread(prompts: Sequence[Prompt], limit: int) -> list[Prompt]:
    """Returns at most `limit` prompts, taken from each category in turn."""
    in_turns: list[Prompt] = []
    for turn in itertools.zip_longest(*by_category(prompts).values()):
        in_turns += [prompt for prompt in turn if prompt is not None]
    return in_turns[:limit]


def with_k(drafting: Drafting, k: int | None) -> Drafting:
    return msgspec.structs.replace(drafting, k=k)


def families(settings: Sequence[Setting]) -> list[list[Setting]]:
    """Groups the settings that differ only in k, and sorts each group by k."""
    groups = grouped(settings, lambda setting: setting.family)
    return [sorted(family, key=lambda setting: setting.k or 0) for family in groups.values()]
