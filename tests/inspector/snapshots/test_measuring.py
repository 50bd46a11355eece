"""The sweep and measure screens, on the scripted engine, whose clock is its own."""

from types import SimpleNamespace

import pytest

from tests.engine.sweep.scripted import Script
from tests.inspector.test_sweep_screens import measure_screen, sweep_screen
from tests.support.clock import Clock
from tests.support.screens import until

pytestmark = pytest.mark.parametrize(
    "looks_as_stored", ["80x24-light", "140x45-dark"], indirect=True
)


@pytest.fixture(autouse=True)
def only_scripted_time_passes(monkeypatch):
    still = SimpleNamespace(monotonic=Clock(), process_time=Clock())
    monkeypatch.setattr("specview.engine.live.feed.time", still)
    monkeypatch.setattr("specview.engine.sweep.runner.time", still)
    monkeypatch.setattr("specview.engine.sweep.progress.time", still)


def test_a_finished_sweep(looks_as_stored):
    screen = sweep_screen(Script(), ks=(1, 2, 4), concurrencies=(1, 2))
    assert looks_as_stored(screen, lambda pilot: until(pilot, "Done"))


def test_a_finished_measurement(looks_as_stored):
    assert looks_as_stored(measure_screen(Script()), lambda pilot: until(pilot, "Done"))
