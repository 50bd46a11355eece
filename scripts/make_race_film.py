"""Films the bundled race as an animated SVG for the README: python -m scripts.make_race_film"""

import asyncio
import os
from contextlib import closing
from pathlib import Path

from scripts.make_demo import COLUMNS, HOLD_SECONDS, ROWS, Frame, animate, frame_of
from specview.inspector.screens.app import SpecviewApp, theme_of
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.export.output import save
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.store.examples import example
from specview.sessions.store.player import Player

OUT = Path(__file__).parents[1] / "docs" / "race.svg"
TOKENS_A_FRAME = 16
FRAME_SECONDS = 0.3
ROW_SECONDS = 1.2


async def film(player: Player) -> list[Frame]:
    """The race from start to end, and then the last answer as each drafter would draft it."""
    screen = ReplayScreen(player, playing=False)
    app = SpecviewApp(screen)
    app.theme = theme_of(DARK).name
    frames = []
    async with app.run_test(size=(COLUMNS, ROWS)) as pilot:

        async def shoot(seconds: float) -> None:
            await pilot.pause()  # for the layout
            screen.draw(at_once=True)
            await pilot.pause()
            frames.append(frame_of(screen, seconds))

        while not player.caught_up:
            await pilot.pause()
        while player.step < player.steps:
            screen.action_step(TOKENS_A_FRAME)
            await shoot(FRAME_SECONDS)
        for _ in player.session.race.drafters[1:]:
            screen.action_next_drafter(1)
            await shoot(ROW_SECONDS)
        screen.race.pick(0)
        # The last frame but one is also the still picture.
        await shoot(HOLD_SECONDS)
        await shoot(FRAME_SECONDS)
    return frames


if __name__ == "__main__":
    os.environ.pop("NO_COLOR", None)
    with closing(Player(example("race"))) as recording:
        frames = asyncio.run(film(recording))
    save(OUT, animate(frames, "specview replaying a real race of five drafters on a CPU"))
