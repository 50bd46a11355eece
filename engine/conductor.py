"""One live run: a source, its session, and the commands that the app and `--headless` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from specview.engine.backends import create_source
from specview.engine.live.source import EngineOptions, Source
from specview.engine.live.steering import ScheduledChange, Steering
from specview.sessions.inputs.prompts import bundled_prompts
from specview.sessions.inputs.prompts.body import with_sampling
from specview.sessions.inputs.prompts.recorded import is_from_client, traffic_of, why_left_out
from specview.sessions.model import events as ev
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Message, Prompt, Sampling
from specview.sessions.model.spool import spool_folder
from specview.sessions.text.figures import plural

# A measurement that is started from a live run reuses that run's most recent requests.
_REQUESTS_MEASURED = 64  # `sweep --prompts RECORDING` takes them all
_REQUESTS_READ_BACK = 256  # how many to search for those that can be sent again
_BUNDLED_MEASURED = 8  # used when the run has no request that can be sent again


@dataclass(frozen=True)
class RunPlan:
    """What a live run starts with, as given on the command line."""

    options: EngineOptions | None = None  # None where the engine is not ours to launch
    choices: list[Drafting] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)  # with the system prompt already in
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    system: str | None = None
    changes: Sequence[ScheduledChange] = ()


class Workload(NamedTuple):
    """The prompts that a measurement will send."""

    prompts: list[Prompt]
    sampling: Sampling
    name: str  # for the user
    notes: list[str]  # what is left out, or will differ


def with_system(prompt: Prompt, system: str | None) -> Prompt:
    """Adds a system message, unless the prompt has one or is given as token ids."""
    if not system or prompt.ids or any(message.role == "system" for message in prompt.messages):
        return prompt
    return structs.replace(prompt, messages=(Message("system", system), *prompt.messages))


class Conductor:
    """Drives a source and folds its events into a session.

    It is not thread-safe: use it only from the screen's thread, or from the headless loop.
    """

    def __init__(self, source: Source, plan: RunPlan) -> None:
        self.feed = source.feed
        self.plan = plan
        self.session = Session()
        self.sampling = plan.sampling
        self.max_tokens = plan.max_tokens
        self.asked: dict[int, Prompt] = {}  # our own requests
        self.steering = Steering(source, plan.changes, plan.choices)
        self._warned_of_spool = False

    @property
    def source(self) -> Source:
        return self.steering.source

    @property
    def drafting(self) -> Drafting:
        return self.steering.drafting

    @property
    def busy(self) -> bool:
        """Whether any of our own requests is queued or running."""
        requests = self.session.requests
        return any(
            number not in requests or number in requests.running for number in reversed(self.asked)
        )

    @property
    def records_clients_text(self) -> bool:
        """Whether other clients' prompts and answers go into the recording now."""
        launch = self.session.launch
        if launch is None or launch.ready is None:
            return False
        if launch.ended or launch.started.kind != "inspect":
            return False
        has_clients = launch.started.engine == "attach" or "serving" in launch.ready.details
        return has_clients and self.feed.takes_clients_text

    def start(self) -> None:
        self.source.start()
        for prompt in self.plan.prompts:
            self.submit(prompt)

    def pump(self, wait: float = 0) -> list[ev.Event]:
        """Folds what the source has reported since the last call."""
        events = self.feed.drain(wait)
        for event in events:
            self.session.apply(event)
        if self.session.spool.full and not self._warned_of_spool:
            self._warned_of_spool = True
            self.feed.notice(
                "warning",
                f"{spool_folder()} is nearly full or cannot be written, so old requests now stay "
                "in memory, which will grow.",
                "For a long run, start again with TMPDIR set to a folder that has room.",
            )
        return events

    def submit(self, prompt: Prompt) -> int:
        number = self.source.submit(prompt, self.sampling, self.max_tokens)
        self.asked[number] = prompt
        return number

    def say(self, text: str, after: Request | None = None) -> int:
        """Starts a chat, or continues the one that `after` belongs to."""
        messages: tuple[Message, ...] = ()
        body = {}
        from_client = False
        if after is not None:
            messages = after.prompt.messages
            if after.text:
                messages += (Message("assistant", after.text),)
            else:
                # An unanswered turn is left out: chat templates refuse two user turns in a row.
                messages = messages[:-1]
            if tools := after.prompt.body.get("tools"):
                body["tools"] = tools
            from_client = is_from_client(self.session, after)
        prompt = Prompt((*messages, Message("user", text)), body=body, from_client=from_client)
        return self.submit(with_system(prompt, self.plan.system))

    def configure(self, drafting: Drafting) -> None:
        self.steering.configure(drafting)

    def workload(self) -> Workload:
        """What to measure: our own prompts as they would be asked now, and others' as they ran."""
        concurrency = self.plan.options.concurrency if self.plan.options else 1
        wanted = max(_REQUESTS_MEASURED, concurrency)
        external = self.session.requests.external
        newest = self._newest_requests(external[-max(_REQUESTS_READ_BACK, concurrency) :], wanted)
        traffic = traffic_of(self.session, newest)
        distinct_own = dict.fromkeys(self.asked.values())
        reusable = [*map(self._with_token_limit, distinct_own), *traffic.prompts]

        if reusable:
            prompts = reusable[-wanted:]
            total = len(reusable) + len(external) - len(newest)
            if len(prompts) < total:
                name = f"the last {len(prompts)} of this run's {total:,} requests"
            else:
                name = f"this run's {plural(len(reusable), 'request')}"
        else:
            prompts = [
                self._with_token_limit(with_system(prompt, self.plan.system))
                for prompt in bundled_prompts()[-max(_BUNDLED_MEASURED, concurrency) :]
            ]
            name = f"{len(prompts)} bundled prompts, since no request can be sent again"
        return Workload(*with_sampling(prompts, self.sampling), name, traffic.notes[1:])

    def _newest_requests(self, numbers: Sequence[int], wanted: int) -> list[Request]:
        """The fewest of the last requests among which `wanted` can be sent again.

        No more are taken, since the screen waits while an agent's long prompts are read back.
        """
        newest = []
        sendable = 0
        for number in reversed(numbers):
            request = self.session.requests[number]
            newest.append(request)
            if why_left_out(request) is None:
                sendable += 1
                if sendable == wanted:
                    break
        return newest[::-1]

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

    def _with_token_limit(self, prompt: Prompt) -> Prompt:
        limit = {"max_tokens": self.max_tokens} if self.max_tokens else {}
        return structs.replace(prompt, body=prompt.body | limit)

    def close(self) -> None:
        try:
            self.source.close()
        finally:
            self.feed.close()
