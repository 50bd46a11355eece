"""The advisor's answer for each drafter: the best k, then every k that was timed or predicted."""

from specview.sessions.acceptance.configuration import split_settings
from specview.sessions.advice.advisor import Advice
from specview.sessions.advice.curves import SpeedupCurve
from specview.sessions.advice.model import Prediction
from specview.sessions.advice.notes import is_doubtful, notes_on, speeds_disagree
from specview.sessions.report.document import (
    BarChart,
    Block,
    Cell,
    ChartBar,
    Document,
    Heading,
    Headline,
    Sentence,
    ShareBar,
    Table,
)
from specview.sessions.report.sweep.charts import speedup_bar
from specview.sessions.speed.measurement import Conditions
from specview.sessions.text.figures import number, percent

_BAR_WIDTH = 24


def advice_document(advice: Advice) -> Document:
    builds = _build_differences(advice)
    blocks: list[Block] = []
    for curve in advice.curves:
        blocks.append(Heading(curve.setting.model or "Model not named", _variant_and_load(curve)))
        if description := _drafter_and_workload(curve, builds[curve.conditions]):
            blocks.append(Sentence(description))
        blocks.append(_headline(curve))
        blocks.append(_speedup_chart(curve) if curve.has_baseline else _acceptance_table(curve))
        blocks += [Sentence(note, bullet=True) for note in notes_on(curve)]
    decided = [curve for curve in advice.curves if curve.best_k is not None]
    if len(decided) > 1:
        rows = [
            (curve.drafter or "not named", _variant_and_load(curve), _headline(curve).answer)
            for curve in advice.curves
        ]
        blocks.append(Heading("Side by side", "fastest first, among runs that compare"))
        blocks.append(Table.of(("drafter", "where", "advice"), rows, "<<<"))
    return Document(blocks)


def _drafter_and_workload(curve: SpeedupCurve, build: str) -> str:
    conditions = curve.conditions
    parts = [curve.drafter]
    if conditions.engine == "bench":  # a sweep's workload is only a fingerprint
        parts.append(conditions.workload)
    if conditions.sampling:
        parts.append(conditions.sampling.label)
    return " · ".join(filter(None, [*parts, build]))


def _variant_and_load(curve: SpeedupCurve) -> str:
    return ", ".join(filter(None, (curve.setting.variant, curve.setting.load.label)))


def _build_differences(advice: Advice) -> dict[Conditions, str]:
    """The versions, flags and variables that set each curve's conditions apart from the others."""
    setups = list(dict.fromkeys(curve.conditions for curve in advice.curves))
    _, differing = split_settings([dict(setup.build) for setup in setups])
    builds = {}
    for setup in setups:
        differences = [f"{name}: {value}" for name, value in setup.build if name in differing]
        builds[setup] = ", ".join(differences)
    return builds


def _headline(curve: SpeedupCurve) -> Headline:
    if curve.none_meets_slo:
        return Headline("No k meets the sweep's SLO.", tone="caution")
    if curve.best_k is None:
        likely = f"k={curve.likely_k} looks best so far." if curve.likely_k else ""
        return Headline("Undecided: the best k cannot be known yet.", likely, "caution")
    best = curve.by_k[curve.decided_k - 1] if curve.decided_k else None
    if best is None:
        pick = "0, do not speculate"
        if curve.evidence != "fair":
            pick += " (indicative)"
    elif best.speedup is None:
        pick = f"{best.k}, if speculating pays at all"
    else:
        pick = f"{best.k}, at {best.speedup:.2f}× no drafter ({_speedup_basis(curve, best)})"
    if curve.basis != "throughput" or speeds_disagree(curve):
        pick += f", by {curve.basis}"
    doubt = "But these timings are in doubt." if is_doubtful(curve) else ""
    return Headline(f"Best k: {pick}.", doubt, "good" if best else "bad")


def _speedup_basis(curve: SpeedupCurve, prediction: Prediction) -> str:
    if prediction.k not in curve.ks:
        return "predicted"
    return "measured" if prediction.measured else "indicative"


def _speedup_chart(curve: SpeedupCurve) -> BarChart:
    """The same bars as a sweep's, in the order of k, with the untimed ones labelled."""
    by_throughput = curve.basis == "throughput"
    other_speeds = curve.answer_speeds if by_throughput else curve.throughputs
    other_name = "each answer" if by_throughput else "throughput"
    bars = {0: ChartBar("no drafter", 1.0, note="1.00×")}
    for prediction in curve.by_k:
        label = f"k={prediction.k}"
        if compared := curve.comparisons.get(prediction.k):
            bar = speedup_bar(label, compared.speedup, compared.interval, compared.verdict)
        elif prediction.speedup:
            note = f"{prediction.speedup:.2f}× {_speedup_basis(curve, prediction)}"
            bar = ChartBar(label, prediction.speedup, note=note)
        else:
            bar = ChartBar(label, note="not known")
        notes = [bar.note, f"length {_length(curve, prediction)}"]
        other = other_speeds.get(prediction.k)
        if other and round(other, 2) != round(bar.value or 0, 2):
            notes.append(f"{other_name} {other:.2f}×")
        bars[prediction.k] = bar._replace(note=", ".join(notes))
    if curve.decided_k is not None:
        best = bars[curve.decided_k]
        bars[curve.decided_k] = best._replace(label=f"★ {best.label}", strong=True)
    caption = "Speed against no drafter, with its 95% interval, and the accepted length."
    return BarChart(list(bars.values()), 1.0, caption)


def _acceptance_table(curve: SpeedupCurve) -> Table:
    rates = dict(enumerate(curve.per_position, 1))
    rows: list[list[Cell]] = []
    for prediction in curve.by_k:
        rate = rates.get(prediction.k)
        bar = ShareBar(rate, width=_BAR_WIDTH)
        rows.append([str(prediction.k), bar, percent(rate), _length(curve, prediction)])
    return Table.of(("k", "position k accepted", "", "accepted length"), rows, "><>>")


def _length(curve: SpeedupCurve, prediction: Prediction) -> str:
    length = number(prediction.accepted_length, 2)
    is_estimate = prediction.k not in curve.ks and prediction.accepted_length is not None
    return f"≈{length}" if is_estimate else length
