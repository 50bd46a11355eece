"""What the header says of a session: what runs, and how busy it is."""

from collections.abc import Iterator
from pathlib import PurePath

from specview.engine.backends import BACKENDS
from specview.inspector.widgets.frame import TitlePart
from specview.sessions.model.session import Session
from specview.sessions.model.settings import UNKNOWN_SAMPLING, Drafting
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import percent

_ENGINES = {"attach": "attached"} | {name: backend.title for name, backend in BACKENDS.items()}
_GIB = 1 << 30


def drafting_in_force(session: Session) -> Drafting:
    """Returns the setting that the source reports, or else that of its latest rounds."""
    current = session.current_segment
    if current and session.drafting.method is None:
        return current.drafting
    return session.drafting


def status_of(session: Session, sampling: str, race: str = "") -> Iterator[TitlePart]:
    """Yields the parts of the title bar.

    `sampling` is that of the user's next prompt, and `race` names a race that is yet to begin.
    """
    drafting, launch = drafting_in_force(session), session.launch
    if launch:
        yield TitlePart(_name(launch.started.model), "text", 3)
        yield TitlePart(_ENGINES.get(launch.started.engine, launch.started.engine), rank=5)
    if session.race and session.is_racing:
        yield TitlePart(f"race of {len(session.race.drafters)}", "yellow")
    elif race:
        yield TitlePart(race, "yellow")
    elif drafting.method or drafting.k is not None:
        yield TitlePart(one_line(drafting.label, 30), "yellow")
    yield TitlePart(_name(drafting.drafter or ""), rank=8)
    yield TitlePart(_sampling_of_traffic(session, sampling), rank=6)
    yield TitlePart(_gpus(session), rank=7, right=True)
    yield TitlePart(
        address_of(session).removeprefix("http://") or _watched(session), "blue", 2, right=True
    )
    yield TitlePart(_load(session), "text", 1, right=True)


def _sampling_of_traffic(session: Session, own: str) -> str:
    """Names the traffic's sampling, so that the user's own does not pass for the figures'."""
    current = session.current_segment
    served = session.traffic_of(current.id).whole.sampling_label if current else UNKNOWN_SAMPLING
    if served in (own, UNKNOWN_SAMPLING):
        return own
    return f"{served}, next {own}" if own else served


def address_of(session: Session) -> str:
    """Where clients reach the server, if it is one."""
    launch = session.launch
    if launch is None or launch.ready is None or launch.ended:
        return ""
    return launch.ready.details.get("serving", "")


def _watched(session: Session) -> str:
    """Names the attached server if there is only one. A fleet's servers have their own table."""
    replicas = {traffic.replica for traffic in session.traffic}
    return one_line(replicas.pop() or "", 32) if len(replicas) == 1 else ""


def _name(model: str) -> str:
    return one_line(PurePath(model).name, 36)


def _load(session: Session) -> str:
    """Describes the requests and the KV cache. A fleet gets the sums, and the fullest cache."""
    loads = session.loads.values()
    if not loads:
        return ""
    running = sum(load.running for load in loads)
    waiting = sum(load.waiting for load in loads)
    used = [load.kv_used for load in loads if load.kv_used is not None]
    cache = ""
    if len(used) > 1:
        cache = f" · KV up to {percent(max(used))}"
    elif used:
        cache = f" · KV {percent(used[0])}"
    return f"{running:,} running · {waiting:,} waiting{cache}"


def _gpus(session: Session) -> str:
    gpus = session.gpus.values()
    total = sum(gpu.total_bytes or 0 for gpu in gpus)
    if not total:
        return ""
    used = sum(gpu.used_bytes or 0 for gpu in gpus)
    loads = [gpu.load for gpu in gpus if gpu.load is not None]
    load = f" {sum(loads) / len(loads):.0%}" if loads else ""
    return f"GPU {used / _GIB:.0f}/{total / _GIB:.0f} GiB{load}"
