"""Two questions, each answered by the recording: what a longer draft costs, and who is fastest."""

from bisect import bisect

from rich.text import Text

from specview.inspector.learn.chapters.methods.recording import (
    LONG,
    NAMES,
    PLAIN,
    SHORT,
    credit,
    draft_seconds,
    lane_of,
    tokens_a_pass,
)
from specview.inspector.learn.chapters.race import COUNTDOWN, race_picture
from specview.inspector.learn.drawing import label, spaced
from specview.inspector.learn.question import Question
from specview.inspector.learn.slide import Slide, SlideArea
from specview.sessions.compare.race import Race
from specview.sessions.report.drawing.bars import block
from specview.sessions.text.figures import duration, plural

GROWTHS = (
    "less than twice as long as for one",
    "two or three times as long",
    "about four times as long, or more",
)
_GROWTHS_PART_AT = (2, 3.5)  # the ratios that divide the three answers above
RUNNERS = {PLAIN: "no drafter", **NAMES}
_HOW_TO_GUESS = "Pick with ↑ ↓, then press → to see"
_MEDIANS = "Draft times are medians."
_ONE_RUN = "One answer each, so the times are indicative."


def growth(method: str) -> float:
    return draft_seconds(method, LONG) / draft_seconds(method, SHORT)


def ask_cost(question: Question, area: SlideArea) -> Slide:
    return Slide(
        f"Your guess: how long does DFlash take to draft {LONG} tokens?",
        [*_draft_times(area, revealed=False), Text(), *question.rows(area.palette)],
        "EAGLE-3 needs a pass of its network for every token. DFlash, the next method, drafts "
        f"a whole block in one pass. {_HOW_TO_GUESS} what was measured.",
        credit(_MEDIANS),
    )


def reveal_cost(question: Question, area: SlideArea) -> Slide:
    verdict = question.verdict(bisect(_GROWTHS_PART_AT, growth("dflash")), area.palette)
    return Slide(
        f"{LONG} tokens took DFlash {growth('dflash'):.1f} times as long as one, "
        f"and EAGLE-3 {growth('eagle3'):.1f} times",
        [*_draft_times(area, revealed=True), Text(), *verdict, Text()],
        "A pass spends much of its time reading the weights, and one pass reads them once, however "
        "many slots it fills. Each slot still adds arithmetic, which a CPU feels more than a GPU.",
        credit(_MEDIANS),
    )


def _draft_times(area: SlideArea, revealed: bool) -> list[Text]:
    palette = area.palette
    width = min(area.width - 32, 56)
    times = {}
    for method in ("eagle3", "dflash"):
        for k in (SHORT, LONG):
            times[method, k] = draft_seconds(method, k)
    rows = [label("time to draft", width + 32, palette.muted)]
    for (method, k), seconds in times.items():
        row = label(NAMES[method] if k == SHORT else "", 9, "bold")
        row += label(plural(k, "token"), 10)
        if revealed or (method, k) != ("dflash", LONG):
            colour = palette.nth(1 if method == "dflash" else 0)
            row += block(seconds / max(times.values()), width, colour) + f" {duration(seconds)}"
        else:
            row.append("?", f"bold {palette.yellow}")
        if k == SHORT:
            rows.append(Text())
        rows.append(row)
    return rows


def ask_winner(question: Question, area: SlideArea) -> Slide:
    palette = area.palette
    heading = Text(f"{'':16}{'tokens a round':>14}{'time to draft':>18}", palette.muted)
    rows = []
    for method, row in zip(RUNNERS, question.rows(palette), strict=True):
        row.align("left", 16)
        drafting = "none" if method == PLAIN else duration(draft_seconds(method))
        rows.append(row + f"{tokens_a_pass(method):>14.2f}{drafting:>18}")
    asked = Text.assemble((f"❯ {lane_of(PLAIN).request.prompt.text}", palette.accent))
    return Slide(
        f"Your guess: at k={LONG}, which finishes the answer first?",
        [asked, Text(), heading, *spaced(rows, area.height - 3)],
        f"With no drafter, a pass of the target takes {duration(_pass_seconds(PLAIN, 0))} and "
        "gives one token. A drafter gets more from each round, but the draft takes time, and so "
        f"does checking it. {_HOW_TO_GUESS} the race.",
        credit(_MEDIANS),
    )


def race(question: Question, area: SlideArea) -> Slide:
    lanes = [lane_of(method) for method in RUNNERS]
    contest = Race(lanes[0].request.prompt, tuple(lanes))
    names = list(RUNNERS.values())
    times = [lane.seconds for lane in lanes]
    winner = times.index(min(times))
    winning_method = list(RUNNERS)[winner]
    running = area.seconds - COUNTDOWN < contest.seconds
    # The rows for each lane, of which the last is left blank if there are enough.
    tall = min(max((area.height - 2) // len(lanes), 1), 5)
    used = tall - 1 if tall > 3 else tall
    rows = race_picture(contest, names, area._replace(height=used * len(lanes)))
    picture = []
    for top in range(0, len(rows), used):
        picture += [*rows[top : top + used], *[Text()] * (tall - used)]
    verdict = question.verdict(None if running else winner, area.palette)
    if running:
        headline = f"One prompt, five ways, at k={LONG}"
    elif winning_method != PLAIN:
        headline = (
            f"{RUNNERS[winning_method]} won, at {_speedup(winning_method, LONG)} the plain speed"
        )
    else:
        headline = f"At k={LONG} every drafter lost to plain decoding"
    return Slide(
        headline,
        [*picture, Text(), Text("  ").join(verdict)],
        f"{contest.remark} These drafters are tiny and briefly trained, and the target is small, "
        "so the order says nothing about published drafters on a GPU.",
        credit(_ONE_RUN),
        running,
    )


def results(area: SlideArea) -> Slide:
    palette = area.palette
    width = min(area.width - 50, 44)
    settings = [(PLAIN, 0)]
    for k in (LONG, SHORT):
        settings += [(method, k) for method in NAMES]
    longest = max(_pass_seconds(*setting) for setting in settings)
    best = min(settings, key=lambda setting: lane_of(*setting).seconds)
    heading = Text(f"{'':13}{'tokens a round':>14}  ", palette.muted)
    key = Text.assemble("its time: ", ("▇ draft ", palette.accent), ("▇", palette.faint), " rest")
    key.align("left", width + 10)
    rows = [heading + key + f"{'speed':>8}"]
    for method, k in settings:
        seconds = _pass_seconds(method, k)
        drafting = draft_seconds(method, k) if k else 0
        bar = block(seconds / longest, width, palette.faint)
        bar.stylize(palette.accent, 0, round(drafting / longest * width))
        bar.append(f" {duration(seconds)}")
        bar.align("left", width + 10)
        row = label(_setting(method, k), 13, "bold") + f"{tokens_a_pass(method, k):>14.2f}  " + bar
        if (method, k) == best:
            row.append(f"{_speedup(method, k):>8} ★", f"bold {palette.yellow}")
        else:
            row.append(f"{_speedup(method, k):>8}")
        if method == "mtp":  # the first of each k
            rows.append(Text())
        rows.append(row)
    return Slide(
        f"Speed is tokens a round over its time. Fastest here: {_setting(*best)}",
        rows,
        "A longer draft gives more tokens a round, and makes each round longer. Where that stops "
        "paying depends on the models and the hardware, so measure it. To try these yourself, pick "
        "“Four live drafters” on the start screen.",
        credit(_ONE_RUN),
    )


def _setting(method: str, k: int) -> str:
    return f"{RUNNERS[method]} k={k}" if k else RUNNERS[method]


def _pass_seconds(method: str, k: int) -> float:
    """Returns a round's mean time. The first round is the prompt's, and is not timed."""
    lane = lane_of(method, k)
    return lane.seconds / (len(lane.request.rounds) - 1)


def _speedup(method: str, k: int) -> str:
    return f"{lane_of(PLAIN).seconds / lane_of(method, k).seconds:.2f}×"
