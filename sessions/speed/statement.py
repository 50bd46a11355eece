"""A statement of a sweep's conclusion, and the phrases that both kinds of conclusion use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specview.sessions.model.settings import LoadLevel
from specview.sessions.speed.decision import Answer, Decision
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.names import loads_label, traffic_label
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.text.figures import joined


class Statement(NamedTuple):
    """The conclusion for all the loads that have the same answer."""

    verdict: Answer
    headline: str
    reason: str
    command: str = ""


_TIES_NAMED = 4
_LOADS_NAMED = 3
OUTPUT_FAULT = "Its output is not the target's own: check that first."


def speedup_words(outcome: SweepOutcome, comparison: Comparison, of: str = "") -> str:
    """A speed-up with its interval. `of` names the other side, where that is not the baseline."""
    spread = "timed once: noise unknown"
    if comparison.interval:
        low, high = comparison.interval
        spread = f"95%: {low:.2f} to {high:.2f}"
    other = f"the speed of {of}" if of else baseline_speed_words(outcome)
    words = f"{comparison.speedup:.2f}× {other} ({spread})"
    if comparison.measured.basis != "decode speed" and comparison.measured.trials[0].served:
        words += f", by {comparison.measured.basis}"
    return words


def baseline_speed_words(outcome: SweepOutcome) -> str:
    if outcome.servers:
        return f"the speed of {outcome.servers[0]}"
    variants = {row.setting.variant for row in outcome.rows}
    return "its own baseline's speed" if len(variants) > 1 else "the baseline's speed"


def tie_words(outcome: SweepOutcome, wins: Sequence[Decision]) -> Iterator[str]:
    """Names the settings that tie with the winner at every load where it wins."""
    names = [outcome.names.rival_name(tie) for tie in wins[0].ties]
    for win in wins[1:]:
        tied_here = {outcome.names.rival_name(tie) for tie in win.ties}
        names = [name for name in names if name in tied_here]
    if names:
        yield f"Within noise of it: {joined(names, _TIES_NAMED)}."


def at_loads(
    outcome: SweepOutcome, loads: Sequence[LoadLevel], all_loads: str = "every load"
) -> str:
    """The shortest words for some of the sweep's loads, such as " at concurrency 1 and 8"."""
    loads = list(dict.fromkeys(loads))
    if len(loads) == 1:
        return outcome.names.at(loads[0])
    is_all = len(loads) == len(outcome.loads)
    if is_all and len(loads) > _LOADS_NAMED:
        return f" at {all_loads}"
    # Omit the context lengths if all are covered.
    traffics = {load.traffic_label for load in loads}
    with_that_traffic = [load for load in outcome.loads if load.traffic_label in traffics]
    if len(loads) == len(with_that_traffic) and not is_all:
        return f" at {traffic_label(loads)}"
    return f" at {loads_label(loads)}"
