"""The statistics and findings that the session screen shows, computed a little at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from specview.inspector.widgets.cards.acceptance import ShownSetting
from specview.inspector.widgets.cards.over_time import Moment
from specview.inspector.widgets.status import drafting_in_force
from specview.inspector.widgets.verdict import VerdictFacts
from specview.sessions.acceptance.figures import setting_figures
from specview.sessions.acceptance.rejections import LiveRanking, RejectionRanking
from specview.sessions.inputs.log.startup import VLLM
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.model.traffic import SettingTraffic

# Findings and speed-ups are slow to import, and the first frame of a run has none to show.
if TYPE_CHECKING:
    from specview.sessions.findings import Finding
    from specview.sessions.speed.decision import Decision
    from specview.sessions.speed.speedups import Speedup

_EARLIER_SHOWN = 3
_WINDOWS = 120
# After this many slices the ranking rests on a sample, so that an idle screen uses no CPU.
_RANKINGS_AFTER_A_CHANGE = 16
# The screen shows the first of these as a count of rounds, and the others as notices.
_SHOWN_ELSEWHERE = ("too_few_rounds", "failed_start", "engine_died")
_ONLY_COUNTS = "This server gives only counts. `specview probe` adds every token."


class ScreenFacts:
    """Caches what is too slow for every frame. `judge`, `gather` and `rank` each refresh a part."""

    def __init__(self) -> None:
        # The current setting, then earlier ones, the newest first.
        self.settings: list[ShownSetting] = []
        self.findings: list[Finding] = []  # of those settings, the current one's first
        self.ranking: RejectionRanking | None = None
        self._traffic: list[SettingTraffic] = []
        self._all_findings: list[Finding] = []
        self._speedups: list[Speedup] = []
        self._decisions: list[Decision] = []
        self._live_ranking = LiveRanking()
        self._rankings_left = 0

    @property
    def deepest(self) -> int:
        """The longest draft on show."""
        lengths = [len(setting.figures.per_position or ()) for setting in self.settings]
        return max(lengths, default=0)

    @property
    def progress(self) -> tuple[int, int] | None:
        """The rounds so far, and those that a diagnosis takes."""
        if not self._traffic:
            return None
        from specview.sessions.findings import rounds_needed

        return rounds_needed(self._traffic[0].whole)

    def changed(self) -> None:
        self._rankings_left = _RANKINGS_AFTER_A_CHANGE

    def judge(self, session: Session) -> None:
        """Refreshes the findings, speed-ups and decisions of the whole session."""
        if not (session.segments or session.notices):
            self._all_findings, self._speedups, self._decisions = [], [], []
            return
        from specview.sessions.findings import find
        from specview.sessions.speed.decision import decisions
        from specview.sessions.speed.speedups import speedups

        self._all_findings = [
            finding for finding in find(session) if finding.code not in _SHOWN_ELSEWHERE
        ]
        self._speedups = speedups(session)
        timed = self._speedups or any(traffic.whole.trials for traffic in session.traffic)
        self._decisions = decisions(session) if timed else []

    def gather(self, session: Session, current: Segment | None) -> None:
        """Picks the settings to show, and refreshes their figures and findings."""
        shown = _shown(session, session.traffic_of(current.id)) if current else {}
        self._traffic = list(shown)
        self.settings = [
            ShownSetting(setting_figures(session, traffic), colour, traffic.tally_by_sampling())
            for traffic, colour in shown.items()
        ]
        self.findings = []
        of_a_setting = []
        for finding in self._all_findings:
            # A finding about no segment, or about another replica, concerns the whole run.
            if finding.segment is None or finding.code == "odd_replica":
                self.findings.append(finding)
            else:
                of_a_setting.append(finding)
        for traffic in self._traffic:
            for finding in of_a_setting:
                if finding.segment in traffic.segments:
                    self.findings.append(finding)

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

    def for_verdict(
        self, session: Session, unmeasured: tuple[str, str], offered: Finding | None
    ) -> VerdictFacts:
        """Collects what the verdict panel shows."""
        drafting = drafting_in_force(session)
        traffic = self._traffic[0] if self._traffic else None
        speedup = self._speedup_of(drafting, traffic)
        last_speedup = self._speedups[-1] if self._speedups else None
        launch = session.launch
        if drafting.method == "none" and launch and launch.started.kind == "measure":
            speedup = last_speedup  # a sweep's baseline is there for the sake of another setting
        # Until a new setting's first round, the traffic on show is still that of the one before.
        if traffic and session.drafting.method and traffic.setting.drafting.label != drafting.label:
            traffic = None
        figures = health = progress = None
        if traffic:
            from specview.sessions.findings.health import health_of

            figures = self.settings[0].figures
            health = health_of(traffic, self._all_findings)
            progress = self.progress
        return VerdictFacts(
            speedup=speedup,
            lacks=self._lacks(drafting, speedup),
            unmeasured=unmeasured,
            other=last_speedup,
            figures=figures,
            health=health,
            progress=progress,
            findings=self.findings,
            leading=self._first_finding_about(traffic),
            offered=offered,
            missing=_missing_from_source(session),
        )

    def _speedup_of(self, drafting: Drafting, traffic: SettingTraffic | None) -> Speedup | None:
        if not self._speedups:
            return None
        from specview.sessions.speed.speedups import speedup_for

        return speedup_for(self._speedups, drafting, traffic.whole.id if traffic else None)

    def _first_finding_about(self, current: SettingTraffic | None) -> Finding | None:
        """Returns the first finding that is not about an earlier setting."""
        earlier = [traffic for traffic in self._traffic if traffic is not current]
        for finding in self.findings:
            if not any(finding.segment in traffic.segments for traffic in earlier):
                return finding
        return None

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


def _missing_from_source(session: Session) -> str:
    """Returns a note if the source is a server that gives only counts."""
    launch = session.launch
    if not launch or launch.started.kind != "observe" or launch.capabilities.timing:
        return ""
    server = launch.ready.details.get("server", VLLM) if launch.ready else VLLM
    if server == VLLM:
        return _ONLY_COUNTS
    return f"{server} gives only these figures."


def _shown(session: Session, current: SettingTraffic) -> dict[SettingTraffic, int | None]:
    """The current setting and the last few of its server that drafted, each with its colour.

    A colour is an index into the palette's series. The current setting has None.
    """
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
