"""Accepted length and speed over the seconds in which there was output."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from specview.inspector.widgets.cards.card import Card, CardArea
from specview.sessions.model.segment import Window
from specview.sessions.report.drawing.trend import AXIS, filled_chart
from specview.sessions.text.figures import clock, number, speed

Moment = tuple[Window, int | None]  # with its setting's colour; None for the current one


class Trend(NamedTuple):
    """A figure to chart: how it is taken from a window of time, and how it is written."""

    title: str
    value: Callable[[Window], float | None]
    written: Callable[[float | None], str]


LENGTH = Trend(
    "Accepted length",
    lambda window: window.tally.mean_accepted_length,
    lambda length: number(length, 2),
)
SPEED = Trend("Tokens/s", lambda window: window.speed.per_second, speed)


def trend_card(trend: Trend, moments: Sequence[Moment], k: int, area: CardArea) -> Card:
    width, height, palette = area
    moments = moments[-max(width - AXIS, 1) :]
    current_colour = palette.green if trend is LENGTH else palette.blue
    values = []
    for window, series in moments:
        colour = current_colour if series is None else palette.nth(series)
        values.append((trend.value(window), colour))
    last = next((value for value, _ in reversed(values) if value is not None), None)
    if last is None:
        return Card(trend.title, area.note("Nothing yet."))
    windows = [window for window, _ in moments]
    period = f"{clock(max(windows[0].start, 0))} to {clock(windows[-1].end)}"
    title = f"{trend.title} · now {trend.written(last)}"
    if len(title) > width - 2:  # a figure cut short would be a false one
        title = trend.title
    reach = k + 1 if trend is LENGTH else 0  # else the worst length, 1, would fill the chart
    return Card(title, filled_chart(values, reach, width, height, palette), period)
