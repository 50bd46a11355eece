"""What became of a schedule of k that the sweep put on trial."""

from specview.sessions.model.events import ScheduleRanges
from specview.sessions.report.document import Block, Headline, Sentence, ShellCommand
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.text.figures import joined


def schedule_blocks(outcome: SweepOutcome) -> list[Block]:
    """The schedule and its command. One that has not won is not given, so that nobody copies it."""
    schedule = outcome.schedule
    if schedule is None:
        return []
    if schedule.objection:
        return [Sentence(f"No schedule of k by batch size is given, since {schedule.objection}.")]
    reason = "It was launched, and no fixed setting could serve every concurrency."
    if schedule.best_fixed:
        speedups = [speedup for _, speedup in schedule.speedups]
        reason = (
            f"It was launched, and ran at {min(speedups):.2f} to {max(speedups):.2f}× the speed of "
            f"the best fixed setting, {outcome.names.rival_name(schedule.best_fixed)}."
        )
    method = schedule.setting.drafting.method
    answer = f"If your load varies, schedule {method}: {_ranges_in_words(schedule.ranges)}."
    return [Headline(answer, reason, "good"), ShellCommand(schedule.command)]


def _ranges_in_words(ranges: ScheduleRanges) -> str:
    parts = [f"k={k} up to a batch of {last:,}" for _, last, k in ranges[:-1]]
    _, _, last_k = ranges[-1]
    return joined([*parts, f"k={last_k} above"])
