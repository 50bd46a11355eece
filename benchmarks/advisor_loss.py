"""Throughput that the advisor's pick loses against the best measured k, on AMD's sweeps.

python -m benchmarks.advisor_loss
"""

from collections import defaultdict
from functools import partial
from itertools import product
from statistics import mean

from specview.sessions.acceptance.catalogue import CREDIT, amd_sweeps
from specview.sessions.advice.model import MeasuredK, k_by_acceptance, predict

GOAL = 0.01


def _point(row):
    return MeasuredK(row.k, row.tok_s / row.baseline_tok_s, tuple(row.per_position))


def _best_of(rows, *launched):
    speedups = {found.k: found.speedup for found in predict(map(_point, launched))}
    return max(rows, key=lambda row: speedups[row.k])


def _advisor(rows):
    return _best_of(rows, rows[0], rows[-1])


def _confirmed(rows):
    return max((rows[0], rows[-1], _advisor(rows)), key=lambda row: row.tok_s)


def _by_acceptance(rows):
    k = k_by_acceptance(rows[-1].per_position)
    return min(rows, key=lambda row: abs(row.k - k))


def _variant(corrected, power, rows):
    """The advisor with or without its correction, and with a cost linear in k to some power."""
    low, high = _point(rows[0]), _point(rows[-1])
    lengths = {found.k: found.accepted_length for found in predict([low, high])}

    def speedup(row):
        along = (row.k**power - low.k**power) / (high.k**power - low.k**power)
        length = lengths[row.k] if corrected or row.k == low.k else high.length_at(row.k)
        return length / (low.cost + along * (high.cost - low.cost))

    return max(rows, key=speedup)


def _losses(rule, panels):
    return [1 - rule(rows).tok_s / max(row.tok_s for row in rows) for rows in panels]


def main():
    grouped = defaultdict(list)
    for row in sorted(amd_sweeps(), key=lambda row: row.k):
        grouped[row.target, row.method, row.workload].append(row)
    panels = list(grouped.values())
    print(
        f"{CREDIT}\nMean and worst loss over {len(panels)} panels. Goal: a mean under {GOAL:.0%}."
    )
    for name, rule in {
        "always the largest k": lambda rows: rows[-1],
        "one run: the rule of thumb": _by_acceptance,
        "baseline and the largest k": lambda rows: _best_of(rows, rows[-1]),
        "three launches, uncorrected": partial(_variant, False, 1.0),
        "three launches: the advisor": _advisor,
        "and its pick measured": _confirmed,
    }.items():
        losses = _losses(rule, panels)
        print(f"  {name:30} {mean(losses):6.2%} {max(losses):6.1%}")
    variants = list(product((False, True), (0.8, 1.0, 1.2, 1.4)))
    print(
        f"By target: the advisor, then the best of {len(variants)} variants on the other targets."
    )
    held_out = []
    for target in sorted({rows[0].target for rows in panels}):
        own = [rows for rows in panels if rows[0].target == target]
        others = [rows for rows in panels if rows[0].target != target]
        chosen = min(variants, key=lambda v, on=others: mean(_losses(partial(_variant, *v), on)))
        held_out += (losses := _losses(partial(_variant, *chosen), own))
        print(f"  {target:30} {mean(_losses(_advisor, own)):6.2%} {mean(losses):6.2%}  {chosen}")
    print(f"  {'all':30} {mean(_losses(_advisor, panels)):6.2%} {mean(held_out):6.2%}")


if __name__ == "__main__":
    main()
