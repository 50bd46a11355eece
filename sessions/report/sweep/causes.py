"""Where the speed-up went: one setting's losses in full, and the largest loss of every other."""

from collections.abc import Iterator, Sequence

from specview.sessions.report.document import (
    Block,
    Cell,
    Phrase,
    Sentence,
    ShareBar,
    Table,
    TableColumn,
    TableRow,
    Tone,
    section,
)
from specview.sessions.report.sweep.rows import by_contest, setting_row
from specview.sessions.speed.experiments import next_experiment
from specview.sessions.speed.losses import Cause, Losses, TimeSpent, losses_of
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import Contest, SettingResult
from specview.sessions.text.figures import UNKNOWN, duration, number, percent

TITLE = "Where the speed-up went"
CAUSE_NAMES: dict[Cause, str] = {
    "prefill": "prefill, as before",
    "no_draft": "rounds with no draft",
    "answer_ends": "drafts past the end",
    "round_cost": "the round's cost",
    "mixed_steps": "rounds and prefill",
    "slower_prefill": "slower prefill",
    "prefix_cache": "lost prefix hits",
    "kv_cache": "lost KV cache",
    "smaller_batch": "a smaller batch",
    "unexplained": "unexplained",
}
_SMALLEST_SHOWN = 0.005  # of the lost time
_BAR_WIDTH = 8


def cause_blocks(outcome: SweepOutcome, contests: Sequence[Contest]) -> list[Block]:
    """The section on losses, with one setting in full.

    That is the leader, among those of all the loads, that kept least of its accepted length.
    """
    losses_by_row: dict[SettingResult, Losses] = {}
    leaders = []
    for contest in contests:
        explained = []
        for row in contest.ranked:
            if losses := losses_of(row.comparison):
                losses_by_row[row] = losses
                explained.append(row)
        winners = [row for row in explained if row in outcome.winners]
        leaders += winners if winners else explained[:1]
    if not leaders:
        return []

    def share_kept(row: SettingResult) -> float:
        return losses_by_row[row].speedup / losses_by_row[row].accepted_length

    shown = min(leaders, key=share_kept)
    shown_losses = losses_by_row[shown]
    blocks: list[Block] = [_waterfall(shown_losses), _next_step(shown, shown_losses)]
    if len(losses_by_row) > 1:
        blocks.append(_largest_parts(outcome, contests, losses_by_row))
        blocks += _further_steps(losses_by_row, shown_cause=shown_losses.largest)
    return section(TITLE, blocks, outcome.names.name(shown.setting))


def _waterfall(losses: Losses) -> Table:
    def end_row(name: str, speedup: float, words: str) -> TableRow:
        return TableRow([name, "", "", f"{speedup:.2f}×", Phrase(words, "quiet")], strong=True)

    rows = [end_row("accepted length", losses.accepted_length, "if nothing else counted")]
    left = losses.left_after
    for cause, share in losses.shares.items():
        if abs(share) < _SMALLEST_SHOWN:
            continue
        tone: Tone = "bad" if cause == losses.largest else "caution"
        bar = ShareBar(min(max(share, 0), 1), tone, _BAR_WIDTH)
        leaves = f"{left[cause]:.2f}×" if left[cause] else UNKNOWN
        evidence = Phrase(_evidence(cause, losses), "quiet")
        rows.append(TableRow([CAUSE_NAMES[cause], bar, percent(share), leaves, evidence]))
    speed = "of one answer" if losses.own.latency.open_loop else "overall"
    rows.append(end_row("measured", losses.speedup, f"speed {speed}, with prefill"))
    columns = [
        TableColumn("", "<"),
        TableColumn("", "<", optional=True),
        TableColumn("share"),
        TableColumn("leaves"),
        TableColumn("here vs the baseline", "<"),
    ]
    key = "“share” is of the lost time (below 0, a gain); “leaves” is the speed-up left."
    return Table(columns, rows, [key])


def _evidence(cause: Cause, losses: Losses) -> str:
    own, baseline = losses.own, losses.baseline
    match cause:
        case "prefill":
            return f"{percent(baseline.prefill_seconds / baseline.seconds)} of the baseline's time"
        case "no_draft":
            return f"{percent(1 - losses.drafted_share)} of the rounds"
        case "answer_ends":
            return f"answers of {own.tokens / len(own.latency.answers):,.0f} tokens"
        case "round_cost":
            return f"a step: {duration(own.step_seconds)} vs {duration(baseline.step_seconds)}"
        case "mixed_steps":
            steps = [duration(side.seconds / side.steps) for side in (own, baseline)]
            return f"a step, mostly of both: {steps[0]} vs {steps[1]}"
        case "slower_prefill":
            return f"a prompt: {_prefill_time(own)} vs {_prefill_time(baseline)}"
        case "prefix_cache":
            return f"hit rate: {percent(own.hit_rate)} vs {percent(baseline.hit_rate)}"
        case "kv_cache":
            sizes = [number(side.latency.kv_cache_tokens) for side in (own, baseline)]
            return f"tokens: {sizes[0]} vs {sizes[1]}; {_preemptions(losses)}"
        case "smaller_batch":
            return f"mean batch: {own.batch:,.1f} vs {baseline.batch:,.1f}"
        case "unexplained":
            if own.latency.fell_behind:
                return "the server fell behind"
            return _preemptions(losses) if own.latency.preemptions else ""


def _prefill_time(side: TimeSpent) -> str:
    return duration(max(side.prefill_seconds, 0) / len(side.latency.answers))


def _preemptions(losses: Losses) -> str:
    own, baseline = losses.own.latency, losses.baseline.latency
    return f"preemptions: {number(own.preemptions)} vs {number(baseline.preemptions)}"


def _next_step(row: SettingResult, losses: Losses) -> Sentence:
    if losses.largest is None:
        return Sentence("No part is larger than two starts of a server can differ by.", "quiet")
    lead = Phrase(f"Next, for {CAUSE_NAMES[losses.largest]}: ", "strong")
    return Sentence([lead, next_experiment(row, losses)])


def _further_steps(
    losses_by_row: dict[SettingResult, Losses], shown_cause: Cause | None
) -> Iterator[Block]:
    """A next step for each cause that is some row's largest, and that has had none yet."""
    causes = {None, shown_cause}
    for row, losses in losses_by_row.items():
        if losses.largest not in causes:
            causes.add(losses.largest)
            yield _next_step(row, losses)


def _largest_parts(
    outcome: SweepOutcome, contests: Sequence[Contest], losses_by_row: dict[SettingResult, Losses]
) -> Table:
    def table_rows(contest: Contest) -> Iterator[TableRow]:
        for row in contest.ranked:
            if row not in losses_by_row:
                continue
            losses = losses_by_row[row]
            cells: list[Cell] = [f"{losses.accepted_length:.2f}", f"{losses.speedup:.2f}×"]
            if losses.largest:
                cells += [percent(losses.shares[losses.largest]), CAUSE_NAMES[losses.largest]]
            else:
                cells += ["", Phrase("within noise", "quiet")]
            yield setting_row(outcome, row, cells)

    titles = ("accepted length", "with prefill", "share")
    columns = [TableColumn("", "<"), *map(TableColumn, titles), TableColumn("largest part", "<")]
    return Table(columns, by_contest(outcome, contests, table_rows))
