"""Which of a session's notices are still true. The log and the exports keep them all."""

from collections.abc import Sequence

from specview.sessions.model.events import Notice
from specview.sessions.model.session import Launch, Session

LOWERED_K = "lowered k"  # the topic of a notice that holds only while k is below the launched k
_GOOD_NEWS_SECONDS = 10.0


def still_true(notices: Sequence[Notice], session: Session) -> list[Notice]:
    """Returns those of the notices, oldest first, that describe the session as it stands."""
    newest = {_subject(notice): notice for notice in notices}
    standing = []
    for notice in notices:
        if notice.topic == LOWERED_K:
            if _k_is_lowered(notice, session):
                standing.append(notice)
            continue
        if subject := _subject(notice):
            trouble_is_over = notice.level == "info" and session.t > notice.t + _GOOD_NEWS_SECONDS
            if newest[subject] is not notice or trouble_is_over:
                continue
        about_whole_run = subject and notice.launch is None
        if about_whole_run or not _outlived_its_launch(notice, session):
            standing.append(notice)
    return standing


def _k_is_lowered(notice: Notice, session: Session) -> bool:
    """Whether the notice's launch is the current one, and runs below the k it was launched at."""
    launch = _launch_of(notice, session)
    if launch is None or launch.ready is None or _outlived_its_launch(notice, session):
        return False
    return (session.drafting.k or 0) < (launch.ready.max_k or 0)


def _subject(notice: Notice) -> str:
    """A newer notice on the same subject replaces an older one."""
    return notice.replica or notice.topic


def _outlived_its_launch(notice: Notice, session: Session) -> bool:
    own = _launch_of(notice, session)
    if own is None:
        return False
    successors = [
        launch
        for launch in session.launches.values()
        if launch.ready and launch.started.launch > own.started.launch
    ]
    if len(successors) == 1:
        return not _explains_fallback(notice, own, successors[0])
    return bool(successors)


def _explains_fallback(notice: Notice, own: Launch, successor: Launch) -> bool:
    """The cause of a failed start stays while the engine runs in some other way because of it."""
    if own.ready or notice.level == "info" or own.started.engine == "attach":
        return False
    return notice.level == "warning" or own.started.drafting != successor.started.drafting


def _launch_of(notice: Notice, session: Session) -> Launch | None:
    """The launch that it names, else the one of its time. A pre-flight's is the first."""
    if notice.launch is not None:
        return session.launches.get(notice.launch)
    for launch in reversed(session.launches.values()):
        if launch.started.t <= notice.t:
            return launch
    return next(iter(session.launches.values()), None)
