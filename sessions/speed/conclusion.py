"""A sweep's decisions in sentences, which the terminal, the app and the exports all get."""

from collections.abc import Iterator, Sequence

from specview.sessions.model.settings import Setting
from specview.sessions.speed.decision import Decision
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import SettingResult
from specview.sessions.speed.statement import (
    OUTPUT_FAULT,
    Statement,
    at_loads,
    baseline_speed_words,
    speedup_words,
    tie_words,
)
from specview.sessions.speed.switch_conclusion import switch_statements
from specview.sessions.speed.unfit import UNFIT_WORDS
from specview.sessions.text.figures import duration, joined, speed


def statements(outcome: SweepOutcome) -> Iterator[Statement]:
    """A statement for each setting that wins somewhere, then those of the loads where none does.

    A sweep that knows what runs today answers against that instead, load by load.
    """
    if outcome.knows_current:
        yield from switch_statements(outcome)
        if outcome.nearest_misses:
            yield _nearest_miss(outcome)
        return
    busiest = outcome.busiest_within_slo
    won = [decision for decision in outcome.decisions if decision.chosen]
    by_winner = grouped(won, lambda decision: _chosen(decision).setting.without_load).values()

    def is_busiest_within_slo(wins: Sequence[Decision]) -> bool:
        return any(_chosen(decision) in busiest for decision in wins)

    for wins in sorted(by_winner, key=is_busiest_within_slo, reverse=True):
        yield _of_winner(outcome, wins)
    if outcome.nearest_misses:
        yield _nearest_miss(outcome)
    undecided = []
    for decision in outcome.decisions:
        all_miss_the_slo = any(row in decision.rows for row in outcome.nearest_misses)
        if not decision.chosen and not all_miss_the_slo:
            undecided.append(decision)
    for alike in grouped(undecided, lambda decision: decision.lacks).values():
        yield _undecided(outcome, alike)


def _chosen(decision: Decision) -> SettingResult:
    row = decision.row_of(decision.chosen)
    assert row
    return row


def _of_winner(outcome: SweepOutcome, wins: Sequence[Decision]) -> Statement:
    """The statement for one setting. `wins` are the decisions that chose it, one for each load."""
    rows = [_chosen(decision) for decision in wins]
    setting = rows[0].setting
    name = outcome.names.rival_name(setting)
    where = at_loads(outcome, [win.load for win in wins])
    reasons: list[str] = []
    if len(outcome.servers) == 1:
        headline = f"Measured{where}: {name}."
        if outcome.slo:
            reasons.append("It meets the SLO.")
    elif setting.is_baseline and not setting.against:
        headline = f"Do not speculate{where}{_variant_words(setting, wins[0])}."
        reasons += _why_no_other(outcome, wins)
    else:
        title = "Winner" if outcome.complete else "Best so far"
        headline = f"{title}{where}: {name}."
        if setting.is_baseline:  # the first of several running servers
            reasons += _why_no_other(outcome, wins)
        else:
            reasons += _why_it_wins(outcome, wins)
    reasons += tie_words(outcome, wins)
    if wins[0].lacks:
        reasons.append(wins[0].lacks)
    if len(outcome.loads) > 1:
        reasons += [_busiest_words(row) for row in rows if row in outcome.busiest_within_slo]
    if any(row.has_output_fault for row in rows):
        reasons.append(OUTPUT_FAULT)
    return Statement(wins[0].verdict, headline, " ".join(reasons), rows[0].command)


def _variant_words(baseline: Setting, decision: Decision) -> str:
    """Ends "Do not speculate" with the variant of the baseline that won, if it has one."""
    if not baseline.variant:
        return ""
    if all(row.setting.variant == baseline.variant for row in decision.rows):
        return f" with {baseline.variant}"  # no other variant was its rival
    return f": use {baseline.variant}"


def _why_it_wins(outcome: SweepOutcome, wins: Sequence[Decision]) -> Iterator[str]:
    winner = _chosen(wins[0])
    gains = [win.comparison for win in wins if win.comparison]
    meets = ", and meets the SLO" if outcome.slo else ""
    if len(gains) == 1:
        yield f"It runs at {speedup_words(outcome, gains[0])}{meets}."
    else:
        least = f"{min(gain.speedup for gain in gains):.2f}"
        most = f"{max(gain.speedup for gain in gains):.2f}"
        times = least if least == most else f"{least} to {most}"
        yield f"It runs at {times}× {baseline_speed_words(outcome)}{meets}."

    unfit_baselines = [gain.baseline for gain in gains if gain.baseline.unfit]
    if unfit_baselines:
        yield f"The baseline {UNFIT_WORDS[unfit_baselines[0].unfit[0]]}."

    fastest = max(wins[0].rows, key=lambda row: row.speed)
    if fastest is not winner and fastest.unfit and not fastest.setting.is_baseline:
        verb = "is" if fastest.is_sound else "looks"
        name = _name(outcome, fastest, with_load=len(wins) > 1)
        yield f"{name} {verb} faster{_obstacle_words(fastest)}."

    by_k = [row for row in wins[0].rows if row.setting.family == winner.setting.family]
    is_clear = outcome.complete and not any(win.ties for win in wins)
    if is_clear and len(by_k) > 1 and winner is by_k[-1]:
        yield "That is the largest k tried: a larger one may be faster still."


def _why_no_other(outcome: SweepOutcome, wins: Sequence[Decision]) -> Iterator[str]:
    """Says how near the best rival came, where the baseline wins."""
    best = _with_highest_speedup(wins)
    row = best.row_of(best.leader)
    if row is None or row.comparison is None:
        return
    kind = "other server" if outcome.servers else "setting"
    name = _name(outcome, row, with_load=len(wins) > 1)
    but = "" if row.comparison.ratio.verdict() == "slower" else _obstacle_words(row)
    yield f"The best {kind}, {name}, ran at {speedup_words(outcome, row.comparison)}{but}."


def _with_highest_speedup(decisions: Sequence[Decision]) -> Decision:
    return max(decisions, key=lambda decision: decision.speedup or 0)


def _undecided(outcome: SweepOutcome, alike: Sequence[Decision]) -> Statement:
    """The statement for the loads that are undecided for the same reason."""
    best = _with_highest_speedup(alike)
    reason = best.lacks
    row = best.row_of(best.leader)
    if row and row.comparison:
        name = _name(outcome, row, with_load=len(alike) > 1)
        speedup = speedup_words(outcome, row.comparison)
        reason = f"The best setting, {name}, ran at {speedup}. {reason}"
    where = at_loads(outcome, [decision.load for decision in alike])
    return Statement("undecided", f"Undecided{where}.", reason)


def _name(outcome: SweepOutcome, row: SettingResult, with_load: bool) -> str:
    """The setting's name. A sentence about several loads needs its load too."""
    if with_load:
        return outcome.names.name(row.setting)
    return outcome.names.rival_name(row.setting)


def _obstacle_words(row: SettingResult) -> str:
    """Why a setting that may be faster than the winner did not win."""
    if row.misses and row.unfit[0] == "missed_slo":
        return f", but its {_miss_words(row)}"
    if row.unfit:
        return f", but {UNFIT_WORDS[row.unfit[0]]}"
    if row.accepts_too_little:
        return ", and accepts too little to gain"
    return ", but its variant is the slower"


def _busiest_words(row: SettingResult) -> str:
    rate = speed(row.latency.throughput if row.latency else None)
    return f"The most within the SLO is {rate} tokens/s, at {row.setting.load.label}."


def _nearest_miss(outcome: SweepOutcome) -> Statement:
    rows = outcome.nearest_misses
    nearest = min(rows, key=lambda row: row.misses[0].factor)
    where = at_loads(outcome, [row.setting.load for row in rows], all_loads="any load")
    name = _name(outcome, nearest, with_load=len(rows) > 1)
    reason = f"The nearest miss is {name}: its {_miss_words(nearest)}."
    return Statement("undecided", f"No setting meets the SLO{where}.", reason)


def _miss_words(row: SettingResult) -> str:
    return joined(
        [
            f"{limit.name} is {duration(seconds)} against a limit of {duration(limit.seconds)}"
            for limit, seconds in row.misses
        ]
    )
