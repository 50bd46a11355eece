"""Chooses the few settings that `--fast` measures.

Each drafter is timed at its lowest and its highest k. From those the advisor predicts the ks
between, and its pick is timed too. A drafter that a what-if shows to be hopeless is skipped.
"""

from specview.engine.preflight.inference import launchable_ks
from specview.engine.sweep.hopeless import is_hopeless
from specview.engine.sweep.passes import RecordedPasses
from specview.engine.sweep.plan import families
from specview.sessions.advice.model import best_k, ks_to_launch
from specview.sessions.advice.timed import predict_from
from specview.sessions.model.settings import LoadLevel, Setting

Family = list[Setting]  # one drafter's settings at one load, in order of k


class FastChoice:
    """The choice as far as the recording allows. `choose` fills in the attributes."""

    def __init__(self, recorded: RecordedPasses) -> None:
        self._recorded = recorded
        self.picks: dict[Setting, float | None] = {}  # the advisor's, with the predicted speed-up
        self.skipped: list[Setting] = []  # the hopeless drafters, each at its largest k
        self.picks_to_come = 0  # they wait for the lowest and the highest k to be timed
        self._pickable: set[Setting] = set()  # the launches that those picks may ask for

    @property
    def launches_to_come(self) -> int:
        """The most launches that the picks to come can need, since loads share one."""
        return min(self.picks_to_come, len(self._pickable))

    def choose(self) -> list[Setting]:
        settings = []
        for load in self._recorded.plan.loads:
            settings += self._choose_at(load)
        self.skipped = [setting for setting in self.skipped if setting not in settings]
        return settings

    def _choose_at(self, load: LoadLevel) -> list[Setting]:
        plan = self._recorded.plan
        all_families = families([setting for setting in plan.settings if setting.load == load])
        drafters = [family for family in all_families if not family[0].is_baseline]
        hopeless = [family for family in drafters if self._is_hopeless(family)]
        settings = []
        for family in all_families:
            if family not in drafters:
                settings += family
            elif family not in hopeless:
                settings += self._choose_ks(family)
            else:
                self.skipped.append(family[-1])
                if hopeless == drafters and family is hopeless[0]:
                    settings.append(family[0])  # a verdict needs one measured rival
        if plan.current and plan.current.at(load) not in settings:
            settings.append(plan.current.at(load))
        return settings

    def _is_hopeless(self, family: Family) -> bool:
        recorded = self._recorded
        largest = family[-1]
        if recorded.missing(largest.baseline, lap=0):  # the what-if replays the baseline's answers
            return False
        if recorded.measured(largest) or largest in recorded.failed:
            return False
        return is_hopeless(recorded.session, largest, recorded.segments(largest.baseline))

    def _choose_ks(self, family: Family) -> list[Setting]:
        """Chooses the lowest and highest k that work, then the advisor's pick between them."""
        recorded = self._recorded
        drafter, baseline = family[0], family[0].baseline
        failed = [setting for setting in family if setting in recorded.failed]
        ks = [setting.k or 0 for setting in family if setting not in failed]
        ends = [drafter.with_k(k) for k in ks_to_launch(ks)]
        settings = [*ends, *failed]
        if len(ends) < 2 or baseline in recorded.failed:
            return settings

        ks_between = launchable_ks(drafter.model, drafter.drafting, range(min(ks) + 1, max(ks)))
        between = [drafter.with_k(k) for k in ks_between]
        if not between:
            return settings
        if any(recorded.is_pending(setting) for setting in (baseline, *ends)):
            self.picks_to_come += 1
            self._pickable.update(setting.without_load for setting in between)
            return settings
        pick = self._earlier_pick(between) or self._new_pick(ends, ks_between)
        if pick and pick not in settings:
            settings.append(pick)
        return settings

    def _earlier_pick(self, between: list[Setting]) -> Setting | None:
        """A pick stands once it is made, though relaunches move the figures that it came from."""
        for setting in between:
            entry = self._recorded.as_last_planned(setting)
            if entry and entry.predicted is not None:
                self.picks[setting] = entry.predicted
                return setting
        return None

    def _new_pick(self, ends: list[Setting], ks_between: list[int]) -> Setting | None:
        """Returns the k between the ends that is predicted to beat both them and the baseline."""
        lowest, highest = ends
        baseline = self._recorded.measured(lowest.baseline)
        at_lowest = self._recorded.measured(lowest)
        at_highest = self._recorded.measured(highest)
        if not (baseline and at_lowest and at_highest):
            return None
        predictions = predict_from([at_lowest, at_highest], baseline)  # for each k from 1
        k = best_k(predictions, among=[lowest.k or 0, *ks_between, highest.k or 0])
        pick = lowest.with_k(k)
        if k == 0 or pick in ends:
            return None
        self.picks[pick] = predictions[k - 1].speedup
        return pick
