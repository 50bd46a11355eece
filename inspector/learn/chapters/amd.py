"""A few of AMD's published sweeps over k."""

import math

from rich.text import Text

from specview.inspector.learn.slide import Chapter, Slide, SlideArea
from specview.sessions.acceptance.catalogue import CREDIT, SweepRow, amd_sweeps
from specview.sessions.report.drawing.plot import LineSeries, line_chart

_TARGETS = ("google/gemma-4-26B-A4B-it", "Qwen/Qwen3-8B", "Qwen/Qwen3.5-27B")
_NAMES = {"mtp": "MTP", "eagle3": "EAGLE-3", "dflash": "DFlash", "dspark": "DSpark"}
_MARKERS = dict(zip(_NAMES, "●▲■◆", strict=True))
_NOTES = (
    "Each line is one drafter for the same target. The sequential ones were tried up to a short "
    "k, and the parallel one far beyond: a block costs little more for being long.",
    "Speed-up is measured against the same server with no drafter. Under the flat line, at 1×, "
    "speculation made it slower.",
    "The best method and the best k change with the model and with the workload (press ↑ ↓). "
    "Nobody else's sweep can choose for you.",
)


class AmdSweeps(Chapter):
    title = "AMD's sweeps"
    steps = len(_TARGETS)
    dials = ("another",)

    def slide(self, step: int, area: SlideArea) -> Slide:
        target = _TARGETS[step]
        palette = area.palette
        rows = [row for row in amd_sweeps() if row.target == target]
        workloads = list(dict.fromkeys(row.workload for row in rows))
        workload = workloads[self.turned["another"] % len(workloads)]
        rows = [row for row in rows if row.workload == workload]
        curves: dict[str, list[SweepRow]] = {}
        for method in _NAMES:
            curve = [row for row in rows if row.method == method]
            if curve:
                curves[method] = curve
        ks = sorted({row.k for row in rows})
        lines = [LineSeries([(k, 1.0) for k in range(1, ks[-1] + 1)], palette.muted, "·")]
        key = Text.assemble(("best: ", palette.muted))
        for method, curve in curves.items():
            colour = palette.nth(list(_NAMES).index(method))
            points = [(row.k, row.speedup) for row in curve]
            lines.append(LineSeries(points, colour, marker=_MARKERS[method]))
            key.append(f"{_MARKERS[method]} {_NAMES[method]} ", f"bold {colour}")
            key.append(f"{_best(curve).speedup:.2f}× at k={_best(curve).k}  ")
        key.rstrip()
        speedups = [1.0, *(row.speedup for row in rows)]
        chart = line_chart(
            lines,
            area.width,
            min(area.height - 1, 22),
            palette,
            y_range=(math.floor(min(speedups) * 2) / 2, math.ceil(max(speedups) * 2) / 2),
            x_ticks=[(k, f"k={k}" if k == ks[-1] else str(k)) for k in ks],
            y_label="{:.2f}×".format,
        )
        return Slide(
            f"Speed-up as AMD measured it: {target.rpartition('/')[2]} on {workload}",
            [key, *chart],
            _NOTES[step],
            f"AMD's figures, not ours. {CREDIT} 1× is no drafter.",
        )


def _best(curve: list[SweepRow]) -> SweepRow:
    return max(curve, key=lambda row: row.speedup)
