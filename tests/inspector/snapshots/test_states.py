"""Pictures of the live screen in each of its states."""

import pytest

from tests.support import scenes
from tests.support.screens import until

STATES = {
    "starting": scenes.starting,
    "streaming": scenes.streaming,
    "measured": lambda: scenes.timed(round_cost=1.8, ks=(2, 4)),
    "serving": scenes.serving,
    "counts_alone": scenes.counts_alone,
    "failure": scenes.failure,
}


@pytest.mark.parametrize("state", STATES)
def test_a_live_run(looks_as_stored, state):
    screen = scenes.live_screen(STATES[state]())
    assert looks_as_stored(screen, lambda pilot: until(pilot, lambda: screen.session.launch))
