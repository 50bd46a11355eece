"""A sweep's main table: each setting's speed-up and speed, and how it fares against the SLO."""

from collections.abc import Callable, Iterator, Sequence

from specview.sessions.model.settings import Setting
from specview.sessions.report.document import (
    Block,
    Cell,
    Phrase,
    Table,
    TableColumn,
    TableRow,
    Words,
)
from specview.sessions.report.sweep.rows import (
    TOO_FEW_MARK,
    SettingColumn,
    by_contest,
    marked_name,
    setting_row,
    speedup_cell,
)
from specview.sessions.speed.difference import VERDICT_MARKS, Verdict
from specview.sessions.speed.latency import Latency, Limit
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import Contest, SettingResult
from specview.sessions.speed.unfit import RULED_OUT, UNFIT_WORDS
from specview.sessions.text.figures import UNKNOWN, duration, number, significant, span, speed

_VERDICT_WORDS: dict[Verdict, str] = {
    "faster": "faster",
    "slower": "slower",
    "within_noise": "within noise",
    "noise_unknown": "timed once",
}
_SPEED_MEANINGS = {
    "decoding": "“decoding” leaves out prefill",
    "per answer": "“per answer” is the pace of one answer",
    "overall": "“overall” is all output over the whole time",
}


def speed_table(outcome: SweepOutcome, running: Setting | None) -> list[Block]:
    """The one table of speed-ups. A column that is unknown in every row is left out."""
    measured = [row for row in outcome.rows if row.measured]
    figures: list[SettingColumn] = []
    if len(outcome.servers) != 1:  # a lone server is compared with nothing
        figures += _speedup_figures()
    for figure in _other_figures(measured, outcome.slo):
        if any(figure.cell(row) != UNKNOWN for row in measured):
            figures.append(figure)

    def table_rows(contest: Contest) -> Iterator[TableRow]:
        for row in contest.ranked:
            if note := _instead_of_figures(row, running):
                yield TableRow([marked_name(outcome, row)], note)
            else:
                yield setting_row(outcome, row, [figure.cell(row) for figure in figures])

    rows = by_contest(outcome, outcome.contests, table_rows)
    if not rows:
        return []
    columns = [TableColumn("", "<"), *(figure.column for figure in figures)]
    return [Table(columns, rows, _speed_key(outcome, columns))]


def _speed_key(outcome: SweepOutcome, columns: Sequence[TableColumn]) -> list[str]:
    """Explains only the marks and the speeds that the table has."""
    verdicts = {comparison.verdict for comparison in outcome.comparisons if comparison.is_sound}
    marks = ["★ winner"] if outcome.winners else []
    for verdict, words in _VERDICT_WORDS.items():
        if verdict in verdicts:
            marks.append(f"{VERDICT_MARKS[verdict]} {words}")
    key = [" · ".join(marks)] if marks else []
    titles = [column.title for column in columns if column.title in _SPEED_MEANINGS]
    if titles:
        key.append(f"Of tokens/s, {', and '.join(_SPEED_MEANINGS[title] for title in titles)}.")
    if "decoding" in titles and any(load.request_rate for load in outcome.loads):
        key.append("At a request rate, “decoding” is the pace of one answer.")
    return key


def _instead_of_figures(row: SettingResult, running: Setting | None) -> Words:
    """Why the row has no figures to show, or "" if it has."""
    if row.failure:
        return Phrase(f"failed: {row.failure.message}", "bad")
    if row.is_sound:
        return ""
    if row.measured:
        reason = next(reason for reason in row.unfit if reason not in RULED_OUT)
        return Phrase(UNFIT_WORDS[reason], "caution")
    if row.setting == running:
        return Phrase("measuring…", "strong")
    return Phrase("not measured", "quiet")


def _speedup_figures() -> Iterator[SettingColumn]:
    def speedup(row: SettingResult) -> Cell:
        if comparison := row.sound_comparison:
            return speedup_cell(comparison)
        # The spaces stand in for a verdict's mark, so that the digits line up.
        return "1.00×  " if row.setting.is_baseline else f"{UNKNOWN}  "

    def interval(row: SettingResult) -> Cell:
        comparison = row.sound_comparison
        return Phrase(span(comparison.interval), "quiet") if comparison else ""

    yield SettingColumn(TableColumn("speed-up"), speedup)
    yield SettingColumn(TableColumn("95% range"), interval)


def _other_figures(rows: Sequence[SettingResult], slo: Sequence[Limit]) -> Iterator[SettingColumn]:
    has_decode_speed = any(row.measured and row.measured.basis == "decode speed" for row in rows)
    title = "decoding" if has_decode_speed else "per answer"
    yield SettingColumn(TableColumn(title, group="tokens/s"), _speed_without_prefill)
    yield SettingColumn(TableColumn("overall", group="tokens/s"), _overall_speed)
    yield from map(_limit_figure, slo)
    if slo:
        yield _optional_figure("goodput", lambda latency: significant(latency.goodput(slo)))
    yield _optional_figure("KV cache", lambda latency: number(latency.kv_cache_tokens))
    yield _optional_figure("preempted", lambda latency: number(latency.preemptions))


def _speed_without_prefill(row: SettingResult) -> Cell:
    if row.measured and row.measured.basis != "throughput":
        return speed(row.speed)
    return UNKNOWN


def _overall_speed(row: SettingResult) -> Cell:
    if row.latency:
        return speed(row.latency.throughput)
    if row.measured and row.measured.basis == "throughput":
        return speed(row.speed)
    return UNKNOWN


def _optional_figure(title: str, words: Callable[[Latency], str]) -> SettingColumn:
    """A column that a narrow terminal may drop, filled from each row's latency."""

    def cell(row: SettingResult) -> Cell:
        return words(row.latency) if row.latency else UNKNOWN

    return SettingColumn(TableColumn(title, optional=True), cell)


def _limit_figure(limit: Limit) -> SettingColumn:
    def cell(row: SettingResult) -> Cell:
        if row.latency is None:
            return UNKNOWN
        samples = row.latency.distributions[limit.metric]
        words = duration(samples.percentile(limit.percent))
        if samples.too_few_for(limit.percent):
            words += TOO_FEW_MARK
        if any(miss.limit == limit for miss in row.misses):
            return Phrase(f"{words} ✗", "bad")
        return [words, Phrase(" ✓", "good")]

    return SettingColumn(TableColumn(limit.name.replace("end_to_end", "e2e")), cell)
