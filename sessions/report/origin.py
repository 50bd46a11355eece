"""Where a file's figures come from: the engine, the machine and the launches."""

from collections.abc import Sequence

from specview.sessions.model.session import Launch, Session
from specview.sessions.report.document import Block, FactList, Heading, section
from specview.sessions.text.figures import counted, plural

_LAUNCHES_SHOWN = 12
_PLATFORM_FACTS_SHOWN = 12
_SOURCES = {
    "vllm": "vLLM",
    "torch": "built-in engine",
    "attach": "a running {}",
    "log": "the log of {}",
    "metrics": "the /metrics page of {}",
    "responses": "responses of {}",
    "bench": "vllm bench serve",
    "offline": "the offline example of {}",
}
_KINDS = {
    "inspect": "inspect: exact acceptance, indicative speed",
    "measure": "measure: timed as deployed",
    "observe": "observe: under its own traffic",
}


def title_heading(session: Session) -> Heading:
    size = ""
    if session.requests:
        size = f"{plural(len(session.requests), 'answer')}, {plural(session.tokens, 'token')}"
    return Heading(", ".join(models_of(session)) or "Model not named", size)


def models_of(session: Session) -> list[str]:
    names = (launch.started.model for launch in session.launches.values())
    return list(dict.fromkeys(filter(None, names)))


def origin_blocks(session: Session, *, with_launches: bool, everything: bool) -> list[Block]:
    launches = list(session.launches.values())
    if not launches:
        return []
    sources = ", ".join(dict.fromkeys(map(source_name, launches)))
    facts = [("From", " · ".join([sources, *_platform(launches)]))]
    if not with_launches:
        return section("How it ran", [FactList([*facts, ("Launches", f"{len(launches):,}")])])
    shown = launches if everything else launches[:_LAUNCHES_SHOWN]
    with_model = len(models_of(session)) > 1
    for launch in shown:
        facts.append((f"Launch {launch.started.launch}", _describe(launch, with_model)))
    if len(shown) < len(launches):
        facts.append(("", f"and {len(launches) - len(shown):,} more"))
    return section("How it ran", [FactList(facts)])


def source_name(launch: Launch) -> str:
    server = launch.ready.details.get("server") if launch.ready else None
    source = _SOURCES.get(launch.started.engine)
    return source.format(server or "vLLM") if source else launch.started.engine


def _platform(launches: Sequence[Launch]) -> list[str]:
    """The launches' versions, devices and platforms, each once."""
    facts = []
    for launch in launches:
        ready = launch.ready
        if ready is None:
            continue
        facts += [f"{name} {text}" for name, text in ready.versions.items() if name != "python"]
        facts += counted(ready.devices)
        facts.append(ready.details.get("platform", ""))
    return list(dict.fromkeys(filter(None, facts)))[:_PLATFORM_FACTS_SHOWN]


def _describe(launch: Launch, with_model: bool) -> str:
    started, ended = launch.started, launch.ended
    parts = []
    if with_model and started.model:
        parts.append(started.model)
    if started.drafting.method or started.drafting.k:
        parts.append(started.drafting.label)
    parts.append(_KINDS[started.kind])
    if ended and ended.reason != "stopped":
        parts.append(ended.reason.upper())
    return " · ".join(parts)
