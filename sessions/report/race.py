"""A race as blocks, for the report, the exports and the end of a run."""

from specview.sessions.model.session import Session
from specview.sessions.report.document import (
    Block,
    Heading,
    Headline,
    PositionChart,
    Sentence,
    ShellCommand,
)
from specview.sessions.report.whatif import what_if_table
from specview.sessions.speed.sweep_command import LiveStart, what_command_lacks
from specview.sessions.whatif.race import RaceRanking

_CURVES_SHOWN = 6
_NAME_THE_CAPTURE = (
    "These requests came from a capture. Name that file in the command instead, to measure at its "
    "load and against what you run now."
)


def race_blocks(ranking: RaceRanking, *, with_chart: bool = True) -> list[Block]:
    table = ranking.table
    blocks: list[Block] = [
        Headline(*ranking.headline, "good" if ranking.decided and ranking.picks else "strong"),
        Sentence(f"All were scored on the same text: {ranking.subject}.", "quiet"),
        what_if_table(table, ranking.picks).table,
    ]
    if with_chart:
        rows = ranking.rows[:_CURVES_SHOWN]
        chart = PositionChart({table.name(row): row.figures.position_estimates for row in rows})
        caption = "The share of rounds that would accept each position, with its 95% interval."
        blocks += [chart, Sentence(caption, "quiet")]
    return blocks + [Sentence(note, bullet=True) for note in table.notes]


def race_next(
    session: Session | None, ranking: RaceRanking, prompts: str | None, live: LiveStart | None
) -> list[Block]:
    """The sweep that would confirm the race. `prompts` is a file that has its requests."""
    command = ranking.command(prompts, live)
    if command is None:
        return []
    purpose = "time those marked ★ against no drafter in clean launches"
    blocks: list[Block] = [Heading("Next", purpose), ShellCommand(command)]
    if lacks := what_command_lacks(
        ranking.table.answers.launch, live, names_the_file=bool(prompts)
    ):
        blocks.append(Sentence(lacks, "quiet"))
    if prompts and session and _repeats_a_capture(session):
        blocks.append(Sentence(_NAME_THE_CAPTURE))
    return blocks


def _repeats_a_capture(session: Session) -> bool:
    newest = (session.requests[number].outline for number in session.requests.in_full[-20:])
    return any(outline.author == "client" and not outline.external for outline in newest)
