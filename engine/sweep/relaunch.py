"""Which settings to launch again where a decision is close, and when to stop.

Two starts of one engine differ, so only further launches can settle a close decision. They come
in rounds: every setting on which a decision hangs is launched once more, and then it is made anew.
"""

from collections.abc import Collection, Mapping

from specview.engine.sweep.plan import SweepPlan, as_recorded
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.speed.decision import decisions

MOST_LAUNCHES_OF_A_SETTING = 5
_SMALLEST_BUDGET = 12  # four rounds of a baseline and two rivals


def relaunch_budget(plan: SweepPlan, settings: Collection[Setting]) -> int:
    """Gives the most further launches that close decisions may add. A large sweep may double."""
    if not plan.relaunches:
        return 0
    first_launches = len({plan.launch_of(setting) for setting in settings})
    most_possible = first_launches * (MOST_LAUNCHES_OF_A_SETTING - 1)
    return min(max(first_launches, _SMALLEST_BUDGET), most_possible)


def next_round(
    plan: SweepPlan,
    session: Session,
    launches: Mapping[Setting, int],
    failed: Collection[Setting],
    launches_left: int,
) -> dict[Setting, int]:
    """Takes how often each setting has been launched, and gives the counts that are now to rise."""
    planned = {as_recorded(setting): setting for setting in launches if setting not in failed}
    wanted: dict[Setting, int] = {}
    for decision in decisions(session):
        again = {}
        for recorded in decision.hangs_on:
            setting = planned.get(recorded)
            if setting is not None and launches[setting] < MOST_LAUNCHES_OF_A_SETTING:
                again[setting] = launches[setting] + 1
        # Part of a round would cost time and seldom decide, so a round is whole or left out.
        if len({plan.launch_of(setting) for setting in wanted | again}) <= launches_left:
            wanted |= again
    return wanted
