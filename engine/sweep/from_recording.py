"""What a capture or an earlier sweep says about the sweep to run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from specview.engine.sweep.plan import MAX_CONCURRENCY, with_k
from specview.engine.vllm.recorded_launch import RecordedLaunch, harmless_drafting, recorded_launch
from specview.engine.vllm_arguments import VllmArguments
from specview.sessions.errors import UsageError
from specview.sessions.inputs.prompts.recorded import launch_of, requests_served
from specview.sessions.model.request import Request
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.settings import Drafting, LoadLevel, Setting
from specview.sessions.speed.results import contests, rows_of
from specview.sessions.whatif.answers import answers_of
from specview.sessions.whatif.race import race_ranking
from specview.sessions.whatif.table import what_if

_ANSWERS_REPLAYED = 100  # enough to choose rivals by, and quick even with an agent's prompts


@dataclass
class RecordedSweep:
    """The server, loads and settings that `specview sweep FILE` takes from its file."""

    launch: Launch
    server: RecordedLaunch  # as much of that launch as may be taken
    loads: list[LoadLevel]
    current: Drafting | None = None  # what the user runs today
    # An earlier sweep's settings, at no load. A capture has none, and its rivals are worked out.
    settings: list[Setting] = field(default_factory=list)
    variants: dict[str | None, RecordedLaunch] = field(default_factory=dict)

    @property
    def is_sweep(self) -> bool:
        return bool(self.settings)

    @property
    def is_of_a_server(self) -> bool:
        """Whether it is a capture of a server that the user started."""
        return not self.is_sweep and self.launch.started.engine == "attach"

    @property
    def first_drafting_variant(self) -> str | None:
        return next((setting.variant for setting in self.settings if setting.k), None)

    def draftings_of(self, variant: str | None) -> list[Drafting]:
        settings = (setting for setting in self.settings if setting.variant == variant)
        return self.harmless(setting.drafting for setting in settings)

    def harmless(self, draftings: Iterable[Drafting]) -> list[Drafting]:
        """Returns the distinct drafters, each cut to what a file may launch.

        What is cut off is added to `server.left`, so that the user is told of it.
        """
        taken = []
        for recorded in draftings:
            drafting, left = harmless_drafting(recorded)
            self.server.left += left
            if drafting and drafting.k and drafting not in taken:
                taken.append(drafting)
        return taken


def recorded_sweep(session: Session) -> RecordedSweep:
    """Reads an earlier sweep or a capture of traffic. The session must have a launch."""
    settings = [row.setting for row in rows_of(contests(session))]
    if settings and all(launch.started.kind == "measure" for launch in session.launches.values()):
        return _earlier_sweep(session, settings)
    requests = requests_served(session)
    launch = _captured_launch(session, requests)
    server = recorded_launch(launch)
    capture = RecordedSweep(launch, server, [LoadLevel(usual_concurrency(requests, session.t))])
    # A drafter that was only tried on the user's own prompts is not what they run. Nor is a race,
    # in which no drafter is in use.
    has_clients = any(request.outline.external for request in requests)
    if launch.started.engine == "attach" or (has_clients and session.race is None):
        capture.current = server.drafting
    return capture


def _captured_launch(session: Session, requests: Sequence[Request]) -> Launch:
    """Returns the launch to imitate.

    For a server of the user's, that is how it ran last. For one that specview launched, it is how
    the user first started it, before any change of setting.
    """
    launches = list(session.launches.values())
    newest = launches[-1]
    for request in reversed(requests):
        if serving := launch_of(session, request):
            newest = serving
            break
    if newest.started.engine == "attach":
        return newest
    alike = (launch for launch in launches if launch.started.model == newest.started.model)
    return next((launch for launch in alike if launch.ready), newest)


def usual_concurrency(requests: Iterable[Request], end: float) -> int:
    """How many requests were in flight, as the average request saw it. Idle time does not count."""
    changes = []
    for request in requests:
        ended = request.ended.t if request.ended else end
        changes += [(request.outline.t, 1), (ended, -1)]
    in_flight = 0
    before = 0.0
    request_seconds = 0.0
    weighted = 0.0  # each second of a request, times the number in flight during it
    for t, change in sorted(changes):
        request_seconds += in_flight * (t - before)
        weighted += in_flight**2 * (t - before)
        in_flight += change
        before = t
    if request_seconds <= 0:
        return 1
    return min(max(round(weighted / request_seconds), 1), MAX_CONCURRENCY)


def _earlier_sweep(session: Session, settings: Sequence[Setting]) -> RecordedSweep:
    launches: dict[str | None, Launch] = {}
    for segment in session.segments.values():
        if launch := session.launch_of(segment):
            launches[segment.started.variant] = launch
    variants = {name: recorded_launch(launch) for name, launch in launches.items()}
    if None in launches:  # it also ran with no variant
        first = launches[None]
        server = recorded_launch(first)
    else:
        candidates = [*launches.values(), *session.launches.values()]
        first = candidates[0]
        server = _shared_by(first, variants.values())
    earlier = RecordedSweep(
        first,
        server,
        loads=list(dict.fromkeys(setting.load for setting in settings)),
        settings=list(dict.fromkeys(setting.without_load for setting in settings)),
        variants=variants,
    )
    if any((load.concurrency or 0) > MAX_CONCURRENCY for load in earlier.loads):
        raise UsageError(
            f"The recording has a concurrency above {MAX_CONCURRENCY:,}, which is the limit.",
            "Use a recording that `specview sweep` saved.",
        )
    if session.plan and session.plan.current:
        earlier.current, _ = harmless_drafting(session.plan.current.drafting)
    return earlier


def _shared_by(launch: Launch, variants: Iterable[RecordedLaunch]) -> RecordedLaunch:
    """Returns the launch with only the flags and variables that all the variants have."""
    shared = recorded_launch(launch)
    for variant in variants:
        others = list(variant.arguments)
        shared.arguments = VllmArguments(flag for flag in shared.arguments if flag in others)
        shared.variables = {
            name: value
            for name, value in shared.variables.items()
            if variant.variables.get(name) == value
        }
    return shared


def promising_rivals(session: Session, capture: RecordedSweep) -> list[Drafting]:
    """The leaders of the capture's race, or else of its what-if, each also at half its k.

    Where there is too little text to rank by, they are the settings that ran.
    """
    if race := race_ranking(session, intervals=False):
        leaders = race.picks
    else:
        requests = [request for request in requests_served(session) if request.rounds]
        step = len(requests) // _ANSWERS_REPLAYED + 1
        leaders = what_if(session, answers_of(session, requests=requests[::step])).stars
    if not leaders:
        return capture.harmless(traffic.setting.drafting for traffic in session.traffic)
    rivals = []
    for row in leaders:
        k = row.drafting.k or 0
        rivals += [with_k(row.drafting, (k + 1) // 2), row.drafting]
    return capture.harmless(rivals)
