"""What the session screen knows beyond the fold, worked out a little at a time."""

from specview.inspector.widgets.cards.acceptance import ShownSetting
from specview.inspector.widgets.cards.over_time import Moment
from specview.inspector.widgets.status import drafting_in_force
from specview.inspector.widgets.verdict import Answer
from specview.sessions.acceptance.figures import setting_figures
from specview.sessions.acceptance.rejections import LiveRanking, Ranking
from specview.sessions.findings import Finding, find, rounds_needed
from specview.sessions.findings.health import health_of
from specview.sessions.inputs.log.startup import VLLM
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.speed.decision import Decision, decisions
from specview.sessions.speed.speedups import Speedup, speedup_for, speedups

_EARLIER_SHOWN = 3
_WINDOWS = 120
_RANKINGS_AFTER_A_CHANGE = 16  # then the ranking rests on a sample, and an idle screen on nothing
# As a quiet count, and as notices.
_SHOWN_ELSEWHERE = ("too_few_rounds", "failed_start", "engine_died")
_ONLY_COUNTS = "This server gives only counts. `specview probe` adds every token."


class Facts:
    def __init__(self) -> None:
        # The current one, then earlier ones, the newest first.
        self.settings: list[ShownSetting] = []
        self.findings: list[Finding] = []  # of those settings, the current one's first
        self.ranking: Ranking | None = None
        self._traffic: list[SettingTraffic] = []
        self._found: list[Finding] = []
        self._speedups: list[Speedup] = []
        self._decisions: list[Decision] = []
        self._live_ranking = LiveRanking()
        self._rankings_left = 0

    @property
    def deepest(self) -> int:
        """The longest draft on show."""
        return max((len(one.figures.per_position or ()) for one in self.settings), default=0)

    @property
    def progress(self) -> tuple[int, int] | None:
        """The rounds so far, and those that a diagnosis takes."""
        return rounds_needed(self._traffic[0].whole) if self._traffic else None

    def changed(self) -> None:
        self._rankings_left = _RANKINGS_AFTER_A_CHANGE

    def judge(self, session: Session) -> None:
        self._found = [found for found in find(session) if found.code not in _SHOWN_ELSEWHERE]
        self._speedups = speedups(session)
        timed = self._speedups or any(traffic.whole.trials for traffic in session.traffic)
        self._decisions = decisions(session) if timed else []

    def gather(self, session: Session, current: Segment | None) -> None:
        shown = _shown(session, session.traffic_of(current.id)) if current else {}
        self._traffic = list(shown)
        self.settings = [
            ShownSetting(setting_figures(session, traffic), colour, traffic.tally_by_sampling())
            for traffic, colour in shown.items()
        ]
        # A finding about no segment, or about another replica, concerns the whole run.
        wide = [f for f in self._found if f.segment is None or f.code == "odd_replica"]
        narrow = [found for found in self._found if found not in wide]
        self.findings = wide
        for traffic in self._traffic:
            self.findings += [found for found in narrow if found.segment in traffic.segments]

    def rank(self, session: Session) -> bool:
        """Reads some more rounds, and says whether to call again."""
        traffic = self._traffic[0] if self._traffic else None
        self.ranking = self._live_ranking.catch_up(session, traffic)
        self._rankings_left -= 1
        return self._live_ranking.behind and self._rankings_left > 0

    def moments(self) -> list[Moment]:
        moments = [
            (window, setting.colour)
            for traffic, setting in zip(self._traffic, self.settings, strict=True)
            for window in traffic.whole.windows(_WINDOWS)
        ]
        return sorted(moments, key=lambda moment: moment[0].end)

    def answer(
        self, session: Session, unmeasured: tuple[str, str], offered: Finding | None
    ) -> Answer:
        whole = self._traffic[0].whole if self._traffic else None
        launch, drafting = session.launch, drafting_in_force(session)
        speedup = speedup_for(self._speedups, drafting, whole.id if whole else None)
        other = self._speedups[-1] if self._speedups else None
        if drafting.method == "none" and launch and launch.started.kind == "measure":
            speedup = other  # a sweep's baseline is there for the sake of another setting
        counts_only = launch and launch.started.kind == "observe" and not launch.capabilities.timing
        server = launch.ready.details.get("server", VLLM) if launch and launch.ready else VLLM
        missing = _ONLY_COUNTS if server == VLLM else f"{server} gives only these figures."
        # Until a new setting's first round, the traffic on show is still that of the one before.
        traffic = self._traffic[0] if self._traffic else None
        if traffic and session.drafting.method and traffic.setting.drafting.label != drafting.label:
            traffic = None
        earlier = [shown for shown in self._traffic if shown is not traffic]
        own_findings = [
            finding
            for finding in self.findings
            if not any(finding.segment in shown.segments for shown in earlier)
        ]
        return Answer(
            speedup=speedup,
            lacks=self._lacks(drafting, speedup),
            unmeasured=unmeasured,
            other=other,
            figures=self.settings[0].figures if traffic else None,
            health=health_of(traffic, self._found) if traffic else None,
            progress=self.progress if traffic else None,
            findings=self.findings,
            leading=next(iter(own_findings), None),
            offered=offered,
            missing=missing if counts_only else "",
        )

    def _lacks(self, drafting: Drafting, speedup: Speedup | None) -> str:
        """What an undecided decision still needs, if this setting was timed for it."""
        for decision in self._decisions:
            if speedup:
                setting = speedup.setting
                timed = (decision.model, decision.load) == (setting.model, setting.load)
            else:
                timed = drafting.label in [
                    row.drafting.label for row in decision.rows if row.measured
                ]
            if timed and drafting.k and decision.verdict == "undecided":
                return decision.lacks
        return ""


def _shown(session: Session, current: SettingTraffic) -> dict[SettingTraffic, int | None]:
    """The current setting and the last few of its server that drafted, each with its colour."""
    earlier = [
        traffic
        for traffic in session.traffic
        if traffic.replica == current.replica and traffic is not current
    ]
    earlier.sort(key=lambda traffic: traffic.whole.started.t)
    shown: dict[SettingTraffic, int | None] = {current: None}
    for colour, traffic in reversed(list(enumerate(earlier))):
        if traffic.tally.drafted and len(shown) <= _EARLIER_SHOWN:
            shown[traffic] = colour
    return shown
