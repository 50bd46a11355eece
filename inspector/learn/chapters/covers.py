"""The first page, which shows the idea on a real answer, and the last: what to run next."""

from itertools import accumulate, takewhile

from rich.text import Text

from specview.inspector.learn.slide import Chapter, Slide, SlideArea, made_by, recorded
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.stream import legend, styled, styled_answer
from specview.sessions.text.figures import plural

_SECONDS_A_ROUND = 0.5
_TOKENS_SHOWN = 84
COMMANDS = (
    ("specview replay tour", "step through the first recording yourself"),
    ("specview compare code-edit", "the tour's race, with curves and intervals"),
    ("specview run --race", "rank five tiny drafters live, with no GPU"),
    ("specview run MODEL --drafter DRAFTER", "watch your own drafter on your own prompts"),
    ("specview sweep MODEL --drafter DRAFTER -k 1,3,7", "measure it against no drafter"),
)


class Opening(Chapter):
    title = "The idea"

    def slide(self, step: int, area: SlideArea) -> Slide:
        session = recorded("tour")
        palette = area.palette
        request = next(iter(session.requests.values()))
        lengths = accumulate(round_.kept for round_ in request.rounds)
        totals = list(takewhile(lambda total: total <= _TOKENS_SHOWN, lengths))
        rounds_shown = min(1 + int(area.seconds / _SECONDS_A_ROUND), len(totals))
        asked = wrapped(Text.assemble((f"❯ {request.prompt.text}", palette.accent)), area.width)
        answer_height = min(max(area.height - len(asked) - 4, 1), 9)
        answer = styled_answer(session, request.rounds[:rounds_shown], palette)
        rows = wrapped(answer, area.width)[-answer_height:]
        passes = "1 pass" if rounds_shown == 1 else f"{rounds_shown} passes"
        tokens = plural(totals[rounds_shown - 1], "token")
        tally = Text(f"{tokens} from {passes} of the target", "bold")
        key = styled(legend(), palette)
        key.align("left", area.width)  # holds the picture still while the text grows
        padding = [Text()] * (answer_height - len(rows) + 1)
        return Slide(
            "A small model guesses ahead. The large one only has to check",
            [*asked, Text(), *rows, *padding, tally, key],
            "A language model writes one token for each pass through its weights. Speculative "
            "decoding gets several: a cheap drafter guesses, and the target, the model that you "
            "serve, checks the guesses all at once. Press → to go on.",
            made_by(session),
            moving=rounds_shown < len(totals),
        )


class NextSteps(Chapter):
    title = "Your turn"

    def slide(self, step: int, area: SlideArea) -> Slide:
        palette = area.palette
        lines = []
        for command, purpose in COMMANDS:
            lines += [
                Text.assemble(("$ ", palette.muted), (command, f"bold {palette.accent}")),
                Text(f"  {purpose}"),
                Text(),
            ]
        return Slide(
            "Acceptance tells you why. Only a measurement tells you how fast",
            lines[:-1],
            "Look at the first position: if it is low, the drafter does not fit your model or "
            "your prompts. Look at the last: if it is near zero, lower k. Then measure, at the "
            "concurrency that you serve.",
            "That is the end of the tour: q leaves it.",
        )
