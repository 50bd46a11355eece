"""The advisor's answer as text."""

from rich.console import Console
from rich.text import Text

from specview.inspector.printing.page import PALETTE, Cell, Page, bar
from specview.sessions.analysis.advice.advisor import Advice, notes_on
from specview.sessions.analysis.advice.curves import Curve
from specview.sessions.analysis.advice.model import Prediction
from specview.sessions.figures import number, percent, span


def print_advice(console: Console, advice: Advice) -> None:
    page = Page(console)
    for curve in advice.curves:
        model, workload, concurrency, sampling = curve.setup.conditions[:4]
        page.heading(model or "Model not named", f"concurrency {concurrency}" * bool(concurrency))
        workload *= curve.setup.engine == "bench"  # a sweep's is only a fingerprint
        about = (curve.runs[0].drafter, workload, sampling.label if sampling else "")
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
        rows = [
            (
                c.runs[0].drafter or "not named",
                str(c.setup.conditions.concurrency or ""),
                _headline(c),
            )
            for c in advice.curves
        ]
        page.table(("drafter", "concurrency", "advice"), rows, "<><")


def _headline(curve: Curve) -> str:
    best = curve.best
    if curve.best_k is None:
        return "The best k cannot be known yet."
    if best is None:
        unproven = any((found.speedup or 0) > 1 for found in curve.by_k)
        fair = curve.setup.evidence == "fair"
        kind = ", on this evidence" * unproven if fair else " (indicative)"
        return f"Best k: 0, do not speculate{kind}."
    if best.speedup is None:
        return f"Best k: {best.k}, if speculating pays at all."
    return f"Best k: {best.k}, at {best.speedup:.2f}× no drafter ({_basis(curve, best)})."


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
    rows: list[list[Cell]] = [["0", bar(1 / top, 20, PALETTE.muted), "1.00×", "no drafter", "", ""]]
    for found in curve.by_k:
        speedup, compared = found.speedup or 0, curve.comparisons.get(found.k)
        rows.append(
            [
                str(found.k),
                bar(speedup / top, 20, PALETTE.green if speedup > 1 else PALETTE.red),
                f"{speedup:.2f}×" if speedup else "",
                _basis(curve, found) if speedup else "not known",
                span(compared.interval) if compared else "",
                _length(curve, found),
            ]
        )
    for k, row in enumerate(rows):
        row.append(Text("◀ best" * (k == curve.best_k), "bold"))
    page.table(("k", "speed-up", "", "", "95%", "accepted length", ""), rows, "><><>><")


def _length(curve: Curve, found: Prediction) -> str:
    estimated = found.k not in curve.ks and found.accepted_length is not None
    return "≈" * estimated + number(found.accepted_length, 2)
