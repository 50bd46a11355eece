"""Runs a sweep's launches one after another, on a thread of its own."""

import threading
from collections.abc import Callable

from specview.engine.backends import create_source
from specview.engine.feed import Feed
from specview.engine.source import EngineOptions, Source
from specview.engine.sweep.outcome import conclude
from specview.engine.sweep.outputs import check_outputs
from specview.engine.sweep.plan import Setting, SweepPlan
from specview.engine.sweep.state import Failures, Job, Pace, Progress, SweepState
from specview.engine.sweep.timing import Cancelled, EngineFailed, SessionWaiter, TimedLaunch
from specview.sessions.errors import SpecviewError
from specview.sessions.request import Request
from specview.sessions.session import Session

Build = Callable[[EngineOptions, Feed], Source]
_FAILURES_BEFORE_GIVING_UP = 2  # with no engine working yet: the model or the flags are at fault


class Sweep(threading.Thread):
    """`progress` and `outcome` are snapshots, safe to read from any thread."""

    def __init__(
        self,
        plan: SweepPlan,
        feed: Feed,
        earlier: Session | None = None,
        build: Build = create_source,
        left_out: Failures | None = None,
    ) -> None:
        super().__init__(name="sweep", daemon=True)
        self.plan = plan
        self.session = earlier or Session()  # the sweep's own until it has finished
        self.progress = Progress()
        self._failures = dict(left_out or {})
        self.outcome = conclude(plan, self.session, self._failures)
        self.error: Exception | None = None  # what ended it early, apart from `stop`
        self.stopped = False
        self._feed, self._build = feed, build
        self._waiter = SessionWaiter(feed, self.session, self._publish)
        self._finished = threading.Event()
        self._pace = Pace()
        self._launched = 0
        self._jobs: list[Job] = []  # the running one first
        self._undecided = 0
        self._activity = ""
        self._passes_done: Callable[[], float | None] = lambda: None

    def stop(self) -> None:
        """Returns at once. The sweep has finished when its engine's memory is free."""
        self.stopped = True
        self._waiter.cancel()

    def close(self) -> None:
        """Stops it, and returns once its engine has gone."""
        self.stop()
        if self.ident is not None:
            self.wait()

    def wait(self, seconds: float | None = None) -> bool:
        return self._finished.wait(seconds)

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    def run(self) -> None:
        try:
            while (state := self._state()).jobs and not self.stopped:
                self._jobs, self._undecided = state.jobs, state.undecided * self.plan.launches
                self._launched += 1
                self._launch(state.jobs[0])
                self._conclude()
                self._give_up_if_hopeless()
        except Cancelled:
            pass
        except Exception as error:  # raised again on the thread that waits for the sweep
            self.error = error
        finally:
            self._waiter.stop_listening()
            self._finished.set()

    def _state(self) -> SweepState:
        return SweepState(self.plan, self.session, self._failures)

    def _conclude(self) -> None:
        self._waiter.fold()
        self.outcome = conclude(self.plan, self.session, self._failures)

    def _launch(self, job: Job) -> None:
        notices = len(self.session.notices)
        self._activity, self._passes_done = "starting", lambda: None
        self._pace.restart_clock()
        try:
            source = self._build(self.plan.options_for(job.setting), self._feed)
            try:
                self._measure(job, source)
            finally:
                self._activity = "stopping"
                self._publish()
                source.close()
                self._waiter.fold()
        except SpecviewError as error:
            self._feed.fail(error)
            self._fail(job.setting, error)
        except EngineFailed as failed:
            self._fail(job.setting, self._explain(failed, notices))

    def _measure(self, job: Job, source: Source) -> None:
        concurrency = job.setting.concurrency
        launch = TimedLaunch(self.plan, source, self._waiter)
        launch.start()
        self._activity = "warming up"
        launch.warm_up(concurrency)
        self._pace.start_done()
        batches, warm_ups = self.plan.batches(concurrency), len(launch.answers)
        size = sum(map(len, batches.values()))

        def passes_done() -> float:
            whole, answers = divmod(len(launch.answers) - warm_ups, size)
            return whole + (answers - answers % concurrency) / size  # a batch ends as one

        self._passes_done = passes_done
        for place in range(job.passes):
            self._activity = f"pass {place + 1} of {job.passes}"
            repeat = job.repeats[place] if job.repeats else 0
            trials = [launch.trial(*batch, repeat) for batch in batches.items()]
            if not any(trial.tokens and trial.seconds for trial in trials):
                raise SpecviewError(
                    "Every answer ended with its first token, so there was nothing to time.",
                    "Raise --max-tokens, or use prompts that have longer answers.",
                )
            if job.repeats:  # together, so that a recording never holds half a pass
                self._feed.emit(*trials)
            self._pace.pass_done(concurrency)
            if job.check_output and place == 0:
                self._check_output(job, source, launch.answers[warm_ups:])
            self._conclude()
        if job in self._state().jobs:  # else it would be launched for ever
            raise SpecviewError(
                "The engine reported another setting than the one that was asked for.",
                "Name the method, the drafter and k explicitly.",
            )

    def _check_output(self, job: Job, source: Source, answers: list[Request]) -> None:
        self._activity = "comparing the output"
        baseline = self._state().measured(job.setting.baseline)
        segments = baseline.segments if baseline else []
        checks = []
        for check in check_outputs(source, self.session, segments, answers) if segments else ():
            if self.stopped:  # each margin is a forward pass
                raise Cancelled
            checks.append(check)
        if not checks:
            raise SpecviewError(
                "The recording holds no token ids of the baseline to compare with.",
                "Start a new sweep with --check-output.",
            )
        self._feed.emit(*checks)
        self._pace.restart_clock()

    def _explain(self, failed: EngineFailed, first_notice: int) -> SpecviewError:
        errors = [one for one in self.session.notices[first_notice:] if one.level == "error"]
        where = f"Prompt {self.plan.prompts.index(failed.prompt) + 1}: " if failed.prompt else ""
        if not errors:
            return SpecviewError(f"{where}The engine stopped without saying why.")
        return SpecviewError(where + errors[0].message, errors[0].next_step, errors[0].detail)

    def _fail(self, setting: Setting, error: SpecviewError) -> None:
        self._failures[setting] = error
        self._feed.notice("warning", f"{self.plan.name(setting)} failed.")

    def _give_up_if_hopeless(self) -> None:
        if self._launched >= _FAILURES_BEFORE_GIVING_UP and not any(
            row.measured for row in self.outcome.rows
        ):
            first = next(error for one, error in self._failures.items() if one.is_baseline)
            message = f"Nothing could be measured, with a drafter or without. {first.message}"
            raise SpecviewError(message, first.next_step)

    def _publish(self) -> None:
        if not self._jobs:
            return
        job, done, stage = self._jobs[0], self._passes_done(), self.session.stage
        jobs = self._jobs + self._jobs[-1:] * self._undecided
        launches = self._launched - 1 + len(jobs)
        part = 0 if done is None else (1 + done) / (1 + job.passes)
        detail = f"at {done % 1:.0%}" if done and done % 1 else ""
        if self._activity == "starting" and stage and stage.stage != "start":
            detail = stage.stage + ("" if stage.fraction is None else f" {stage.fraction:.0%}")
        self.progress = Progress(
            job.setting,
            self._launched,
            launches,
            self._activity,
            detail,
            (self._launched - 1 + part) / launches,
            self._pace.seconds_left(jobs, done),
        )
