"""The advisor's answer as text."""

from rich.console import Console
from rich.text import Text

from specview.inspector.printing.page import PALETTE, Cell, Page, bar
from specview.sessions.analysis.advice.advisor import Advice
from specview.sessions.analysis.advice.curves import Curve
from specview.sessions.analysis.advice.model import Prediction
from specview.sessions.analysis.advice.notes import is_doubtful, notes_on, speeds_disagree
from specview.sessions.analysis.configuration import split_settings
from specview.sessions.analysis.speed.measurement import Conditions
from specview.sessions.figures import number, percent, span


def print_advice(console: Console, advice: Advice) -> None:
    page, builds = Page(console), _builds(advice)
    for curve in advice.curves:
        model, (workload, sampling) = curve.setting.model, curve.conditions[:2]
        page.heading(model or "Model not named", _where(curve))
        workload *= curve.conditions.engine == "bench"  # a sweep's is only a fingerprint
        about = (
            curve.drafter,
            workload,
            sampling.label if sampling else "",
            builds[curve.conditions],
        )
        if any(about):
            page.say(" · ".join(filter(None, about)))
        page.gap()
        page.say(Text(_headline(curve), "bold"))
        page.gap()
        _print_table(page, curve)
        page.gap()
        for note in notes_on(curve):
            page.say(note, "• ")
    if sum(curve.best_k is not None for curve in advice.curves) > 1:
        page.heading("Side by side", "fastest first, among runs that compare")
        rows = [(c.drafter or "not named", _where(c), _headline(c)) for c in advice.curves]
        page.table(("drafter", "where", "advice"), rows, "<<<")


def _where(curve: Curve) -> str:
    return ", ".join(filter(None, (curve.setting.variant, curve.setting.load.label)))


def _builds(advice: Advice) -> dict[Conditions, str]:
    """The versions, flags and variables that set each one apart from the others."""
    setups = list(dict.fromkeys(curve.conditions for curve in advice.curves))
    _, differing = split_settings([dict(setup.build) for setup in setups])
    return {
        setup: ", ".join(f"{name}: {value}" for name, value in setup.build if name in differing)
        for setup in setups
    }


def _headline(curve: Curve) -> str:
    best = curve.best
    if curve.none_meets_slo:
        return "No k meets the sweep's SLO."
    if curve.best_k is None:
        likely = f" k={curve.likely_k} looks best so far." if curve.likely_k else ""
        return f"Undecided: the best k cannot be known yet.{likely}"
    if best is None:
        unproven = any((found.speedup or 0) > 1 for found in curve.by_k)
        fair = curve.evidence == "fair"
        pick = "0, do not speculate" + (
            ", on this evidence" * unproven if fair else " (indicative)"
        )
    elif best.speedup is None:
        pick = f"{best.k}, if speculating pays at all"
    else:
        pick = f"{best.k}, at {best.speedup:.2f}× no drafter ({_basis(curve, best)})"
    named = curve.basis != "throughput" or speeds_disagree(curve)
    doubt = " But these timings are in doubt." * is_doubtful(curve)
    return f"Best k: {pick}{f', by {curve.basis}' * bool(named)}.{doubt}"


def _basis(curve: Curve, found: Prediction) -> str:
    if found.k not in curve.ks:
        return "predicted"
    return "measured" if found.measured else "indicative"


def _print_table(page: Page, curve: Curve) -> None:
    if not curve.has_baseline:
        rates = dict(enumerate(curve.per_position, 1))
        shares = [
            (str(p.k), bar(rates.get(p.k), 24), percent(rates.get(p.k)), _length(curve, p))
            for p in curve.by_k
        ]
        page.table(("k", "position k accepted", "", "accepted length"), shares, "><>>")
        return
    top = max(1.0, *(found.speedup or 0 for found in curve.by_k))
    rows: list[list[Cell]] = [["0", bar(1 / top, 16, PALETTE.muted), "1.00×", "no drafter", "", ""]]
    for found in curve.by_k:
        speedup, compared = found.speedup or 0, curve.comparisons.get(found.k)
        rows.append(
            [
                str(found.k),
                bar(speedup / top, 16, PALETTE.green if speedup > 1 else PALETTE.red),
                f"{speedup:.2f}×" if speedup else "",
                _basis(curve, found) if speedup else "not known",
                span(compared.interval) if compared else "",
                _length(curve, found),
            ]
        )
    by_throughput = curve.basis == "throughput"
    other = curve.answer_speeds if by_throughput else curve.throughputs
    header = ["k", "speed-up", "", "", "95%", "accepted length"]
    if other:
        header[-1:] = ["length", "each answer" if by_throughput else "throughput"]
    for k, row in enumerate(rows):
        row += [f"{other[k]:.2f}×" if k in other else ""] * bool(other)
        row.append(Text("◀ best" * (k == curve.best_k), "bold"))
    page.table((*header, ""), rows, f"><><>>{'>' * bool(other)}<")


def _length(curve: Curve, found: Prediction) -> str:
    estimated = found.k not in curve.ks and found.accepted_length is not None
    return "≈" * estimated + number(found.accepted_length, 2)
