"""Curves from settings that a sweep or a benchmark timed in clean launches."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from specview.sessions.acceptance.artificial import ARTIFICE_WORDS
from specview.sessions.advice.curves import CountedRun, SpeedupCurve, build_curve, with_best_k
from specview.sessions.advice.model import Prediction
from specview.sessions.speed.decision import decide
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.measurement import Measurement, Timing
from specview.sessions.speed.results import Contest, SettingResult
from specview.sessions.speed.unfit import NO_SPEEDUP

# No prediction may rest on a run that skipped prompts, started cold or had artificial acceptance.
_MISLEADING = frozenset({"refused", "cold", *ARTIFICE_WORDS})


def timed_curves(contest: Contest, files: Sequence[str]) -> Iterator[SpeedupCurve]:
    """A curve for each drafter of a contest. `files` are the names of the pooled sessions."""
    is_decided = decide(contest).verdict != "undecided"
    with_drafter = [row for row in contest.rows if row.measured and row.drafting.k]
    for family, rivals in grouped(with_drafter, lambda row: row.setting.family).items():
        rows = {row.drafting.k or 0: row for row in rivals}
        for row in contest.rows:
            is_own_baseline = row.setting == rivals[0].setting.baseline
            if is_own_baseline and row.measured and row.drafting.method == "none":
                rows[0] = row
        curve = replace(_timed_curve(rows, files), decision=decide(contest, family))
        yield with_best_k(curve) if is_decided else curve


def predict_from(timed: Sequence[Measurement], baseline: Measurement) -> list[Prediction]:
    """The speed-up at every k, from one drafter's timed settings and their baseline."""
    rows = {
        measured.drafting.k or 0: SettingResult(measured.setting, measured)
        for measured in (baseline, *timed)
    }
    last_file = max(timing.file for timing in baseline.timings)
    unnamed_files = [""] * (last_file + 1)
    return _timed_curve(rows, unnamed_files).by_k


def _timed_curve(rows: Mapping[int, SettingResult], files: Sequence[str]) -> SpeedupCurve:
    """The curve of one drafter's rows. They are keyed by k, with the baseline at 0."""
    timed = {k: row.measured for k, row in sorted(rows.items()) if row.measured}
    speeds = {k: rows[k].speed for k in timed if NO_SPEEDUP.isdisjoint(rows[k].unfit)}
    timed.pop(0, None)
    baseline_speed = speeds.pop(0, None)

    counted: list[CountedRun] = []
    for k, measured in timed.items():
        counted += _counted_runs(k, measured, files)
    first = timed[min(timed)]
    setting = first.setting.with_k(None)
    curve = build_curve(setting, first.conditions, "fair", counted, speeds, baseline_speed)

    is_misleading = any(_MISLEADING.intersection(row.unfit) for row in rows.values())
    by_k = []
    for prediction in curve.by_k:
        # A k that ran, but whose timing is void, gets no prediction in its place either.
        is_predicted = prediction.k not in speeds
        if is_predicted and (is_misleading or prediction.k in timed):
            prediction = prediction._replace(speedup=None)
        by_k.append(prediction)

    likely_k = curve.likely_k
    unfit_ks = [k for k, row in rows.items() if row.unfit]
    if is_misleading or likely_k in unfit_ks:
        likely_k = None
    return replace(curve, by_k=by_k, likely_k=likely_k, rows=rows, files=files)


def _counted_runs(k: int, measured: Measurement, files: Sequence[str]) -> Iterator[CountedRun]:
    for timings in grouped(measured.timings, _run_key).values():
        run = replace(measured, timings=tuple(timings))
        yield CountedRun(files[timings[0].file], k, run.tally, run.all_rounds)


def _run_key(timing: Timing) -> Hashable:
    """Each benchmark result is a run of its own, since they may be of different drafters."""
    if timing.trial.served:
        return timing.file, timing.trial.segment
    return timing.file
