"""The engines that can score an answer: one that is launched, or a vLLM that already runs."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Protocol

from specview.engine.backends import BUILTIN, VLLM, create_source
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.client import scoring
from specview.engine.vllm.client.address import Address, api_key
from specview.engine.vllm.client.api import Client
from specview.engine.vllm.recorded_launch import RecordedLaunch
from specview.engine.vllm.running.found import base_model
from specview.engine.vllm_arguments import SPECULATIVE_FLAGS, VllmArguments
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.session import Launch
from specview.sessions.text.escapes import one_line

MOST_LOGPROBS = 100
_REPLY_SECONDS = 30
_SCORING_SECONDS = 1800
# With these, vLLM gives too few log-probabilities of a prompt, or other numbers, or none.
_FLAGS_THAT_BREAK_SCORING = ("--max-logprobs", "--logprobs-mode", "--kv-sharing-fast-prefill")
_DATA_TYPES = ("float32", "float16", "bfloat16")


class Scorer(Protocol):
    """The part of a Source that an audit needs. Source documents both methods."""

    def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]: ...

    def decode_greedily(self, ids: Sequence[int], count: int, top: int) -> list[TokenScore]: ...


def options_without_drafter(
    launch: Launch,
    recorded: RecordedLaunch,
    model: str,
    given: VllmArguments,
    vllm: str | None,
    launcher: str | None,
    wants_vllm: bool = False,
) -> EngineOptions:
    """The recorded server with no drafter. What the user gave beats what was recorded."""
    details = launch.ready.details if launch.ready else {}
    dtype = details.get("dtype") if details.get("dtype") in _DATA_TYPES else None
    if launch.started.engine == BUILTIN.name and not (vllm or launcher or wants_vllm):
        return EngineOptions(BUILTIN.name, model, kind="measure", dtype=dtype)
    given_flags = [argument.flag for argument in given]
    taken = recorded.arguments.without(*_FLAGS_THAT_BREAK_SCORING, *given_flags)
    words = [*taken.words, *given.without(*SPECULATIVE_FLAGS).words]
    if "--max-logprobs" not in given_flags:
        words += ["--max-logprobs", str(MOST_LOGPROBS)]
    if VllmArguments.parse(words).value("--dtype"):
        dtype = None  # vLLM's own flags already name one
    variables = dict(recorded.variables)
    if not launcher:  # vLLM inherits the user's environment, which beats the recorded values
        for name in variables:
            variables[name] = os.environ.get(name, variables[name])
    return EngineOptions(
        VLLM.name,
        model,
        kind="measure",
        dtype=dtype,
        vllm=vllm,
        vllm_args=tuple(words),
        env=variables,
        launcher=launcher,
    )


@contextmanager
def launched_scorer(options: EngineOptions, show: Callable[[ev.Event], None]) -> Iterator[Scorer]:
    """Starts an engine, and ends it afterwards. `show` gets its start's stages and notices."""
    feed = Feed()
    source = create_source(options, feed)
    try:
        source.start()
        _wait_until_ready(feed, show)
        yield source
    finally:
        source.close()
        feed.close()


def _wait_until_ready(feed: Feed, show: Callable[[ev.Event], None]) -> None:
    has_ended = False
    while True:
        events = feed.drain(1)
        if has_ended and not events:  # the cause may follow the end, so it was waited for
            raise SpecviewError("The engine ended while it started.", "Try `specview doctor`.")
        for event in events:
            if isinstance(event, ev.Notice) and event.level == "error":
                raise SpecviewError(event.message, event.next_step, event.detail)
            if isinstance(event, ev.Configured):
                return
            if isinstance(event, ev.LaunchEnded):
                has_ended = True
            elif isinstance(event, ev.Stage | ev.Notice):
                show(event)


class RunningScorer:
    """A vLLM that somebody else started. It is sent one request at a time."""

    def __init__(self, address: Address) -> None:
        self._loop = asyncio.Runner()
        self._api = Client(address, _REPLY_SECONDS, api_key(), busy=True)

    def close(self) -> None:
        self._loop.run(self._api.close())
        self._loop.close()

    def require_model(self, model: str) -> None:
        """Compares the last part of the names, since a checkpoint may lie in any folder."""
        served = self._loop.run(base_model(self._api))
        if PurePath(served).name.casefold() != PurePath(model).name.casefold():
            raise SpecviewError(
                f"{self._api.name} serves {one_line(served, 200) or 'no model'}, and the recording "
                f"is of {one_line(model, 200)}.",
                "Give the URL of that model. If the weights are the same, name them with --model.",
            )

    def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
        return self._wait_for(scoring.score(self._api, ids, start, top))

    def decode_greedily(self, ids: Sequence[int], count: int, top: int) -> list[TokenScore]:
        return self._wait_for(scoring.decode_greedily(self._api, ids, count, top))

    def _wait_for(self, request: Awaitable[list[TokenScore]]) -> list[TokenScore]:
        try:
            return self._loop.run(asyncio.wait_for(request, _SCORING_SECONDS))
        except TimeoutError:
            message = f"{self._api.name} scored nothing in {_SCORING_SECONDS // 60} minutes."
            raise SpecviewError(message, "Check the server's load, and read its log.") from None
