"""What ran, and what went wrong on the way."""

from collections import Counter

from specview.engine.backends import BACKENDS
from specview.inspector.printing.page import Page
from specview.sessions.figures import counted, plural
from specview.sessions.session import Launch, Session

_LAUNCHES_SHOWN = 12
_PROBLEMS_SHOWN = 10
_DETAIL_LINES = 6
_SOURCES = {
    **{name: backend.title for name, backend in BACKENDS.items()},
    "attach": "a running vLLM",
    "log": "a vLLM log",
    "metrics": "a /metrics page",
    "bench": "vllm bench serve",
}
_KINDS = {
    "inspect": "inspect: exact acceptance, indicative speed",
    "measure": "measure: timed as deployed",
    "observe": "observe: under its own traffic",
}


def print_launches(page: Page, session: Session, everything: bool) -> None:
    launches = list(session.launches.values())
    if not launches:
        return
    models = list(dict.fromkeys(filter(None, (launch.started.model for launch in launches))))
    sources = dict.fromkeys(_SOURCES.get(x.started.engine, x.started.engine) for x in launches)
    counts = [plural(len(session.requests), "answer"), plural(session.tokens, "token")]
    page.heading(", ".join(models) or "Model not named", ", ".join(counts * bool(session.requests)))
    facts = [("From", " · ".join([", ".join(sources), *_platform(launches)]))]
    shown = launches if everything else launches[:_LAUNCHES_SHOWN]
    facts += [(f"Launch {x.started.launch}", _describe(x, len(models) > 1)) for x in shown]
    if len(shown) < len(launches):
        facts.append(("", f"and {len(launches) - len(shown):,} more"))
    page.facts(facts)


def _platform(launches: list[Launch]) -> list[str]:
    found: dict[str, None] = {}
    for ready in filter(None, (launch.ready for launch in launches)):
        versions = [f"{name} {text}" for name, text in ready.versions.items() if name != "python"]
        devices = counted(ready.devices)
        found |= dict.fromkeys([*versions, *devices, ready.details.get("platform", "")])
    return list(filter(None, found))[:_LAUNCHES_SHOWN]


def _describe(launch: Launch, with_model: bool) -> str:
    started, ended = launch.started, launch.ended
    known = started.drafting.method or started.drafting.k
    outcome = ended.reason if ended and ended.reason != "stopped" else ""
    parts = (
        started.model * with_model,
        started.drafting.label if known else "",
        _KINDS[started.kind],
        outcome.upper(),
    )
    return " · ".join(filter(None, parts))


def print_problems(page: Page, session: Session) -> None:
    notices = [notice for notice in session.notices if notice.level != "info"]
    times = Counter(notice.message for notice in notices)
    distinct = sorted({n.message: n for n in notices}.values(), key=lambda n: n.level != "error")
    differing = [check for check in session.output_checks if check.index is not None]
    if not (distinct or session.dropped or differing):
        return
    page.heading("Problems met")
    if session.dropped:
        lost = plural(session.dropped, "record")
        page.problem("warning", f"{lost} dropped as specview fell behind: counts are short.")
    if differing:
        answers = f"{len(differing):,} of {plural(len(session.output_checks), 'greedy answer')}"
        page.problem("warning", f"The baseline's output differs in {answers}.")
    for notice in distinct[:_PROBLEMS_SHOWN]:
        repeats = f" ({times[notice.message]:,} times)" * (times[notice.message] > 1)
        detail = [line[:300] for line in notice.detail.strip().splitlines()[-_DETAIL_LINES:]]
        page.problem(notice.level, f"{notice.message}{repeats} {notice.next_step}", detail)
    if len(distinct) > _PROBLEMS_SHOWN:
        page.say(f"and {len(distinct) - _PROBLEMS_SHOWN:,} more, which --json lists")
