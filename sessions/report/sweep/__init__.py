"""A sweep's result, or that of benchmark runs: the answer, one chart, the command, the evidence."""

from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.report.document import (
    Block,
    Headline,
    Sentence,
    ShellCommand,
    Tone,
    section,
)
from specview.sessions.report.sweep import causes, charts, schedule, tables
from specview.sessions.speed.cautions import doubts, limits
from specview.sessions.speed.conclusion import statements
from specview.sessions.speed.decision import Answer
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.statement import Statement
from specview.sessions.speed.where_it_pays import where_it_pays

ANSWER_TONES: dict[Answer, Tone] = {
    "speculate": "good",
    "do_not_speculate": "bad",
    "undecided": "caution",
}


def answer_blocks(outcome: SweepOutcome) -> list[Block]:
    """Each answer and what may change it, one chart, and the commands that deploy the answers."""
    said = list(statements(outcome))
    blocks: list[Block] = [
        Headline(statement.headline, statement.reason, ANSWER_TONES[statement.verdict])
        for statement in said
    ]
    blocks += map(Sentence, where_it_pays(outcome))
    blocks += (Sentence(doubt, "caution") for doubt in doubts(outcome))
    blocks += charts.speedup_bars(outcome)
    for statement in said:
        if statement.command:
            blocks += [Sentence(_to_deploy(statement, len(said)), "quiet")]
            blocks += [ShellCommand(statement.command)]
    return blocks + schedule.schedule_blocks(outcome)


def table_blocks(
    outcome: SweepOutcome, load: LoadLevel | None = None, running: Setting | None = None
) -> list[Block]:
    """Speed at every load, and the other tables at `load`, or else at every load too."""
    chosen = [contest for contest in outcome.contests if load in (None, tables.load_of(contest))]
    where = tables.load_of(chosen[0]).label if len(chosen) == 1 else ""
    every_load = outcome.loads[0].label if len(outcome.contests) == 1 else "the fastest first"
    return [
        *section("Speed", tables.speed_table(outcome, running), every_load),
        *causes.cause_blocks(outcome, chosen),
        *section("Latency", tables.latency_table(outcome, chosen), where),
        *section("Acceptance", tables.acceptance_table(outcome, chosen), where),
        *section("By category", tables.category_table(outcome, chosen), where),
    ]


def chart_blocks(outcome: SweepOutcome, load: LoadLevel | None = None) -> list[Block]:
    """The charts through `load`. Without one, a grid has only its charts across loads."""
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


def _to_deploy(statement: Statement, among: int) -> str:
    return f"{statement.headline} To deploy it:" if among > 1 else "To deploy it:"
