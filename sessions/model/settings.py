"""What a run is made of: how it drafts, how it samples, and what it is asked."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

MAX_K = 256

Count = Annotated[int, Meta(ge=0, le=2**53)]
DraftLength = Annotated[int, Meta(ge=0, le=MAX_K)]


class Drafting(Struct, frozen=True, omit_defaults=True):
    """How a server drafts: its method, its drafter and its k."""

    method: str | None = None  # vLLM's name, "none" for no drafter, None where it is not known
    drafter: str | None = None
    k: DraftLength | None = None
    options: dict[str, Any] = {}  # further keys of vLLM's speculative config

    def __hash__(self) -> int:
        return hash((self.method, self.drafter, self.k))  # the options are a dict

    @property
    def label(self) -> str:
        if self.method == "none":
            return "no drafter"
        words = []
        if self.method:
            words.append(self.method)
        if self.k is not None:
            words.append(f"k={self.k}")
        return " ".join(words) or "unknown drafter"

    @property
    def copies_from_text(self) -> bool:
        """Whether the method copies its drafts from earlier text.

        Such a method has no network and no attention, and its drafts vary in length.
        """
        return self.method in ("ngram", "ngram_gpu", "suffix")


NO_DRAFTER = Drafting("none", None, 0)
AS_IT_RUNS = Drafting()  # stands for whatever a server that somebody else started drafts with


class Sampling(Struct, frozen=True):
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    top_k: int = 0  # 0: no limit
    repetition_penalty: float = 1.0

    @property
    def label(self) -> str:
        if self.temperature == 0:
            return "greedy"
        if self.top_p < 1:
            return f"T={self.temperature:g} p={self.top_p:g}"
        return f"T={self.temperature:g}"


MIXED_SAMPLING, UNKNOWN_SAMPLING = "mixed sampling", "unknown sampling"  # in place of a label

RequestRate = Annotated[float, Meta(gt=0, le=1e9)] | Literal["recorded"]


class LoadLevel(Struct, frozen=True, omit_defaults=True):
    """How hard a server is driven. Settings are rivals only at the same load."""

    concurrency: Count | None = None  # None at a request rate, where nothing limits it
    request_rate: RequestRate | None = None  # arrivals a second
    context: Count | None = None  # tokens that each prompt is filled to

    @property
    def traffic_label(self) -> str:
        if self.request_rate is None:
            return f"concurrency {self.concurrency}" if self.concurrency else ""
        if isinstance(self.request_rate, str):
            return "recorded arrivals"
        unit = "request/s" if self.request_rate == 1 else "requests/s"
        return f"{self.request_rate:g} {unit}"

    @property
    def context_label(self) -> str:
        return f"context {self.context:,}" if self.context else ""

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.traffic_label, self.context_label)))


_SCHEDULED = "k by batch size"  # ends a variant's name; one that a user gives has no spaces


class Setting(Struct, frozen=True, omit_defaults=True):
    """One way to serve a model at one load: what figures are pooled by, and a sweep chooses among.

    Sampling is no part of it, since that belongs to the requests.
    """

    model: str = ""
    drafting: Drafting = Drafting()
    load: LoadLevel = LoadLevel()
    variant: str | None = None  # a named change of flags and variables, or a running server
    against: str | None = None  # for a running server: the one that is its baseline

    @property
    def k(self) -> int | None:
        return self.drafting.k

    @property
    def is_baseline(self) -> bool:
        if self.against:
            return self.variant == self.against
        return self.drafting.method == "none"

    @property
    def baseline(self) -> "Setting":
        """The setting that this one's speed-up is measured against, as a plan names it."""
        if self.against:
            return replace(self.as_planned, variant=self.against)
        return replace(self, drafting=NO_DRAFTER)

    @property
    def as_planned(self) -> "Setting":
        """A plan knows a running server by its name alone. Any other setting is unchanged."""
        if self.against:
            return replace(self, model="", drafting=AS_IT_RUNS)
        return self

    @property
    def without_load(self) -> "Setting":
        """A value that is equal for this setting at every load."""
        return self.at(LoadLevel())

    @property
    def family(self) -> "Setting":
        """A value that is equal for settings that differ only in k and in their load."""
        return self.without_load.with_k(None)

    @property
    def is_schedule(self) -> bool:
        """Whether it is a schedule of k that a sweep has put on trial."""
        return (self.variant or "").endswith(_SCHEDULED)

    @property
    def as_schedule(self) -> "Setting":
        return replace(self, variant=" ".join(filter(None, (self.variant, _SCHEDULED))))

    @property
    def given_variant(self) -> str | None:
        """The variant whose flags and variables it runs with, even if it is a schedule."""
        return (self.variant or "").removesuffix(_SCHEDULED).strip() or None

    def at(self, load: LoadLevel) -> "Setting":
        return replace(self, load=load)

    def with_k(self, k: int | None) -> "Setting":
        return replace(self, drafting=replace(self.drafting, k=k))

    @property
    def label(self) -> str:
        """The setting's name for people. The usual load, one request at a time, is left out."""
        name = " ".join(filter(None, (self.variant, self.drafting.label)))
        load = self.load
        if load.concurrency == 1:
            load = replace(load, concurrency=None)
        return ", ".join(filter(None, (name, load.label)))

    def as_json(self) -> dict[str, Any]:
        """The keys that name a setting wherever JSON is printed."""
        return {
            "method": self.drafting.method,
            "drafter": self.drafting.drafter,
            "k": self.drafting.k,
            "concurrency": self.load.concurrency,
            "request_rate": self.load.request_rate,
            "context": self.load.context,
            "variant": self.variant,
        }


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a conversation, as the chat API takes it."""

    role: str
    content: str
    name: str | None = None
    tool_calls: tuple[dict[str, Any], ...] = ()
    tool_call_id: str | None = None
    reasoning: str | None = None

    def __hash__(self) -> int:
        return hash((self.role, self.content))


class Prompt(Struct, frozen=True, omit_defaults=True):
    messages: tuple[Message, ...] = ()
    category: str | None = None
    body: dict[str, Any] = {}  # the rest of its request, in the API's words; it beats the run's
    ids: tuple[Count, ...] = ()  # where known, these are sent, and the messages only shown
    arrival: float | None = None  # seconds after the first of the recorded requests
    from_client: bool = False  # it holds text that another client of a server sent

    def __hash__(self) -> int:
        return hash((self.messages, self.category, len(self.ids), self.ids[-16:]))

    @classmethod
    def of(cls, text: str, category: str | None = None) -> "Prompt":
        return cls((Message("user", text),), category)

    @property
    def text(self) -> str:
        """What the user said last."""
        for message in reversed(self.messages):
            if message.role == "user":
                return message.content
        return ""

    @property
    def untemplated(self) -> str:
        """The messages as one text, for a model without a chat template."""
        return "\n\n".join(message.content for message in self.messages)

    @property
    def max_tokens(self) -> int | None:
        return self.body.get("max_tokens")

    def sampling(self, otherwise: Sampling) -> Sampling:
        """The given sampling, with whatever the prompt's own request overrides."""
        own = {name: self.body[name] for name in Sampling.__struct_fields__ if name in self.body}
        return replace(otherwise, **own)
