"""The screens on which a drafter or a recording is chosen."""

import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from specview.engine.drafters import bundled
from specview.inspector.screens.picker import drafters
from specview.inspector.screens.watching import browser
from specview.sessions.store.examples import EXAMPLES, example
from specview.sessions.store.writer import recordings_folder
from tests.support import scenes
from tests.support.screens import settled, until

pytestmark = pytest.mark.parametrize(
    "looks_as_stored", ["80x24-light", "140x45-dark"], indirect=True
)


def test_the_drafter_picker_over_a_run(looks_as_stored, monkeypatch):
    async def prepare(pilot):
        await until(pilot, "speed-up is not measured")
        await settled(pilot)
        await pilot.press("m")
        await until(pilot, "Drafter for")
        pilot.app.screen.query_one("Input").cursor_blink = False

    monkeypatch.setattr(drafters, "local_drafters", lambda _: [])
    monkeypatch.setattr(bundled, "DRAFTINGS", {})  # a new one would not change how it looks
    assert looks_as_stored(scenes.live_screen(scenes.streaming()), prepare)


def test_the_recordings_browser(looks_as_stored, monkeypatch, tmp_path):
    monkeypatch.setattr(browser, "EXAMPLES", dict(list(EXAMPLES.items())[:4]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPECVIEW_DATA_DIR", "data")  # the header shows it
    recordings_folder().mkdir(parents=True)
    whole = Path(shutil.copy(example("tour"), recordings_folder()))
    damaged = whole.with_name("damaged.jsonl")
    damaged.write_text("not a recording")
    for day, path in enumerate((damaged, whole), 1):
        saved = datetime(2026, 3, day, 9, 30).timestamp()
        os.utime(path, (saved, saved))
    assert looks_as_stored(browser.BrowserScreen(), lambda pilot: until(pilot, "cannot be read"))
