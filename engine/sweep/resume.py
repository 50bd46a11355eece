"""Opens a sweep's recording: a new one, or an interrupted one to add to."""

from collections.abc import Callable
from pathlib import Path

from specview.engine.live.feed import Feed
from specview.engine.sweep import sameness
from specview.engine.sweep.plan import SweepPlan
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Event, LaunchEnded, RequestEnded
from specview.sessions.model.session import Session
from specview.sessions.speed.measurement import common_workload
from specview.sessions.store.reader import RecordingReader, is_recording
from specview.sessions.store.writer import Recorder, saved_recordings
from specview.sessions.text.files import TextFile


def recording_name(plan: SweepPlan) -> str:
    """Returns a name that holds the workload, by which `latest_recording` finds it again."""
    return f"sweep-{plan.workload}-{Path(plan.options.model).name}"


def latest_recording(plan: SweepPlan) -> Path:
    for path in saved_recordings():
        if f"-sweep-{plan.workload}-" in path.name:
            return path
    raise SpecviewError(
        "No saved sweep has this model, these prompts and these options.",
        "Name its recording with --resume FILE, or leave out --resume to start a new sweep.",
    )


def holds_recording(path: Path) -> bool:
    if not path.is_file():
        return False
    with TextFile(path) as file:
        return is_recording(next(file.blocks(), b""))


def read_earlier(path: Path, plan: SweepPlan, warn: Callable[[str], None]) -> Session:
    """Reads the sweep to resume, and refuses it if its speeds would not compare with the plan's."""
    with RecordingReader(path) as reader:
        session = Session(reader.stored_events())
    for warning in reader.warnings:
        warn(warning)
    launches = [launch.started for launch in session.launches.values()]
    if any(launch.kind != "measure" for launch in launches):
        raise SpecviewError(
            f"{path} already exists, and is not the recording of a sweep.",
            "Give the sweep another file.",
        )
    _refuse_any(path, sameness.changed_variables(plan, session))
    workloads = set()
    for segment in session.segments.values():
        for trial in segment.trials:
            workloads.add(common_workload(trial.workload))
    models = {launch.model for launch in launches}
    has_other_model = not plan.servers and any(model != plan.options.model for model in models)
    has_other_workload = any(workload != plan.workload for workload in workloads)
    if has_other_model or has_other_workload:
        raise SpecviewError(
            f"{path} is a sweep with another model, prompts, sampling or engine flags.",
            "Use the options that it was started with, or start a new sweep in another file.",
        )
    if reader.header.redacted and plan.check_output and workloads:
        raise SpecviewError(
            f"{path} was recorded without text, so the baseline's output is gone.",
            "Go on without --check-output, or start a new sweep in another file.",
        )
    return session


def check_installation(path: Path, plan: SweepPlan, earlier: Session) -> None:
    """Refuses another program or version. It asks the engine, which a dry run must not."""
    _refuse_any(path, sameness.changed_installation(plan, earlier))


def _refuse_any(path: Path, changes: list[str]) -> None:
    if changes:
        raise SpecviewError(f"{path} cannot be resumed: {'; '.join(changes)}.", sameness.NEXT_STEP)


def reopen(path: Path, earlier: Session) -> Feed:
    """Opens a recording to add to, and ends whatever a killed sweep left open in it."""
    feed = Feed(Recorder.reopen(path), resume=earlier)
    endings: list[Event] = [
        RequestEnded(earlier.t, request, "cancelled") for request in earlier.requests.running
    ]
    for number, launch in earlier.launches.items():
        if not launch.ended:
            endings.append(LaunchEnded(earlier.t, number, "cancelled"))
    feed.emit(*endings)
    for event in endings:
        earlier.apply(event)
    return feed
