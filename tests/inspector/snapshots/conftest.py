import pytest

from specview.inspector.screens.app import SpecviewApp
from tests.support.screens import settled

LOOKS = (
    "80x24-dark",
    "80x24-light",
    "140x45-dark",
    "140x45-light",
    "80x24-no_color",
    "140x45-no_color",
)


@pytest.fixture(params=LOOKS)
def looks_as_stored(request, snap_compare, monkeypatch):
    """Compares a screen with its stored picture, once `prepare(pilot)` has run."""
    size, theme = request.param.split("-")
    monkeypatch.setenv("SPECVIEW_THEME", "light" if theme == "light" else "dark")
    monkeypatch.delenv("NO_COLOR", raising=False)
    if theme == "no_color":
        monkeypatch.setenv("NO_COLOR", "1")

    def compare(screen, prepare):
        async def prepare_and_rest(pilot):
            await prepare(pilot)
            await settled(pilot)
            await pilot.pause(0.05)

        columns_and_rows = tuple(map(int, size.split("x")))
        app = SpecviewApp(screen)
        return snap_compare(app, terminal_size=columns_and_rows, run_before=prepare_and_rest)

    return compare
