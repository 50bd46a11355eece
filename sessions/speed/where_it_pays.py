"""Says in words at which loads and context lengths each drafter pays."""

from collections.abc import Iterator

from specview.sessions.speed.crossings import Crossing
from specview.sessions.speed.measurement import grouped
from specview.sessions.speed.names import loads_label
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.text.figures import joined

_AXES = {"concurrency": "concurrency {}", "request_rate": "{} requests/s", "context": "context {}"}


def where_it_pays(outcome: SweepOutcome) -> Iterator[str]:
    """A sentence for each drafter and axis. What several have in common is said once."""
    lines = grouped(outcome.crossings, lambda crossing: (crossing.family, crossing.axis))
    drafters: dict[str, list[str]] = {}
    for (family, _), every in lines.items():
        telling = [crossing for crossing in every if crossing.ranges] or every
        parts = []
        for words, alike in grouped(telling, _crosses).items():
            if len(alike) < len(every):
                words += f" at {loads_label([crossing.held for crossing in alike])}"
            parts.append(words)
        drafters.setdefault("; ".join(parts), []).append(outcome.names.family_name(family))
    for words, names in drafters.items():
        lead = ""
        if outcome.servers:
            lead = f"Against {outcome.servers[0]}, "
        elif len(names) > 1:
            lead = "Each of "
        yield f"{lead}{joined(names)} {words}."


def _crosses(crossing: Crossing) -> str:
    def values(*ends: float, between: str = " to ") -> str:
        return _AXES[crossing.axis].format(between.join(f"{end:,.10g}" for end in sorted({*ends})))

    pays = crossing.pays
    if crossing.ranges:
        clauses = []
        for low, high in crossing.ranges:
            change = "stops" if pays[low] else "starts"
            clauses.append(f"{change} paying between {values(low, high, between=' and ')}")
        return ", and ".join(clauses)
    decided = [value for value in pays if pays[value] is not None]
    if not decided:
        return f"is within noise of 1.0× over {values(min(pays), max(pays))}"
    verb = "pays" if pays[decided[0]] else "does not pay"
    if len(decided) == len(pays):
        preposition = "throughout" if pays[decided[0]] else "at"
        return f"{verb} {preposition} {values(min(pays), max(pays))}"
    return f"{verb} at {values(*decided, between=' and ')}, and is otherwise within noise of 1.0×"
