"""Why acceptance falls with position."""

from itertools import zip_longest

from rich.text import Text

from specview.inspector.learn.drawing import label, spaced
from specview.inspector.learn.slide import Chapter, Slide, SlideArea, made_by, recorded
from specview.sessions.acceptance.intervals import Estimate, per_position
from specview.sessions.model.segment import Segment
from specview.sessions.model.tally import Tally
from specview.sessions.report.drawing.positions import PositionCurve, position_chart
from specview.sessions.text.figures import percent

_SECONDS_A_ROW = 0.6
_TABLE = 38  # columns
_TALLEST = 18


def recorded_segment() -> Segment:
    return next(iter(recorded("positions").segments.values()))


def recorded_tally() -> Tally:
    return recorded_segment().tally


class Positions(Chapter):
    title = "Position"
    steps = 2  # step 0 shows acceptance by position, and step 1 splits it into reached × passed

    def slide(self, step: int, area: SlideArea) -> Slide:
        tally = recorded_tally()
        palette = area.palette
        k = len(tally.accepted_at)
        shown = k if step else 1 + int(area.seconds / _SECONDS_A_ROW)
        revealed = per_position(recorded_segment())[:shown] + [None] * (k - shown)
        curves = [PositionCurve(revealed, palette.green)]
        heading = "position  rounds accepting it"
        key = Text("█ accepted  ┬ 95% interval", palette.green)
        if step:
            reached = (count / tally.rounds for count in tally.reached_at)
            curves.append(
                PositionCurve([Estimate(rate, rate, rate) for rate in reached], palette.accent)
            )
            key.append("  ▌reached", palette.accent)
            heading = "position  reached × passed = accepted"
        figures = [_figures(tally, position, step, area) for position in range(min(shown, k))]
        table = [label(heading, _TABLE, palette.muted), *spaced(figures, area.height - 3)]
        height = min(area.height - 1, _TALLEST)
        chart = position_chart(curves, area.width - _TABLE, height, palette, palette.surface)
        picture = [
            Text.assemble(left, " " * (_TABLE - left.cell_len), right)
            for left, right in zip_longest(table, [*chart, key], fillvalue=Text())
        ]
        headline, notes = _words(tally, step)
        return Slide(headline, picture, notes, made_by(recorded("positions")), shown < k)


def _figures(tally: Tally, position: int, step: int, area: SlideArea) -> Text:
    accepted, reached = tally.accepted_at[position], tally.reached_at[position]
    share = (f"{percent(accepted / tally.rounds):>4}", "bold")
    if step:
        passed = percent(accepted / reached if reached else None)
        figures = Text.assemble(
            f"{percent(reached / tally.rounds):>7} × ",
            (f"{passed:>6}", area.palette.accent),
            " = ",
            share,
        )
    else:
        figures = Text.assemble(f"{accepted:>4} of {tally.rounds}  ", share)
    return label(f"{position + 1:^8}", 10) + figures


def _words(tally: Tally, step: int) -> tuple[str, str]:
    curve = tally.per_position or []
    if step == 0:
        return (
            f"Acceptance falls with position: {percent(curve[0])} at the first, "
            f"{percent(curve[-1])} at the last",
            "A guess counts only if every guess before it was accepted. Each position loses a "
            "few rounds, and a round that is lost never comes back.",
        )
    passed = [rate for rate in tally.conditional or () if rate is not None]
    return (
        "Later guesses need not be worse: the chances multiply",
        f"Of the rounds that reached a position, {percent(min(passed))} to "
        f"{percent(max(passed))} passed it: that is conditional acceptance. Add up the accepted "
        "column, plus one for the target's own token, and you have the mean accepted length: "
        f"{tally.mean_accepted_length:.2f}.",
    )
