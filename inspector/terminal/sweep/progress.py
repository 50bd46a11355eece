"""How far a running sweep is, in words."""

from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.progress import Progress
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import clock


def progress_words(plan: SweepPlan, progress: Progress) -> tuple[str, str]:
    """The step, and the time left."""
    if progress.setting is None:
        return progress.activity, ""
    step = "stage" if plan.servers else "launch"
    words = f"{step} {progress.launch} of {progress.launches}"
    if progress.most_launches:
        words += f" (close, at most {progress.most_launches})"
    words += f" · {plan.name(progress.setting)} · {progress.activity}"
    if progress.detail:
        words += f" ({progress.detail})"
    if progress.seconds_left is None:
        return one_line(words), ""
    return one_line(words), f"about {clock(progress.seconds_left)} left"
