"""The text report, which is also the summary of a headless run."""

from collections import Counter

from rich.console import Console
from rich.text import Text

from specview.engine.backends import BACKENDS
from specview.inspector.printing.page import PALETTE, Page
from specview.inspector.printing.report.segments import print_segments
from specview.inspector.printing.streams import print_document
from specview.sessions.analysis.findings import find
from specview.sessions.analysis.findings.failures import told
from specview.sessions.analysis.speed.difference import Comparison
from specview.sessions.analysis.speed.results import comparisons
from specview.sessions.analysis.speed.speedups import between_rounds, speedups
from specview.sessions.figures import counted, number, plural, span, speed
from specview.sessions.report.breakdown import breakdown_blocks
from specview.sessions.report.document import Document
from specview.sessions.session import Launch, Session
from specview.sessions.text import one_line

_FINDINGS_SHOWN = 12
_LAUNCHES_SHOWN = 12
_PROBLEMS_SHOWN = 10
_DETAIL_LINES = 6
_SOURCES = {
    **{name: backend.title for name, backend in BACKENDS.items()},
    "attach": "a running {}",
    "log": "the log of {}",
    "metrics": "the /metrics page of {}",
    "responses": "responses of {}",
    "bench": "vllm bench serve",
}
_KINDS = {
    "inspect": "inspect: exact acceptance, indicative speed",
    "measure": "measure: timed as deployed",
    "observe": "observe: under its own traffic",
}


def print_report(console: Console, session: Session, *, everything: bool = False) -> None:
    """Unless `everything` is asked for, many launches or segments are put in brief."""
    page = Page(console)
    _print_launches(page, session, everything)
    print_segments(page, session, everything)
    if blocks := breakdown_blocks(session):
        page.gap()
        print_document(Document(blocks), console)
    _print_speedups(page, session)
    _print_problems(page, session)
    _print_findings(page, session, everything)


def _print_launches(page: Page, session: Session, everything: bool) -> None:
    launches = list(session.launches.values())
    if not launches:
        return
    models = list(dict.fromkeys(filter(None, (launch.started.model for launch in launches))))
    sources = dict.fromkeys(map(_source, launches))
    counts = [plural(len(session.requests), "answer"), plural(session.tokens, "token")]
    page.heading(", ".join(models) or "Model not named", ", ".join(counts * bool(session.requests)))
    facts = [("From", " · ".join([", ".join(sources), *_platform(launches)]))]
    shown = launches if everything else launches[:_LAUNCHES_SHOWN]
    facts += [(f"Launch {x.started.launch}", _describe(x, len(models) > 1)) for x in shown]
    if len(shown) < len(launches):
        facts.append(("", f"and {len(launches) - len(shown):,} more"))
    page.facts(facts)


def _source(launch: Launch) -> str:
    server = launch.ready.details.get("server") if launch.ready else None
    source = _SOURCES.get(launch.started.engine)
    return source.format(server or "vLLM") if source else launch.started.engine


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


def _print_speedups(page: Page, session: Session) -> None:
    if timed := between_rounds(session):
        page.heading("Measured speed-up", "against plain steps timed between the rounds")
        for one in timed:
            page.say(one.sentence)
    groups: dict[object, list[Comparison]] = {}
    for found in comparisons(session):
        groups.setdefault(found.baseline, []).append(found)
    for group in groups.values():
        at = f" at {label}" if (label := group[0].setting.load.label) else ""
        plain = speed(group[0].baseline.speed)
        page.heading(f"Measured speed-up{at}", f"no drafter: {plain} tokens/s")
        header = ("setting", "tokens/s", "speed-up", "95%", "", "cost", "break-even")
        page.table(header, map(_cells, group), "<>>><>>")
    if groups:
        page.say("Cost: of a round, in plain steps. Break-even: the accepted length it needs.")


def _cells(found: Comparison) -> list[str]:
    return [
        found.drafting.label,
        speed(found.measured.speed),
        f"{found.speedup:.2f}×",
        span(found.interval),
        found.verdict.replace("_", " "),
        number(found.round_cost, 2),
        number(found.break_even, 2),
    ]


def _print_problems(page: Page, session: Session) -> None:
    among_findings = {notice.message for _, _, notice in told(session)}
    notices = [n for n in session.notices if n.level != "info" and n.message not in among_findings]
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


def _print_findings(page: Page, session: Session, everything: bool) -> None:
    drafts = any(one.tally.drafted or one.tally.rates for one in session.segments.values())
    findings = find(session)
    if not (drafts or findings):
        return
    page.heading("Findings")
    if not findings:
        page.say("None: no known fault shows in these figures.")
    for number_, finding in enumerate(findings if everything else findings[:_FINDINGS_SHOWN]):
        if number_:
            page.gap()
        numbered = len(session.segments) > 1 and finding.segment is not None
        code = Text(f" ({finding.code}{f', segment {finding.segment}' * numbered})", "dim")
        page.say(Text.assemble((one_line(finding.sentence), f"bold {PALETTE.yellow}"), code))
        for at, line in enumerate(finding.evidence.splitlines()[-_DETAIL_LINES:]):
            page.say(line[:600], Text(f"{'' if at else 'Evidence':10}", "dim"), indent=4)
        page.say(finding.next_step, Text("Next      ", "dim"), indent=4)
    if not everything and len(findings) > _FINDINGS_SHOWN:
        page.gap()
        page.say(f"--all prints {plural(len(findings) - _FINDINGS_SHOWN, 'more finding')}.")
    if drafts and not speedups(session):
        page.gap()
        page.say(
            "Acceptance is not speed-up, and no comparable baseline was measured here. "
            "`specview sweep` tells whether the drafter makes the model faster."
        )
