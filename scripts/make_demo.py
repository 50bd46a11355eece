"""Films the replay of the bundled tour as an animated SVG: python scripts/make_demo.py [OUT]

It uses no script and no font file, so it plays as an image in a README.
"""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from specview.inspector.app import SpecviewApp, theme_of
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.drawing.palette import DARK
from specview.sessions.drawing.terminal_svg import CELL, FONT, ROW, row_svg
from specview.sessions.examples import example
from specview.sessions.export.output import save
from specview.sessions.recording.player import Player

COLUMNS, ROWS = 140, 36
MARGIN = 12
HOLD_SECONDS = 3.5
CLOSING = "</g></svg>\n"
OUT = Path(__file__).parents[1] / "docs" / "demo.svg"


class Frame(NamedTuple):
    seconds: float
    shapes: set[tuple[int, str]]  # with their layer


class HandCranked(Player):
    """Moves only when told to, so that a busy machine films the same frames."""

    def play(self, seconds: float) -> None:
        pass


def frame_of(screen: ReplayScreen, seconds: float) -> Frame:
    shapes = set()
    for row, strip in enumerate(screen._compositor.render_strips()):
        for layer, drawn in enumerate(row_svg(strip, DARK, row * ROW)):
            shapes |= {(layer, shape) for shape in drawn}
    return Frame(seconds, shapes)


async def film(player: Player, rounds: int | None = None) -> list[Frame]:
    """Each round for as long as the next one took, and then a rejected token, opened."""
    screen, frames = ReplayScreen(player), []
    app = SpecviewApp(screen)
    app.theme = theme_of(DARK).name
    async with app.run_test(size=(COLUMNS, ROWS)) as pilot:
        for step in range(1, (rounds or player.steps) + 1):
            player.seek(step)
            screen.draw(at_once=True)
            await pilot.pause()
            if frames:
                frames[-1] = frames[-1]._replace(seconds=player.session.last_round.seconds or 0.1)
            frames.append(frame_of(screen, HOLD_SECONDS))
        player.seek(player.segment_starts[-1])  # the draft model records both probabilities
        await pilot.press("N")
        await pilot.pause()
        frames.append(frame_of(screen, HOLD_SECONDS))
    return frames


def opening(title: str) -> str:
    width, height = round(COLUMNS * CELL) + 2 * MARGIN, ROWS * ROW + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" {FONT}>\n<title>{title}</title>\n'
        f'<rect width="{width}" height="{height}" rx="10" fill="{DARK.background}"/>\n'
        f'<g transform="translate({MARGIN} {MARGIN})">\n'
    )


def animate(frames: Sequence[Frame]) -> Iterator[str]:
    """A shape is written once for each stretch of frames that it stays for."""
    stretches: dict[tuple[int, int, int], list[str]] = defaultdict(list)
    since: dict[tuple[int, str], int] = {}
    for at, shapes in enumerate([*(frame.shapes for frame in frames), set()]):
        for layer, shape in sorted(since.keys() - shapes):
            stretches[layer, since.pop((layer, shape)), at].append(shape)
        since |= dict.fromkeys(shapes - since.keys(), at)
    starts = [0, *accumulate(frame.seconds for frame in frames)]
    yield opening("specview replaying a real run of its built-in engine on a CPU")
    for (_, first, end), shapes in sorted(stretches.items()):
        still = "inline" if first <= len(frames) - 2 < end else "none"  # where nothing animates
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
    with closing(HandCranked(example("tour"))) as player:
        frames = asyncio.run(film(player))
    save(out, animate(frames))
    print(f"{out}: {len(frames)} frames, {out.stat().st_size // 1000} kB", file=sys.stderr)


if __name__ == "__main__":
    main()
