"""Runs the built-in engine, and films the app as an animated SVG: python -m scripts.make_demo [OUT]

The picture holds measured speeds, so use a quiet machine. It uses no script and no font file, and
so plays as an image in a README.
"""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from scripts import make_examples
from specview.engine.builtin.source import BuiltinSource
from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.inspector.screens.app import SpecviewApp, theme_of
from specview.inspector.screens.watching.base import SessionScreen
from specview.inspector.screens.watching.live import LiveScreen
from specview.sessions.export.output import save
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.report.drawing.terminal_svg import CELL, FONT, ROW, row_svg

COLUMNS, ROWS = 132, 43
LONGEST_FILM = 16  # seconds of rounds; a slower run is played faster
MARGIN = 12
HOLD_SECONDS = 3.5
UNTIMED_ROUND_SECONDS = 0.1
CLOSING = "</g></svg>\n"
OUT = Path(__file__).parents[1] / "docs" / "demo.svg"


class Frame(NamedTuple):
    seconds: float
    shapes: set[tuple[int, str]]  # with their layer


def run_tour() -> list[ev.Event]:
    """The bundled tour's prompt and changes, with decode steps timed as in the app."""
    drafting, script = make_examples.SCRIPTS["tour"]
    with make_examples.Run(make_examples.launch_for("tour")) as run:
        run.source.time_decode_steps()
        run.warm_up()
        run.switch(drafting)
        run.events.clear()
        script(run)
    unwanted = ev.Notice | ev.LaunchEnded
    events = make_examples.stretch(run, drafting)
    return [event for event in events if not isinstance(event, unwanted)]


def frame_of(screen: SessionScreen, seconds: float) -> Frame:
    shapes = set()
    for row, strip in enumerate(screen._compositor.render_strips()):
        for layer, drawn in enumerate(row_svg(strip, DARK, row * ROW)):
            shapes |= {(layer, shape) for shape in drawn}
    return Frame(seconds, shapes)


async def film(events: Sequence[ev.Event]) -> list[Frame]:
    """A frame before each round, for as long as it took, and then a rejected token, opened.

    The screen is fed by hand, so that a busy machine films the same frames.
    """
    launch = next(event for event in events if isinstance(event, ev.LaunchStarted))
    options = EngineOptions(launch.engine, launch.model, launch.drafting)
    never_started = BuiltinSource(options, Feed())
    conductor = Conductor(never_started, RunPlan(options, prompts=[Prompt.of("")]))
    screen = LiveScreen(conductor)
    frames = []
    rounds = [event for event in events if isinstance(event, ev.Round)]
    pace = min(LONGEST_FILM / sum(round_.seconds or UNTIMED_ROUND_SECONDS for round_ in rounds), 1)
    app = SpecviewApp(screen)
    app.theme = theme_of(DARK).name
    async with app.run_test(size=(COLUMNS, ROWS)) as pilot:

        async def shoot(seconds: float) -> None:
            conductor.pump()
            screen.draw(at_once=True)
            await pilot.pause()
            frames.append(frame_of(screen, seconds))

        for event in events:
            if isinstance(event, ev.Round) and event is not rounds[0]:
                await shoot((event.seconds or UNTIMED_ROUND_SECONDS) * pace)
            conductor.feed.emit(event)
        await shoot(HOLD_SECONDS)
        last_rejection = 0
        for index, round_ in enumerate(rounds):
            if round_.has_rejection and round_.drafter_probs:
                last_rejection = index
        screen.open_place((rounds[0].request, last_rejection))
        await pilot.pause()
        await shoot(HOLD_SECONDS)
    return frames


def opening(title: str) -> str:
    width = round(COLUMNS * CELL) + 2 * MARGIN
    height = ROWS * ROW + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" {FONT}>\n<title>{title}</title>\n'
        f'<rect width="{width}" height="{height}" rx="10" fill="{DARK.background}"/>\n'
        f'<g transform="translate({MARGIN} {MARGIN})">\n'
    )


def animate(frames: Sequence[Frame], title: str) -> Iterator[str]:
    """The film as SVG. A shape is written once for each stretch of frames that it stays for."""
    # By layer, first frame, and the frame after the last.
    stretches: dict[tuple[int, int, int], list[str]] = defaultdict(list)
    shown_since: dict[tuple[int, str], int] = {}
    blank = Frame(0, set())  # ends every stretch that is still open
    for index, frame in enumerate([*frames, blank]):
        for layer, shape in sorted(shown_since.keys() - frame.shapes):
            first = shown_since.pop((layer, shape))
            stretches[layer, first, index].append(shape)
        shown_since |= dict.fromkeys(frame.shapes - shown_since.keys(), index)
    still_frame = len(frames) - 2  # shown by a viewer that cannot animate
    starts = [0, *accumulate(frame.seconds for frame in frames)]
    yield opening(title)
    for (_, first, end), shapes in sorted(stretches.items()):
        still = "inline" if first <= still_frame < end else "none"
        times = f"0;{starts[first] / starts[-1]:.4f};{starts[end] / starts[-1]:.4f}"
        yield (
            f'<g display="{still}"><animate attributeName="display" values="none;inline;none" '
            f'calcMode="discrete" keyTimes="{times}" dur="{starts[-1]:.2f}s" '
            'repeatCount="indefinite"/>'
            f"{''.join(shapes)}</g>\n"
        )
    yield CLOSING


def main() -> None:
    out = Path(sys.argv[1]) if sys.argv[1:] else OUT
    os.environ.pop("NO_COLOR", None)
    frames = asyncio.run(film(run_tour()))
    save(out, animate(frames, "specview showing a real run of its built-in engine on a CPU"))
    print(f"{out}: {len(frames)} frames, {out.stat().st_size // 1000} kB", file=sys.stderr)


if __name__ == "__main__":
    main()
