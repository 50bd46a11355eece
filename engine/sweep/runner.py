"""Runs a sweep's launches one after another, on a thread of its own."""

import threading
from collections.abc import Callable, Sequence

from specview.engine.backends import create_source
from specview.engine.feed import Feed
from specview.engine.source import EngineOptions, Source
from specview.engine.sweep.outcome import conclude
from specview.engine.sweep.outputs import check_outputs
from specview.engine.sweep.plan import Setting, SweepPlan
from specview.engine.sweep.progress import Pace, Progress, passes_of
from specview.engine.sweep.state import Failure, Job, SweepState
from specview.engine.sweep.timing import EngineFailed, TimedLaunch
from specview.engine.sweep.waiting import Cancelled, SessionWaiter
from specview.sessions.errors import SpecviewError
from specview.sessions.request import Request
from specview.sessions.session import Session

Build = Callable[[EngineOptions, Feed], Source]
_FAILURES_BEFORE_GIVING_UP = 2  # with no engine working yet: the model or the flags are at fault


class Sweep:
    """`progress` and `outcome` are snapshots, safe to read from any thread."""

    def __init__(
        self,
        plan: SweepPlan,
        feed: Feed,
        earlier: Session | None = None,
        build: Build = create_source,
        left_out: Sequence[Failure] = (),
    ) -> None:
        self.plan = plan
        self.session = earlier or Session()  # the sweep's own until it has finished
        self.progress = Progress()
        self.outcome = conclude(plan, self.session, left_out)
        self.error: Exception | None = None  # what ended it early, apart from `stop`
        self._feed, self._build = feed, build
        self._waiter = SessionWaiter(feed, self.session, self._publish)
        self._thread = threading.Thread(target=self._run, name="sweep", daemon=True)
        self._finished = threading.Event()
        self._failures = list(left_out)
        self._pace = Pace()
        self._launched = 0
        self._jobs: list[Job] = []  # the running one first
        self._undecided = 0
        self._activity = ""
        self._passes_done: Callable[[], float | None] = lambda: None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns at once. The sweep has finished when its engine's memory is free."""
        self._waiter.cancel()

    def close(self) -> None:
        """Stops it, and returns once its engine has gone."""
        self.stop()
        if self._thread.ident is not None:
            self.wait()

    def wait(self, seconds: float | None = None) -> bool:
        return self._finished.wait(seconds)

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    @property
    def stopped(self) -> bool:
        return self._waiter.cancelled

    def _run(self) -> None:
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
            self._fail(Failure(job.setting, error.message, error.next_step, error.detail))
        except EngineFailed as failed:
            self._fail(self._explain(job.setting, failed, notices))

    def _measure(self, job: Job, source: Source) -> None:
        concurrency, launch = (
            job.setting.concurrency,
            TimedLaunch(self.plan, source, self._waiter),
        )
        launch.start()
        self._activity = "warming up"
        launch.warm_up(concurrency)
        self._pace.start_done()
        batches, warm_ups = self.plan.batches(concurrency), launch.answered
        size = sum(len(batch.prompts) for batch in batches)

        def passes_done() -> float:
            whole, answers = divmod(launch.answered - warm_ups, size)
            return whole + (answers - answers % concurrency) / size  # a batch ends as one

        self._passes_done = passes_done
        for place in range(passes_of(job)):
            self._activity = f"pass {place + 1} of {passes_of(job)}"
            repeat = job.repeats[place] if job.repeats else 0
            results = [launch.trial(batch, repeat) for batch in batches]
            if not any(trial.tokens and trial.seconds for trial, _ in results):
                raise SpecviewError(
                    "Every answer ended with its first token, so there was nothing to time.",
                    "Raise --max-tokens, or use prompts that have longer answers.",
                )
            if job.repeats:  # together, so that a recording never holds half a pass
                self._feed.emit(*(trial for trial, _ in results))
            self._pace.pass_done(concurrency)
            if job.check_output and place == 0:
                self._check_output(job, source, [one for _, answers in results for one in answers])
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

    def _explain(self, setting: Setting, failed: EngineFailed, first_notice: int) -> Failure:
        errors = [one for one in self.session.notices[first_notice:] if one.level == "error"]
        where = f"Prompt {self.plan.prompts.index(failed.prompt) + 1}: " if failed.prompt else ""
        if not errors:
            return Failure(setting, f"{where}The engine stopped without saying why.")
        return Failure(setting, where + errors[0].message, errors[0].next_step, errors[0].detail)

    def _fail(self, failure: Failure) -> None:
        self._failures.append(failure)
        self._feed.notice("warning", f"{self.plan.name(failure.setting)} failed.")

    def _give_up_if_hopeless(self) -> None:
        if self._launched >= _FAILURES_BEFORE_GIVING_UP and not any(
            row.measured for row in self.outcome.rows
        ):
            first = next(one for one in self._failures if one.setting.is_baseline)
            message = f"Nothing could be measured, with a drafter or without. {first.message}"
            raise SpecviewError(message, first.next_step)

    def _publish(self) -> None:
        if not self._jobs:
            return
        job, done, stage = self._jobs[0], self._passes_done(), self.session.stage
        jobs = self._jobs + self._jobs[-1:] * self._undecided
        launches = self._launched - 1 + len(jobs)
        part = 0 if done is None else (1 + done) / (1 + passes_of(job))
        detail = ""
        if self._activity == "starting" and stage and stage.stage != "start":
            detail = (
                stage.stage if stage.fraction is None else f"{stage.stage} {stage.fraction:.0%}"
            )
        elif done and done % 1:
            detail = f"at {done % 1:.0%}"
        self.progress = Progress(
            job.setting,
            self._launched,
            launches,
            self._activity,
            detail,
            (self._launched - 1 + part) / launches,
            self._pace.seconds_left(jobs, done),
        )
