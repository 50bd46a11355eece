"""Changes of k or method: by a key, or given ahead of time with `--at`."""

from collections.abc import Sequence
from dataclasses import dataclass

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import canonical_name, method_named
from specview.engine.live.source import Source
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import MAX_K, NO_DRAFTER, Drafting

_HOW_TO_WRITE = "Write it as --at 40:k=2, or --at 40:method=eagle3,drafter=ID,k=3."
_MAX_DIGITS = 15


@dataclass(frozen=True)
class ScheduledChange:
    """A change of setting, given with `--at`. Fields that are None stay as they are."""

    after_tokens: int
    method: str | None = None
    drafter: str | None = None
    k: int | None = None

    def applied_to(self, current: Drafting, known: Sequence[Drafting] = ()) -> Drafting:
        """The setting after this change. A method with no drafter takes it from `known`."""
        method = self.method or current.method or "none"
        if method == "none":
            if self.k or self.drafter:
                raise UsageError("There is no drafter, so no k to change.", "Name a method too.")
            return NO_DRAFTER
        candidates = [current, *known]
        if any(map(bundled.drafting_like, candidates)):
            candidates += bundled.DRAFTINGS.values()
        drafter = self.drafter or _first_with(method, candidates).drafter
        k = self.k
        if k is None:
            k = current.k or _first_with(method, known).k or method_named(method).default_k
        # Options outlive a change of method. Those that it would refuse are dropped at its launch.
        options = next((setting.options for setting in candidates if setting.options), {})
        return Drafting(method, drafter, k, options)


def _first_with(method: str, settings: Sequence[Drafting]) -> Drafting:
    """The first setting that has this method, or else one with no drafter and no k."""
    for setting in settings:
        if setting.method == method:
            return setting
    return Drafting()


def parse_change(text: str) -> ScheduledChange:
    count, _, settings = text.partition(":")
    values: dict[str, str] = {}
    for setting in settings.split(","):
        name, _, value = (part.strip() for part in setting.partition("="))
        if name.lower() not in ("method", "drafter", "k") or not value:
            raise UsageError(f"Cannot read --at {text}.", _HOW_TO_WRITE)
        values[name.lower()] = value
    k = _whole_number(values["k"], text) if "k" in values else None
    if k is not None and k > MAX_K:
        raise UsageError(f"In --at {text}, k is out of range.", f"Use 0 to {MAX_K}.")
    method = canonical_name(values["method"].lower()) if "method" in values else None
    return ScheduledChange(_whole_number(count, text), method, values.get("drafter"), k)


def _whole_number(digits: str, text: str) -> int:
    digits = digits.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= _MAX_DIGITS):
        raise UsageError(
            f"In --at {text}, '{digits}' is not a whole number from 0 up.", _HOW_TO_WRITE
        )
    return int(digits)


class Steering:
    """Applies changes of setting, from a key or from `--at`, and tracks the one last asked for.

    It listens to the feed, so that a scripted change is made between two rounds however slow the
    screen is. The feed's lock guards all of its state.
    """

    def __init__(
        self, source: Source, changes: Sequence[ScheduledChange], choices: list[Drafting]
    ) -> None:
        self.source = source
        self.feed = source.feed
        self.script = sorted(changes, key=lambda change: change.after_tokens)
        self.released: Source | None = None  # a closed source, which cannot be started again
        self._choices = choices
        self._tokens = 0
        self._in_force = Drafting()
        self._pending: Drafting | None = None
        self._error_since_asked = False
        source.feed.listen(self._on_events)

    @property
    def drafting(self) -> Drafting:
        """The newest setting asked for, which the engine may not have reached yet."""
        return self._pending or self._in_force

    def configure(self, drafting: Drafting) -> None:
        with self.feed.lock:
            previous = self._pending
            self._pending = drafting
            self._error_since_asked = False
            try:
                self.source.configure(drafting)
            except SpecviewError:
                self._pending = previous
                raise

    def cancel_launch(self) -> None:
        with self.feed.lock:
            self._pending = None
            self.source.cancel_launch()

    def release_engine(self) -> bool:
        """Closes the source, which blocks. If that fails, it says why and returns False."""
        with self.feed.lock:
            self._pending = None
            self.script = []
            self.released = self.source
        try:
            self.source.close()
        except Exception as error:
            cause = error.message if isinstance(error, SpecviewError) else f"{error!r}."
            next_step = "Quit specview if the engine still holds the GPU's memory."
            self.feed.notice("error", f"The engine did not stop. {cause}", next_step)
            return False
        return True

    def _on_events(self, events: Sequence[ev.Event]) -> None:
        for event in events:
            if isinstance(event, ev.Round):
                self._tokens += event.kept
            elif isinstance(event, ev.Configured | ev.LaunchStarted):
                self._settle(event.drafting)
            elif isinstance(event, ev.Notice) and event.level == "error":
                self._error_since_asked = True
        while self.script and self._tokens and self.script[0].after_tokens <= self._tokens:
            change = self.script.pop(0)
            try:
                self.configure(change.applied_to(self.drafting, self._choices))
            except SpecviewError as error:
                self.feed.fail(error)

    def _settle(self, announced: Drafting) -> None:
        """Clears the pending setting if it is confirmed, or another is reported after an error.

        An error by itself clears nothing, since it may be about something else.
        """
        self._in_force = announced
        pending = self.drafting
        reached = (announced.method, announced.k) == (pending.method, pending.k)
        if reached or self._error_since_asked:
            self._pending = None
