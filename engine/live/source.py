"""What every live source is, and what it is started with."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from specview.engine.live.feed import Feed
from specview.engine.vllm_arguments import VllmArguments
from specview.engine.vllm_wrapper import Wrapper
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import LaunchKind
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Sampling

DEFAULT_MAX_TOKENS = 512


@dataclass(frozen=True)
class EngineOptions:
    """Everything that an engine is launched with."""

    engine: str  # a name in BACKENDS: vllm or torch
    model: str
    drafting: Drafting = NO_DRAFTER
    max_k: int | None = None  # None: as `headroom` says
    kind: LaunchKind = "inspect"
    concurrency: int = 1
    dtype: str | None = None
    raw: bool = False  # no chat template
    thinking: bool | None = None
    probabilities: bool = True
    trust_remote_code: bool = False
    vllm: str | None = None  # the program; None: the one on PATH
    vllm_args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)  # on top of the inherited environment
    host: str | None = None
    port: int | None = None  # also serve vLLM's API there
    headroom: bool = True  # with no `max_k`: launch above k, so that k can go up with no restart
    launcher: str | None = None  # a shell's command prefix, as for a container; `vllm` is in there
    wrapper: Wrapper | None = None  # the pasted command from which `launcher` was made
    # Drafters to load together, so that a change between them needs no restart. A launch that
    # measures speed ignores them.
    residents: tuple[Drafting, ...] = ()
    race: bool = False  # while no drafter is in use, every resident drafts at every position

    @cached_property
    def arguments(self) -> VllmArguments:
        """`vllm_args`, parsed."""
        return VllmArguments.parse(self.vllm_args)

    @property
    def variables(self) -> dict[str, str]:
        """The environment that the engine is known to get. A launcher may not pass ours on."""
        if self.wrapper:
            return {**self.wrapper.variables, **self.env}
        if self.launcher:
            return dict(self.env)
        return {**os.environ, **self.env}


class KvCacheStats(NamedTuple):
    """KV cache size, preemptions and hits; None if the engine does not report them."""

    tokens: int | None = None  # the cache's capacity
    preemptions: int | None = None  # since the launch
    prefix_hits: int | None = None  # prompt tokens that were found in the cache, since the launch


class Source(ABC):
    """An engine that reports to a feed.

    Only `close`, `score`, `decode_greedily` and `tokenize` may block. The rest return at once, from
    any thread, even from inside a feed listener. They raise SpecviewError for what can be refused
    on the spot; any later failure is an error Notice.
    """

    lead_seconds = 0.0  # how long before its time `submit_at` may be given a request
    read_only = False  # it refuses prompts and changes of k

    def __init__(self, feed: Feed) -> None:
        self.feed = feed

    @abstractmethod
    def start(self) -> None:
        """Emits LaunchStarted, then LaunchReady or LaunchEnded. Also revives a dead engine."""

    @abstractmethod
    def submit(self, prompt: Prompt, sampling: Sampling, max_tokens: int | None = None) -> int:
        """Queues a prompt, before or after the engine is ready, and returns the request's id.

        Whatever happens, the request gets one RequestStarted and, after its last round and any
        Counts that cover it, one RequestEnded. The prompt's own body beats `sampling`. With no
        `max_tokens`, it is the prompt's own, else DEFAULT_MAX_TOKENS or what the context leaves.
        """

    def submit_at(self, due: float, prompt: Prompt, sampling: Sampling, limit: int | None) -> int:
        """Like `submit`, for a request that starts when `time.monotonic()` reaches `due`."""
        return self.submit(prompt, sampling, limit)

    @abstractmethod
    def cancel(self, request: int | None = None) -> None:
        """Stops that request, or all of ours, queued ones too."""

    @abstractmethod
    def close(self) -> None:
        """Ends every request and launch, and returns once the engine's memory is free."""

    def configure(self, drafting: Drafting) -> None:
        """Drafts this way from now on; open answers continue. The newest call wins.

        Emits Configured once it is in force. If it fails, the previous setting comes back.
        """
        raise _unavailable("Changing k or the method")

    def limit_concurrency(self, concurrency: int) -> None:
        """Runs at most this many of our requests at once from now on, with no restart."""
        raise _unavailable("Changing the concurrency")

    def needs_restart(self, drafting: Drafting) -> bool:
        return False

    def needs_consent(self, drafting: Drafting) -> bool:
        """Whether this setting would change k for every client of somebody else's server."""
        return False

    def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
        """The target's score of each token from `start` on, with its `top` likeliest rivals."""
        raise _unavailable("Scoring a text")

    def decode_greedily(self, ids: Sequence[int], count: int, top: int) -> list[TokenScore]:
        """Writes `count` more tokens, unrecorded. Returns their scores from the decode steps."""
        raise _unavailable("Scoring a text")

    def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        """The ids that the engine would run. Empty where it refuses the prompt, or cannot tell."""
        return ()

    @property
    def cache(self) -> KvCacheStats:
        return KvCacheStats()

    def time_decode_steps(self) -> bool:
        """Starts timing decode steps with no drafter, if they are a true baseline here."""
        return False

    def cancel_launch(self) -> None:
        """Gives up a start in progress, and brings the previous engine back if there was one."""
        raise _unavailable("Cancelling the start")

    def pause(self, paused: bool) -> None:
        raise _unavailable("Pausing")

    def step(self) -> None:
        """Pauses, and runs one round."""
        raise _unavailable("Stepping")


def _unavailable(action: str) -> SpecviewError:
    return SpecviewError(f"{action} is not available from this source.")
