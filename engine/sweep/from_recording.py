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
from specview.sessions.speed.results import contests
from specview.sessions.whatif.answers import answers_of
from specview.sessions.whatif.race import race_ranking
from specview.sessions.whatif.table import what_if

_ANSWERS_REPLAYED = 100  # enough to choose rivals by, and quick even with an agent's prompts


@dataclass
class RecordedSweep:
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
        """Those that draft, as far as they may be launched. The rest is named in the notes."""
        taken = []
        for recorded in draftings:
            drafting, left = harmless_drafting(recorded)
            self.server.left += left
            if drafting and drafting.k and drafting not in taken:
                taken.append(drafting)
        return taken


def recorded_sweep(session: Session) -> RecordedSweep:
    """The session must have a launch."""
    settings = [row.setting for contest in contests(session) for row in contest.rows]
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
    """A server of the user's as it ran last, or one of specview's as the user first started it."""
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
        changes += [(request.outline.t, 1), (request.ended.t if request.ended else end, -1)]
    in_flight = 0
    before = request_seconds = weighted = 0.0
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
    first = launches.get(None) or next(iter((launches or session.launches).values()))
    variants = {name: recorded_launch(launch) for name, launch in launches.items()}
    earlier = RecordedSweep(
        first,
        recorded_launch(first) if None in variants else _shared_by(first, variants.values()),
        list(dict.fromkeys(setting.load for setting in settings)),
        settings=list(dict.fromkeys(setting.rival for setting in settings)),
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
    """The launch before any variant changed it."""
    first = recorded_launch(launch)
    for variant in variants:
        others = list(variant.arguments)
        first.arguments = VllmArguments(flag for flag in first.arguments if flag in others)
        first.variables = {
            name: value
            for name, value in first.variables.items()
            if variant.variables.get(name) == value
        }
    return first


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
