"""A sweep's decisions in sentences, which the terminal, the app and the exports all get."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specview.sessions.model.settings import LoadLevel
from specview.sessions.speed.against_current import AgainstCurrent
from specview.sessions.speed.decision import Answer, Decision, trade_off_words, why_unusable
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.measurement import grouped
from specview.sessions.speed.names import loads_label, traffic_label
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import SettingResult
from specview.sessions.speed.unfit import UNFIT_WORDS
from specview.sessions.text.figures import duration, joined, speed

_TIES_NAMED = 4
_LOADS_NAMED = 3
_OUTPUT_FAULT = "Its output is not the target's own: check that first."
_TAILS = {"ttft": "time to first token", "tpot": "time per token"}


class Statement(NamedTuple):
    """What to tell of the loads that have the same answer."""

    verdict: Answer
    headline: str
    reason: str
    command: str = ""


def statements(outcome: SweepOutcome) -> Iterator[Statement]:
    """A statement for each setting that wins somewhere, then those of the loads where none does.

    A sweep that knows what runs today answers against that instead, load by load.
    """
    if any(decision.against_current for decision in outcome.decisions):
        yield from _against_current(outcome)
        return
    busiest = outcome.busiest_within_slo
    won = [decision for decision in outcome.decisions if decision.chosen]
    by_winner = grouped(won, lambda decision: _chosen(decision).setting.rival).values()

    def carries_the_most(wins: Sequence[Decision]) -> bool:
        return any(_chosen(decision) in busiest for decision in wins)

    for wins in sorted(by_winner, key=carries_the_most, reverse=True):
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


def speedup_words(outcome: SweepOutcome, comparison: Comparison, of: str = "") -> str:
    """`of` names what it is compared with, where that is not simply the baseline."""
    spread = "timed once: noise unknown"
    if comparison.interval:
        spread = "95%: {:.2f} to {:.2f}".format(*comparison.interval)
    other = f"the speed of {of}" if of else _baseline(outcome)
    words = f"{comparison.speedup:.2f}× {other} ({spread})"
    if comparison.measured.basis != "decode speed" and comparison.measured.trials[0].served:
        words += f", by {comparison.measured.basis}"
    return words


def _chosen(decision: Decision) -> SettingResult:
    row = decision.row_of(decision.chosen)
    assert row
    return row


def _baseline(outcome: SweepOutcome) -> str:
    if outcome.servers:
        return f"the speed of {outcome.servers[0]}"
    variants = {row.setting.variant for row in outcome.rows}
    return "its own baseline's speed" if len(variants) > 1 else "the baseline's speed"


def _of_winner(outcome: SweepOutcome, wins: Sequence[Decision]) -> Statement:
    rows = [_chosen(decision) for decision in wins]
    setting, verdict = rows[0].setting, wins[0].verdict
    at, name = _at(outcome, [win.load for win in wins]), outcome.names.rival_name(setting)
    if len(outcome.servers) == 1:
        headline = f"Measured{at}: {name}."
        reasons = ["It meets the SLO."] if outcome.slo else []
    elif setting.is_baseline and not setting.against:
        variant = f": use {setting.variant}" if setting.variant else ""
        if variant and all(row.setting.variant == setting.variant for row in wins[0].rows):
            variant = f" with {setting.variant}"  # no other variant was its rival
        headline = f"Do not speculate{at}{variant}."
        reasons = [*_why_no_other(outcome, wins)]
    else:
        headline = f"{'Winner' if outcome.complete else 'Best so far'}{at}: {name}."
        explain = _why_no_other if setting.is_baseline else _why_it_wins
        reasons = [*explain(outcome, wins)]
    reasons += [*_ties(outcome, wins), wins[0].lacks]
    if len(outcome.loads) > 1:
        reasons += [_busiest(row) for row in rows if row in outcome.busiest_within_slo]
    if any(row.outputs and row.outputs.has_fault for row in rows):
        reasons.append(_OUTPUT_FAULT)
    return Statement(verdict, headline, " ".join(filter(None, reasons)), rows[0].command)


def _why_it_wins(outcome: SweepOutcome, wins: Sequence[Decision]) -> Iterator[str]:
    row = _chosen(wins[0])
    gains = [win.comparison for win in wins if win.comparison]
    meets = ", and meets the SLO" if outcome.slo else ""
    if len(gains) == 1:
        yield f"It runs at {speedup_words(outcome, gains[0])}{meets}."
    else:
        speedups = [gain.speedup for gain in gains]
        ends = dict.fromkeys(f"{end:.2f}" for end in (min(speedups), max(speedups)))
        yield f"It runs at {' to '.join(ends)}× {_baseline(outcome)}{meets}."
    if reasons := [reason for gain in gains for reason in gain.baseline.unfit]:
        yield f"The baseline {UNFIT_WORDS[reasons[0]]}."
    fastest = max(wins[0].rows, key=lambda other: other.speed)
    if fastest.unfit and not fastest.setting.is_baseline and fastest is not row:
        seems = "is" if fastest.measured and fastest.measured.is_sound else "looks"
        yield f"{_name(outcome, fastest, wins)} {seems} faster{_obstacle(fastest)}."
    family = [other for other in wins[0].rows if other.setting.family == row.setting.family]
    is_clear = outcome.complete and not any(win.ties for win in wins)
    if is_clear and len(family) > 1 and row is family[-1]:
        yield "That is the largest k tried: a larger one may be faster still."


def _why_no_other(outcome: SweepOutcome, wins: Sequence[Decision]) -> Iterator[str]:
    best = max(wins, key=lambda decision: decision.speedup or 0)
    row = best.row_of(best.leader)
    if row and row.comparison:
        kind = "other server" if outcome.servers else "setting"
        but = _obstacle(row) if row.comparison.ratio.verdict() != "slower" else ""
        ran = f"ran at {speedup_words(outcome, row.comparison)}"
        yield f"The best {kind}, {_name(outcome, row, wins)}, {ran}{but}."


def _undecided(outcome: SweepOutcome, alike: Sequence[Decision]) -> Statement:
    best = max(alike, key=lambda decision: decision.speedup or 0)
    row, reason = best.row_of(best.leader), best.lacks
    if row and row.comparison:
        ran = f"ran at {speedup_words(outcome, row.comparison)}"
        reason = f"The best setting, {_name(outcome, row, alike)}, {ran}. {reason}"
    at = _at(outcome, [decision.load for decision in alike])
    return Statement("undecided", f"Undecided{at}.", reason)


def _against_current(outcome: SweepOutcome) -> Iterator[Statement]:
    deployed = set()
    for decision in outcome.decisions:
        if decision.against_current:
            statement = _of_current(outcome, decision, decision.against_current)
            if statement.command in deployed:
                statement = statement._replace(command="")
            deployed.add(statement.command)
            yield statement
    if outcome.nearest_misses:
        yield _nearest_miss(outcome)


def _of_current(outcome: SweepOutcome, decision: Decision, against: AgainstCurrent) -> Statement:
    current, best = against.current, against.best
    at = outcome.names.at(decision.load)
    now = "no drafter" if current.setting.is_baseline else outcome.names.rival_name(current.setting)
    rival = "no drafter"
    if best and (best.setting.variant or not best.setting.is_baseline):
        rival = outcome.names.rival_name(best.setting)
    gain = ""
    if against.comparison:
        gain = speedup_words(outcome, against.comparison, of=f"what you run now, {now}")

    if against.answer == "switch" and best:
        lead = "Switch" if outcome.complete else "So far, switch"
        reasons = [f"It runs at {gain}."]
        if current.unfit:
            reasons.append(f"What you run now {UNFIT_WORDS[current.unfit[0]]}.")
        reasons += [*_serving_figures(best, current), *_over_no_drafter(outcome, best, current)]
        if best is decision.row_of(decision.chosen):
            reasons += _ties(outcome, [decision])
        if best.outputs and best.outputs.has_fault:
            reasons.append(_OUTPUT_FAULT)
        verdict: Answer = "do_not_speculate" if best.setting.is_baseline else "speculate"
        return Statement(verdict, f"{lead} to {rival}{at}.", " ".join(reasons), best.command)

    reasons = [f"The best other setting, {rival}, ran at {gain}."] if gain else []
    if against.answer != "keep":
        reasons.append(_what_would_decide(outcome, against))
    if best and not best.setting.is_baseline:
        reasons += _over_no_drafter(outcome, current, current, subject="What you run now")
    if against.answer == "keep":
        verdict = "do_not_speculate" if current.setting.is_baseline else "speculate"
        reasons = reasons or ["No other setting can take its place."]
        return Statement(verdict, f"Keep what you have{at}: {now}.", " ".join(reasons))
    return Statement("undecided", f"Undecided whether to switch{at}.", " ".join(reasons))


def _serving_figures(best: SettingResult, current: SettingResult) -> Iterator[str]:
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


def _over_no_drafter(
    outcome: SweepOutcome, row: SettingResult, current: SettingResult, subject: str = "It"
) -> Iterator[str]:
    if row.comparison and not current.setting.is_baseline:
        yield f"{subject} runs at {speedup_words(outcome, row.comparison, of='no drafter')}."


def _what_would_decide(outcome: SweepOutcome, against: AgainstCurrent) -> str:
    if against.trade_off:
        return trade_off_words(*against.trade_off, outcome.names)
    if against.untimed:
        return why_unusable(against.untimed, outcome.names)
    if not outcome.complete:
        return "The sweep is unfinished. Go on with `specview sweep --resume`."
    if not against.hangs_on:
        return "What you run now misses the SLO too. Try a lower load."
    launches = against.current.measured.launches if against.current.measured else 1
    return (
        "That is within noise, so nothing shows a reason to change. More launches of both can "
        f"tell them apart: sweep with --launches {max(2 * launches, 3)}."
    )


def _name(outcome: SweepOutcome, row: SettingResult, among: Sequence[object]) -> str:
    """The setting's name, with its load if the sentence is about several loads."""
    names = outcome.names
    return names.name(row.setting) if len(among) > 1 else names.rival_name(row.setting)


def _obstacle(row: SettingResult) -> str:
    """Why a setting that may be faster than the winner did not win."""
    if row.misses and row.unfit[0] == "missed_slo":
        return f", but its {_miss(row)}"
    if row.unfit:
        return f", but {UNFIT_WORDS[row.unfit[0]]}"
    if row.comparison and row.comparison.accepts_too_little:
        return ", and accepts too little to gain"
    return ", but its variant is the slower"


def _ties(outcome: SweepOutcome, wins: Sequence[Decision]) -> Iterator[str]:
    """Names the settings that tie with the winner at every load where it wins."""
    names = [outcome.names.rival_name(tie) for tie in wins[0].ties]
    for win in wins[1:]:
        tied_here = {outcome.names.rival_name(tie) for tie in win.ties}
        names = [name for name in names if name in tied_here]
    if names:
        yield f"Within noise of it: {joined(names, _TIES_NAMED)}."


def _busiest(row: SettingResult) -> str:
    rate = speed(row.latency.throughput if row.latency else None)
    return f"The most within the SLO is {rate} tokens/s, at {row.setting.load.label}."


def _nearest_miss(outcome: SweepOutcome) -> Statement:
    rows = outcome.nearest_misses
    nearest = min(rows, key=lambda row: row.misses[0].factor)
    at = _at(outcome, [row.setting.load for row in rows], every="any")
    reason = f"The nearest miss is {_name(outcome, nearest, rows)}: its {_miss(nearest)}."
    return Statement("undecided", f"No setting meets the SLO{at}.", reason)


def _miss(row: SettingResult) -> str:
    return joined(
        [
            f"{limit.name} is {duration(seconds)} against a limit of {duration(limit.seconds)}"
            for limit, seconds in row.misses
        ]
    )


def _at(outcome: SweepOutcome, loads: Sequence[LoadLevel], every: str = "every") -> str:
    loads = list(dict.fromkeys(loads))
    if len(loads) == 1:
        return outcome.names.at(loads[0])
    if len(loads) == len(outcome.loads) > _LOADS_NAMED:
        return f" at {every} load"
    # The context lengths go unsaid where all of them are covered.
    traffics = {load.traffic_label for load in loads}
    covered = [load for load in outcome.loads if load.traffic_label in traffics]
    if len(loads) == len(covered) < len(outcome.loads):
        return f" at {traffic_label(loads)}"
    return f" at {loads_label(loads)}"
