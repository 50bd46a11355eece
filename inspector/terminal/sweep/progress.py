"""How far a running sweep is, in words."""

from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.state import Progress
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import clock


def progress_words(plan: SweepPlan, progress: Progress) -> tuple[str, str]:
    """The step, and the time left."""
    if progress.setting is None:
        return progress.activity, ""
    step = "stage" if plan.servers else "launch"
    budget = f" (close, at most {progress.most_launches})" if progress.most_launches else ""
    launch = f"{step} {progress.launch} of {progress.launches}{budget}"
    launch += f" · {plan.name(progress.setting)}"
    detail = f" ({progress.detail})" if progress.detail else ""
    left = "" if progress.seconds_left is None else f"about {clock(progress.seconds_left)} left"
    return one_line(f"{launch} · {progress.activity}{detail}"), left
