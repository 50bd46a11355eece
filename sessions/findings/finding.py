"""What a rule reports, and what the rules share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.settings import Drafting

T = TypeVar("T")
TOO_FEW_ROUNDS = "too_few_rounds"  # the one code that names no fault
WEAK_DRAFTER = "weak_drafter"  # its setting's health is weak, and not faulty
_BACKEND = "TRITON_ATTN"
BACKEND_STEP = (
    "On ROCm, the drafter's attention back end is a known cause, and the drafter does not inherit "
    f'--attention-backend. Put "attention_backend": "{_BACKEND}" in the speculative config.'
)


@dataclass(frozen=True)
class Finding:
    """A diagnosis with its next step. Only the evidence may quote a prompt or an answer."""

    code: str
    message: str
    next_step: str
    evidence: str
    segment: int | None = None  # any segment of its setting; `Session.traffic_of` gives them all
    experiment: Drafting | None = None  # the setting that the next step asks for
    setting: str | None = None  # its setting's label, which `find` fills in

    @property
    def sentence(self) -> str:
        """The message, after the name of its setting."""
        return f"{self.setting}: {self.message}" if self.setting else self.message


def spread(items: Sequence[T], count: int, last: int = 0) -> list[T]:
    """At most `count` evenly spaced items, and the `last` ones.

    The step is a power of two, so the choice stays the same while a live session grows.
    """
    tail_start = max(len(items) - last, 0)
    step = 1
    while step * count < tail_start:
        step *= 2
    return [*items[:tail_start:step], *items[tail_start:]]


def some_requests(session: Session, count: int, last: int) -> list[Request]:
    """An even sample of the session's requests, and its `last` ones."""
    return [session.requests[number] for number in spread(session.requests.ids, count, last)]


def some_requests_in_full(session: Session, count: int, last: int) -> list[Request]:
    """Like `some_requests`, but leaves out those that were kept as totals."""
    return [session.requests[number] for number in spread(session.requests.in_full, count, last)]


def backend_experiment(session: Session, segment: Segment) -> Drafting | None:
    """What to try first on ROCm, unless the drafter has no attention or it has been tried."""
    launch, drafting = session.launch_of(segment), segment.drafting
    if not launch or runs_on_transformers(launch) or not _on_rocm(launch):
        return None
    if drafting.copies_from_text or drafting.options.get("attention_backend") == _BACKEND:
        return None
    return replace(drafting, options={**drafting.options, "attention_backend": _BACKEND})


def _on_rocm(launch: Launch) -> bool:
    if any(name.startswith("VLLM_ROCM_") for name in launch.started.env):
        return True
    ready = launch.ready
    if ready is None:
        return False
    words = (*ready.versions, *ready.versions.values(), *ready.details.values())
    return any("rocm" in word.lower() for word in words)
