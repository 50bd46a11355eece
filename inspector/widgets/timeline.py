"""A recording from end to end: its acceptance, its segments, and where we are."""

from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.message import Message

from specview.inspector.widgets.drawn import Drawn
from specview.sessions.drawing.bars import level
from specview.sessions.drawing.palette import Palette
from specview.sessions.recording.player import Player


class Timeline(Drawn):
    DEFAULT_CSS = "Timeline { height: 2; padding: 0 1; overflow: hidden hidden; }"

    @dataclass
    class Sought(Message):
        fraction: float

    def __init__(self, player: Player) -> None:
        super().__init__()
        self._player = player
        self._profile: tuple[tuple[int, int], str] = ((-1, 0), "")

    def draw(self, width: int, palette: Palette) -> list[Text]:
        player, steps = self._player, max(self._player.steps, 1)
        if self._profile[0] != (player.steps, width):
            rates = player.acceptance(width)
            heights = "".join(" " if rate is None else level(rate) for rate in rates)
            self._profile = ((player.steps, width), heights)
        head = min(player.step * width // steps, width - 1)
        heights = self._profile[1]
        track = ["━"] * head + ["─"] * (width - head)
        for step in player.segment_starts:
            if step:
                track[min(step * width // steps, width - 1)] = "◆"
        track[head] = "●"
        rail = Text.assemble(
            ("".join(track[: head + 1]), palette.accent),
            ("".join(track[head + 1 :]), palette.faint),
        )
        rail.highlight_regex("◆", palette.yellow)
        played = (heights[: head + 1], palette.green)
        return [Text.assemble(played, (heights[head + 1 :], palette.faint)), rail]

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.post_message(self.Sought(offset.x / max(self.size.width - 1, 1)))
