"""Short names for settings and loads: just enough to tell each from the others of its sweep."""

from collections.abc import Iterable, Sequence

from specview.sessions.model.settings import Drafting, LoadLevel, Setting
from specview.sessions.speed.grouping import grouped
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import joined

_LONGEST_OPTIONS = 40  # characters


class SettingNames:
    """Names any of the given settings, leaving out what they all share."""

    def __init__(self, settings: Iterable[Setting]) -> None:
        settings = list(settings)
        self._traffics = {setting.load.traffic_label for setting in settings}
        self._drafters: dict[str | None, set[str | None]] = {}
        self._families = {setting.family for setting in settings}
        for setting in settings:
            drafting = setting.drafting
            self._drafters.setdefault(drafting.method, set()).add(drafting.drafter)

    def name(self, setting: Setting) -> str:
        """The setting's name, with its load."""
        return self.rival_name(setting) + self.at(setting.load)

    def rival_name(self, setting: Setting) -> str:
        """The setting's name among those at its load."""
        if setting.against:
            return str(setting.variant)
        name = "baseline"
        if not setting.is_baseline:
            k = "" if setting.k is None else f"k={setting.k}"
            name = f"{self._method_name(setting.drafting)} {k}".strip() or "the drafter"
            name += _options_that_differ(setting, self._families)
        return f"{name} ({setting.variant})" if setting.variant else name

    def family_name(self, setting: Setting) -> str:
        """The drafter's name, without k."""
        return self.rival_name(setting.with_k(None))

    def at(self, load: LoadLevel) -> str:
        """Words such as " at concurrency 8". A concurrency that all settings share is left out."""
        needs_traffic = load.request_rate is not None or len(self._traffics) > 1
        words = load.label if needs_traffic else load.context_label
        return f" at {words}" if words else ""

    def _method_name(self, drafting: Drafting) -> str:
        """The method, and as much of the drafter's path as tells it from the method's others."""
        method = drafting.method or ""
        drafters = self._drafters.get(drafting.method, set())
        if len(drafters) < 2 or not drafting.drafter:
            return method
        last_parts = {_last_part(drafter or "") for drafter in drafters}
        if len(last_parts) < len(drafters):
            return f"{method} {drafting.drafter}"
        return f"{method} {_last_part(drafting.drafter)}"


def _options_that_differ(setting: Setting, others: Iterable[Setting]) -> str:
    """The options in which a setting differs from others of the same drafter, to end its name."""
    own = setting.drafting
    words = {}
    for other in others:
        drafting = other.drafting
        same_drafter = (drafting.method, drafting.drafter) == (own.method, own.drafter)
        if same_drafter and other.variant == setting.variant:
            for key, value in own.options.items():
                if drafting.options.get(key) != value:
                    words[key] = f"{key.removeprefix('prompt_lookup_')}={value}"
    if not words:
        return ""
    return " " + one_line(
        " ".join(words[key] for key in own.options if key in words), _LONGEST_OPTIONS
    )


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def loads_label(loads: Sequence[LoadLevel]) -> str:
    """Names the loads, grouping those that have the same context lengths."""
    by_contexts: dict[str, list[LoadLevel]] = {}
    for alike in grouped(loads, lambda load: load.traffic_label).values():
        lengths = [f"{load.context:,}" for load in alike if load.context]
        contexts = f"context {joined(lengths)}" if lengths else ""
        by_contexts.setdefault(contexts, []).append(alike[0])
    clauses = []
    for contexts, alike in by_contexts.items():
        clauses.append(", ".join(filter(None, (traffic_label(alike), contexts))))
    return "; ".join(clauses)


def traffic_label(loads: Sequence[LoadLevel]) -> str:
    """Names the concurrencies and request rates of the loads, without their context lengths."""
    concurrencies = dict.fromkeys(str(load.concurrency) for load in loads if load.concurrency)
    rates = dict.fromkeys(load.request_rate for load in loads if load.request_rate)
    fixed_rates = [f"{rate:g}" for rate in rates if rate != "recorded"]
    parts = []
    if concurrencies:
        parts.append(f"concurrency {joined(list(concurrencies))}")
    if fixed_rates:
        parts.append(f"{joined(fixed_rates)} requests/s")
    if "recorded" in rates:
        parts.append("recorded arrivals")
    return joined(parts)
