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
from specview.engine.sweep.passes import Job, Pass, RecordedPasses
from specview.engine.sweep.plan import MAX_CONCURRENCY, SweepPlan, as_recorded, batches
from specview.engine.sweep.progress import Progress, ProgressMeter
from specview.engine.sweep.record import planned_event
from specview.engine.sweep.sameness import NEXT_STEP, changed_since_last_launch
from specview.engine.sweep.server import ServerSource
from specview.engine.sweep.state import SweepState
from specview.engine.sweep.timing import (
    EngineFailed,
    TimedLaunch,
    Untimeable,
)
from specview.engine.sweep.traffic import filled
from specview.engine.sweep.vetting import Failures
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
_BUSY_SHARE = 0.9  # of a core: a client that uses this much may be what limits the speed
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
        self.session = earlier or Session()  # only the sweep's thread may use it until that ends
        self._failures = dict(left_out or {})
        self.outcome = self._planned_outcome()
        self.error: Exception | None = None  # what ended it early, apart from `stop`
        self._feed = feed
        self._build = build
        self._meter = ProgressMeter(self.session)
        self._waiter = SessionWaiter(feed, self.session, self._meter.publish_now_and_then)
        self._finished = threading.Event()
        self._filled: dict[int | None, list[Prompt | None]] = {None: list(plan.prompts)}
        # What the user has been told of: the further launches so far, and a schedule on trial.
        self._relaunches = 0
        self._trying_schedule = False

    @property
    def progress(self) -> Progress:
        return self._meter.progress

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
                self._announce_further_launches(state)
                self._meter.begin_job(
                    state.jobs,
                    unpicked=state.fast.launches_to_come * self.plan.launches,
                    relaunches_left=state.relaunches_left if state.relaunches else None,
                )
                self._run_job(state.jobs[0])
                self._update_outcome()
                self._give_up_if_nothing_runs()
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

    def _announce_further_launches(self, state: SweepState) -> None:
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

    def _update_outcome(self) -> None:
        self._waiter.fold()
        self.outcome = outcome_of(self.session)

    def _run_job(self, job: Job) -> None:
        """Runs one launch's passes. After a failure, the rest get a launch of their own."""
        launches: dict[str | None, TimedLaunch] = {}  # by variant; several only for running servers
        warm: set[Setting] = set()
        try:
            with ExitStack() as engines:
                engines.callback(self._waiter.fold)
                for place, pass_ in enumerate(job):
                    self._meter.place = place
                    setting = pass_.setting
                    first_notice = len(self.session.notices)
                    if setting in self._failures:
                        continue
                    self._feed.measuring = setting, self.plan.sampling
                    launch = launches.get(setting.variant)
                    if launch is None:
                        launch = self._open(setting, engines)
                        launches[setting.variant] = launch
                        launch.start()
                        self._check_same_engine(setting.given_variant)
                        self._meter.pace.start_done()
                    try:
                        self._measure(pass_, launch, is_warm=setting in warm)
                        warm.add(setting)
                    except Untimeable as error:
                        self._fail([setting], error)
                    self._update_outcome()
        except EngineChanged:
            raise
        except SpecviewError as error:
            self._feed.fail(error)
            self._fail(_stopped_settings(setting, job, launches), error)
        except EngineFailed:
            self._fail(_stopped_settings(setting, job, launches), self._explain(first_notice))

    def _open(self, setting: Setting, engines: ExitStack) -> TimedLaunch:
        """Creates the source for a setting. It is closed when `engines` is."""
        self._meter.set_activity("starting")
        options = self.plan.options_for(setting)
        if address := self.plan.servers.get(setting.variant):
            source: Source = ServerSource(address, options, self._feed)
        else:
            source = self._build(options, self._feed)
        engines.callback(source.close)
        engines.callback(self._meter.set_activity, "stopping")
        return TimedLaunch(self.plan, source, self._waiter)

    def _check_same_engine(self, variant: str | None) -> None:
        """Raises if the engine has changed. Behind a launcher, that shows only once it is up."""
        changes = "; ".join(changed_since_last_launch(self.plan, self.session, variant))
        if changes:
            message = f"The engine is not the one that this sweep began with: {changes}."
            raise EngineChanged(message, NEXT_STEP)

    def _measure(self, pass_: Pass, launch: TimedLaunch, is_warm: bool) -> None:
        """Runs one pass, after a warm-up if it is the setting's first, and records its trials."""
        setting = pass_.setting
        concurrency = setting.load.concurrency
        launch.source.limit_concurrency(concurrency or MAX_CONCURRENCY)
        self._meter.part_done = lambda: 0.0
        asked = self._prompts(setting.load.context, launch)
        prompts = [prompt for prompt in asked if prompt]
        if not is_warm:
            self._meter.set_activity("warming up")
            launch.warm_up(prompts, concurrency)
        numbers = {prompt: number for number, prompt in enumerate(asked, 1) if prompt}
        parts = batches(prompts, concurrency)
        size = sum(map(len, parts.values()))

        def part_done() -> float:
            if concurrency is None:
                return launch.sent / (size + 1)
            whole_batches = len(launch.answers) // concurrency  # a batch's answers end together
            return whole_batches * concurrency / size

        self._meter.part_done = part_done
        began = self._feed.now()
        cpu_before = time.process_time()
        trials = self._undisturbed_pass(pass_, launch, parts, numbers)
        cpu_seconds = time.process_time() - cpu_before
        if cpu_seconds > _BUSY_SHARE * max(self._feed.now() - began, 1):
            message = f"specview used a whole core while it timed {self.plan.name(setting)}."
            self._feed.notice("warning", message, "It may be the limit, and not the server.")
        if launch.is_drafting_baseline:
            raise Untimeable(
                "It was meant to have no drafter, and drafted, so no speed-up is given against it.",
                "Take the speculative config out of your launch script or its config file.",
            )
        if pass_.repeat is not None:  # together, so that a recording never holds half a pass
            self._feed.emit(*trials)
        self._meter.pace.pass_done(setting.load)
        self._waiter.fold()
        recorded = RecordedPasses(self.plan, self.session, self._failures)
        if not recorded.has_timed(pass_):  # else it would be launched for ever
            raise SpecviewError(
                "The engine reported another setting than the one that was asked for.",
                "Name the method, the drafter and k explicitly.",
            )
        if pass_.check_output:
            self._check_output(recorded.measured(setting.baseline), launch)

    def _undisturbed_pass(
        self,
        pass_: Pass,
        launch: TimedLaunch,
        parts: dict[str | None, list[Prompt]],
        numbers: dict[Prompt, int],
    ) -> list[Trial]:
        """Times a pass, and again if it was disturbed.

        If every try was, the last is recorded as disturbed, and the setting is given up.
        """
        repeat = pass_.repeat or 0
        name = self.plan.name(pass_.setting)
        for attempt in range(1, TRIES_OF_A_PASS + 1):
            launch.answers = []
            launch.sent = 0
            self._meter.pace.restart_clock()
            self._meter.set_activity(
                f"pass {repeat % self.plan.repeats + 1} of {self.plan.repeats}"
            )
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
            self._meter.set_activity("filling the prompts")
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
        self._meter.set_activity("checking the output")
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
        if not errors:
            return SpecviewError("The engine stopped without saying why.")
        # That it is not running is only a consequence.
        causes = [notice for notice in errors if notice.message != NOT_RUNNING]
        cause = causes[-1] if causes else errors[-1]
        return SpecviewError(cause.message, cause.next_step, cause.detail)

    def _fail(self, settings: list[Setting], error: SpecviewError) -> None:
        """Gives up on one setting, or on one drafter at several loads."""
        for setting in settings:
            self._failures[setting] = error
            self._record_failure(setting, error)
        if len(settings) == 1:
            name = self.plan.name(settings[0])
        else:
            name = self.plan.rival_name(settings[0])
        self._feed.notice("warning", f"{name} failed.")

    def _record_failure(self, setting: Setting, error: SpecviewError) -> None:
        words = error.message, error.next_step, error.detail
        self._feed.emit(SettingFailed(self._feed.now(), as_recorded(setting), *words))

    def _give_up_if_nothing_runs(self) -> None:
        """Raises if every variant's baseline has failed. The fault may be a single variant's."""
        causes = {}
        for setting, error in self._failures.items():
            if setting.is_baseline:
                causes[setting.variant] = error
        all_failed = len(causes) == len(self.plan.variants)
        if not all_failed or self._meter.launched < _FAILURES_BEFORE_GIVING_UP:
            return
        if not any(row.measured for row in self.outcome.rows):
            first = next(iter(causes.values()))
            message = f"Nothing could be measured, with a drafter or without. {first.message}"
            raise SpecviewError(message, first.next_step)


def _stopped_settings(
    running: Setting, job: Job, launches: dict[str | None, TimedLaunch]
) -> list[Setting]:
    """The settings that an engine's failure counts against: all of its own, if it never started."""
    launch = launches.get(running.variant)
    if launch and launch.ready:
        return [running]
    settings = [pass_.setting for pass_ in job if pass_.setting.variant == running.variant]
    return list(dict.fromkeys(settings))
