"""The text report, which is also the summary of a headless run."""

from rich.console import Console
from rich.text import Text

from specview.inspector.printing.page import PALETTE, Page
from specview.inspector.printing.report.failures import print_failures
from specview.inspector.printing.report.launches import print_launches, print_problems
from specview.inspector.printing.report.segments import print_segments
from specview.sessions.analysis.findings import find
from specview.sessions.analysis.speedup import Comparison, comparisons
from specview.sessions.figures import number, plural, span, speed
from specview.sessions.session import Session
from specview.sessions.text import one_line

_FINDINGS_SHOWN = 12


def print_report(console: Console, session: Session, *, everything: bool = False) -> None:
    """Unless `everything` is asked for, many launches or segments are put in brief."""
    page = Page(console)
    print_launches(page, session, everything)
    print_segments(page, session, everything)
    print_failures(page, session)
    _print_speedups(page, session)
    print_problems(page, session)
    _print_findings(page, session, everything)


def _print_speedups(page: Page, session: Session) -> None:
    groups: dict[object, list[Comparison]] = {}
    for found in comparisons(session):
        groups.setdefault(found.baseline.conditions, []).append(found)
    for group in groups.values():
        at = f" at concurrency {group[0].concurrency}" * bool(group[0].concurrency)
        plain = speed(group[0].baseline.tokens_per_second)
        page.heading(f"Measured speed-up{at}", f"no drafter: {plain} tokens/s")
        header = ("setting", "tokens/s", "speed-up", "95%", "", "cost", "break-even")
        page.table(header, map(_cells, group), "<>>><>>")
    if groups:
        page.say("Cost: of a round, in plain steps. Break-even: the accepted length it needs.")


def _cells(found: Comparison) -> list[str]:
    return [
        found.drafting.label,
        speed(found.measured.tokens_per_second),
        f"{found.speedup:.2f}×",
        span(found.interval),
        found.verdict.replace("_", " "),
        number(found.round_cost, 2),
        number(found.break_even, 2),
    ]


def _print_findings(page: Page, session: Session, everything: bool) -> None:
    drafts = any(segment.tally.drafted for segment in session.segments.values())
    findings = find(session)
    if not (drafts or findings):
        return
    page.heading("Findings")
    if not findings:
        page.say("None: no known fault shows in these figures.")
    for number_, finding in enumerate(findings if everything else findings[:_FINDINGS_SHOWN]):
        if number_:
            page.gap()
        where = ""
        if len(session.segments) > 1 and finding.segment is not None:
            where = f"  segment {finding.segment}, {session.segments[finding.segment].label}"
        page.say(Text.assemble((finding.code, f"bold {PALETTE.yellow}"), (one_line(where), "dim")))
        page.say(finding.message, indent=4)
        page.say(finding.evidence, Text("Evidence  ", "dim"), indent=4)
        page.say(finding.next_step, Text("Next      ", "dim"), indent=4)
    if not everything and len(findings) > _FINDINGS_SHOWN:
        page.gap()
        page.say(f"--all prints {plural(len(findings) - _FINDINGS_SHOWN, 'more finding')}.")
    if drafts and not comparisons(session):
        page.gap()
        page.say(
            "Acceptance is not speed-up, and no comparable baseline was measured here. "
            "`specview sweep` tells whether the drafter makes the model faster."
        )
