"""The screens around a run, each at one size in either theme."""

import pytest

from specview.engine.backends import BACKENDS
from specview.engine.machine import hub
from specview.inspector.learn.screen import LearnScreen
from specview.inspector.screens.start import screen as start
from specview.inspector.screens.start.menu import NO_GPU
from specview.sessions.errors import SpecviewError
from tests.support import scenes
from tests.support.clock import Clock
from tests.support.screens import settled, until

pytestmark = pytest.mark.parametrize(
    "looks_as_stored", ["80x24-light", "140x45-dark"], indirect=True
)


def test_the_start_screen(looks_as_stored, monkeypatch):
    monkeypatch.setattr(BACKENDS["vllm"], "missing", lambda: SpecviewError("It needs vLLM."))
    monkeypatch.setattr(start, "found", lambda *_, **__: [(True, "built-in engine"), NO_GPU])
    monkeypatch.setattr(hub, "can_be_had", lambda _: True)
    assert looks_as_stored(start.StartScreen(), lambda pilot: until(pilot, "$ specview run"))


def test_the_tour(looks_as_stored):
    assert looks_as_stored(LearnScreen(clock=Clock()), lambda pilot: until(pilot, "Learn"))


def test_the_help_over_a_run(looks_as_stored):
    async def prepare(pilot):
        await until(pilot, "speed-up is not measured")
        await settled(pilot)
        await pilot.press("?")
        await until(pilot, "the first draft token that the target refused")

    assert looks_as_stored(scenes.live_screen(scenes.streaming()), prepare)
