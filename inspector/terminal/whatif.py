"""How far a what-if is, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bar

from specview.inspector.terminal.streams import say, tell
from specview.sessions.model.events import Event, Notice, Stage
from specview.sessions.whatif.answers import Progress

_QUIET_SECONDS = 10  # between two lines of progress, where there is no terminal


@contextmanager
def progress_shown() -> Iterator[Progress]:
    """Shows progress on standard error: a bar in a terminal, else a line now and then."""
    console = Console(stderr=True)
    printed_at = time.monotonic()
    with Bar(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("replaying", total=1)

        def show(what: str, share: float) -> None:
            nonlocal printed_at
            bar.update(task, description=what, completed=share)
            if bar.disable and time.monotonic() - printed_at > _QUIET_SECONDS:
                printed_at = time.monotonic()
                say(f"{what}: {share:.0%}")

        yield show


def loading_shown() -> Callable[[Event], None]:
    """A listener that prints a line for each model that is fetched or loaded, and its progress."""
    printed_at: dict[str, float] = {}

    def show(event: Event) -> None:
        if isinstance(event, Notice):
            tell(event)
        elif isinstance(event, Stage):
            step = f"{event.stage}: {event.detail.partition(' ')[0]}"
            if step not in printed_at or time.monotonic() - printed_at[step] > _QUIET_SECONDS:
                printed_at[step] = time.monotonic()
                say(f"  {event.stage}: {event.detail}")

    return show
