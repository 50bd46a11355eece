"""What a sweep's page opens with."""

from specview.sessions.analysis.speedup import Comparison, Conditions, comparisons, winner_of
from specview.sessions.events import Conclusion, Recommendation
from specview.sessions.figures import span
from specview.sessions.session import Session
from specview.sessions.shell import shell_command

_OUR_FLAGS = ("--uds",)  # with which a sweep reaches its launch


def conclusion_of(session: Session) -> Conclusion | None:
    """The sweep's own. One that was killed, or is older, has only its trials and its launches."""
    trials = (trial.t for segment in session.segments.values() for trial in segment.trials)
    if session.conclusion and session.conclusion.t >= max(trials, default=0):
        return session.conclusion
    rivals: dict[Conditions, list[Comparison]] = {}
    for one in comparisons(session):
        launch = session.launch_of(session.segments[one.measured.segments[0]])
        if launch and launch.started.kind == "measure":
            rivals.setdefault(one.measured.conditions, []).append(one)
    found = tuple(_from_trials(session, each, len(rivals) > 1) for each in rivals.values())
    note = "The recording holds no conclusion, so this is the fastest setting, with no SLO."
    return Conclusion(0, found, (note,)) if found else None


def _from_trials(session: Session, rivals: list[Comparison], several: bool) -> Recommendation:
    winner = winner_of(rivals)
    best = winner or max(rivals, key=lambda one: one.speedup)
    point = best.measured.conditions.point
    at = " at " + ", ".join(filter(None, (point.load, point.length, point.variant)))
    at *= several
    interval = f" (95%: {span(best.interval)})" if best.interval else ""
    ran = f"ran at {best.speedup:.2f}× the baseline's speed{interval}."
    command = _command(session, (best.measured if winner else best.baseline).segments[-1])
    if winner:
        return Recommendation(f"Winner{at}: {best.drafting.label}.", f"It {ran}", command)
    reason = f"The best setting, {best.drafting.label}, {ran}"
    return Recommendation(f"Do not speculate{at}.", reason, command)


def _command(session: Session, segment: int) -> str:
    """As it was launched. The built-in engine has none."""
    started = session.launches[session.segments[segment].started.launch].started
    if "serve" not in started.command:
        return ""
    words = started.command[started.command.index("serve") :]
    ours = {at + step for at, word in enumerate(words) if word in _OUR_FLAGS for step in (0, 1)}
    kept = [word for at, word in enumerate(words) if at not in ours]
    return shell_command(started.env, ["vllm", *kept])
