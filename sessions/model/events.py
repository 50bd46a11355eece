"""Everything that a source can report. A recording is these, one to a line.

Launches, segments and requests are numbered by the source. `t` is seconds since the run began.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from specview.sessions.model.settings import (
    MAX_K,
    Count,
    Drafting,
    DraftLength,
    LoadLevel,
    Prompt,
    RequestRate,
    Sampling,
    Setting,
)

MAX_RACERS = 32

Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Fraction = Annotated[float, Meta(ge=0, le=1.001)]
PerPosition = Annotated[tuple[Count, ...], Meta(max_length=MAX_K)]

# inspect: with the probe, so acceptance is exact and speed indicative. measure: exactly as it
# would be deployed, so speed is fair. observe: somebody else's server, or its log.
LaunchKind = Literal["inspect", "measure", "observe"]
EndReason = Literal["stopped", "cancelled", "failed", "died"]
Level = Literal["info", "warning", "error"]
RequestKind = Literal["tool_call", "structured", "text"]
AuditVerdict = Literal["sound", "faulty", "undecided"]


class Event(Struct, frozen=True, omit_defaults=True, tag_field="event"):
    t: Seconds


class Capabilities(Struct, frozen=True):
    """What a source can show or do. The screen says so where one is missing."""

    draft_text: bool = False
    probabilities: bool = False
    timing: bool = False
    live_k: bool = False
    stepping: bool = False


class LaunchStarted(Event, frozen=True, tag="launch"):
    launch: Count
    engine: str  # vllm, torch, attach, log, metrics, bench, offline, responses
    model: str = ""
    kind: LaunchKind = "inspect"
    drafting: Drafting = Drafting()
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    withheld: tuple[str, ...] = ()  # variables that it also had, whose values are not recorded


class Stage(Event, frozen=True, tag="stage"):
    """How far the newest launch has come: start, download, load, compile or capture."""

    stage: str
    detail: str = ""
    fraction: Fraction | None = None


class LogLine(Event, frozen=True, tag="log"):
    """A line of the engine's log. Shown, never recorded: logs can hold prompts and keys."""

    text: str


class LaunchReady(Event, frozen=True, tag="ready"):
    launch: Count
    capabilities: Capabilities = Capabilities()
    max_k: DraftLength | None = None  # the largest k that needs no restart
    context_length: Count | None = None
    versions: dict[str, str] = {}  # vllm, torch, rocm, cuda, transformers, python
    devices: tuple[str, ...] = ()
    details: dict[str, str] = {}  # dtype, attention back ends, the address being served
    largest_graph: Count | None = None  # in tokens, of those that vLLM captured; 0: it has none


class LaunchEnded(Event, frozen=True, tag="exit"):
    launch: Count
    reason: EndReason = "stopped"


class Configured(Event, frozen=True, tag="configured"):
    """The source took this setting. Its segment starts when a round really uses it."""

    drafting: Drafting
    paused: bool = False


class SegmentStarted(Event, frozen=True, tag="segment"):
    """A stretch of rounds begins, all under one drafting, sampling and load."""

    segment: Count
    launch: Count
    drafting: Drafting = Drafting()
    sampling: Sampling | None = None
    concurrency: Count | None = None
    replica: str | None = None  # which server of several
    model: str | None = None  # where the launch covers several
    request_rate: RequestRate | None = None  # these four are a sweep's: see Setting
    context: Count | None = None
    variant: str | None = None
    against: str | None = None

    @property
    def load(self) -> LoadLevel:
        return LoadLevel(self.concurrency, self.request_rate, self.context)


class SharedPrefix(Struct, frozen=True, omit_defaults=True):
    """The parts that a stored request leaves out, because an earlier request has them."""

    ids: tuple[Count, Count] | None = None  # the request, and how many of its first ids
    # The request, how many of its messages whole, and how many characters of the next one.
    messages: tuple[Count, Count, Count] | None = None
    body: dict[str, Count] = {}  # the request, for each key


class RequestStarted(Event, frozen=True, tag="request"):
    request: Count
    prompt: Prompt = Prompt()
    prompt_tokens: Count | None = None
    external: bool = False  # sent by another client of the served API
    thinking: bool = False  # the chat template already opened a thinking block
    prompt_ids: tuple[Count, ...] = ()  # as the engine ran it
    max_tokens: Count | None = None
    lacks: tuple[str, ...] = ()  # what it had and this does not hold, such as images or LoRA
    shared: SharedPrefix | None = None  # set only in a file, and on its way to a Session
    # Who wrote a prompt that specview itself sent. Older recordings do not say.
    author: Literal["user", "client"] | None = None
    id: str = ""  # the server's own, as another client got it in its response
    kind: RequestKind | None = None  # None where only the answer can tell
    turn: Count | None = None  # which answer of its conversation it asks for, from 1
    conversation: Count | None = None  # the first request of it that was seen
    totals_only: bool = False  # it has no text, and AnswerTotals stand for its rounds


class Alternative(Struct, frozen=True, array_like=True):
    """One of a model's likeliest tokens at a position."""

    token_id: Count
    text: str
    probability: Fraction


class Round(Event, frozen=True, tag="round"):
    """One verification pass for one request.

    The texts of kept tokens join up to the answer, so a token that ends inside a character has
    only the characters that it completes, perhaps none. Ids and texts cover the whole draft, its
    accepted part where no more is known, or nothing when redacted.
    """

    request: Count
    segment: Count
    drafted: DraftLength = 0
    accepted: DraftLength = 0
    unverified: DraftLength = 0  # the draft's tail that never reached the target
    cut: Annotated[int, Meta(ge=0, le=MAX_K + 1)] = 0  # emitted, but past the answer's end
    seconds: Seconds | None = None  # decode time since the request's last round; None: prefill
    draft_ids: tuple[Count, ...] = ()
    draft_text: tuple[str, ...] = ()
    token_id: Count | None = None  # the target's own token
    token_text: str = ""
    special: tuple[DraftLength, ...] = ()  # positions of special tokens; the target's is `drafted`
    target_probs: tuple[Fraction | None, ...] = ()  # of each draft token, before temperature
    drafter_probs: tuple[Fraction | None, ...] = ()
    token_prob: Fraction | None = None
    target_top: tuple[tuple[Alternative, ...], ...] = ()  # by position; the last is the bonus's
    drafter_top: tuple[tuple[Alternative, ...], ...] = ()
    draft_seconds: Seconds | None = None
    verify_seconds: Seconds | None = None
    empty_draft: bool = False  # draft slots with nothing in them, which vLLM counts as a draft
    estimated: bool = False  # a stream chunk taken for a round: its acceptance is never counted

    def __post_init__(self) -> None:
        if self.accepted + self.unverified > self.drafted or self.cut > self.accepted + 1:
            raise ValueError("the round's counts contradict each other")
        if len(self.draft_ids) == len(self.draft_text) == self.drafted:
            return
        lengths = (self.drafted, self.accepted, min(self.accepted, self.kept), 0)
        if len(self.draft_ids) not in lengths or len(self.draft_text) not in lengths:
            raise ValueError("the draft's ids or texts do not match its length")

    @property
    def verified(self) -> int:
        """How many draft tokens the target scored."""
        return self.drafted - self.unverified

    @property
    def kept(self) -> int:
        """How many tokens the round added to the answer."""
        return self.accepted + 1 - self.cut

    @property
    def has_rejection(self) -> bool:
        return self.accepted < self.verified

    @property
    def kept_ids(self) -> tuple[int, ...]:
        """The ids that the round added to the answer. Empty if they were not recorded."""
        if self.token_id is not None:
            emitted = (*self.draft_ids[: self.accepted], self.token_id)
            return emitted[: self.kept] if self.cut else emitted
        if self.cut:  # the answer ended before the target's own token
            return self.draft_ids[: self.kept]
        return ()

    @property
    def kept_text(self) -> str:
        """This round's share of the answer, without special tokens."""
        pieces = [*enumerate(self.draft_text[: self.accepted]), (self.drafted, self.token_text)]
        return "".join(
            text for position, text in pieces[: self.kept] if position not in self.special
        )


class AnswerTotals(Event, frozen=True, tag="totals"):
    """What a request's latest rounds add up to, where the rounds themselves are not kept."""

    request: Count
    segment: Count
    all_rounds: Count = 0
    tokens: Count = 0
    rounds: Count = 0  # those with a draft
    drafted: Count = 0
    accepted_at: PerPosition = ()
    reached_at: PerPosition = ()
    timed_tokens: Count = 0  # all but the prefill's
    seconds: Seconds = 0.0  # that those took, up to `t`

    def __post_init__(self) -> None:
        if (
            len(self.accepted_at) != len(self.reached_at)
            or self.accepted > self.drafted
            or not max(self.reached_at, default=0) <= self.rounds <= self.all_rounds
            or any(map(int.__gt__, self.accepted_at, self.reached_at))
            or (self.drafted and not self.rounds)
        ):
            raise ValueError("the totals contradict each other")

    @property
    def accepted(self) -> int:
        return sum(self.accepted_at)


class Recounted(Event, frozen=True, tag="recounted"):
    """A running request's rounds as its server counted them, in place of the estimated ones.

    They add nothing to a segment, which has them from the server's counters.
    """

    request: Count
    rounds: tuple[Round, ...]


class RaceStarted(Event, frozen=True, tag="race"):
    """These drafters all draft on the launch's answers, for as long as none of them is in use."""

    launch: Count
    drafters: Annotated[tuple[Drafting, ...], Meta(max_length=MAX_RACERS)]  # at the launched k


class ScoredDraft(Struct, frozen=True, array_like=True):
    """A draft that was never verified, scored against the tokens that the answer went on with."""

    drafted: DraftLength
    accepted: DraftLength
    wrong_text: tuple[str, ...] = ()  # of the tokens after the accepted ones; empty when redacted

    def __post_init__(self) -> None:
        if self.accepted > self.drafted:
            raise ValueError("the draft's counts contradict each other")


class RaceDrafts(Event, frozen=True, tag="race_drafts"):
    """Every racing drafter's draft at one position of an answer.

    It follows the rounds that decide it, comes in order of position, and precedes the answer's end.
    """

    request: Count
    position: Count  # in the answer, of each draft's first token
    drafts: tuple[ScoredDraft, ...]  # in the order of the race's drafters


class RequestEnded(Event, frozen=True, tag="done"):
    request: Count
    reason: Literal["stop", "length", "cancelled", "error"] = "stop"
    kind: RequestKind | None = None  # as the answer showed it, where the start has none


class StatedRates(Struct, frozen=True, omit_defaults=True):
    """Acceptance as a source states it, without the counts behind it."""

    length: Annotated[float, Meta(ge=1, le=MAX_K + 1)] | None = None
    acceptance: Fraction | None = None
    per_position: Annotated[tuple[Fraction, ...], Meta(max_length=MAX_K)] = ()
    weight: Annotated[float, Meta(gt=0, le=1e18)] = 1.0  # against others of its segment


class Counts(Event, frozen=True, tag="counts"):
    """What happened since the segment's last Counts, from a source that sees no single round."""

    segment: Count
    rounds: Count | None = None
    drafted: Count = 0
    accepted: Count = 0
    accepted_at: PerPosition | None = None
    tokens: Count | None = None
    seconds: Seconds | None = None
    unverified: Count = 0
    rates: StatedRates | None = None  # in place of the counts


class CountsWithdrawn(Event, frozen=True, tag="withdrawn"):
    """What was counted so far for the segment's setting on its server was false.

    Counters that were read through a load balancer give such counts.
    """

    segment: Count


class AnswerTiming(Struct, frozen=True, array_like=True):
    """One request of a trial, as its client saw it."""

    arrived: Seconds  # since the trial began
    first_token: Seconds  # since it arrived
    last_token: Seconds
    tokens: Count


class DecodeSteps(Struct, frozen=True, array_like=True):
    """How a trial's rounds fell into the server's steps, as the client saw them."""

    rounds: Count
    steps: Annotated[float, Meta(ge=0, le=2**53)]  # a round in a batch of n counts as 1/n
    clear_rounds: Count  # those that shared their step with no prefill
    clear_seconds: Seconds  # their durations, added up


class TrialLatency(Struct, frozen=True, omit_defaults=True):
    """The latencies of a trial's requests, with the server's refusals and KV cache figures."""

    answers: tuple[AnswerTiming, ...] = ()
    gaps: tuple[tuple[Seconds, Count], ...] = ()  # inter-token latencies to 3 digits, with counts
    refused: tuple[Count, ...] = ()  # the numbers of those prompts, from 1
    refusal: str = ""  # the first cause, in the server's own words
    late: Seconds | None = None  # how long after its time an arrival was sent, at p99
    kv_cache_tokens: Count | None = None
    preemptions: Count | None = None
    prompt_tokens: Count | None = None  # of the answers
    prefix_hits: Count | None = None  # those of them that the prefix cache spared
    steps: DecodeSteps | None = None


class BenchStats(Struct, frozen=True, omit_defaults=True):
    """What a result of `vllm bench serve` says of its requests."""

    sent: Count = 0
    completed: Count = 0
    rate: Annotated[float, Meta(gt=0)] | None = None  # arrivals a second; None: all at once
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    median_ttft: Seconds | None = None
    p99_ttft: Seconds | None = None
    tpot: Seconds | None = None
    dataset: str = ""  # as --dataset-name has it; empty where the result does not say
    parameters: str = ""  # what `vllm bench sweep` varied, besides the drafting and the load


class Trial(Event, frozen=True, tag="trial"):
    """One timed pass over some prompts, without warm-up or prefill.

    Its acceptance counts repeat what rounds or Counts already told the segment.
    """

    segment: Count
    tokens: Count
    seconds: Seconds
    repeat: Count = 0
    category: str | None = None
    workload: str = ""  # equal for trials of the same prompts
    rounds: Count = 0
    drafted: Count = 0
    accepted: Count = 0
    accepted_at: PerPosition = ()
    unverified: Count = 0
    waits: TrialLatency | None = None  # at a request rate, `seconds` adds up those of every answer
    served: BenchStats | None = None  # only where the trial is a result of `vllm bench serve`
    disturbed: str = ""  # "suspended" or "compiled": the pass is in no figure of speed


class OutputCheck(Event, frozen=True, tag="output_check"):
    """One greedy answer against the baseline's. `index` is None where they are the same."""

    segment: Count
    request: Count
    index: Count | None = None
    baseline_text: str = ""
    text: str = ""
    margin: float | None = None  # the difference in the target's log-probability of the two tokens
    near_tie: float | None = None  # the largest margin that rounding explains, by the audit


class Audited(Event, frozen=True, tag="audited"):
    """The verdict of a sweep's audit of one setting's answers. It quotes none of them."""

    segment: Count
    verdict: AuditVerdict
    tokens: Count = 0
    reason: str = ""


ServiceLevel = tuple[tuple[str, float, float], ...]  # each limit's metric, percentile and seconds

ScheduleRanges = tuple[tuple[Count, Count, DraftLength], ...]  # first and last batch size, and k


class PlannedSetting(Struct, frozen=True, omit_defaults=True):
    setting: Setting
    workload: str = ""  # that of its trials; any others are left over from an earlier plan
    command: str = ""  # deploys it, with no secrets; empty for a server that already runs
    predicted: float | None = None  # the speed-up that the advisor expected, if it picked it
    launches: Count = 0  # where a close decision asks for more than the plan's
    looks: Count = 1  # times judged: once, and again whenever launches were added


class SweepPlanned(Event, frozen=True, tag="plan"):
    """What a sweep means to measure. It is sent again on a change, and the last one counts."""

    settings: tuple[PlannedSetting, ...] = ()
    repeats: Count = 1  # timed passes in each launch
    launches: Count = 1  # of each setting, at least
    slo: ServiceLevel = ()
    pending: Count = 0  # settings that the advisor has yet to pick
    limits: tuple[str, ...] = ()  # sentences on how far the plan reaches; only ever shown
    schedule: tuple[PlannedSetting, ...] = ()  # a schedule of k that is on trial, at each load
    schedule_ranges: ScheduleRanges = ()
    current: Setting | None = None  # what the user runs today, at no load: the setting to beat


class SettingFailed(Event, frozen=True, tag="setting_failed"):
    """A sweep gave up on a setting. A later trial of it, after a resume, overrules this."""

    setting: Setting
    message: str
    next_step: str = ""
    detail: str = ""  # another program's own words


class Recommendation(Struct, frozen=True, omit_defaults=True):
    headline: str
    reason: str = ""
    command: str = ""


class Conclusion(Event, frozen=True, tag="conclusion"):
    """The verdict of an older sweep, which has no plan. Only its SLO is still read."""

    recommendations: tuple[Recommendation, ...] = ()
    notes: tuple[str, ...] = ()
    slo: ServiceLevel = ()


class Notice(Event, frozen=True, tag="notice"):
    """A message for the user, with what to do about it."""

    level: Level
    message: str
    next_step: str = ""
    detail: str = ""  # another program's own words
    replica: str | None = None  # the server that was lost, or is back
    launch: Count | None = None  # the one that it is about, where several overlap
    code: str = ""  # the finding that it is the evidence for
    topic: str = ""  # a newer notice on this topic replaces it; with no `launch`, only that does


class Dropped(Event, frozen=True, tag="dropped"):
    """Records that were lost because specview fell behind the engine."""

    count: Count


class GpuSample(Event, frozen=True, tag="gpu"):
    index: Count
    name: str = ""
    used_bytes: Count | None = None
    total_bytes: Count | None = None
    load: Fraction | None = None


class Load(Event, frozen=True, tag="load"):
    """The requests that a server is working on, whoever sent them. It is sent on a change."""

    running: Count
    waiting: Count
    kv_used: Fraction | None = None  # of the KV cache
    replica: str | None = None


class TimedDecodeStep(Event, frozen=True, tag="plain_step"):
    """A decode step with no drafter, timed between two rounds of the segment and undone."""

    segment: Count
    seconds: Seconds


AnyEvent = (
    LaunchStarted
    | Stage
    | LogLine
    | LaunchReady
    | LaunchEnded
    | Configured
    | SegmentStarted
    | RequestStarted
    | Round
    | AnswerTotals
    | Recounted
    | RaceStarted
    | RaceDrafts
    | RequestEnded
    | Counts
    | CountsWithdrawn
    | Trial
    | OutputCheck
    | Audited
    | SweepPlanned
    | SettingFailed
    | Conclusion
    | Notice
    | Dropped
    | GpuSample
    | Load
    | TimedDecodeStep
)
