"""What the engine itself said: that it failed to start, died, or took a slow path."""

from collections.abc import Iterator

from specview.sessions.findings.finding import Finding
from specview.sessions.model.events import Notice
from specview.sessions.model.session import Session

_CODES = {"failed": "failed_start", "died": "engine_died"}
_WORDS = {"failed": "The engine failed to start.", "died": "The engine died."}


def failures(session: Session) -> Iterator[Finding]:
    """A cause that comes back, as in a loop of restarts, is told once."""
    launches: dict[tuple[str, str, str], list[int]] = {}
    evidence: dict[tuple[str, str, str], str] = {}
    for code, launch, notice in told(session):
        key = (code, notice.message, notice.next_step)
        launches.setdefault(key, []).append(launch)
        evidence.setdefault(key, notice.detail.strip())
    for key, numbers in launches.items():
        where = f"Launch {numbers[0]}" + f" and {len(numbers) - 1:,} more" * (len(numbers) > 1)
        said = evidence[key] or "its own words were not kept."
        yield Finding(
            *key, f"{where}: {said}" if len(session.launches) > 1 or not evidence[key] else said
        )


def told(session: Session) -> Iterator[tuple[str, int, Notice]]:
    """Each finding's code, its launch, and the notice behind it."""
    errors = [notice for notice in session.notices if notice.level == "error"]
    # Where it starts again with less, the cause is only a warning.
    retries = [n for n in session.notices if n.level == "warning" and n.detail and not n.code]
    causes = [*reversed(errors), *reversed(retries)]
    of_launch = {notice.launch: notice for notice in errors}
    for number, launch in session.launches.items():
        ended = launch.ended
        if ended and ended.reason in _CODES and launch.started.engine != "attach":
            # A source tells the cause just before it ends the launch.
            meanwhile = (n for n in causes if launch.started.t <= n.t <= ended.t)
            unknown = Notice(0, "error", _WORDS[ended.reason], "Read its log.")
            yield _CODES[ended.reason], number, of_launch.get(number) or next(meanwhile, unknown)
    for notice in session.notices:
        if notice.code:
            begun = (
                n for n, one in reversed(session.launches.items()) if one.started.t <= notice.t
            )
            yield notice.code, notice.launch or next(begun, 0), notice
