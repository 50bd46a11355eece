"""A recording's answers as an audit reads them, and a count of the tokens that it cannot test."""

import heapq
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from msgspec.structs import asdict

from specview.sessions.audit.scores import SamplingRules
from specview.sessions.inputs.prompts.body import body_in, forces_a_tool, is_neutral
from specview.sessions.model.events import Dropped
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Prompt, Sampling, Setting
from specview.sessions.model.tokens import Fate, tokens_of
from specview.sessions.store.reader import RecordingReader
from specview.sessions.text.escapes import one_line

DEFAULT_LIMIT = 50_000
_LOWEST_DEFAULT_LIMIT = 3000  # enough for the faults in benchmarks/audit_power.py
_AFFORDABLE_PROMPT_TOKENS = 1_000_000
MISSING_TEXT = "missing text"
REPEATED = "a repeat of an earlier greedy answer"
# The fields of a request that change the distribution in ways that a score does not show.
_UNTESTABLE = {
    "repetition_penalty": "a penalty",
    "presence_penalty": "a penalty",
    "frequency_penalty": "a penalty",
    "structured_outputs": "a grammar",
    "response_format": "a grammar",
    "logit_bias": "a bias",
    "allowed_token_ids": "a bias",
    "bad_words": "a bias",
    "thinking_token_budget": "a thinking budget",
    "vllm_xargs": "a logits processor",
}
# vLLM is greedy below the first temperature, and raises any other to at least the second.
_GREEDY_BELOW = 1e-5
_LOWEST_TEMPERATURE = 0.01
_KEYS_REMEMBERED = 20_000
_INEXACT_DRAFTS = re.compile(r"probabilistic|rejection.sample.method\W+block")


class AuditedToken(NamedTuple):
    token: int
    text: str
    fate: Fate
    draft: int | None  # the draft token that was judged at this position
    t: float
    setting: str = ""
    # The drafter proposed its favourite, and each draft token was judged alone. Only then is a
    # draft kept exactly as often as the target picks it; otherwise it is kept more often.
    exact_draft: bool = True


@dataclass(frozen=True)
class AuditedAnswer:
    request: int
    prompt_ids: tuple[int, ...]
    tokens: list[AuditedToken]
    rules: SamplingRules
    first_tested: int = 0  # before it, `min_tokens` forbade the end of the answer
    independent: bool = True  # it shares no random numbers with an earlier answer
    batch: int = 1  # the requests that were running at its first token
    kind: str = ""

    @property
    def ids(self) -> list[int]:
        return [*self.prompt_ids, *(token.token for token in self.tokens)]


def fold_with_gaps(reader: RecordingReader) -> tuple[Session, dict[int, int]]:
    """Reads a recording. For each request that may have lost a round, gives its tokens till then.

    The token after a lost round would look impossible.
    """
    session = Session()
    gaps: dict[int, int] = {}
    damaged_lines = 0
    for event in reader.events():
        if isinstance(event, Dropped) or reader.damaged_lines > damaged_lines:
            damaged_lines = reader.damaged_lines
            for request in session.requests.running.values():
                gaps.setdefault(request.id, request.tokens)
        session.apply(event)
    return session, gaps


def busiest_segment(session: Session) -> Segment | None:
    """A segment of the model and variant that answered the most tokens."""
    tokens: Counter[tuple[str, str | None]] = Counter()
    segments: dict[tuple[str, str | None], Segment] = {}
    for request in session.requests.values():
        if request.segments:
            segment = session.segments[request.segments[0]]
            setting = session.setting_of(segment)
            tokens[setting.model, setting.variant] += request.tokens
            segments.setdefault((setting.model, setting.variant), segment)
    if not tokens:
        return None
    [(busiest, _)] = tokens.most_common(1)
    return segments[busiest]


class AnswerSelection:
    """Yields the answers to test, in order, and spreads a limit of tokens over all of them.

    Whether a sampled answer is taken depends only on earlier ones, so the choice biases no test.
    """

    def __init__(
        self,
        session: Session,
        requests: Iterable[int],
        limit: int | None,
        gaps: Mapping[int, int] | None = None,
        server: Setting | None = None,
    ) -> None:
        """With a `server`, the answers of another model or variant are left out."""
        self._server = server
        self._session = session
        self._requests = requests
        self._gaps = gaps or {}
        self.left_out: Counter[str] = Counter()  # tokens, by the reason
        self.testable = 0
        self.answers = 0
        self.prompt_tokens = 0
        self.longest = 0  # a prompt with its answer
        for answer in self._testable(self.left_out):
            self.testable += len(answer.tokens) - answer.first_tested
            self.answers += 1
            self.prompt_tokens += len(answer.prompt_ids)
            self.longest = max(self.longest, len(answer.prompt_ids) + len(answer.tokens))
        self.limit = limit or self._default_limit()

    def _default_limit(self) -> int:
        """Each answer costs a prefill of its whole prompt, so long prompts lower the limit."""
        affordable = self.testable * _AFFORDABLE_PROMPT_TOKENS // max(self.prompt_tokens, 1)
        return min(max(affordable, _LOWEST_DEFAULT_LIMIT), DEFAULT_LIMIT)

    def __iter__(self) -> Iterator[AuditedAnswer]:
        passed = 0
        taken = 0
        first_launches: dict[object, int] = {}
        for answer in self._testable(Counter()):
            # Due when the share taken of the limit is behind the share passed of all tokens.
            is_due = taken * self.testable <= passed * self.limit
            passed += len(answer.tokens) - answer.first_tested
            if is_due and taken < self.limit:
                room = self.limit - taken
                del answer.tokens[answer.first_tested + room :]
                taken += len(answer.tokens) - answer.first_tested
                yield replace(answer, independent=self._is_independent(answer, first_launches))

    def _is_independent(self, answer: AuditedAnswer, first_launches: dict[object, int]) -> bool:
        """Answers with one seed draw the same numbers, and so does each new launch of vLLM."""
        if answer.rules.is_greedy:
            return True
        request = self._session.requests[answer.request]
        segment = self._session.segments[request.segments[0]]
        launch = segment.started.launch
        seed = request.prompt.sampling(segment.started.sampling or Sampling()).seed
        if seed is None:
            return _first_value(first_launches, hash(answer.prompt_ids), launch) == launch
        return _first_value(first_launches, f"seed {seed}", answer.request) == answer.request

    def _testable(self, left_out: Counter[str]) -> Iterator[AuditedAnswer]:
        batches = _BatchCounter(self._session)
        greedy_answers: dict[object, int] = {}
        for number in self._requests:
            request = self._session.requests[number]
            if not request.tokens:
                continue
            answer: AuditedAnswer | str = MISSING_TEXT
            if len(request.rounds):
                answer = self._answer_of(request, batches.at(request.rounds[0].t))
            if isinstance(answer, str):
                left_out[answer] += request.tokens
                continue
            # One near-tie that comes again and again would pass for a fault.
            key = hash(tuple(answer.ids))
            if answer.rules.is_greedy and _first_value(greedy_answers, key, number) != number:
                left_out[REPEATED] += request.tokens
                continue
            if len(answer.tokens) < request.tokens:
                left_out[MISSING_TEXT] += request.tokens - len(answer.tokens)
            if self._fills_context(request, answer):
                answer.tokens.pop()
                left_out["the end of the context"] += 1
            if answer.first_tested:
                left_out["min_tokens"] += min(answer.first_tested, len(answer.tokens))
            if len(answer.tokens) > answer.first_tested:
                yield answer

    def _fills_context(self, request: Request, answer: AuditedAnswer) -> bool:
        """vLLM scores only a text that leaves room for one more token."""
        launch = self._session.launch_of(self._session.segments[request.segments[-1]])
        context = launch.ready.context_length if launch and launch.ready else None
        return bool(answer.tokens) and len(answer.prompt_ids) + len(answer.tokens) == context

    def _answer_of(self, request: Request, batch: int) -> AuditedAnswer | str:
        """Returns the answer, or the reason why none of it can be tested."""
        started = request.started
        segment = self._session.segments[request.segments[0]]
        setting = self._session.setting_of(segment)
        server = self._server
        if server and (setting.model, setting.variant) != (server.model, server.variant):
            return "another model or variant"
        if started.lacks:
            return one_line(" and ".join(started.lacks), 60)
        if not started.prompt_ids or started.prompt_tokens not in (None, len(started.prompt_ids)):
            return MISSING_TEXT
        body = _body_of(started.prompt, segment.started.sampling)
        if "temperature" not in body:
            return "unknown sampling"
        launch = self._session.launch_of(segment)
        if launch and "--logits-processors" in " ".join(launch.started.command).replace("_", "-"):
            return "a logits processor"
        if reason := _why_untestable(body):
            return reason
        return AuditedAnswer(
            request.id,
            started.prompt_ids,
            self._tokens_of(request)[: self._gaps.get(request.id)],
            _rules_of(body),
            first_tested=body.get("min_tokens", 0),
            batch=batch,
            kind=request.kind or started.prompt.category or "",
        )

    def _tokens_of(self, request: Request) -> list[AuditedToken]:
        """The answer's tokens, up to the first whose id was not recorded."""
        audited: list[AuditedToken] = []
        settings = {}
        for number in request.segments:
            segment = self._session.segments[number]
            settings[number] = (segment.drafting.label, self._drafts_exactly(segment))
        for round_ in request.rounds:
            setting, exact = settings[round_.segment]
            # A stream's chunk may hold any tokens, and shows no draft that was rejected.
            drafts = () if round_.estimated else round_.draft_ids[: round_.verified]
            if len(drafts) < min(round_.accepted + 1, round_.verified):
                drafts = ()
            for token in tokens_of(round_):
                if not token.kept:
                    continue
                if token.token_id is None:
                    return audited
                draft = drafts[token.position] if token.position < len(drafts) else None
                fate = token.fate
                may_have_drafted = round_.estimated and audited and setting != NO_DRAFTER.label
                if may_have_drafted and fate is Fate.PLAIN:
                    fate = Fate.CORRECTION  # or a bonus: a stream does not tell
                text = token.text or ""
                audited.append(
                    AuditedToken(token.token_id, text, fate, draft, round_.t, setting, exact)
                )
        return audited

    def _drafts_exactly(self, segment: Segment) -> bool:
        """Whether the segment's drafts are known to be exact, as `AuditedToken` defines it."""
        launch = self._session.launch_of(segment)
        if launch is None:
            return False
        if launch.ready and "draft sampling" in launch.ready.details:
            return launch.ready.details["draft sampling"] == "greedy"
        if not launch.started.command:  # as in the built-in engine, whose model drafters sample
            return segment.drafting.copies_from_text
        config = " ".join([*launch.started.command, json.dumps(segment.drafting.options)])
        knows_config = "speculative" in config and "--config" not in config
        return knows_config and not _INEXACT_DRAFTS.search(config)


class _BatchCounter:
    """Counts the requests that were running at a time. The times must rise, more or less."""

    def __init__(self, session: Session) -> None:
        self._coming = iter(session.requests.values())
        self._next = next(self._coming, None)
        self._ends: list[float] = []

    def at(self, t: float) -> int:
        while self._next and self._next.outline.t <= t:
            ended = self._next.ended
            heapq.heappush(self._ends, ended.t if ended else float("inf"))
            self._next = next(self._coming, None)
        while self._ends and self._ends[0] < t:
            heapq.heappop(self._ends)
        return max(len(self._ends), 1)


def _first_value(memory: dict[object, int], key: object, value: int) -> int:
    """Returns the first value that was given for the key. The oldest keys are forgotten."""
    if len(memory) > _KEYS_REMEMBERED:
        del memory[next(iter(memory))]
    return memory.setdefault(key, value)


def _body_of(prompt: Prompt, default: Sampling | None) -> dict[str, Any]:
    """The request's fields. Empty if its sampling is not known whole, or a value is not valid."""
    fields = asdict(default) if default else {}
    fields |= prompt.body
    if not fields.keys() >= {"temperature", "top_p", "top_k"}:
        return {}
    body, others = body_in(fields)
    if any(name.endswith("not valid)") for name in others):
        return {}
    return body


def _why_untestable(body: dict[str, Any]) -> str:
    for field, reason in _UNTESTABLE.items():
        if field in body and not is_neutral(field, body[field]):
            return reason
    if forces_a_tool(body) or '"strict": true' in json.dumps(body.get("tools")):
        return "a grammar"
    return ""


def _rules_of(body: dict[str, Any]) -> SamplingRules:
    if body["temperature"] < _GREEDY_BELOW:
        return SamplingRules()
    return SamplingRules(
        max(body["temperature"], _LOWEST_TEMPERATURE),
        body.get("top_p", 1.0),
        body.get("top_k", 0),
        body.get("min_p", 0.0),
    )
