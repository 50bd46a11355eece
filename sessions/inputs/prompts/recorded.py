"""A session's requests, as prompts to send again."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from specview.sessions.acceptance.catalogue import same_model
from specview.sessions.inputs.prompts.body import TOKEN_FIELDS, body_in, without
from specview.sessions.model.request import Request
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.settings import Prompt
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import plural

_VARIED = ("cache_salt", "min_tokens")  # these differ between a measurement's passes and warm-up


@dataclass
class Traffic:
    """The recorded requests that can be sent again, and a count of those that cannot."""

    prompts: list[Prompt] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by cause
    changed: Counter[str] = field(default_factory=Counter)  # by what is not as it was
    unread: int = 0  # past the limit

    @property
    def notes(self) -> list[str]:
        """How many can be sent, which cannot, and which will differ."""
        total = len(self.prompts) + self.left_out.total()
        count = f"{len(self.prompts):,} of {plural(total, 'recorded request')} can be sent again."
        if self.unread:
            count += f" With --limit, {self.unread:,} more went unread."
        notes = [count]
        for cause, requests in self.left_out.items():
            notes.append(f"Left out {plural(requests, 'request')} that {cause}.")
        for change, requests in self.changed.items():
            notes.append(f"For {plural(requests, 'request')}, {change}.")
        return notes


def requests_served(session: Session) -> list[Request]:
    """The session's real traffic or, if it has none, the requests of its measurements.

    A measurement repeats its prompts after a short warm-up, so each prompt is taken once, from the
    request that allowed the longest answer.
    """
    served = []
    measured: dict[Prompt, Request] = {}
    for request in session.requests.values():
        if not _is_measurement(launch_of(session, request)):
            served.append(request)
            continue
        prompt = replace(without(request.prompt, _VARIED), ids=request.prompt_ids)
        if prompt not in measured or _allowed_tokens(request) > _allowed_tokens(measured[prompt]):
            measured[prompt] = request
    if measured and not any(request.rounds for request in served):
        return list(measured.values())
    return served


def _is_measurement(launch: Launch | None) -> bool:
    return launch is not None and launch.started.kind == "measure"


def _allowed_tokens(request: Request) -> int:
    return request.outline.max_tokens or request.tokens


def launch_of(session: Session, request: Request) -> Launch | None:
    return session.launch_of(session.segments[request.segments[0]]) if request.segments else None


def is_from_client(session: Session, request: Request) -> bool:
    """Whether its text came from another client of a server, directly or through a capture."""
    started = request.outline
    if started.external or started.author:
        return started.external or started.author == "client"
    # An older sweep does not say whose prompts it sent, and they may be those of a capture.
    return _is_measurement(launch_of(session, request) or session.launch)


def traffic_of(
    session: Session, requests: list[Request], model: str | None = None, limit: int | None = None
) -> Traffic:
    """The requests as prompts. Token ids suit one tokenizer, so another `model` gets messages.

    Only the first `limit` of each category are read back, since long prompts would fill the memory.
    """
    taken: Counter[str | None] = Counter()
    traffic = Traffic()
    first_arrival = None
    for request in sorted(requests, key=lambda request: request.outline.t):
        category = request.outline.prompt.category
        if limit and taken[category] >= limit:
            traffic.unread += 1
            continue
        if cause := why_left_out(request):
            traffic.left_out[cause] += 1
            continue
        prompt, changes = _as_prompt(session, request, model)
        if first_arrival is None:
            first_arrival = request.outline.t
        if not _is_measurement(launch_of(session, request)):
            prompt = replace(prompt, arrival=round(request.outline.t - first_arrival, 6))
        traffic.prompts.append(prompt)
        taken[category] += 1
        traffic.changed.update(changes)
    return traffic


def why_left_out(request: Request) -> str | None:
    """Why the request cannot be sent again, or None if it can."""
    if request.outline.totals_only:
        return "--sample or --max-size kept without text, so recorded arrivals lack them too"
    if lacks := request.outline.lacks:
        return f"the recording holds without {one_line(' and '.join(lacks), 200)}"
    if not (request.prompt.messages or request.has_prompt_ids):
        return "the recording holds without a prompt"
    if request.ended and not request.rounds:
        return "got no answer"
    return None


def _as_prompt(session: Session, request: Request, model: str | None) -> tuple[Prompt, list[str]]:
    """The prompt that repeats a request, and the ways in which it differs from the original."""
    started = request.outline
    launch = launch_of(session, request) or session.launch
    sampling = session.segments[request.segments[0]].started.sampling if request.segments else None
    fields = asdict(sampling) if sampling else {}
    fields |= request.prompt.body
    fields.pop("cache_salt", None)
    ending = request.ended.reason if request.ended else None
    changes = []
    if started.external and ending == "cancelled":
        fields["max_tokens"] = request.tokens
        changes.append("the answer ends where its client gave up")
    elif started.max_tokens or ending == "length":
        fields["max_tokens"] = _allowed_tokens(request)
    body, unknown = body_in(fields)
    changes += [f"{one_line(name, 60)} is not sent" for name in unknown]
    prompt = Prompt(request.prompt.messages, request.prompt.category, body, request.prompt_ids)
    prompt = replace(prompt, from_client=is_from_client(session, request))
    ran_on = launch.started.model if launch else ""
    if prompt.ids and prompt.messages and model and ran_on and not same_model(ran_on, model):
        prompt = replace(without(prompt, TOKEN_FIELDS), ids=())
        name = one_line(ran_on, 200)
        changes.append(f"the messages are sent, since the token ids are those of {name}")
    elif not prompt.ids and started.external:
        changes.append("only the messages were recorded: no exact prompt, schema or stop")
    return prompt, changes
