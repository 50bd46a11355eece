import pytest

from specview.inspector.app import SpecviewApp

SIZES = {"80x24": (80, 24), "140x45": (140, 45)}


@pytest.fixture(params=[f"{size}-{theme}" for size in SIZES for theme in ("dark", "light")])
def looks_as_stored(request, snap_compare, monkeypatch):
    """Compares a screen with its stored picture, once `prepare(pilot)` has run."""
    size, theme = request.param.split("-")
    monkeypatch.setenv("SPECVIEW_THEME", theme)
    monkeypatch.delenv("NO_COLOR", raising=False)

    def compare(screen, prepare):
        return snap_compare(SpecviewApp(screen), terminal_size=SIZES[size], run_before=prepare)

    return compare
