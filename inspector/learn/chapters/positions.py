"""Why acceptance falls with position."""

from rich.text import Text

from specview.inspector.learn.drawing import label, spaced
from specview.inspector.learn.slide import Chapter, Slide, Stage, made_by, recorded
from specview.sessions.drawing.positions import position_bars
from specview.sessions.figures import percent
from specview.sessions.intervals import Estimate
from specview.sessions.tally import Tally

_SECONDS_A_ROW = 0.6
_FIGURES = 32


def recorded_tally() -> Tally:
    return next(iter(recorded("positions").segments.values())).tally


class Positions(Chapter):
    title = "Position"
    steps = 2

    def slide(self, step: int, stage: Stage) -> Slide:
        tally, palette = recorded_tally(), stage.palette
        k = len(tally.accepted_at)
        shown = k if step else 1 + int(stage.seconds / _SECONDS_A_ROW)
        exact = [Estimate(rate, rate, rate) for rate in tally.per_position or ()]
        reached = [count / tally.rounds for count in tally.reached_at]
        bars = position_bars(exact, stage.width - _FIGURES - 8, palette, reached)
        rows = [
            _figures(tally, at, step, stage) + bars[at] if at < shown else Text() for at in range(k)
        ]
        heading = (
            "position  reached × passed = accepted" if step else "position  rounds accepting it"
        )
        key = Text.assemble(
            ("▇ accepted   ", palette.green),
            ("× rejected here   ", palette.red),
            ("· never reached", palette.muted),
        )
        picture = [Text(heading, palette.muted), *spaced(rows, stage.height - 3), Text(), key]
        headline, notes = _words(tally, step)
        return Slide(headline, picture, notes, made_by(recorded("positions")), shown < k)


def _figures(tally: Tally, at: int, step: int, stage: Stage) -> Text:
    accepted, reached = tally.accepted_at[at], tally.reached_at[at]
    share = (f"{percent(accepted / tally.rounds):>4}", "bold")
    if step:
        passed = percent(accepted / reached if reached else None)
        figures = Text.assemble(
            f"{percent(reached / tally.rounds):>7} × ",
            (f"{passed:>6}", stage.palette.accent),
            " = ",
            share,
        )
    else:
        figures = Text.assemble(f"{accepted:>4} of {tally.rounds}  ", share)
    figures.align("left", _FIGURES - 6)
    return label(f"{at + 1:^8}", 10) + figures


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
