"""Accepted length and tokens per second over time."""

from collections.abc import Callable, Sequence

from rich.text import Text

from specview.inspector.widgets.drawn import Shown
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.plot import Series, line_chart, prepare
from specview.sessions.figures import clock, speed
from specview.sessions.segment import Segment, Window

_WINDOWS = 120
_SEGMENTS = 8
_STACKED_FROM = 10  # rows; under that, the two charts stand side by side


class TimeCharts(Shown[Sequence[Segment]]):
    DEFAULT_CSS = "TimeCharts { overflow: hidden hidden; }"

    _drawn: tuple[object, list[Text]] = (None, [])

    def on_mount(self) -> None:
        self.set_timer(0.3, prepare)  # after the first frame

    def picture(self, width: int, palette: Palette, segments: Sequence[Segment]) -> list[Text]:
        segments, height = segments[-_SEGMENTS:], self.size.height
        counts = [(s.id, len(s.closed_windows)) for s in segments]
        state = (counts, width, height, palette)
        if state != self._drawn[0]:  # a window closes once a second, and plotting is dear
            self._drawn = (state, _charts(segments, width, height, palette))
        return self._drawn[1]


def _charts(segments: Sequence[Segment], width: int, height: int, palette: Palette) -> list[Text]:
    windows = [(s, window) for s in segments for window in s.windows(_WINDOWS)]
    windows = sorted(windows, key=lambda pair: pair[1].end)[-_WINDOWS:]
    if len(windows) < 2:
        return [Text("Charts appear after a few seconds of output.", palette.muted)]
    stacked = height >= _STACKED_FROM
    size = (width, height // 2) if stacked else (width // 2 - 1, height)

    def chart(
        title: str, value: Callable[[Window], float | None], label: Callable[[float], str]
    ) -> list[Text]:
        series = [
            Series([(w.end, value(w)) for s, w in windows if s is one], palette.nth(one.id))
            for one in segments
        ]
        drawn = line_chart(series, size[0], size[1] - 1, palette, x_label=clock, y_label=label)
        rows = [Text(title, "bold"), *drawn]
        return rows + [Text()] * (size[1] - len(rows))

    length = chart("accepted length", lambda w: w.tally.mean_accepted_length, "{:4.1f}".format)
    pace = chart("tokens per second", lambda w: w.speed.per_second, lambda y: f"{speed(y):>4}")
    if stacked:
        return length + pace
    return [
        Text.assemble(left, " " * (size[0] + 2 - left.cell_len), right)
        for left, right in zip(length, pace, strict=False)
    ]
