"""The conclusion of a sweep that knows what runs today: switch, keep it, or undecided."""

from collections.abc import Iterator

from specview.sessions.speed.against_current import AgainstCurrent
from specview.sessions.speed.decision import Answer, Decision
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import SettingResult
from specview.sessions.speed.statement import OUTPUT_FAULT, Statement, speedup_words, tie_words
from specview.sessions.speed.undecided import (
    UNFINISHED,
    more_launches_words,
    trade_off_words,
    why_unusable,
)
from specview.sessions.speed.unfit import UNFIT_WORDS
from specview.sessions.text.figures import duration, speed

_TAILS = {"ttft": "time to first token", "tpot": "time per token"}


def switch_statements(outcome: SweepOutcome) -> Iterator[Statement]:
    """A statement for each load on whether to switch. Each command is given only once."""
    commands = set()
    for decision in outcome.decisions:
        against = decision.against_current
        if against is None:
            continue
        if against.answer == "switch":
            statement = _switch(outcome, decision, against)
        else:
            statement = _no_switch(outcome, decision, against)
        if statement.command in commands:
            statement = statement._replace(command="")
        commands.add(statement.command)
        yield statement


def _switch(outcome: SweepOutcome, decision: Decision, against: AgainstCurrent) -> Statement:
    current, best = against.current, against.best
    assert best
    reasons = [f"It runs at {_gain_over_current(outcome, against)}."]
    if current.unfit:
        reasons.append(f"What you run now {UNFIT_WORDS[current.unfit[0]]}.")
    reasons += _serving_figures(best, current)
    if not current.setting.is_baseline:
        reasons += _over_no_drafter(outcome, "It", best)
    if best is decision.row_of(decision.chosen):
        reasons += tie_words(outcome, [decision])
    if best.has_output_fault:
        reasons.append(OUTPUT_FAULT)
    verb = "Switch" if outcome.complete else "So far, switch"
    headline = f"{verb} to {_alternative_name(outcome, best)}{outcome.names.at(decision.load)}."
    return Statement(_verdict_for(best), headline, " ".join(reasons), best.command)


def _no_switch(outcome: SweepOutcome, decision: Decision, against: AgainstCurrent) -> Statement:
    """The statement where the current setting stays, for good or until more is known."""
    current, best = against.current, against.best
    reasons = []
    if best:
        name = _alternative_name(outcome, best)
        gain = _gain_over_current(outcome, against)
        reasons.append(f"The best other setting, {name}, ran at {gain}.")
    if against.answer == "undecided":
        reasons.append(_what_would_decide(outcome, against))
    if best and not best.setting.is_baseline and not current.setting.is_baseline:
        reasons += _over_no_drafter(outcome, "What you run now", current)

    where = outcome.names.at(decision.load)
    if against.answer == "undecided":
        return Statement("undecided", f"Undecided whether to switch{where}.", " ".join(reasons))
    headline = f"Keep what you have{where}: {_current_name(outcome, current)}."
    reason = " ".join(reasons) or "No other setting can take its place."
    return Statement(_verdict_for(current), headline, reason)


def _verdict_for(row: SettingResult) -> Answer:
    return "do_not_speculate" if row.setting.is_baseline else "speculate"


def _current_name(outcome: SweepOutcome, current: SettingResult) -> str:
    if current.setting.is_baseline:
        return "no drafter"
    return outcome.names.rival_name(current.setting)


def _alternative_name(outcome: SweepOutcome, row: SettingResult) -> str:
    if row.setting.is_baseline and not row.setting.variant:
        return "no drafter"
    return outcome.names.rival_name(row.setting)


def _gain_over_current(outcome: SweepOutcome, against: AgainstCurrent) -> str:
    assert against.comparison
    current = f"what you run now, {_current_name(outcome, against.current)}"
    return speedup_words(outcome, against.comparison, of=current)


def _serving_figures(best: SettingResult, current: SettingResult) -> Iterator[str]:
    """Compares throughput and tail latency, which a speed-up in decoding does not show."""
    if not (best.latency and current.latency):
        return
    new, old = best.latency, current.latency
    yield f"Its throughput is {speed(new.throughput)} tokens/s, against {speed(old.throughput)}."
    if not new.open_loop and (new.throughput or 0) < (old.throughput or 0):
        yield "So it decodes faster, but loses more than that in prefill: check before you deploy."
    tails = []
    for metric, words in _TAILS.items():
        after, before = new.distributions[metric], old.distributions[metric]
        if after.samples and before.samples:
            times = f"{duration(after.percentile(99))} against {duration(before.percentile(99))}"
            tails.append(f"{words} is {times}")
    if tails:
        rough = ", from few requests" if new.distributions["ttft"].too_few_for(99) else ""
        yield f"At p99{rough}, {', and '.join(tails)}."


def _over_no_drafter(outcome: SweepOutcome, subject: str, row: SettingResult) -> Iterator[str]:
    if row.comparison:
        yield f"{subject} runs at {speedup_words(outcome, row.comparison, of='no drafter')}."


def _what_would_decide(outcome: SweepOutcome, against: AgainstCurrent) -> str:
    if against.trade_off:
        return trade_off_words(*against.trade_off, outcome.names)
    if against.untimed:
        return why_unusable(against.untimed, outcome.names)
    if not outcome.complete:
        return UNFINISHED
    if not against.hangs_on:
        return "What you run now misses the SLO too. Try a lower load."
    more_launches = more_launches_words(against.current)
    return f"That is within noise, so nothing shows a reason to change. {more_launches}"
