"""The README's still picture, from a recording of real vLLM: python -m scripts.make_screenshot"""

import asyncio
from contextlib import closing
from pathlib import Path

from scripts.make_demo import CLOSING, COLUMNS, ROWS, Frame, frame_of, opening
from specview.inspector.screens.app import SpecviewApp, theme_of
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.export.output import save
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player

ROOT = Path(__file__).parents[1]
RECORDING = example("eagle3")


async def photograph(player: Player) -> Frame:
    screen = ReplayScreen(player, playing=False)
    app = SpecviewApp(screen)
    app.theme = theme_of(DARK).name
    async with app.run_test(size=(COLUMNS, ROWS)) as pilot:
        await pilot.press("G", "N")
        await pilot.pause(1)
        return frame_of(screen, 0)


if __name__ == "__main__":
    with closing(Player(RECORDING)) as recording:
        frame = asyncio.run(photograph(recording))
    shapes = [shape for _, shape in sorted(frame.shapes)]
    title = "specview showing the bundled EAGLE-3 on vLLM 0.35, on a CPU"
    save(ROOT / "docs" / "screenshot.svg", [opening(title), *shapes, CLOSING])
