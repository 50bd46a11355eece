"""Why more k is not always faster, with a k and a cost that the learner moves."""

from rich.text import Text

from specview.inspector.learn.chapters.positions import recorded_tally
from specview.inspector.learn.drawing import label, spaced
from specview.inspector.learn.slide import Chapter, Slide, SlideArea, recorded
from specview.sessions.report.drawing.bars import block
from specview.sessions.text.figures import percent

LARGEST_K = 10
_COST_STEP = 0.05
_COST_STEPS = 20
_FIGURES = 34
_FASTEST_DRAWN = 2.0


def tokens_a_round(k: int) -> float:
    """Predicts from the recorded curve. Past its end, each position passes at the average rate."""
    tally = recorded_tally()
    curve = list(tally.per_position or ())
    while len(curve) < k:
        curve.append(curve[-1] * sum(tally.accepted_at) / sum(tally.reached_at))
    return 1 + sum(curve[:k])


def predicted_speedup(k: int, cost: float) -> float:
    return tokens_a_round(k) / (1 + k * cost)


def _recorded_cost() -> float:
    """Returns what each guess added to a round, drafting and checking, in decode steps."""
    session = recorded("code-edit")
    round_seconds = {}
    ks = {}
    for request in session.requests.values():
        drafting = session.segments[request.segments[-1]].drafting
        round_seconds[drafting.method] = request.speed.seconds / (len(request.rounds) - 1)
        ks[drafting.method] = drafting.k or 1
    extra = round_seconds["draft_model"] / round_seconds["none"] - 1
    return max(extra, 0) / ks["draft_model"]


class DraftLength(Chapter):
    title = "How long a draft"
    dials = ("k", "cost")

    def __init__(self) -> None:
        super().__init__()
        self.recorded_cost = _recorded_cost()
        self.turned = {"k": 1, "cost": min(round(self.recorded_cost / _COST_STEP), _COST_STEPS)}

    def turn(self, dial: str, by: int) -> None:
        low, high = (1, LARGEST_K) if dial == "k" else (0, _COST_STEPS)
        self.turned[dial] = min(max(self.turned[dial] + by, low), high)

    def slide(self, step: int, area: SlideArea) -> Slide:
        palette = area.palette
        k = self.turned["k"]
        notch = self.turned["cost"]
        cost = notch * _COST_STEP
        speedups = {n: predicted_speedup(n, cost) for n in range(1, LARGEST_K + 1)}
        best = max(speedups, key=speedups.__getitem__)
        slider = Text.assemble(
            "A guess costs ",
            (f"{percent(cost):>4}", f"bold {palette.accent}"),
            " of a plain pass   - ",
            ("━" * notch + "●", palette.accent),
            ("─" * (_COST_STEPS - notch), palette.faint),
            " +",
        )
        rows = [_row(n, cost, n == k, speedups, area) for n in speedups]
        heading = Text("   k   tokens ÷ cost = predicted speed-up", palette.muted)
        heading.align("left", area.width - 2)  # holds the picture still while the bars move
        room = max(area.height - 2, 1)
        first = max(min(k - 1 - room // 2, LARGEST_K - room), 0)
        verdict = f"k={best} is best" if speedups[best] > 1 else "no k pays"
        recorded_k = len(recorded_tally().accepted_at)
        picture = [slider]
        if room > LARGEST_K:
            picture.append(Text())
        picture += [heading, *spaced(rows[first : first + room], room - 1)]
        return Slide(
            f"More k is not always faster: at this cost, {verdict}",
            picture,
            "Each further guess costs the same and is accepted less often. A busy GPU raises the "
            f"cost too. In the recorded race a guess cost {percent(self.recorded_cost)}. "
            "Move k with ↑ ↓, and the cost with + -.",
            "A prediction, not a measurement: recorded acceptance (~ extended past "
            f"k={recorded_k}), and a round cost of 1 + k × the cost of a guess.",
        )


def _row(k: int, cost: float, chosen: bool, speedups: dict[int, float], area: SlideArea) -> Text:
    palette = area.palette
    speedup = speedups[k]
    fastest = max(speedups.values())
    guessed = "~" if k > len(recorded_tally().accepted_at) else " "
    figures = f"{k:>2}   {guessed}{tokens_a_round(k):.2f}  ÷{1 + k * cost:>5.2f} = {speedup:.2f}×"
    style = f"bold {palette.accent}" if chosen else ""
    if chosen:
        colour = palette.accent
    elif speedup > 1:
        colour = palette.green
    else:
        colour = palette.red
    drawn = block(speedup / max(fastest, _FASTEST_DRAWN), area.width - _FIGURES - 8, colour)
    remark = ""
    if speedup < 1:
        remark = " slower"
    elif speedup == fastest:
        remark = " best"
    return label(f"{'▸' if chosen else ' '} {figures}", _FIGURES - 2, style) + drawn + remark
