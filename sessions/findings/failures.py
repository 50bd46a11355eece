"""What the engine itself said: that it failed to start, died, or took a slow path."""

from collections.abc import Iterator

from specview.sessions.findings.finding import Finding
from specview.sessions.model.events import Notice
from specview.sessions.model.session import Session

_CODES = {"failed": "failed_start", "died": "engine_died"}
_WORDS = {"failed": "The engine failed to start.", "died": "The engine died."}


def failures(session: Session) -> Iterator[Finding]:
    """Yields a finding for each cause, once even if it comes back in a loop of restarts."""
    launches: dict[tuple[str, str, str], list[int]] = {}
    details: dict[tuple[str, str, str], str] = {}
    for code, launch, notice in failure_notices(session):
        cause = (code, notice.message, notice.next_step)
        launches.setdefault(cause, []).append(launch)
        details.setdefault(cause, notice.detail.strip())
    for cause, numbers in launches.items():
        where = f"Launch {numbers[0]}"
        if len(numbers) > 1:
            where += f" and {len(numbers) - 1:,} more"
        evidence = details[cause]
        if not evidence:
            evidence = f"{where}: its own words were not kept."
        elif len(session.launches) > 1:
            evidence = f"{where}: {evidence}"
        code, message, next_step = cause
        yield Finding(code, message, next_step, evidence)


def failure_notices(session: Session) -> Iterator[tuple[str, int, Notice]]:
    """Yields each failure's code, the number of its launch, and the notice that gives its cause."""
    errors = [notice for notice in session.notices if notice.level == "error"]
    # If specview retries a failed launch with fewer features, the cause is only a warning.
    retries = [
        notice
        for notice in session.notices
        if notice.level == "warning" and notice.detail and not notice.code
    ]
    causes = [*reversed(errors), *reversed(retries)]
    of_launch = {notice.launch: notice for notice in errors}
    for number, launch in session.launches.items():
        ended = launch.ended
        if ended and ended.reason in _CODES and launch.started.engine != "attach":
            cause = of_launch.get(number)
            if cause is None:  # a source tells the cause just before it ends the launch
                meanwhile = (notice for notice in causes if launch.started.t <= notice.t <= ended.t)
                cause = next(meanwhile, Notice(0, "error", _WORDS[ended.reason], "Read its log."))
            yield _CODES[ended.reason], number, cause
    for notice in session.notices:
        if notice.code:
            yield notice.code, notice.launch or _launch_at(session, notice.t), notice


def _launch_at(session: Session, t: float) -> int:
    """The number of the newest launch that had started by then, or 0."""
    for number, launch in reversed(session.launches.items()):
        if launch.started.t <= t:
            return number
    return 0
