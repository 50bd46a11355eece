"""A run's findings, and the problems that it met."""

from collections import Counter
from collections.abc import Sequence

from specview.sessions.findings import Finding
from specview.sessions.findings.failures import failure_notices
from specview.sessions.model.events import Notice
from specview.sessions.model.session import Session
from specview.sessions.report.document import Block, Callout, Sentence, Tone, Words, section
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import plural

_FINDINGS_SHOWN = 12
_PROBLEMS_SHOWN = 10
_QUOTED_LINES = 6
_QUOTED_CHARACTERS = 600


def finding_blocks(findings: Sequence[Finding], *, everything: bool = False) -> list[Block]:
    """Unless `everything` is asked for, a finding that several settings share is shown once."""
    alike: dict[object, list[Finding]] = {}
    for number, finding in enumerate(findings):
        key = number if everything else (finding.code, finding.message)
        alike.setdefault(key, []).append(finding)
    groups = list(alike.values())
    shown = groups if everything else groups[:_FINDINGS_SHOWN]
    blocks: list[Block] = [_finding_callout(group) for group in shown]
    if len(shown) < len(groups):
        more = plural(len(groups) - len(shown), "more finding")
        blocks.append(Sentence(f"`specview report --all` prints {more}.", "quiet"))
    return section("Findings", blocks)


def problem_blocks(session: Session) -> list[Block]:
    """Warnings and errors, except those that a finding or a failed setting already shows."""
    already_shown = {notice.message for _, _, notice in failure_notices(session)}
    already_shown.update(failure.message for failure in session.failures.values())
    notices = [
        notice
        for notice in session.notices
        if notice.level != "info" and notice.message not in already_shown
    ]
    times = Counter(notice.message for notice in notices)
    by_message = {notice.message: notice for notice in notices}
    distinct = sorted(by_message.values(), key=lambda notice: notice.level != "error")
    blocks: list[Block] = []
    if session.dropped:
        lost = plural(session.dropped, "record")
        blocks.append(Callout(f"{lost} dropped as specview fell behind: counts are short."))
    for notice in distinct[:_PROBLEMS_SHOWN]:
        blocks.append(_notice_callout(notice, times[notice.message]))
    if len(distinct) > _PROBLEMS_SHOWN:
        more = len(distinct) - _PROBLEMS_SHOWN
        blocks.append(Sentence(f"And {more:,} more, which --json lists.", "quiet"))
    return section("Problems met", blocks)


def last_lines(log: str) -> str:
    """The end of another program's own words, where the cause usually is."""
    lines = log.strip().splitlines()[-_QUOTED_LINES:]
    return "\n".join(one_line(line, _QUOTED_CHARACTERS) for line in lines)


def _notice_callout(notice: Notice, times: int) -> Callout:
    aside: str = notice.level
    if times > 1:
        aside += f", {times:,} times"
    tone: Tone = "bad" if notice.level == "error" else "caution"
    facts = [("Next", notice.next_step)] if notice.next_step else []
    return Callout(notice.message, tone, aside, facts, last_lines(notice.detail))


def _finding_callout(group: Sequence[Finding]) -> Callout:
    first = group[0]
    aside = first.code
    if len(group) > 1:
        aside += f", and {len(group) - 1:,} more like it"
    evidence = last_lines(first.evidence)
    facts: list[tuple[str, Words]] = [("Next", first.next_step)]
    if "\n" in evidence:
        return Callout(first.sentence, "caution", aside, facts, evidence)
    return Callout(first.sentence, "caution", aside, [("Evidence", evidence), *facts])
