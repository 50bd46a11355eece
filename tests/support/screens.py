"""Drives screens in tests."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual import events
from textual.keys import _character_to_key

from specview.engine.backends import create_source
from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.base import SessionScreen
from specview.inspector.screens.watching.live import LiveScreen


def text_on(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(pilot, condition, timeout=120):
    """`condition` is a function, or text that must be on the screen."""
    deadline = time.monotonic() + timeout
    while not (condition in text_on(pilot.app) if isinstance(condition, str) else condition()):
        assert pilot.app.is_running and pilot.app._exception is None
        assert time.monotonic() < deadline, f"{condition!r} never came:\n{text_on(pilot.app)}"
        await asyncio.sleep(0.05)


async def settled(pilot):
    """Every key has acted, and every panel has caught up."""
    await until(pilot, lambda: pilot.app.key_order.idle)
    screen = pilot.app.screen
    if isinstance(screen, LiveScreen):
        screen._frame()  # takes in the events that wait, so that they count as work left
    if isinstance(screen, SessionScreen):
        if screen.session.loading_since is None:
            await until(pilot, lambda: not screen.pacer.behind)
        else:  # its clock keeps it busy
            screen.draw(at_once=True)
    await pilot.pause()


async def burst(pilot, *keys):
    """With no gaps, as when they arrive in one read."""
    for key in keys:
        character = key if len(key) == 1 else None
        event = events.Key(_character_to_key(key) if character else key, character)
        event.set_sender(pilot.app)
        pilot.app.post_message(event)
    await pilot.pause()
    await until(pilot, lambda: pilot.app.key_order.idle)


@asynccontextmanager
async def live_app(options, size=(140, 45), recorder=None, **plan):
    conductor = Conductor(create_source(options, Feed(recorder)), RunPlan(options, **plan))
    screen = LiveScreen(conductor)
    try:
        conductor.start()
        async with SpecviewApp(screen).run_test(size=size, notifications=True) as pilot:
            await pilot.pause()
            yield pilot, screen
    finally:
        conductor.close()


def answer_ended(session, number=1):
    return number in session.requests and session.requests[number].ended
