"""What the probe and specview say to each other: MessagePack, each behind its length."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, msgpack

PACKAGE = "specview_probe"  # also the plugin's name
SOCKET = "probe.sock"  # beside the package
WARM_UP = "_"  # how the id of a request starts that vLLM makes up to warm its kernels
# Attributes that the scheduler's hook sets on a SchedulerOutput, which vLLM hands to its workers.
MARK = "specview_mark"
LOWERED_K = "specview_k"
CHOICE = "specview_choice"  # the resident in use, and whether all of them race

RESIDENTS = "SPECVIEW_RESIDENTS"  # a variable: the speculative configs to load together, as JSON
NO_RESIDENT = -1  # in place of a resident's number
BLOCK_METHODS = ("dflash", "dspark")

LENGTH_BYTES = 4
TOP = 3  # how many of the target's choices are reported for each position

Natural = Annotated[int, Meta(ge=0, le=2**53)]
Length = Annotated[int, Meta(ge=0, le=256)]
HookName = Literal["scheduler", "worker"]


class ProbeMessage(Struct, array_like=True, tag=True):
    """A class's name is its tag on the wire, and its fields are sent in order."""


class Hello(ProbeMessage):
    """All that a hook sends until it is answered. It never changes, so any release can read it."""

    release: str
    hook: HookName
    engine: str  # the same for the hooks of one vLLM


class Orders(ProbeMessage):
    """All that specview sends: as the answer to Hello, with each change, and as a sign of life."""

    k: Length | None = None  # None: the launched one
    probabilities: bool = False
    # Seconds of silence after which specview counts as gone. With its going, these orders end.
    # None where vLLM goes with specview, so that they stand for good.
    lease: float | None = None
    mark: str | None = None  # the worker's. Both hooks number the steps from the one that bears it.
    resident: int | None = None  # the one to use; None where the launch has no residents
    race: bool = False  # every resident drafts at every step


class EngineFacts(Struct):
    """What vLLM really runs."""

    model: str
    method: str = "none"
    drafter: str | None = None
    k: Length = 0
    sampler: str = ""  # the rejection method
    replicas: Natural = 1  # data parallel
    arguments: list[str] | None = None  # what followed `vllm serve`, where that is known
    variables: dict[str, str] = {}


class SchedulerReady(ProbeMessage):
    engine: EngineFacts
    k_lags: bool  # a step's k is that of the draft that it makes, not of the one that it verifies
    time: float
    pieces: list[str]  # the tokenizer's own spelling of each token id
    added: list[Natural]  # ids whose piece is plain text
    special: list[Natural]
    lowest_k: Length = 0  # the hook goes no lower, whatever its orders


class ResidentCost(Struct):
    kv_share: float = 0.0  # of the bytes that one token takes in the KV cache
    weight_bytes: Natural = 0  # on each rank, less those that it shares with the target


class WorkerReady(ProbeMessage):
    mark: str  # it tells of no step before the one that bears this
    probabilities: bool
    versions: dict[str, str]
    devices: list[str]
    details: dict[str, str]
    residents: list[ResidentCost] = []


class RequestAdded(ProbeMessage):
    """A request as vLLM runs it."""

    request: str
    prompt_tokens: Natural
    prompt: list[Natural]  # empty if the probe's backlog was full
    body: dict[str, Any] = {}  # sampling, limits, stops and grammar, as /v1/completions takes them
    arrival: float = 0.0  # Unix time, on the server's clock
    lacks: list[str] = []  # what token ids cannot repeat: images, LoRA, embeddings
    earlier: list[Natural] = []  # its answer so far, where it began before specview came


class SchedulerLoad(ProbeMessage):
    """How busy the scheduler is."""

    running: Natural = 0
    waiting: Natural = 0
    kv_used: float = 0.0  # the share of the KV cache


class CountedRound(Struct):
    """A round that vLLM's own counters count."""

    request: str
    place: int  # in the batch
    emitted: list[int]
    kept: int  # fewer than were emitted, at the end of an answer
    had_slots: bool
    drafted: int
    verified: int


class SchedulerStep(ProbeMessage):
    """The scheduler's view of one step, in columns: joining them up would hold vLLM's GIL."""

    time: float
    ended: dict[str, str] = {}  # vLLM's finish reason, by request
    number: Natural | None = None  # from 1 at the mark; None before it, or where no batch ran
    k: Length | None = None  # in force when it was scheduled
    batch: list[str] = []
    emitted: list[Annotated[list[Natural], Meta(max_length=257)]] = []
    drafted: list[Length] | None = None  # these two from 0.35 on
    verified: list[Length] | None = None
    kept: dict[str, Natural] = {}
    slots: dict[str, Length] = {}
    invalid: dict[str, Length] | None = None  # before 0.35: drafts that a grammar forbids
    # Rounds that came while the backlog was full: how many, and the tokens that they kept.
    dropped: Natural = 0
    missed: dict[str, list[Natural]] = {}
    resident: int | None = None  # the one in use, where the launch has residents

    def rounds(self) -> Iterator[CountedRound]:
        """Counts as Scheduler.update_from_output and make_spec_decoding_stats do."""
        counts = list(zip(self.drafted or (), self.verified or (), strict=False))
        for place, (request, emitted) in enumerate(zip(self.batch, self.emitted, strict=False)):
            kept = min(self.kept.get(request, 0), len(emitted))
            if not kept:
                continue
            slots = self.slots.get(request, 0)
            if slots and place < len(counts):
                drafted, verified = counts[place]
            else:
                invalid = self.invalid.get(request, 0) if self.invalid else 0
                drafted = verified = max(slots - invalid, 0)
            yield CountedRound(request, place, emitted, kept, slots > 0, drafted, verified)


class Drafts(ProbeMessage):
    """The worker's view of one step. A request has one more row than it has verified tokens."""

    number: Natural
    batch: list[str]
    drafts: list[list[int]]  # padded with -1
    first_rows: list[Natural] = []
    draft_probs: list[float] = []  # by row
    top_ids: list[int] = []  # TOP to a row
    top_probs: list[float] = []
    # In a race, by request and then by resident: the draft that follows this step's token.
    raced: list[list[list[int]]] = []


class Fault(ProbeMessage):
    """This hook raised an exception, and has switched itself off."""

    hook: HookName
    error: str


class ScoringFault(ProbeMessage):
    """The worker's hook could not work out probabilities, and goes on without them."""

    error: str


AnyMessage = (
    Hello
    | SchedulerLoad
    | SchedulerReady
    | WorkerReady
    | RequestAdded
    | SchedulerStep
    | Drafts
    | Fault
    | ScoringFault
)


def framed(message: ProbeMessage) -> bytes:
    body = msgpack.encode(message)
    return len(body).to_bytes(LENGTH_BYTES, "big") + body
