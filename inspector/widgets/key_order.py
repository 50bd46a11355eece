"""Keys that arrive in one read, as over a slow link, act as if typed one by one.

Textual hands each key to the widget that has the focus at that moment, before the key ahead of it
has opened or closed its dialog. So a burst would go to the wrong screen, or close two.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

_NEVER_HELD = ("ctrl+c", "ctrl+q", "ctrl+z")
_LONGEST_WAIT = 2.0  # seconds; a handler that hangs must not take the keyboard with it


class KeyOrder:
    """Delivers one key at a time, and waits for its effects before it delivers the next."""

    def __init__(self, app: App[Any], deliver: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app = app
        self._deliver = deliver
        self._held: deque[events.Event] = deque()
        self._settling: asyncio.Task[None] | None = None
        self.holds_repaints = False

    @property
    def idle(self) -> bool:
        return self._settling is None

    async def take(self, event: events.Event) -> None:
        typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if not typed or getattr(event, "key", "") in _NEVER_HELD:
            await self._deliver(event)
            return
        self._held.append(event)
        if self.idle:
            await self._next(alone=True)

    async def _next(self, alone: bool = False) -> None:
        self._settling = None
        if self._held and self._app.screen_stack:
            with ExitStack() as unpainted:
                # A lone key waits for one repaint, its own. A held key must not stop repaints.
                if alone:
                    unpainted.enter_context(self._repaints_held())
                await self._deliver(self._held.popleft())
                self._settling = asyncio.create_task(self._settle(unpainted.pop_all()))

    async def _settle(self, unpainted: ExitStack) -> None:
        """Waits until the key's effects are over, and then lets the next key in.

        A key bubbles from the focused widget up to the app, and so do the messages that it sets
        off. So that path is drained until the screen and the focus have twice stayed the same.
        """
        app = self._app
        unchanged = 0
        with unpainted:
            while unchanged < 2 and app.screen_stack:
                screen, focused = app.screen, app.focused
                for node in (focused or screen).ancestors_with_self:
                    await _emptied(node)
                if app.screen_stack and (screen, focused) == (app.screen, app.focused):
                    unchanged += 1
                else:
                    unchanged = 0
        app.call_later(self._next)

    @contextmanager
    def _repaints_held(self) -> Iterator[None]:
        self.holds_repaints = True
        try:
            with self._app.batch_update():
                yield
        finally:
            self.holds_repaints = False
            for screen in self._app.screen_stack:
                screen.check_idle()  # the end of a batch does not tell them to repaint


class OrderedApp(App[Any]):
    """A Textual app whose keys pass through a KeyOrder."""

    def __init__(self) -> None:
        super().__init__()
        self.key_order = KeyOrder(self, super().on_event)

    async def on_event(self, event: events.Event) -> None:
        await self.key_order.take(event)


def key_order_of(node: MessagePump) -> KeyOrder:
    return cast(OrderedApp, node.app).key_order


async def _emptied(node: MessagePump) -> None:
    """Returns once the node has handled what is in its queue now, or has closed."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):  # Textual is slow to inspect a builtin
        ends = [reached, node._task] if node._task else [reached]
        await asyncio.wait(ends, timeout=_LONGEST_WAIT, return_when=asyncio.FIRST_COMPLETED)
