"""What else a sweep met: failures, refusals, the advisor's picks and the output check."""

import json
from collections.abc import Iterator

from specview.sessions.model.events import Audited
from specview.sessions.report.document import Block, Callout, Phrase, Sentence, Words, section
from specview.sessions.report.troubles import last_lines
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.outputs import OutputDifference, OutputSummary
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import joined, plural

_DIFFERENCES_SHOWN = 3
_SETTINGS_NAMED = 3
_PROMPT_SHOWN = 40  # characters
_LEAD_UP_SHOWN = 24  # characters of the answer, before it differs
_KINDS = {
    "near_tie": "a near-tie, which rounding explains",
    "fault": "no tie: a likely fault",
    "unknown": "so a near-tie cannot be told from a fault",
}


def detail_blocks(outcome: SweepOutcome) -> list[Block]:
    blocks = list(_failures(outcome))
    for refusal in dict.fromkeys(row.latency.refusal for row in outcome.rows if row.latency):
        if refusal:
            blocks.append(Callout("Some requests were refused.", quote=one_line(refusal)))
    for row in outcome.rows:
        name = outcome.names.name(row.setting)
        if row.predicted is not None and row.comparison:
            figures = f"predicted {row.predicted:.2f}×, measured {row.comparison.speedup:.2f}×"
            words = f" was the advisor's pick: {figures}."
            blocks.append(Sentence([Phrase(name, "strong"), words]))
        if row.outputs and row.outputs.differences:
            blocks.append(_output_differences(name, row.outputs))
        if row.outputs and row.outputs.audit:
            blocks.append(_audit(name, row.outputs.audit))
    blocks += _same_outputs(outcome)
    return section("Details", blocks)


def _same_outputs(outcome: SweepOutcome) -> Iterator[Block]:
    names = []
    checked = 0
    for row in outcome.rows:
        if row.outputs and row.outputs.checked and not row.outputs.differences:
            names.append(outcome.names.name(row.setting))
            checked += row.outputs.checked
    if names:
        answers = plural(checked, "answer")
        yield Sentence(f"{joined(names)}: same output as the baseline ({answers}).", "good")


def _failures(outcome: SweepOutcome) -> Iterator[Block]:
    """A callout for each cause of failure, however many settings it stopped."""
    failures = [row.failure for row in outcome.rows if row.failure]
    for alike in grouped(failures, lambda failure: (failure.message, failure.detail)).values():
        failure = alike[0]
        who = outcome.names.name(failure.setting)
        if len(alike) > 1:
            names = dict.fromkeys(outcome.names.rival_name(other.setting) for other in alike)
            who = joined(list(names), _SETTINGS_NAMED)
        facts = [("Next", failure.next_step)] if failure.next_step else []
        title = f"{who} failed. {failure.message}"
        yield Callout(title, "bad", facts=facts, quote=last_lines(failure.detail))


def _audit(name: str, audit: Audited) -> Block:
    words = f"{name}: the audit is {audit.verdict}. {one_line(audit.reason)}"
    if audit.verdict == "faulty":
        next_step = "`specview audit` on this sweep's recording shows the first bad token."
        return Callout(words, "bad", facts=[("Next", next_step)])
    return Sentence(words, "good" if audit.verdict == "sound" else "quiet")


def _output_differences(name: str, outputs: OutputSummary) -> Block:
    differences = outputs.differences
    checked = plural(outputs.checked, "answer")
    worst_first = sorted(differences, key=lambda difference: -abs(difference.check.margin or 0))
    facts: list[tuple[str, Words]] = [
        (f"Token {(difference.check.index or 0) + 1}", _difference_words(difference))
        for difference in worst_first[:_DIFFERENCES_SHOWN]
    ]
    more = len(differences) - _DIFFERENCES_SHOWN
    if more > 0:
        facts.append(("", f"and {more} more, none with a larger margin; --json has all"))
    title = f"{name}: the output differs from the baseline's in {len(differences)} of {checked}."
    return Callout(title, "bad" if outputs.has_fault else "caution", facts=facts)


def _difference_words(difference: OutputDifference) -> Words:
    """Describes where an answer differed. If its text is withheld, only the margin is given."""
    check = difference.check
    margin = "no margin" if check.margin is None else f"margin {check.margin:.3f}"
    words = f"{margin}, {_KINDS[difference.kind]}"
    if check.baseline_text or check.text:
        words = f"baseline {_quoted(check.baseline_text)}, here {_quoted(check.text)}: {words}"
    where = ""
    if difference.prompt.text:
        where += f" In the answer to {_quoted(difference.prompt.text, _PROMPT_SHOWN)}."
    if difference.before:
        where += f" It follows {_quoted(difference.before[-_LEAD_UP_SHOWN:])}."
    return [f"{words}.", Phrase(where, "quiet")]


def _quoted(text: str, limit: int | None = None) -> str:
    return json.dumps(one_line(text, limit), ensure_ascii=False)
