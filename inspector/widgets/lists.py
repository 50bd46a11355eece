"""Textual's lists, made safe to page through while they have no room.

An OptionList works out its rows only once it has an area, and raises on PageUp or PageDown before
that. A key in the same read as the one that opens the list gets there first, and in a very low
window the list never has an area.
"""

from textual.command import CommandList, CommandPalette
from textual.widgets import OptionList


class ChoiceList(OptionList):
    def action_page_up(self) -> None:
        if self.scrollable_content_region:
            super().action_page_up()  # type: ignore[no-untyped-call]

    def action_page_down(self) -> None:
        if self.scrollable_content_region:
            super().action_page_down()  # type: ignore[no-untyped-call]


class CommandMenu(CommandPalette):
    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if parameters in (("page_up",), ("page_down",)):
            return bool(self.query_one(CommandList).scrollable_content_region)
        return True
