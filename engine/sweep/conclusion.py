"""A sweep's answer in sentences, which the terminal, the app and the recording all get."""

from collections.abc import Iterator, Sequence

from specview.engine.sweep.outcome import Outcome, Row, Schedule, Winner
from specview.engine.sweep.plan import SweepPlan
from specview.sessions.analysis.crossings import Crossing
from specview.sessions.analysis.speedup import Comparison, winner_of
from specview.sessions.events import Recommendation
from specview.sessions.figures import duration, joined, speed
from specview.sessions.settings import LoadLevel, Setting

_TIES_NAMED = 4
_LOADS_NAMED = 3
_AXES = {"concurrency": "concurrency {}", "request_rate": "{} requests/s", "context": "context {}"}


def recommendations(outcome: Outcome) -> Iterator[Recommendation]:
    """One for each setting that wins somewhere, then where none does, then a schedule."""
    wins: dict[Setting, list[Winner]] = {}
    for winner in outcome.winners:
        wins.setdefault(winner.row.setting.rival, []).append(winner)
    busiest = outcome.busiest_within_slo
    for alike in sorted(wins.values(), key=lambda alike: not any(one in busiest for one in alike)):
        headline, reason = _verdict(outcome, alike)
        more = [
            _busiest(one.row) for one in alike if one in busiest and len(outcome.plan.loads) > 1
        ]
        if any(one.row.outputs and one.row.outputs.has_fault for one in alike):
            more.append("Its output differs from the baseline's beyond a tie: check that first.")
        yield Recommendation(headline, " ".join([reason, *more]), alike[0].command or "")
    if outcome.nearest_misses:
        yield _nearest_miss(outcome.plan, outcome.nearest_misses)
    if outcome.schedule:
        yield _scheduled(outcome.schedule)


def where_it_pays(outcome: Outcome) -> Iterator[str]:
    """A sentence for each drafter and axis. What several have in common is said once."""
    plan = outcome.plan
    lines: dict[tuple[str, str], list[Crossing]] = {}
    for setting, crossing in outcome.crossings:
        lines.setdefault((plan.family_name(setting), crossing.axis), []).append(crossing)
    drafters: dict[str, list[str]] = {}
    for (name, _), every in lines.items():
        places: dict[str, list[LoadLevel]] = {}
        for crossing in [one for one in every if one.ranges] or every:
            places.setdefault(_crosses(crossing), []).append(crossing.held)
        parts = [
            words + (f" at {_loads(held)}" if len(held) < len(every) else "")
            for words, held in places.items()
        ]
        drafters.setdefault("; ".join(parts), []).append(name)
    against = f"Against {next(iter(plan.servers))}, " if plan.servers else ""
    for words, names in drafters.items():
        yield f"{against}{'Each of ' * (len(names) > 1 and not against)}{joined(names)} {words}."


def speedup_words(plan: SweepPlan, comparison: Comparison) -> str:
    interval = comparison.interval
    spread = "95%: {:.2f} to {:.2f}".format(*interval) if interval else "timed once: noise unknown"
    noise = ", within noise" if comparison.verdict == "within_noise" else ""
    return f"{comparison.speedup:.2f}× {_baseline(plan)} ({spread}){noise}"


def _baseline(plan: SweepPlan) -> str:
    if plan.servers:
        return f"the speed of {next(iter(plan.servers))}"
    return "its own baseline's speed" if len(plan.variants) > 1 else "the baseline's speed"


def _verdict(outcome: Outcome, wins: Sequence[Winner]) -> tuple[str, str]:
    plan, setting = outcome.plan, wins[0].row.setting
    at = _at(plan, [one.row.setting.load for one in wins])
    if len(plan.servers) == 1:
        meets = "It meets the SLO. " if plan.slo else ""
        return f"Measured{at}: {plan.rival_name(setting)}.", f"{meets}Add a --url to compare with."
    if setting.is_baseline and not plan.servers:
        rivals = [one.challenger.comparison for one in wins if one.challenger]
        unproven = any(one and one.verdict in ("within_noise", "noise_unknown") for one in rivals)
        hedge = ", so far" if not outcome.complete else ", on this evidence" if unproven else ""
        variant = f": use {setting.variant}" if setting.variant else ""
        headline = f"Do not speculate{at}{hedge}{variant}."
    else:
        headline = f"{'Winner' if outcome.complete else 'Best so far'}{at}: "
        headline += f"{plan.rival_name(setting)}."
    reasons = _why_no_other if setting.is_baseline else _why_it_wins
    return headline, " ".join([*reasons(outcome, wins), *_ties(plan, wins)])


def _why_it_wins(outcome: Outcome, wins: Sequence[Winner]) -> Iterator[str]:
    plan, row = outcome.plan, wins[0].row
    gains = [one.row.comparison for one in wins if one.row.comparison]
    meets = ", and meets the SLO" if plan.slo else ""
    if len(gains) == 1:
        yield f"It runs at {speedup_words(plan, gains[0])}{meets}."
    else:
        ends = dict.fromkeys(f"{pick(one.speedup for one in gains):.2f}" for pick in (min, max))
        yield f"It runs at {' to '.join(ends)}× {_baseline(plan)}{meets}."
    if any(winner_of([one]) is None for one in gains):
        yield "The baseline misses the SLO, or falls behind."
    rival = wins[0].challenger
    if rival and rival.speed > row.speed and (rival.misses or rival.fell_behind):
        name = plan.name(rival.setting) if len(wins) > 1 else plan.rival_name(rival.setting)
        yield f"{name} is faster{_obstacle(rival)}."
    ks = plan.ks_of(row.setting)
    clear = outcome.complete and not any(one.ties for one in wins)
    if clear and len(ks) > 1 and row.drafting.k == ks[-1]:
        yield "That is the largest k tried: a larger one may be faster still."


def _why_no_other(outcome: Outcome, wins: Sequence[Winner]) -> Iterator[str]:
    plan = outcome.plan
    rivals = [(row, row.comparison) for one in wins if (row := one.challenger) and row.comparison]
    if rivals:
        row, best = max(rivals, key=lambda rival: rival[1].speedup)
        name = plan.name(row.setting) if len(wins) > 1 else plan.rival_name(row.setting)
        kind = "other server" if plan.servers else "setting"
        but = _obstacle(row) if winner_of([best]) else ""
        yield f"The best {kind}, {name}, ran at {speedup_words(plan, best)}{but}."
        if best.speedup > 1 and best.verdict == "within_noise" and outcome.complete:
            yield "More --repeats may show a gain."


def _obstacle(row: Row) -> str:
    """Why one that beat its baseline did not win."""
    if row.misses:
        return f", but its {_miss(row)}"
    return ", but fell behind" if row.fell_behind else ", but its variant is the slower"


def _ties(plan: SweepPlan, wins: Sequence[Winner]) -> Iterator[str]:
    """Only those that tie wherever it wins."""
    first, *others = ([plan.rival_name(row.setting) for row in one.ties] for one in wins)
    if names := [name for name in first if all(name in ties for ties in others)]:
        yield f"Within noise of it: {joined(names, _TIES_NAMED)}."


def _busiest(row: Row) -> str:
    rate = speed(row.latency.throughput if row.latency else None)
    return f"The most within the SLO is {rate} tokens/s, at {row.setting.load.label}."


def _nearest_miss(plan: SweepPlan, rows: Sequence[Row]) -> Recommendation:
    row = min(rows, key=lambda row: row.misses[0].factor)
    name = plan.name(row.setting) if len(rows) > 1 else plan.rival_name(row.setting)
    at = _at(plan, [row.setting.load for row in rows]).replace("every", "any")
    return Recommendation(
        f"No setting meets the SLO{at}.", f"The nearest miss is {name}: its {_miss(row)}."
    )


def _miss(row: Row) -> str:
    return joined(
        [
            f"{limit.name} is {duration(seconds)} against a limit of {duration(limit.seconds)}"
            for limit, seconds in row.misses
        ]
    )


def _scheduled(schedule: Schedule) -> Recommendation:
    *closed, (last_from, _, last_k) = schedule.ranges
    parts = [f"k={k} up to {last}" for _, last, k in closed]
    ranges = ", ".join([*parts, f"k={last_k} from {last_from}"])
    caution = "The schedule itself was not measured."
    if schedule.objection:
        caution = f"No schedule is recommended: {schedule.objection}."
    elif any(k == 0 for _, _, k in schedule.ranges):
        caution += " At k=0 the drafter still runs, so expect less than the baseline there."
    headline = f"The best k of {schedule.drafting.method} depends on the batch size:"
    return Recommendation(headline, f"{ranges}. {caution}", schedule.command)


def _crosses(crossing: Crossing) -> str:
    def values(*ends: float, between: str = " to ") -> str:
        return _AXES[crossing.axis].format(between.join(f"{end:,.10g}" for end in sorted({*ends})))

    pays = crossing.pays
    if crossing.ranges:
        return ", and ".join(
            f"{'stops' if pays[low] else 'starts'} paying between "
            + values(low, high, between=" and ")
            for low, high in crossing.ranges
        )
    decided = [value for value in pays if pays[value] is not None]
    if not decided:
        return f"is within noise of 1.0× over {values(min(pays), max(pays))}"
    verb = "pays" if pays[decided[0]] else "does not pay"
    if len(decided) == len(pays):
        return f"{verb} {'throughout' if pays[decided[0]] else 'at'} {values(min(pays), max(pays))}"
    return f"{verb} at {values(*decided, between=' and ')}, and is otherwise within noise of 1.0×"


def _at(plan: SweepPlan, loads: Sequence[LoadLevel]) -> str:
    if len(loads) == 1:
        return plan.at(loads[0])
    if len(loads) == len(plan.loads) > _LOADS_NAMED:
        return " at every load"
    return f" at {_loads(loads, plan)}"


def _loads(loads: Sequence[LoadLevel], plan: SweepPlan | None = None) -> str:
    """Those with the same contexts stand together. Having all of the plan's goes without saying."""
    contexts: dict[LoadLevel, list[str]] = {}
    for load in loads:
        some = contexts.setdefault(LoadLevel(load.concurrency, load.request_rate), [])
        some += [f"{load.context:,}"] if load.context else []
    whole = plan and len(loads) == len(contexts) * len(plan.contexts) != len(plan.loads)
    traffic: dict[str, list[LoadLevel]] = {}
    for point, some in contexts.items():
        traffic.setdefault(f"context {joined(some)}" if some and not whole else "", []).append(
            point
        )
    parts = ((_traffic(points), lengths) for lengths, points in traffic.items())
    return "; ".join(", ".join(filter(None, part)) for part in parts)


def _traffic(points: Sequence[LoadLevel]) -> str:
    sizes = [str(one.concurrency) for one in points if one.concurrency]
    rates = [f"{one.request_rate:g}" for one in points if isinstance(one.request_rate, int | float)]
    parts = [f"concurrency {joined(sizes)}"] if sizes else []
    parts += [f"{joined(rates)} requests/s"] if rates else []
    return joined(parts + [one.traffic_label for one in points if one.request_rate == "recorded"])
