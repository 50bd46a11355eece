"""The acceptance rate was sound, then fell to half or less and stayed there."""

from collections import defaultdict
from itertools import accumulate

from specview.sessions.acceptance.intervals import FEWEST_ROUNDS, Estimate, rounds_of, wilson
from specview.sessions.findings.finding import (
    BACKEND_STEP,
    Finding,
    backend_experiment,
    some_requests,
    spread,
)
from specview.sessions.model.segment import Segment, Window
from specview.sessions.model.session import Session
from specview.sessions.model.tally import Tally
from specview.sessions.text.figures import clock, percent

_WINDOWS = 256  # sampled evenly
_LAST_WINDOWS = 32  # the newest, which are read besides
_SOUND_GAIN = 0.25  # the fewest accepted tokens a round, before the fall

# The later acceptance rate, as a share of the earlier one:
_FALLEN = 0.5  # at or below this, it has collapsed
_RECOVERED = 0.7  # above this in the latest windows, it has come back
_NEAR_ZERO = 0.15  # at or below this, no change of prompts explains it
_DECISIVE = 0.25  # below this between the nearest ends of their intervals, few rounds suffice

_FEWEST_TO_DECIDE = 20  # rounds, on each side of a decisive fall
_ROUNDS_TO_STAY = 20  # after a lasting fall, not counting its largest window
_FEWEST_ANSWERS = 5  # after the fall, of a kind that was also seen before it
_STEP = (
    "Restart the server and send the same prompts. If acceptance comes back, the fault is in the "
    "engine: report it with this file. If not, the traffic changed."
)


def collapse(session: Session, segment: Segment) -> Finding | None:
    """Finds a fall between a sweep's passes, or in the course of a run that was watched."""
    evidence = _between_passes(segment) if segment.trials else _over_time(session, segment)
    if evidence is None:
        return None
    experiment = backend_experiment(session, segment)
    return Finding(
        "collapse",
        "Acceptance was sound, then fell to half or less and stayed there.",
        f"{_STEP} {BACKEND_STEP}" if experiment else _STEP,
        evidence,
        segment.id,
        experiment,
    )


def _between_passes(segment: Segment) -> str | None:
    """The evidence for a fall from a sweep's first pass to its last, if there is one.

    A sweep runs its categories in turn, so only passes over the same prompts compare.
    """
    by_category: dict[tuple[str, str | None], list[Tally]] = defaultdict(list)
    for trial in segment.trials:
        by_category[trial.workload, trial.category].append(Tally.of_counts(trial))
    repeated = [tallies for tallies in by_category.values() if len(tallies) > 1]
    first = Tally.total(tallies[0] for tallies in repeated)
    last = Tally.total(tallies[-1] for tallies in repeated)
    fewest = min(first.rounds, last.rounds)
    if fewest < _FEWEST_TO_DECIDE or first.accepted < _SOUND_GAIN * first.rounds:
        return None
    before, after = first.acceptance_rate or 0, last.acceptance_rate or 0
    if after > before * _FALLEN:
        return None
    is_decisive = wilson(after, last.rounds).high <= wilson(before, first.rounds).low * _DECISIVE
    if fewest < FEWEST_ROUNDS and not is_decisive:
        return None
    return (
        f"{percent(before, 1)} of drafted tokens were accepted in the first pass, and "
        f"{percent(after, 1)} in the last pass over the same prompts."
    )


def _over_time(session: Session, segment: Segment) -> str | None:
    """The evidence for a fall in the course of the segment's windows, if there is one."""
    sampled = spread(segment.closed_windows, _WINDOWS, _LAST_WINDOWS)
    windows = [window for window in sampled if window.tally.drafted]
    rounds = [rounds_of(window.tally, segment.drafting.k) for window in windows]
    split = _decisive_fall(segment, windows, rounds) or _lasting_fall(windows, rounds)
    if split is None:
        return None
    before, after = _rate(windows[:split]), _rate(windows[split:])
    gain = sum(window.tally.accepted for window in windows[:split]) / sum(rounds[:split])
    if gain < _SOUND_GAIN or after > before * _FALLEN + 1e-9:
        return None
    if _latest_rate(windows[split:], rounds[split:]) > before * _RECOVERED:
        return None
    since = windows[split - 1].end
    broken = after <= before * _NEAR_ZERO and not segment.drafting.copies_from_text
    if segment.all_rounds and not broken and _prompts_may_explain_it(session, segment, since):
        return None
    early = f"until {clock(since)} into the run" if since >= 1 else "at first"
    return (
        f"{percent(before, 1)} of drafted tokens were accepted {early}, and "
        f"{percent(after, 1)} from then to {clock(windows[-1].end)}."
    )


def _rate(windows: list[Window]) -> float:
    accepted = sum(window.tally.accepted for window in windows)
    drafted = sum(window.tally.drafted for window in windows)
    return accepted / drafted


def _lasting_fall(windows: list[Window], rounds: list[float]) -> int | None:
    """The index of the window where acceptance falls for good.

    A fall that lies in one window does not count, since it may be a single hard answer.
    """
    split = _sharpest_fall(windows, rounds, FEWEST_ROUNDS)
    if split is None or sum(rounds[split:]) - max(rounds[split:]) < _ROUNDS_TO_STAY:
        return None
    return split


def _decisive_fall(segment: Segment, windows: list[Window], rounds: list[float]) -> int | None:
    """The index of the window where acceptance falls deeply beyond doubt, however briefly.

    It does not count if acceptance has come back from such a fall before. Nor does it for a method
    that copies, which finds nothing for long stretches of a healthy answer.
    """
    if segment.drafting.copies_from_text:
        return None
    split = _sharpest_fall(windows, rounds, _FEWEST_TO_DECIDE)
    if split is None:
        return None

    def estimate(start: int, end: int) -> Estimate:
        return wilson(_rate(windows[start:end]), max(sum(rounds[start:end]), 1))

    threshold = estimate(0, split).low * _DECISIVE
    if estimate(split, len(windows)).high > threshold:
        return None
    fell_before = any(estimate(index, index + 1).high <= threshold for index in range(1, split))
    return None if fell_before else split


def _sharpest_fall(windows: list[Window], rounds: list[float], fewest: int) -> int | None:
    """The split that best explains the rates as two levels, with enough rounds on each side."""
    accepted = [0, *accumulate(window.tally.accepted for window in windows)]
    drafted = [0, *accumulate(window.tally.drafted for window in windows)]
    rounds_before = [0, *accumulate(rounds)]
    best, best_score = None, 0.0
    for split in range(1, len(windows)):
        if min(rounds_before[split], rounds_before[-1] - rounds_before[split]) < fewest:
            continue
        early, late = drafted[split], drafted[-1] - drafted[split]
        fall = accepted[split] / early - (accepted[-1] - accepted[split]) / late
        score = fall * fall * early * late  # in proportion to the variance that the split explains
        if fall > 0 and score > best_score:
            best, best_score = split, score
    return best


def _latest_rate(windows: list[Window], rounds: list[float]) -> float:
    """The acceptance rate of the fewest last windows that hold enough rounds to tell."""
    for count, total in enumerate(accumulate(reversed(rounds)), 1):
        if total >= FEWEST_ROUNDS:
            return _rate(windows[-count:])
    return _rate(windows)


def _prompts_may_explain_it(session: Session, segment: Segment, since: float) -> bool:
    """True unless enough answers since that time are of a kind that was also seen before it.

    Prose after code, or sampling after greedy text, can halve acceptance with nothing wrong.
    """
    traffic = session.traffic_of(segment.id)
    earlier_kinds = set()
    later_kinds = []
    for request in some_requests(session, _WINDOWS, _LAST_WINDOWS):
        first = traffic.first_segment_of(request.segments)
        if first is None:
            continue
        kind = request.outline.prompt.category, first.sampling_label
        if request.ended and request.ended.t <= since:
            earlier_kinds.add(kind)
        if request.outline.t >= since:
            later_kinds.append(kind)
    familiar = [kind for kind in later_kinds if kind in earlier_kinds]
    return len(familiar) < _FEWEST_ANSWERS
