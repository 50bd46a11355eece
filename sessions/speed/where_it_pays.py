"""Says in words at which loads and context lengths each drafter pays."""

from collections.abc import Iterable, Iterator

from specview.sessions.speed.crossings import Crossing
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.names import loads_label
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.text.figures import joined

_AXES = {"concurrency": "concurrency {}", "request_rate": "{} requests/s", "context": "context {}"}


def where_it_pays(outcome: SweepOutcome) -> Iterator[str]:
    """A sentence for each drafter and axis. What several drafters have in common is said once."""
    by_drafter = grouped(outcome.crossings, lambda crossing: (crossing.family, crossing.axis))
    names_by_words: dict[str, list[str]] = {}
    for (family, _), crossings in by_drafter.items():
        name = outcome.names.family_name(family)
        names_by_words.setdefault(_along_one_axis(crossings), []).append(name)
    for words, names in names_by_words.items():
        opening = ""
        if outcome.servers:
            opening = f"Against {outcome.servers[0]}, "
        elif len(names) > 1:
            opening = "Each of "
        yield f"{opening}{joined(names)} {words}."


def _along_one_axis(crossings: list[Crossing]) -> str:
    """Words for one drafter along one axis, given a crossing for each value of the other axes.

    If its speed-up crosses 1.0 anywhere, only those places are told.
    """
    with_change = [crossing for crossing in crossings if crossing.ranges]
    clauses = []
    for words, alike in grouped(with_change or crossings, _crossing_words).items():
        if len(alike) < len(crossings):
            words += f" at {loads_label([crossing.held for crossing in alike])}"
        clauses.append(words)
    return "; ".join(clauses)


def _crossing_words(crossing: Crossing) -> str:
    def on_axis(values: Iterable[float], separator: str) -> str:
        numbers = separator.join(f"{value:,.10g}" for value in sorted(values))
        return _AXES[crossing.axis].format(numbers)

    pays = crossing.pays
    if crossing.ranges:
        clauses = []
        for low, high in crossing.ranges:
            change = "stops" if pays[low] else "starts"
            clauses.append(f"{change} paying between {on_axis((low, high), ' and ')}")
        return ", and ".join(clauses)

    # With no crossing, it either pays at all the decided values or at none of them.
    whole_range = on_axis((min(pays), max(pays)), " to ")
    decided = [value for value in pays if pays[value] is not None]
    if not decided:
        return f"is within noise of 1.0× over {whole_range}"
    does_pay = pays[decided[0]]
    if len(decided) == len(pays):
        return f"pays throughout {whole_range}" if does_pay else f"does not pay at {whole_range}"
    verb = "pays" if does_pay else "does not pay"
    return f"{verb} at {on_axis(decided, ' and ')}, and is otherwise within noise of 1.0×"
