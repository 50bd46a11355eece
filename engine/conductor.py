"""One live run: a source, its session, and the commands that the app and `--headless` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from specview.engine.backends import create_source
from specview.engine.feed import Feed
from specview.engine.script import Change
from specview.engine.source import EngineOptions, Source
from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.request import Request
from specview.sessions.session import Session
from specview.sessions.settings import Drafting, Message, Prompt, Sampling


@dataclass(frozen=True)
class RunPlan:
    options: EngineOptions | None = None  # None where the engine is not ours to launch
    choices: list[Drafting] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)  # with the system prompt already in
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    system: str | None = None
    changes: Sequence[Change] = ()


def with_system(prompt: Prompt, system: str | None) -> Prompt:
    if not system or any(message.role == "system" for message in prompt.messages):
        return prompt
    return Prompt((Message("system", system), *prompt.messages), prompt.category)


class Conductor:
    """For one thread alone: the screen's, or the headless loop's."""

    def __init__(self, source: Source, plan: RunPlan) -> None:
        self.feed: Feed = source.feed
        self.plan = plan
        self.session = Session()
        self.sampling = plan.sampling
        self.max_tokens = plan.max_tokens
        self.asked: dict[int, Prompt] = {}  # our own requests
        self.steering = Steering(source, plan)

    @property
    def source(self) -> Source:
        return self.steering.source

    @property
    def drafting(self) -> Drafting:
        """The newest setting asked for, which the engine may not have reached yet."""
        return self.steering.drafting

    @property
    def busy(self) -> bool:
        requests = self.session.requests
        return any(n not in requests or n in requests.running for n in reversed(self.asked))

    def start(self) -> None:
        self.source.start()
        for prompt in self.plan.prompts:
            self.submit(prompt)

    def pump(self, wait: float = 0) -> list[ev.Event]:
        """Folds what the source has reported since the last call."""
        events = self.feed.drain(wait)
        for event in events:
            self.session.apply(event)
        return events

    def submit(self, prompt: Prompt) -> int:
        number = self.source.submit(prompt, self.sampling, self.max_tokens)
        self.asked[number] = prompt
        return number

    def say(self, text: str, after: Request | None = None) -> int:
        """Starts a chat, or continues the one that `after` belongs to."""
        earlier: tuple[Message, ...] = ()
        if after is not None:
            earlier = after.prompt.messages
            # An unanswered turn is left out: chat templates refuse two user turns in a row.
            earlier = (*earlier, Message("assistant", after.text)) if after.text else earlier[:-1]
        prompt = Prompt((*earlier, Message("user", text)))
        return self.submit(with_system(prompt, self.plan.system))

    def configure(self, drafting: Drafting) -> None:
        self.steering.ask(drafting)

    def stop(self) -> None:
        """Gives up a start in progress; else stops the answers."""
        if self.session.loading_since is None:
            self.source.cancel()
        else:
            self.steering.cancel_launch()

    def revive(self) -> None:
        """Starts the engine again if it is down."""
        if not (self.session.launch and self.session.launch.ended):
            return
        if self.source is self.steering.released:
            self.relaunch(self.drafting)
        else:
            self.source.start()

    def relaunch(self, drafting: Drafting) -> None:
        """Replaces a closed source, as after a measurement that needed the GPU's memory."""
        assert self.plan.options
        options = replace(self.plan.options, drafting=drafting)
        self.steering.source = create_source(options, self.feed)
        self.source.start()

    def close(self) -> None:
        try:
            self.source.close()
        finally:
            self.feed.close()


class Steering:
    """The setting that was last asked for, by a key or by `--at`.

    It listens to the feed, so that a scripted change is made between two rounds however slow the
    screen is. The feed's lock guards all of its state.
    """

    def __init__(self, source: Source, plan: RunPlan) -> None:
        self.source = source
        self.script = sorted(plan.changes, key=lambda change: change.after_tokens)
        self.released: Source | None = None  # it cannot be started again
        self._choices = plan.choices
        self._tokens = 0
        self._in_force = Drafting()
        self._pending: Drafting | None = None
        self._error_since_asked = False
        source.feed.listen(self._hear)

    @property
    def drafting(self) -> Drafting:
        return self._pending or self._in_force

    def ask(self, drafting: Drafting) -> None:
        with self.source.feed.lock:
            previous, self._pending = self._pending, drafting
            self._error_since_asked = False
            try:
                self.source.configure(drafting)
            except SpecviewError:
                self._pending = previous
                raise

    def cancel_launch(self) -> None:
        with self.source.feed.lock:
            self._pending = None
            self.source.cancel_launch()

    def release_engine(self) -> bool:
        """Closes the source, which blocks. If that fails, it says why and returns False."""
        with self.source.feed.lock:
            self._pending, self.script, self.released = None, [], self.source
        try:
            self.source.close()
        except Exception as error:
            cause = error.message if isinstance(error, SpecviewError) else f"{error!r}."
            next_step = "Quit specview if the engine still holds the GPU's memory."
            self.source.feed.notice("error", f"The engine did not stop. {cause}", next_step)
            return False
        return True

    def _hear(self, events: Sequence[ev.Event]) -> None:
        for event in events:
            if isinstance(event, ev.Round):
                self._tokens += event.kept
            elif isinstance(event, ev.Configured | ev.LaunchStarted):
                self._settle(event.drafting)
            elif isinstance(event, ev.Notice) and event.level == "error":
                self._error_since_asked = True
        while self.script and self._tokens and self.script[0].after_tokens <= self._tokens:
            try:
                self.ask(self.script.pop(0).applied_to(self.drafting, self._choices))
            except SpecviewError as error:
                self.source.feed.fail(error)

    def _settle(self, announced: Drafting) -> None:
        """An error alone may be about anything: a refusal is one, and then another setting."""
        self._in_force, pending = announced, self.drafting
        reached = (announced.method, announced.k) == (pending.method, pending.k)
        if reached or self._error_since_asked:
            self._pending = None
