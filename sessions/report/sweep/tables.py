"""A sweep's tables: speed, latency, acceptance, and speed by category."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.report.acceptance import shaded_positions
from specview.sessions.report.document import (
    Block,
    Cell,
    Phrase,
    Table,
    TableColumn,
    TableRow,
    Tone,
    Words,
)
from specview.sessions.speed.difference import VERDICT_MARKS, Comparison, Verdict
from specview.sessions.speed.latency import (
    METRICS,
    PERCENTILES,
    TITLES,
    Distribution,
    Latency,
    Limit,
)
from specview.sessions.speed.measurement import Basis
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import Contest, SettingResult
from specview.sessions.speed.unfit import RULED_OUT, UNFIT_WORDS
from specview.sessions.text.figures import (
    UNKNOWN,
    duration,
    number,
    percent,
    significant,
    span,
    speed,
)

VERDICT_TONES: dict[Verdict, Tone] = {
    "faster": "good",
    "slower": "bad",
    "within_noise": "caution",
    "noise_unknown": "caution",
}
_TOO_FEW = "*"
_LONGEST_MILLISECONDS = 9.9995  # seconds
_VERDICT_WORDS: dict[Verdict, str] = {
    "faster": "faster",
    "slower": "slower",
    "within_noise": "within noise",
    "noise_unknown": "timed once",
}
_SPEED_TITLES: dict[Basis, str] = {
    "decode speed": "decoding",
    "time per token": "per answer",
    "throughput": "overall",
}
_SPEED_MEANINGS = {
    "decoding": "“decoding” leaves out prefill",
    "per answer": "“per answer” is the pace of one answer",
    "overall": "“overall” is all output over the whole time",
}
_ACCEPTANCE_KEY = (
    "Accepted length is not a speed-up. A drafter pays where it is above the break-even length, "
    "which follows from the cost of a round in decode steps."
)


class _Figure(NamedTuple):
    """A column, and how to fill it."""

    column: TableColumn
    cell: Callable[[SettingResult], Cell]


def load_of(contest: Contest) -> LoadLevel:
    return contest.rows[0].setting.load


def contest_name(outcome: SweepOutcome, contest: Contest) -> str:
    """Names a contest by its load, and by whatever else tells it from the others."""
    first = contest.rows[0]
    parts = [first.setting.load.label]
    if len({row.setting.model for row in outcome.rows}) > 1:
        parts.insert(0, first.setting.model)
    alike = [
        other
        for other in outcome.contests
        if (other.rows[0].setting.model, load_of(other)) == (first.setting.model, load_of(contest))
    ]
    if len(alike) > 1:
        place = next(at for at, other in enumerate(alike, 1) if other is contest)
        parts.append(f"workload {place}")
    return ", ".join(filter(None, parts)) or "load not known"


def ranked(contest: Contest) -> list[SettingResult]:
    return sorted(contest.rows, key=lambda row: (bool(row.failure), -row.speed))


def sound_comparison(row: SettingResult) -> Comparison | None:
    """A speed-up is shown only where the speeds on both its sides can be believed."""
    comparison = row.comparison
    if comparison and comparison.measured.is_sound and comparison.baseline.is_sound:
        return comparison
    return None


def marked_name(outcome: SweepOutcome, row: SettingResult) -> str:
    name = outcome.names.rival_name(row.setting)
    if any(row.setting.rival == contest.current for contest in outcome.contests):
        name += " (now)"
    return f"★ {name}" if row in outcome.winners else name


def speed_table(outcome: SweepOutcome, running: Setting | None) -> list[Block]:
    """The one table of speed-ups. A column that is unknown in every row is left out."""
    measured = [row for row in outcome.rows if row.measured]
    figures = [] if len(outcome.servers) == 1 else [*_speedup_figures()]
    for figure in _other_figures(measured, outcome.slo):
        if any(figure.cell(row) != UNKNOWN for row in measured):
            figures.append(figure)

    def table_row(row: SettingResult) -> TableRow:
        name = marked_name(outcome, row)
        if note := _instead_of_figures(row, running):
            return TableRow([name], note)
        cells = [name, *(figure.cell(row) for figure in figures)]
        return TableRow(cells, strong=row in outcome.winners)

    rows = by_contest(outcome, outcome.contests, lambda contest: map(table_row, ranked(contest)))
    columns = [TableColumn("", "<"), *(figure.column for figure in figures)]
    return [Table(columns, rows, _speed_key(outcome, columns))] if rows else []


def _speed_key(outcome: SweepOutcome, columns: Sequence[TableColumn]) -> list[str]:
    """Explains only the marks and the speeds that the table has."""
    verdicts = {
        comparison.verdict for comparison in map(sound_comparison, outcome.rows) if comparison
    }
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


def latency_table(outcome: SweepOutcome, contests: Sequence[Contest]) -> list[Block]:
    latencies = [row.latency for contest in contests for row in contest.rows if row.latency]
    if not latencies:
        return []
    figures = []
    for metric in METRICS:
        figures += _latency_figures(metric, latencies)

    def rows_of(contest: Contest) -> Iterator[TableRow]:
        for row in ranked(contest):
            if row.latency:
                cells = [marked_name(outcome, row), *(figure.cell(row) for figure in figures)]
                yield TableRow(cells, strong=row in outcome.winners)

    key = []
    distributions: list[Distribution] = []
    for latency in latencies:
        distributions += latency.distributions.values()
    if any(distribution.too_few_for(PERCENTILES[-1]) for distribution in distributions):
        key.append(f"{_TOO_FEW} too few samples: p90 needs 10, and p99 needs 100.")
    columns = [TableColumn("", "<"), *(figure.column for figure in figures)]
    return [Table(columns, by_contest(outcome, contests, rows_of), key)]


def acceptance_table(outcome: SweepOutcome, contests: Sequence[Contest]) -> list[Block]:
    """Acceptance by k and position, with what it is worth beside each row."""
    tallies = {}
    for contest in contests:
        for row in contest.rows:
            if row.measured and row.measured.tally.drafted:
                tallies[row] = row.measured.tally
    if not tallies:
        return []
    shaded, cells = shaded_positions([tally.per_position or () for tally in tallies.values()])
    positions = dict(zip(tallies, cells, strict=True))

    def rows_of(contest: Contest) -> Iterator[TableRow]:
        for row in contest.rows:
            if row in tallies:
                comparison = sound_comparison(row)
                worth = [
                    number(tallies[row].mean_accepted_length, 2),
                    number(comparison.break_even if comparison else None, 2),
                    number(comparison.round_cost if comparison else None, 2),
                ]
                cells = [marked_name(outcome, row), *worth, *positions[row]]
                yield TableRow(cells, strong=row in outcome.winners)

    columns = [
        TableColumn("", "<"),
        TableColumn("measured", group="accepted length"),
        TableColumn("break-even", group="accepted length"),
        TableColumn("round cost"),
        *shaded,
    ]
    return [Table(columns, by_contest(outcome, contests, rows_of), [_ACCEPTANCE_KEY])]


def category_table(outcome: SweepOutcome, contests: Sequence[Contest]) -> list[Block]:
    split = {}
    for contest in contests:
        for row in contest.rows:
            comparison = sound_comparison(row)
            parts = comparison.by_category() if comparison else {}
            if parts:
                split[row] = parts
    categories = list(dict.fromkeys(name for parts in split.values() for name in parts))
    if len(categories) < 2:
        return []

    def cell(comparison: Comparison | None) -> Words:
        if comparison is None:
            return UNKNOWN
        rate = percent(comparison.measured.tally.acceptance_rate)
        return [_speedup_cell(comparison), Phrase(f" {rate:>4}", "quiet")]

    def rows_of(contest: Contest) -> Iterator[TableRow]:
        for row in ranked(contest):
            if row in split:
                cells = [cell(split[row].get(category)) for category in categories]
                yield TableRow([marked_name(outcome, row), *cells], strong=row in outcome.winners)

    columns = [TableColumn("", "<"), *(TableColumn(name[:24]) for name in categories)]
    key = ["Each cell has the speed-up, then the share of drafted tokens that were accepted."]
    return [Table(columns, by_contest(outcome, contests, rows_of), key)]


def by_contest(
    outcome: SweepOutcome,
    contests: Sequence[Contest],
    rows_of: Callable[[Contest], Iterator[TableRow]],
) -> list[TableRow]:
    """Where there are several loads, each has its name above its rows."""
    table: list[TableRow] = []
    for contest in contests:
        rows = list(rows_of(contest))
        if rows and len(contests) > 1:
            table.append(TableRow(note=contest_name(outcome, contest)))
        table += rows
    return table


def _instead_of_figures(row: SettingResult, running: Setting | None) -> Words:
    if row.failure:
        return Phrase(f"failed: {row.failure.message}", "bad")
    if row.measured and not row.measured.is_sound:
        reason = next(reason for reason in row.unfit if reason not in RULED_OUT)
        return Phrase(UNFIT_WORDS[reason], "caution")
    if row.measured:
        return ""
    if row.setting == running:
        return Phrase("measuring…", "strong")
    return Phrase("not measured", "quiet")


def _speedup_cell(comparison: Comparison) -> Phrase:
    verdict = comparison.verdict
    return Phrase(f"{comparison.speedup:.2f}× {VERDICT_MARKS[verdict]}", VERDICT_TONES[verdict])


def _speedup_figures() -> Iterator[_Figure]:
    def speedup(row: SettingResult) -> Cell:
        if comparison := sound_comparison(row):
            return _speedup_cell(comparison)
        return "1.00×  " if row.setting.is_baseline else f"{UNKNOWN}  "

    def interval(row: SettingResult) -> Cell:
        comparison = sound_comparison(row)
        return Phrase(span(comparison.interval), "quiet") if comparison else ""

    yield _Figure(TableColumn("speed-up"), speedup)
    yield _Figure(TableColumn("95% range"), interval)


def _other_figures(rows: Sequence[SettingResult], slo: Sequence[Limit]) -> Iterator[_Figure]:
    def of_latency(figure: Callable[[Latency], str]) -> Callable[[SettingResult], Cell]:
        return lambda row: figure(row.latency) if row.latency else UNKNOWN

    def on_basis(*bases: Basis) -> Callable[[SettingResult], Cell]:
        return lambda row: speed(
            row.speed if row.measured and row.measured.basis in bases else None
        )

    def overall(row: SettingResult) -> Cell:
        if row.latency:
            return speed(row.latency.throughput)
        return on_basis("throughput")(row)

    decoding = any(row.measured and row.measured.basis == "decode speed" for row in rows)
    title = _SPEED_TITLES["decode speed" if decoding else "time per token"]
    yield _Figure(TableColumn(title, group="tokens/s"), on_basis("decode speed", "time per token"))
    yield _Figure(TableColumn(_SPEED_TITLES["throughput"], group="tokens/s"), overall)
    yield from map(_limit_figure, slo)
    if slo:
        goodput = of_latency(lambda latency: significant(latency.goodput(slo)))
        yield _Figure(TableColumn("goodput", optional=True), goodput)
    kv_cache = of_latency(lambda latency: number(latency.kv_cache_tokens))
    yield _Figure(TableColumn("KV cache", optional=True), kv_cache)
    preempted = of_latency(lambda latency: number(latency.preemptions))
    yield _Figure(TableColumn("preempted", optional=True), preempted)


def _limit_figure(limit: Limit) -> _Figure:
    def cell(row: SettingResult) -> Cell:
        if row.latency is None:
            return UNKNOWN
        samples = row.latency.distributions[limit.metric]
        words = duration(samples.percentile(limit.percent))
        if samples.too_few_for(limit.percent):
            words += _TOO_FEW
        if any(miss.limit == limit for miss in row.misses):
            return Phrase(f"{words} ✗", "bad")
        return [words, Phrase(" ✓", "good")]

    return _Figure(TableColumn(limit.name.replace("end_to_end", "e2e")), cell)


def _latency_figures(metric: str, latencies: Sequence[Latency]) -> list[_Figure]:
    """A column for each percentile, all in one unit."""
    distributions = [latency.distributions[metric] for latency in latencies]
    longest = max(distribution.percentile(PERCENTILES[-1]) or 0 for distribution in distributions)
    in_seconds = longest >= (1 if metric == "end_to_end" else _LONGEST_MILLISECONDS)
    unit, scale = ("s", 1) if in_seconds else ("ms", 1000)
    group = f"{TITLES[metric]}, {unit}"

    def figure(percentile: int) -> _Figure:
        # Digits stay above each other, though only some of them are followed by a mark.
        any_marked = any(distribution.too_few_for(percentile) for distribution in distributions)
        pad = " " if any_marked else ""

        def cell(row: SettingResult) -> Cell:
            assert row.latency
            samples = row.latency.distributions[metric]
            seconds = samples.percentile(percentile)
            words = significant(seconds and seconds * scale)
            if samples.too_few_for(percentile):
                return Phrase(words + _TOO_FEW, "quiet")
            return words + pad

        return _Figure(TableColumn(f"p{percentile}{pad}", group=group), cell)

    return [figure(percentile) for percentile in PERCENTILES]
