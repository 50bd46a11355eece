"""What the acceptance at each position shows of a drafter and its k."""

from collections.abc import Iterator

from msgspec.structs import replace

from specview.sessions.acceptance.intervals import (
    Estimate,
    has_enough_rounds,
    rounds_of,
    times_repeated,
    wilson,
)
from specview.sessions.advice.model import WORTH_DRAFTING, k_by_acceptance
from specview.sessions.findings.finding import WEAK_DRAFTER, Finding, backend_experiment
from specview.sessions.findings.suspects import what_to_suspect
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.text.figures import percent

DEAD_BELOW = 0.10
_DEAD = "Almost no draft is accepted, even at the first position: the drafter only costs time."
_NOTHING_TO_COPY = (
    "This method only copies from the context, and these answers repeat too little of it. "
    "Try a trained drafter, or none."
)
# The second position is low if it is accepted in this share of all rounds, or in this share of
# those that accepted the first.
_LOW_SHARE_OF_ROUNDS = 0.06
_LOW_SHARE_OF_FIRST = 1 / 8
# A merely weak drafter does about as well at its second token as at its first.
_SHARE_OF_FIRST = 1 / 3
_MOSTLY_SINGLE = 1.5  # drafted tokens a round: with fewer, the second position is seldom tried
# A position is not worth drafting if its rate, and the top of its interval, are below these.
_ALMOST_NEVER = 0.03
_SURELY_SELDOM = 0.04


def dead_drafter(session: Session, segment: Segment) -> Finding | None:
    """Finds under 10% acceptance even at the first position.

    With few rounds, the whole interval must be that low.
    """
    rate, evidence = _first_position(segment)
    at_most = rate.value if has_enough_rounds(segment) else rate.high
    if at_most >= DEAD_BELOW:
        return None
    experiment = backend_experiment(session, segment)
    step = _next_step(session, segment)
    return Finding("dead_drafter", _DEAD, step, evidence, segment.id, experiment)


def weak_drafter(session: Session, segment: Segment) -> Finding | None:
    """Finds a trained drafter whose first position is surely not worth drafting."""
    if segment.drafting.copies_from_text or not has_enough_rounds(segment):
        return None
    rate, evidence = _first_position(segment)
    if rate.high >= WORTH_DRAFTING:
        return None
    return Finding(
        WEAK_DRAFTER,
        "Acceptance is weak even at the first position.",
        _next_step(session, segment),
        evidence,
        segment.id,
        backend_experiment(session, segment),
    )


def _first_position(segment: Segment) -> tuple[Estimate, str]:
    """The first position's acceptance, and the evidence for it in words."""
    tally = segment.tally
    rounds = rounds_of(tally, segment.drafting.k)
    by_position = tally.positions_known and bool(tally.accepted_at)
    # Without positions, the first cannot have had more than all the accepted tokens.
    first = tally.accepted_at[0] if by_position else tally.accepted
    rate = wilson(first / rounds, rounds / times_repeated(segment))
    if by_position:
        evidence = (
            f"Position 1 was accepted in {first:,} of {tally.rounds:,} rounds "
            f"({percent(first / rounds, 1)})."
        )
    else:
        evidence = (
            f"{tally.accepted:,} of {tally.drafted:,} drafted tokens were accepted "
            f"({percent(tally.acceptance_rate, 1)}); this source has no positions."
        )
    return rate, evidence


def _next_step(session: Session, segment: Segment) -> str:
    return (
        _NOTHING_TO_COPY if segment.drafting.copies_from_text else what_to_suspect(session, segment)
    )


def dead_by_its_rates(session: Session) -> Iterator[Finding]:
    """Finds a dead drafter in a source that states rates but no counts.

    With no interval to go by, it takes more than one window.
    """
    for traffic in session.traffic:
        segment = traffic.whole
        rates = segment.tally.rates
        if rates is None:
            continue
        length = rates.length
        if length is None and rates.per_position:
            length = 1 + sum(rates.per_position)
        if length and length < 1 + DEAD_BELOW and len(segment.windows(2)) > 1:
            evidence = f"Its rates give a mean accepted length of {length:.2f}. It has no counts."
            step = _next_step(session, segment)
            yield Finding("dead_drafter", _DEAD, step, evidence, segment.id)


def cliff(session: Session, segment: Segment) -> Finding | None:
    """Finds a drafter whose first position works, while the later ones are at or near zero."""
    tally = segment.tally
    if not tally.positions_known or len(tally.accepted_at) < 2:
        return None
    first, second = tally.accepted_at[:2]
    mostly_single_drafts = tally.drafted < _MOSTLY_SINGLE * tally.rounds
    reached_second = tally.reached_at[1]
    if not reached_second or (mostly_single_drafts and not tally.reached_known):
        return None
    first_rate = first / tally.rounds
    after_first = wilson(second / reached_second, reached_second / times_repeated(segment))
    surely_first = wilson(first_rate, tally.rounds / times_repeated(segment)).low
    second_is_low = second <= max(_LOW_SHARE_OF_ROUNDS * tally.rounds, _LOW_SHARE_OF_FIRST * first)
    falls_steeply = (
        after_first.value <= first_rate * _SHARE_OF_FIRST
        and after_first.high < first_rate * 2 * _SHARE_OF_FIRST
    )
    # With few rounds, the fall must hold between the nearest ends of the two intervals.
    is_sure = has_enough_rounds(segment) or after_first.high <= surely_first * _SHARE_OF_FIRST
    if not (first_rate >= WORTH_DRAFTING and second_is_low and falls_steeply and is_sure):
        return None
    if segment.drafting.copies_from_text:
        cause = "Matches in the context seldom go on for a second token."
    else:
        cause = (
            "If that pays, the fault is in how later tokens are drafted: check that the method "
            "fits the checkpoint, that it was trained for more than one token, and its block size."
        )
    return Finding(
        "cliff",
        "The first draft token works, but the later ones are almost never accepted.",
        f"Try k=1. {cause}",
        f"Position 1 was accepted in {percent(first_rate, 1)} of {tally.rounds:,} rounds; "
        f"position 2 in {second:,} of the {reached_second:,} that reached it.",
        segment.id,
        replace(segment.drafting, k=1),
    )


def k_too_high(session: Session, segment: Segment) -> Finding | None:
    """Finds a k whose last positions are almost never accepted."""
    tally = segment.tally
    rates = tally.per_position or []
    # A position that is seldom drafted, as with n-gram or a k schedule, wastes nothing.
    usual_length = min(round(tally.drafted / max(tally.rounds, 1)), len(rates))
    if usual_length < 2 or rates[0] < DEAD_BELOW:
        return None
    last = wilson(rates[usual_length - 1], tally.rounds / times_repeated(segment))
    if last.value >= _ALMOST_NEVER or last.high >= _SURELY_SELDOM:
        return None
    first_idle = next(position for position, rate in enumerate(rates) if rate < _ALMOST_NEVER)
    k = k_by_acceptance(rates)
    return Finding(
        "k_too_high",
        f"From position {k + 1} on, drafts are accepted too seldom to be worth their time.",
        f"Try k={k}: as a rule of thumb a position pays if it is accepted {WORTH_DRAFTING:.0%} of "
        f"the time, and position {k + 1} has {percent(rates[k])}. "
        "`specview sweep --fast` measures the best k.",
        f"Position {first_idle + 1} was accepted in only {tally.accepted_at[first_idle]:,} of "
        f"{tally.rounds:,} rounds ({percent(rates[first_idle], 1)}).",
        segment.id,
        replace(segment.drafting, k=k),
    )
