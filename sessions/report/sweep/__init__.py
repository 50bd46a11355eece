"""The report of a sweep or of benchmark runs: the answer, one chart, the command, the evidence.

This file puts the parts in order. `speed_table`, `tables`, `charts`, `causes`, `schedule` and
`details` each lay out one of them, and `rows` has what they share.
"""

from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.report.document import (
    Block,
    Headline,
    Sentence,
    ShellCommand,
    Tone,
    section,
)
from specview.sessions.report.sweep import causes, charts, schedule, speed_table, tables
from specview.sessions.speed.cautions import doubts, limits
from specview.sessions.speed.conclusion import statements
from specview.sessions.speed.decision import Answer
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.where_it_pays import where_it_pays

ANSWER_TONES: dict[Answer, Tone] = {
    "speculate": "good",
    "do_not_speculate": "bad",
    "undecided": "caution",
}


def answer_blocks(outcome: SweepOutcome) -> list[Block]:
    """Each answer and what may change it, one chart, and the commands that deploy the answers."""
    answers = list(statements(outcome))
    blocks: list[Block] = [
        Headline(statement.headline, statement.reason, ANSWER_TONES[statement.verdict])
        for statement in answers
    ]
    blocks += map(Sentence, where_it_pays(outcome))
    blocks += (Sentence(doubt, "caution") for doubt in doubts(outcome))
    blocks += charts.speedup_bars(outcome)
    for statement in answers:
        if statement.command:
            lead = "To deploy it:"
            if len(answers) > 1:
                lead = f"{statement.headline} {lead}"
            blocks += [Sentence(lead, "quiet"), ShellCommand(statement.command)]
    return blocks + schedule.schedule_blocks(outcome)


def table_blocks(
    outcome: SweepOutcome, load: LoadLevel | None = None, running: Setting | None = None
) -> list[Block]:
    """The speed table for every load, and the other tables for `load` alone if one is given."""
    chosen = list(outcome.contests)
    if load is not None:
        chosen = [contest for contest in chosen if contest.load == load]
    where = chosen[0].load.label if len(chosen) == 1 else ""
    speed_aside = outcome.loads[0].label if len(outcome.contests) == 1 else "the fastest first"
    return [
        *section("Speed", speed_table.speed_table(outcome, running), speed_aside),
        *causes.cause_blocks(outcome, chosen),
        *section("Latency", tables.latency_table(outcome, chosen), where),
        *section("Acceptance", tables.acceptance_table(outcome, chosen), where),
        *section("By category", tables.category_table(outcome, chosen), where),
    ]


def chart_blocks(outcome: SweepOutcome, load: LoadLevel | None = None) -> list[Block]:
    """The charts that include `load`. With none given, several loads get no chart against k."""
    if not outcome.loads:
        return []
    through = load or outcome.loads[0]
    blocks = charts.against_latency(outcome, through) + charts.against_context(outcome, through)
    if load or len(outcome.contests) == 1:
        blocks += charts.against_k(outcome, through)
    return blocks


def limit_blocks(outcome: SweepOutcome) -> list[Block]:
    return section(
        "How far this holds", [Sentence(words, bullet=True) for words in limits(outcome)]
    )
