"""Works out from the plan and the recording which launches are still to come."""

from collections import Counter
from collections.abc import Collection

from specview.engine.sweep.fast import FastChoice
from specview.engine.sweep.passes import Job, Pass, RecordedPasses
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.relaunch import next_round, relaunch_budget
from specview.engine.sweep.schedule import ProposedSchedule, propose_schedule
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting


class SweepState:
    """The plan set against the recording so far. `jobs` holds what is left, in order."""

    def __init__(self, plan: SweepPlan, session: Session, failed: Collection[Setting] = ()) -> None:
        self._plan = plan
        self.recorded = RecordedPasses(plan, session, failed)

        # 1. The settings that the plan asks for, or the few of them that --fast measures.
        self.fast = FastChoice(self.recorded)
        self.settings = self.fast.choose() if plan.fast else plan.settings
        self.launches = {setting: self._launches_of(setting) for setting in self.settings}
        self.jobs = self._all_jobs()

        # 2. Once those are done, further launches where a decision is close.
        if plan.relaunches and not self.jobs:
            self.launches |= next_round(plan, session, self.launches, failed, self.relaunches_left)
            self.jobs = self._all_jobs()

        # 3. Last, a schedule of k, if one could win.
        self.schedule = ProposedSchedule()
        if not self.jobs:
            self.schedule = propose_schedule(plan, session)
            self.launches |= dict.fromkeys(self.schedule.settings, plan.launches)
            self.jobs = self._all_jobs()

    @property
    def undecided(self) -> int:
        """The number of settings that --fast has yet to pick."""
        return self.fast.picks_to_come

    @property
    def relaunches(self) -> int:
        """The launches that close decisions have asked for so far, whether done or not."""
        if not self._plan.relaunches:
            return 0
        # Passes are numbered on through a setting's launches, so a relaunch has later numbers.
        first_repeat = self._plan.launches * self._plan.repeats
        done = set()
        for setting in self.settings:
            for timing in self.recorded.timings(setting):
                if timing.trial.repeat >= first_repeat:
                    done.add(timing.launch)
        to_come = [job for job in self.jobs if (job[0].repeat or 0) >= first_repeat]
        return len(done) + len(to_come)

    @property
    def relaunches_left(self) -> int:
        return max(relaunch_budget(self._plan, self.settings) - self.relaunches, 0)

    def looks(self, setting: Setting) -> int:
        """How many times the setting is judged: once, and again whenever launches are added.

        Each look is another chance to win by luck, so it widens the interval. The count never
        falls, whatever a resume asks for.
        """
        entry = self.recorded.as_last_planned(setting)
        last_plan = self.recorded.session.plan
        if last_plan is None or entry is None:
            return 1
        measured = self.recorded.measured(setting)
        asked_before = max(last_plan.launches, entry.launches)
        if measured and self.launches[setting] > max(asked_before, measured.launches):
            return entry.looks + 1
        return entry.looks

    def _launches_of(self, setting: Setting) -> int:
        """How often to launch a setting. A round of relaunches that has begun is finished."""
        entry = self.recorded.as_last_planned(setting)
        if self._plan.relaunches and entry:
            return max(self._plan.launches, entry.launches)
        return self._plan.launches

    def _all_jobs(self) -> list[Job]:
        """Groups the missing passes into launches.

        Every setting goes once before any goes twice, so that a drift over time favours none.
        """
        jobs: dict[tuple[Setting, int], Job] = {}
        turns = Counter[Setting]()  # how many of the jobs so far hold each setting
        for lap in range(max(self.launches.values(), default=0)):
            for setting, launches in self.launches.items():
                if lap >= launches:
                    continue
                if passes := self.recorded.missing(setting, lap):
                    # Loads share a launch even if one has had more than another. No load is in a
                    # launch twice, since its laps stand for separate starts.
                    launch = self._plan.launch_of(setting), turns[setting]
                    jobs.setdefault(launch, []).extend(passes)
                    turns[setting] += 1
        if self._plan.servers:
            return [self._in_turns(job) for job in jobs.values()]
        return list(jobs.values())

    def _in_turns(self, job: Job) -> Job:
        """Orders the servers' passes A B, B A, A B, so that neither always goes second."""
        servers = list(self._plan.servers)

        def turn(pass_: Pass) -> tuple[int, int, int]:
            repeat = pass_.repeat or 0
            place = servers.index(pass_.setting.variant)
            if repeat % 2:
                place = -place
            return self._plan.loads.index(pass_.setting.load), repeat, place

        return sorted(job, key=turn)
