"""Runs a sweep's launches one after another, on a thread of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from msgspec.structs import replace

from specview.engine.backends import create_source
from specview.engine.live.feed import Feed
from specview.engine.live.requests import NOT_RUNNING
from specview.engine.live.source import EngineOptions, Source
from specview.engine.sweep.outputs import check_outputs
from specview.engine.sweep.plan import MAX_CONCURRENCY, SweepPlan, as_recorded, batches
from specview.engine.sweep.record import planned_event
from specview.engine.sweep.sameness import NEXT_STEP, changed_since_last_launch
from specview.engine.sweep.server import ServerSource
from specview.engine.sweep.state import Failures, Job, Pace, Pass, Progress, SweepState
from specview.engine.sweep.timing import (
    EngineFailed,
    TimedLaunch,
    Untimeable,
)
from specview.engine.sweep.traffic import filled
from specview.engine.sweep.waiter import Cancelled, SessionWaiter
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import SettingFailed, Trial
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt, Setting
from specview.sessions.speed.measurement import Measurement
from specview.sessions.speed.outcome import SweepOutcome, outcome_of
from specview.sessions.text.figures import joined, listed

Build = Callable[[EngineOptions, Feed], Source]
_FAILURES_BEFORE_GIVING_UP = 2  # with no engine working yet: the model or the flags are at fault
_PUBLISH_SECONDS = 0.1
_BUSY_SHARE = 0.9
_SETTINGS_NAMED = 4
TRIES_OF_A_PASS = 4
_DISTURBANCES = {  # what happened, and what to do if it keeps happening
    "suspended": (
        "specview was suspended",
        "Keep the machine awake and otherwise idle, and let the sweep run without ctrl+z.",
    ),
    "compiled": (
        "vLLM compiled a kernel",
        "Its log names the kernels. They are cached, so another launch may need none.",
    ),
}


class EngineChanged(SpecviewError):
    """No further launch would compare with those so far, so the whole sweep ends."""


class Sweep(threading.Thread):
    """Carries out a plan. `progress` and `outcome` are snapshots, safe to read in any thread."""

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
        self.outcome = self._planned_outcome()
        self.error: Exception | None = None  # what ended it early, apart from `stop`
        self._feed = feed
        self._build = build
        self._waiter = SessionWaiter(feed, self.session, self._publish_now_and_then)
        self._finished = threading.Event()
        self._filled: dict[int | None, list[Prompt | None]] = {None: list(plan.prompts)}
        self._pace = Pace()
        self._launched = 0
        self._jobs: list[Job] = []  # the running one first
        self._place = 0  # of the running pass in its job
        self._undecided = 0
        self._relaunches = 0  # that close decisions have asked for
        self._relaunches_left = 0
        self._trying_schedule = False
        self._activity = ""
        self._part_done: Callable[[], float | None] = lambda: None
        self._published = 0.0

    def stop(self) -> None:
        """Asks the sweep to stop. It has finished only when its engine's memory is free."""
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

    @property
    def stopped(self) -> bool:
        return self._waiter.cancelled

    def run(self) -> None:
        try:
            for setting, error in self._failures.items():
                self._record_failure(setting, error)
            while True:
                state = self._replan()
                if not state.jobs or self.stopped:
                    break
                self._jobs = state.jobs
                self._undecided = state.undecided_launches * self.plan.launches
                self._note_relaunches(state)
                self._launched += 1
                self._place = 0
                self._run_job(state.jobs[0])
                self._update_outcome()
                self._give_up_if_hopeless()
        except Cancelled:
            pass
        except Exception as error:  # raised again on the thread that waits for the sweep
            self.error = error
        finally:
            self._feed.measuring = None
            self._waiter.stop_listening()
            self._finished.set()

    def _state(self) -> SweepState:
        return SweepState(self.plan, self.session, self._failures)

    def _planned_outcome(self) -> SweepOutcome:
        """What a screen shows until the sweep's thread has recorded the plan."""
        session = self.session.fork()
        session.apply(planned_event(self.plan, self._state(), 0))
        return outcome_of(session)

    def _replan(self) -> SweepState:
        """Works out what is left to do, and records the plan if it has changed."""
        state = self._state()
        planned = planned_event(self.plan, state, self._feed.now())
        recorded = self.session.plan
        if recorded is None or replace(recorded, t=planned.t) != planned:
            self._feed.emit(planned)
        self._update_outcome()
        return state

    def _note_relaunches(self, state: SweepState) -> None:
        """Tells the user of each further launch, since the sweep had seemed about to end."""
        if state.relaunches > self._relaunches:
            names = dict.fromkeys(self.plan.rival_name(job[0].setting) for job in state.jobs)
            budget = state.relaunches + state.relaunches_left
            self._feed.notice(
                "info",
                f"The decision is close: launching {joined(list(names), _SETTINGS_NAMED)} again, "
                f"which makes {state.relaunches} of at most {budget} further launches.",
                "To set their number yourself, give --launches N.",
            )
        if state.schedule.settings and not self._trying_schedule:
            message = "The best k differs by concurrency: launching a schedule of k, to time it."
            self._feed.notice("info", message)
        self._trying_schedule = bool(state.schedule.settings)
        self._relaunches = state.relaunches
        self._relaunches_left = state.relaunches_left

    def _update_outcome(self) -> None:
        self._waiter.fold()
        self.outcome = outcome_of(self.session)

    def _run_job(self, job: Job) -> None:
        """Runs one launch's passes. After a failure, the rest get a launch of their own."""
        launches: dict[str | None, TimedLaunch] = {}  # several only for running servers
        warm: set[Setting] = set()
        self._part_done = lambda: None
        self._pace.restart_clock()
        try:
            with ExitStack() as engines:
                engines.callback(self._waiter.fold)
                for place, pass_ in enumerate(job):
                    self._place = place
                    setting = pass_.setting
                    notices = len(self.session.notices)
                    if setting in self._failures:
                        continue
                    self._feed.measuring = setting, self.plan.sampling
                    launch = launches.get(setting.variant)
                    if launch is None:
                        launch = launches[setting.variant] = self._open(setting, engines)
                        launch.start()
                        self._check_same_engine(setting.given_variant)
                        self._pace.start_done()
                    try:
                        self._measure(pass_, launch, setting in warm)
                        warm.add(setting)
                    except Untimeable as error:
                        self._fail([setting], error)
                    self._update_outcome()
        except EngineChanged:
            raise
        except (SpecviewError, EngineFailed) as error:
            if isinstance(error, SpecviewError):
                self._feed.fail(error)
                cause = error
            else:
                cause = self._explain(notices)
            variant = setting.variant
            if variant in launches and launches[variant].ready:
                self._fail([setting], cause)
            else:  # it never started, which no setting of this launch would
                unstarted = [pass_.setting for pass_ in job if pass_.setting.variant == variant]
                self._fail(unstarted, cause)

    def _open(self, setting: Setting, engines: ExitStack) -> TimedLaunch:
        self._set_activity("starting")
        options = self.plan.options_for(setting)
        if address := self.plan.servers.get(setting.variant):
            source: Source = ServerSource(address, options, self._feed)
        else:
            source = self._build(options, self._feed)
        engines.callback(source.close)
        engines.callback(self._set_activity, "stopping")
        return TimedLaunch(self.plan, source, self._waiter)

    def _check_same_engine(self, variant: str | None) -> None:
        """Behind a launcher, a new image shows only once it has started."""
        if changes := "; ".join(changed_since_last_launch(self.plan, self.session, variant)):
            message = f"The engine is not the one that this sweep began with: {changes}."
            raise EngineChanged(message, NEXT_STEP)

    def _measure(self, pass_: Pass, launch: TimedLaunch, warm: bool) -> None:
        setting = pass_.setting
        concurrency = setting.load.concurrency
        launch.source.limit_concurrency(concurrency or MAX_CONCURRENCY)
        self._part_done = lambda: 0.0
        asked = self._prompts(setting.load.context, launch)
        prompts = [prompt for prompt in asked if prompt]
        if not warm:
            self._set_activity("warming up")
            launch.warm_up(prompts, concurrency)
        numbers = {prompt: number for number, prompt in enumerate(asked, 1) if prompt}
        parts = batches(prompts, concurrency)
        size = sum(map(len, parts.values()))

        def part_done() -> float:
            if concurrency is None:
                return launch.sent / (size + 1)
            whole_batches = len(launch.answers) // concurrency  # a batch's answers end together
            return whole_batches * concurrency / size

        self._part_done = part_done
        began = self._feed.now()
        cpu_before = time.process_time()
        trials = self._undisturbed_pass(pass_, launch, parts, numbers)
        if time.process_time() - cpu_before > _BUSY_SHARE * max(self._feed.now() - began, 1):
            message = f"specview used a whole core while it timed {self.plan.name(setting)}."
            self._feed.notice("warning", message, "It may be the limit, and not the server.")
        if launch.is_drafting_baseline:
            raise Untimeable(
                "It was meant to have no drafter, and drafted, so no speed-up is given against it.",
                "Take the speculative config out of your launch script or its config file.",
            )
        if pass_.repeat is not None:  # together, so that a recording never holds half a pass
            self._feed.emit(*trials)
        self._pace.pass_done(setting.load)
        self._waiter.fold()
        state = self._state()
        if not state.has_timed(pass_):  # else it would be launched for ever
            raise SpecviewError(
                "The engine reported another setting than the one that was asked for.",
                "Name the method, the drafter and k explicitly.",
            )
        if pass_.check_output:
            self._check_output(state.measured(setting.baseline), launch)

    def _undisturbed_pass(
        self,
        pass_: Pass,
        launch: TimedLaunch,
        parts: dict[str | None, list[Prompt]],
        numbers: dict[Prompt, int],
    ) -> list[Trial]:
        """Times the pass again while it is disturbed, and at last records it so and gives up."""
        repeat = pass_.repeat or 0
        name = self.plan.name(pass_.setting)
        for attempt in range(1, TRIES_OF_A_PASS + 1):
            launch.answers = []
            launch.sent = 0
            self._pace.restart_clock()
            self._set_activity(f"pass {repeat % self.plan.repeats + 1} of {self.plan.repeats}")
            trials = launch.timed_pass(pass_.setting, repeat, parts, numbers)
            if not trials[0].disturbed or pass_.repeat is None:
                return trials
            cause, remedy = _DISTURBANCES[trials[0].disturbed]
            if attempt < TRIES_OF_A_PASS:
                self._feed.notice("info", f"{cause} during a pass of {name}: it is timed again.")
        self._feed.emit(*trials)
        message = f"A pass was disturbed in all {TRIES_OF_A_PASS} tries: in the last, {cause}."
        raise Untimeable(message, remedy)

    def _prompts(self, context: int | None, launch: TimedLaunch) -> list[Prompt | None]:
        """Returns the plan's prompts at a context length, with None for any left out."""
        if context and context not in self._filled:
            self._set_activity("filling the prompts")
            prompts = filled(self.plan.prompts, context, launch.count_tokens)
            self._filled[context] = prompts
            left_out = [number for number, prompt in enumerate(prompts, 1) if prompt is None]
            if left_out:
                message = f"Left out at context {context:,}, as longer already, or not to be filled"
                self._feed.notice("warning", f"{message}: {listed('prompt', left_out)}.")
        if not any(self._filled[context]):
            message = f"No prompt can be filled to {context:,} tokens: all are longer, or refused."
            raise Untimeable(message, "Give --context a larger length.")
        return self._filled[context]

    def _check_output(self, baseline: Measurement | None, launch: TimedLaunch) -> None:
        self._set_activity("checking the output")
        if baseline is None:  # it failed
            return

        def stop_if_asked() -> None:
            if self.stopped:  # each score is a forward pass
                raise Cancelled

        source, answers = launch.source, launch.answers
        checks = check_outputs(source, self.session, baseline.segments, answers, stop_if_asked)
        stop_if_asked()  # a scorer that was closed has given no verdict
        if not checks:
            raise SpecviewError("There are no answers to check.", "Leave out --check-output.")
        self._feed.emit(*checks)

    def _explain(self, first_notice: int) -> SpecviewError:
        """Finds why the engine ended: its last error, since refusals may have come before."""
        notices = self.session.notices[first_notice:]
        errors = [notice for notice in notices if notice.level == "error"]
        errors = [notice for notice in errors if notice.message != NOT_RUNNING] or errors
        if not errors:
            return SpecviewError("The engine stopped without saying why.")
        return SpecviewError(errors[-1].message, errors[-1].next_step, errors[-1].detail)

    def _fail(self, settings: list[Setting], error: SpecviewError) -> None:
        self._failures |= dict.fromkeys(settings, error)
        for setting in dict.fromkeys(settings):
            self._record_failure(setting, error)
        name = self.plan.name if len(set(settings)) == 1 else self.plan.rival_name
        self._feed.notice("warning", f"{name(settings[0])} failed.")

    def _record_failure(self, setting: Setting, error: SpecviewError) -> None:
        words = error.message, error.next_step, error.detail
        self._feed.emit(SettingFailed(self._feed.now(), as_recorded(setting), *words))

    def _give_up_if_hopeless(self) -> None:
        """Raises if every variant's baseline has failed. The fault may be a single variant's."""
        causes = {}
        for setting, error in self._failures.items():
            if setting.is_baseline:
                causes[setting.variant] = error
        if self._launched < _FAILURES_BEFORE_GIVING_UP or len(causes) != len(self.plan.variants):
            return
        if not any(row.measured for row in self.outcome.rows):
            first = next(iter(causes.values()))
            message = f"Nothing could be measured, with a drafter or without. {first.message}"
            raise SpecviewError(message, first.next_step)

    def _set_activity(self, activity: str) -> None:
        self._activity = activity
        self._publish()

    def _publish_now_and_then(self) -> None:
        if self._jobs and time.monotonic() - self._published > _PUBLISH_SECONDS:
            self._publish()

    def _publish(self) -> None:
        job, *later = self._jobs
        part = self._part_done()
        # A pick that --fast has yet to make is expected to take as long as the last job.
        expected = [self._jobs[-1]] * self._undecided
        jobs = [job[self._place :], *later, *expected]
        launches = self._launched - 1 + len(jobs)
        done = 0.0  # of this launch, whose start counts as one pass
        if part is not None:
            done = (1 + self._place + part) / (1 + len(job))
        self._published = time.monotonic()
        self.progress = Progress(
            job[self._place].setting,
            self._launched,
            launches,
            self._activity,
            self._activity_detail(part),
            (self._launched - 1 + done) / launches,
            self._pace.seconds_left(jobs, part),
            launches + self._relaunches_left if self._relaunches else None,
        )

    def _activity_detail(self, part: float | None) -> str:
        launch = self.session.launch
        # Until the new launch is recorded, the stage is still that of the one that has ended.
        stage = None if launch and launch.ended else self.session.stage
        if self._activity == "starting" and stage and stage.stage != "start":
            if stage.fraction is None:
                return stage.stage
            return f"{stage.stage} {stage.fraction:.0%}"
        if part and self._activity.startswith("pass"):
            return f"at {part:.0%}"
        return ""
