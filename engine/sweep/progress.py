"""How far a sweep has come, and how long the rest will take."""

import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from specview.engine.sweep.passes import Job
from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel, Setting

_PUBLISH_SECONDS = 0.1


class Progress(NamedTuple):
    """Where a sweep stands, for a screen to show."""

    setting: Setting | None = None  # None before the first launch and after the last
    launch: int = 0  # of `launches`, from 1
    launches: int = 0
    activity: str = "starting"
    detail: str = ""
    fraction: float = 0.0
    seconds_left: float | None = None
    most_launches: int | None = None  # the budget, while a close decision adds to `launches`


class Pace:
    """Estimates the time left from how long the starts and passes so far have taken."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._passes: dict[LoadLevel, list[float]] = {}
        self._since = time.monotonic()

    def restart_clock(self) -> None:
        self._since = time.monotonic()

    def start_done(self) -> None:
        self._starts.append(time.monotonic() - self._since)
        self.restart_clock()

    def pass_done(self, load: LoadLevel) -> None:
        self._passes.setdefault(load, []).append(time.monotonic() - self._since)
        self.restart_clock()

    def seconds_left(self, jobs: Sequence[Job], part: float | None) -> float | None:
        """Estimates the time for the passes of `jobs`, or None if too little has run to tell.

        `part` is how much of the first pass is done. It is None while the engine starts.
        """
        elapsed = time.monotonic() - self._since
        by_load = {load: fmean(times) for load, times in self._passes.items()}
        if not by_load and part and jobs[0]:  # extrapolate from the pass that is running
            by_load[jobs[0][0].setting.load] = elapsed / part
        if not by_load or not self._starts:
            return None
        start = fmean(self._starts[1:] or self._starts)  # the first may download and compile
        usual = fmean(by_load.values())
        passes = []
        for job in jobs:
            passes += [by_load.get(pass_.setting.load, usual) for pass_ in job]
        running_pass = passes[0] if passes else 0.0
        spent = min(elapsed, start) if part is None else start + part * running_pass
        return max(start * len(jobs) + sum(passes) - spent, 0.0)


class ProgressMeter:
    """Follows the sweep's thread, and keeps in `progress` a snapshot that any thread may read."""

    def __init__(self, session: Session) -> None:
        self.progress = Progress()
        self.pace = Pace()
        self.launched = 0  # the jobs that have begun
        self.place = 0  # of the running pass in its job
        # How much of the running pass is done. It gives None while the engine starts.
        self.part_done: Callable[[], float | None] = lambda: None
        self._session = session
        self._jobs: list[Job] = []  # the running one first
        self._relaunches_left: int | None = None
        self._activity = ""
        self._published_at = 0.0

    def begin_job(self, jobs: list[Job], unpicked: int, relaunches_left: int | None) -> None:
        """Notes that the first of `jobs` begins.

        `unpicked` launches wait for --fast to pick them, and are expected to take as long as the
        last job. `relaunches_left` is None until a close decision has asked for one.
        """
        self._jobs = jobs + [jobs[-1]] * unpicked
        self._relaunches_left = relaunches_left
        self.launched += 1
        self.place = 0
        self.part_done = lambda: None
        self.pace.restart_clock()

    def set_activity(self, activity: str) -> None:
        self._activity = activity
        self._publish()

    def publish_now_and_then(self) -> None:
        if self._jobs and time.monotonic() - self._published_at > _PUBLISH_SECONDS:
            self._publish()

    def _publish(self) -> None:
        job, *later = self._jobs
        part = self.part_done()
        jobs_left = [job[self.place :], *later]
        launches = self.launched + len(later)
        done = 0.0  # of this launch, whose start counts as one pass
        if part is not None:
            done = (1 + self.place + part) / (1 + len(job))
        most_launches = None
        if self._relaunches_left is not None:
            most_launches = launches + self._relaunches_left
        self._published_at = time.monotonic()
        self.progress = Progress(
            setting=job[self.place].setting,
            launch=self.launched,
            launches=launches,
            activity=self._activity,
            detail=self._activity_detail(part),
            fraction=(self.launched - 1 + done) / launches,
            seconds_left=self.pace.seconds_left(jobs_left, part),
            most_launches=most_launches,
        )

    def _activity_detail(self, part: float | None) -> str:
        launch = self._session.launch
        # Until the new launch is recorded, the stage is still that of the one that has ended.
        stage = None if launch and launch.ended else self._session.stage
        if self._activity == "starting" and stage and stage.stage != "start":
            if stage.fraction is None:
                return stage.stage
            return f"{stage.stage} {stage.fraction:.0%}"
        if part and self._activity.startswith("pass"):
            return f"at {part:.0%}"
        return ""
