"""Predicts each row's speed-up: its tokens a round, over the measured cost of a round."""

from dataclasses import replace

from specview.sessions.advice.model import MeasuredK, predict
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.speed.speedups import speedups
from specview.sessions.whatif.rows import WhatIfRow, drafter_of

Measured = tuple[Setting, MeasuredK]


def with_speedups(session: Session, rows: list[WhatIfRow]) -> tuple[list[WhatIfRow], list[str]]:
    """The rows, with a speed-up where their method was timed, and a note that says how."""
    measured = _measured_speedups(session)
    predicted = []
    for row in rows:
        if cost := _cost_of_a_round(row.drafting, measured):
            row = replace(row, speedup=row.per_round / cost)
        predicted.append(row)
    if not any(row.speedup for row in predicted):
        return rows, []
    first, _ = measured[0]
    where = ", ".join(filter(None, (first.variant, first.load.label)))
    aside = f" ({where})" if where else ""
    note = (
        "A speed-up is a prediction, from what a round of that method was measured to cost"
        f"{aside}. There is none above the largest k that was timed."
    )
    return predicted, [note]


def _cost_of_a_round(drafting: Drafting, measured: list[Measured]) -> float | None:
    """What a round of that drafter and k costs, in decode steps. None if it cannot be told."""
    drafter = drafter_of(drafting)
    points = [point for setting, point in measured if drafter_of(setting.drafting) == drafter]
    for prediction in predict(points):
        if prediction.k == drafting.k and prediction.speedup and prediction.accepted_length:
            return max(prediction.accepted_length / prediction.speedup, 1)  # less is noise
    return None


def _measured_speedups(session: Session) -> list[Measured]:
    """The measured speed-ups. Of a sweep with several loads or variants, those of its first."""
    by_trials = []
    by_decode_steps = []
    for speedup in speedups(session):
        traffic = session.traffic_of(speedup.segments[0])
        setting, tally = traffic.setting, traffic.tally
        if not (setting.k and tally.rounds and tally.positions_known):
            continue
        _, all_rounds = traffic.whole.tokens_and_rounds
        rates = tuple(hits / (all_rounds or tally.rounds) for hits in tally.accepted_at)
        point = MeasuredK(setting.k, speedup.value, rates)
        if traffic.whole.trials:
            by_trials.append((setting, point))
        else:
            by_decode_steps.append((setting, point))
    points = by_trials or by_decode_steps  # clean launches are better evidence
    if not points:
        return []
    first, _ = points[0]
    return [(setting, point) for setting, point in points if setting.baseline == first.baseline]
