"""The fold: the one place where events become state, live or replayed."""

import copy
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from specview.sessions.model import events as ev
from specview.sessions.model.history import History
from specview.sessions.model.pool import SegmentPool
from specview.sessions.model.race import DrafterRace
from specview.sessions.model.request import Request, Requests
from specview.sessions.model.segment import Segment
from specview.sessions.model.settings import Drafting, Prompt, Setting
from specview.sessions.model.spool import Spool
from specview.sessions.model.traffic import SettingTraffic

LOG_LINES_KEPT = 2000


@dataclass(frozen=True, slots=True)
class Launch:
    """One start of an engine, with the events that it has come to so far."""

    started: ev.LaunchStarted
    ready: ev.LaunchReady | None = None
    ended: ev.LaunchEnded | None = None

    @property
    def starting(self) -> bool:
        return self.ready is None and self.ended is None

    @property
    def capabilities(self) -> ev.Capabilities:
        return self.ready.capabilities if self.ready else ev.Capabilities()


class Session:
    """The state of a run after the events that it was given. `apply` takes the next one."""

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.spool = Spool()  # shared with its forks, and freed with the last of them
        self.t = 0.0
        self.launches: dict[int, Launch] = {}
        self.segments: dict[int, Segment] = {}
        self.traffic: list[SettingTraffic] = []  # the segments by setting, in order of first use
        self._traffic_places: dict[str | None, dict[Setting, int]] = {}  # by server
        self._traffic_of_segment: dict[int, int] = {}  # a place in `traffic`
        self._timed_segments: set[int] = set()
        self.requests = Requests(self.spool)
        self.notices: History[ev.Notice] = History()
        self.output_checks: History[ev.OutputCheck] = History()
        self.audits: dict[int, ev.Audited] = {}  # by segment
        self.plan: ev.SweepPlanned | None = None
        self.failures: dict[Setting, ev.SettingFailed] = {}
        self.conclusion: ev.Conclusion | None = None
        self.race: DrafterRace | None = None  # the newest
        self.gpus: dict[int, ev.GpuSample] = {}
        self.loads: dict[str | None, ev.Load] = {}  # by replica
        self.log: deque[str] = deque(maxlen=LOG_LINES_KEPT)
        self.stage: ev.Stage | None = None
        self.loading_since: float | None = None  # while an engine or a drafter is on its way
        self.drafting = Drafting()  # what the next rounds will use
        self.paused = False
        self.current_segment: Segment | None = None
        self.last_round: ev.Round | None = None
        self.rounds = 0  # all of them, with or without a draft
        self.tokens = 0
        self.dropped = 0
        for event in events:
            self.apply(event)

    @property
    def launch(self) -> Launch | None:
        """The newest launch."""
        return next(reversed(self.launches.values()), None)

    @property
    def timed_segments(self) -> list[Segment]:
        """The few segments that have a timing, or were launched to get one."""
        return [self.segments[number] for number in sorted(self._timed_segments)]

    @property
    def is_racing(self) -> bool:
        """Whether the newest launch has a race, and no drafter is in use to pause it."""
        race, launch = self.race, self.launch
        if race is None or launch is None or race.launch != launch.started.launch:
            return False
        return self.drafting.method == "none"

    def is_greedy(self, request: Request) -> bool:
        """Whether that answer, which must have a round, was written without sampling."""
        body = request.prompt_settings.body
        if "temperature" in body:
            return not body["temperature"]
        sampling = self.segments[request.segments[0]].started.sampling
        return sampling is None or not sampling.temperature

    def launch_of(self, segment: Segment) -> Launch | None:
        return self.launches.get(segment.started.launch)

    def setting_of(self, segment: Segment) -> Setting:
        started, launch = segment.started, self.launch_of(segment)
        model = started.model or (launch.started.model if launch else "")
        return Setting(model, started.drafting, started.load, started.variant, started.against)

    def traffic_of(self, segment: int) -> SettingTraffic:
        """All that ran under the same setting as that segment, on its server."""
        return self.traffic[self._traffic_of_segment[segment]]

    def apply(self, event: ev.Event) -> None:
        if event.t > self.t:
            self.t = event.t
        match event:
            case ev.Round():
                self._add_round(event)
            case ev.AnswerTotals():
                self._add_totals(event)
            case ev.RaceDrafts():
                self._add_race_drafts(event)
            case ev.RaceStarted() if event.drafters:
                self._start_race(event)
            case ev.Counts():
                for segment in self._use_with_pool(event.segment):
                    segment.add_counts(event)
            case ev.CountsWithdrawn() if event.segment in self.segments:
                self._withdraw(event.segment)
            case ev.Trial():
                for segment in self._use_with_pool(event.segment):
                    segment.add_trial(event)
                self._timed_segments.add(event.segment)
            case ev.RequestStarted():
                self.requests.start(event)
            case ev.Recounted() if event.request in self.requests.running:
                rounds = [round_ for round_ in event.rounds if round_.segment in self.segments]
                self.requests.recount(event.request, rounds)
                if rounds:
                    self.last_round = rounds[-1]
            case ev.RequestEnded():
                self._end_request(event)
            case ev.SegmentStarted():
                if event.segment not in self.segments:
                    self._start(event)
                self.current_segment = self.segments[event.segment]
            case ev.LaunchStarted():
                self.launches[event.launch] = Launch(event)
                self.drafting = event.drafting
                self.stage = None
                self.loading_since = event.t
            case ev.LaunchReady() if event.launch in self.launches:
                self.launches[event.launch] = replace(self.launches[event.launch], ready=event)
                self.loading_since = None
            case ev.LaunchEnded() if event.launch in self.launches:
                self.launches[event.launch] = replace(self.launches[event.launch], ended=event)
                if self.launches[event.launch] is self.launch:
                    self.loading_since = None
                    self.loads = {}
            case ev.Configured():
                self.drafting, self.paused = event.drafting, event.paused
                if not (self.launch and self.launch.starting):
                    self.loading_since = None
            case ev.Stage():
                self.stage = event
                if self.loading_since is None:
                    self.loading_since = event.t
            case ev.LogLine():
                self.log.append(event.text)
            case ev.Notice():
                self.notices.append(event)
            case ev.OutputCheck():
                self.output_checks.append(event)
            case ev.Audited():
                self.audits[event.segment] = event
            case ev.SweepPlanned():
                self.plan = event
            case ev.SettingFailed():
                self.failures[event.setting] = event
            case ev.Conclusion():
                self.conclusion = event
            case ev.Dropped():
                self.dropped += event.count
            case ev.GpuSample():
                self.gpus[event.index] = event
            case ev.Load():
                self.loads[event.replica] = event
            case ev.TimedDecodeStep():
                self._use_segment(event.segment).add_decode_step(event.seconds)
                self._timed_segments.add(event.segment)

    def fork(self) -> "Session":
        """A cheap copy, valid for as long as both are fed the same stream of events."""
        fork = copy.copy(self)
        fork.launches = dict(self.launches)
        fork.segments = {key: segment.fork() for key, segment in self.segments.items()}
        fork.traffic = [traffic.fork(fork.segments) for traffic in self.traffic]
        fork._traffic_places = {
            server: dict(places) for server, places in self._traffic_places.items()
        }
        fork._traffic_of_segment = dict(self._traffic_of_segment)
        fork._timed_segments = set(self._timed_segments)
        fork.requests = self.requests.fork()
        fork.notices = self.notices.fork()
        fork.output_checks = self.output_checks.fork()
        fork.race = self.race.fork() if self.race else None
        fork.audits = dict(self.audits)
        fork.failures = dict(self.failures)
        fork.gpus = dict(self.gpus)
        fork.loads = dict(self.loads)
        fork.log = self.log.copy()
        if self.current_segment:
            fork.current_segment = fork.segments[self.current_segment.id]
        return fork

    def _add_round(self, round_: ev.Round) -> None:
        self.rounds += 1
        self.tokens += round_.kept
        self.last_round = round_
        segment = self._use_segment(round_.segment)
        segment.add_round(round_)
        whole = self.traffic_of(segment.id).whole
        if whole is not segment:
            whole.add_round(round_)
        request = self.requests.running.get(round_.request)
        if request is None:  # its start was on a damaged line, or it has ended
            self.requests.start(ev.RequestStarted(round_.t, round_.request))
            request = self.requests.running.get(round_.request)
        if request:
            if not request.segments and not request.outline.external:
                self._check_sampling(segment, request.prompt)
            request.add_round(round_)

    def _add_totals(self, totals: ev.AnswerTotals) -> None:
        self.rounds += totals.all_rounds
        self.tokens += totals.tokens
        for segment in self._use_with_pool(totals.segment):
            segment.add_totals(totals)
        if totals.request not in self.requests:  # its start was on a damaged line
            self.requests.start(ev.RequestStarted(totals.t, totals.request, totals_only=True))
        if request := self.requests.running.get(totals.request):
            request.add_totals(totals)

    def _start_race(self, started: ev.RaceStarted) -> None:
        """The same drafters on the same model go on with their race, as after a restart."""
        launch, race = self.launches.get(started.launch), self.race
        model = launch.started.model if launch else ""
        if race and (race.model, race.drafters) == (model, started.drafters):
            race.launch = started.launch
        else:
            self.race = DrafterRace(started, model, race.number + 1 if race else 1)

    def _add_race_drafts(self, drafts: ev.RaceDrafts) -> None:
        race, request = self.race, self.requests.running.get(drafts.request)
        if race is None or request is None or drafts.position >= request.tokens:
            return
        if request.race in (None, race.number) and race.add(drafts):
            if request.race is None and not self.is_greedy(request):
                race.sampled = True
            request.add_race_drafts(race.number, drafts)

    def _check_sampling(self, segment: Segment, prompt: Prompt) -> None:
        whole = self.traffic_of(segment.id).whole
        if segment.check_sampling(prompt) and isinstance(whole, SegmentPool):
            whole.admit(segment)

    def _withdraw(self, number: int) -> None:
        """Empties the segment, and with it the rest of its setting on that server."""
        traffic = self.traffic_of(number)
        first, *others = (Segment(old.started, self.spool) for old in traffic.segments.values())
        emptied = SettingTraffic(traffic.setting, first)
        for segment in others:
            emptied.add_segment(segment, self.spool)
        self.traffic[self._traffic_of_segment[number]] = emptied
        self.segments |= emptied.segments
        self.current_segment = self.segments[number]

    def _end_request(self, ended: ev.RequestEnded) -> None:
        request = self.requests.end(ended)
        if request is None:
            return
        if self.race:
            self.race.end_answer(request.id, request.conversation)
        conversation = request.outline.conversation
        for number in request.segments:
            # The setting comes first, since a pool reads the running answer from its parts.
            for segment in (self.traffic_of(number).whole, self.segments[number]):
                segment.end_answer(request.id)
                if conversation is not None:
                    segment.note_conversation(request.id, conversation)

    def _use_segment(self, number: int) -> Segment:
        segment = self.segments.get(number)
        if segment is None:  # its start was on a damaged line
            launch = self.launch.started.launch if self.launch else 0
            segment = self._start(ev.SegmentStarted(self.t, number, launch))
        self.current_segment = segment
        return segment

    def _use_with_pool(self, number: int) -> tuple[Segment, ...]:
        """The segment, and its setting's pool if that has several segments."""
        segment = self._use_segment(number)
        whole = self.traffic_of(number).whole
        return (segment,) if whole is segment else (segment, whole)

    def _start(self, started: ev.SegmentStarted) -> Segment:
        launch = self.launches.get(started.launch)
        for_timing = launch is not None and launch.started.kind == "measure"
        segment = self.segments[started.segment] = Segment(started, self.spool, for_timing)
        if for_timing:
            self._timed_segments.add(segment.id)
        setting = self.setting_of(segment)
        server = started.replica
        if launch and launch.started.engine == "log":
            # Two starts in a log may be two servers, or one whose flags were changed in between.
            server = f"{started.launch} {started.replica}"
        places = self._traffic_places.setdefault(server, {})
        if setting in places:
            self.traffic[places[setting]].add_segment(segment, self.spool)
        else:
            places[setting] = len(self.traffic)
            self.traffic.append(SettingTraffic(setting, segment))
        self._traffic_of_segment[segment.id] = places[setting]
        return segment
