"""All that ran under one setting, whatever its sampling: what the server's own counters add up."""

import copy
from collections.abc import Iterable, Mapping

from specview.sessions.model.pool import SegmentPool
from specview.sessions.model.segment import Segment
from specview.sessions.model.settings import Setting
from specview.sessions.model.spool import Spool
from specview.sessions.model.tally import Tally


class SettingTraffic:
    """The segments of one setting on one server. The session keeps it up to date."""

    def __init__(self, setting: Setting, first: Segment) -> None:
        self.setting = setting
        self.replica = first.started.replica
        self.segments = {first.id: first}  # by id, in the order of their start
        self.whole = first  # the only segment, or else a Pool of them all

    @property
    def label(self) -> str:
        """The name for people. It has a temperature only where every request had that one."""
        sampling = self.whole.started.sampling
        if sampling and sampling.temperature:
            return self.label_with_sampling
        return self._name

    @property
    def label_with_sampling(self) -> str:
        return f"{self._name}, {self.whole.sampling_label}"

    @property
    def _name(self) -> str:
        return " ".join(filter(None, (self.replica, self.setting.label)))

    @property
    def tally(self) -> Tally:
        return self.whole.tally

    def served(self, segments: Iterable[int]) -> bool:
        """Whether a request that ran in those segments had a round under this setting."""
        return any(number in self.segments for number in segments)

    def first_segment_of(self, segments: Iterable[int]) -> Segment | None:
        """The first of a request's segments that is of this setting."""
        for number in segments:
            if number in self.segments:
                return self.segments[number]
        return None

    def tally_by_sampling(self) -> dict[str, Tally]:
        """Acceptance for each sampling, the largest first. It is cheap enough for every frame."""
        if not isinstance(self.whole, SegmentPool):
            return {self.whole.sampling_label: self.tally}
        tallies = self.whole.tally_by_sampling().items()
        return dict(sorted(tallies, key=lambda item: -item[1].drafted))

    def split_by_sampling(self) -> dict[str, "SettingTraffic"]:
        """The traffic of each sampling as it stands now, the largest first. Seeds do not split."""
        counted = self.whole.counted_parts if isinstance(self.whole, SegmentPool) else [self.whole]
        groups: dict[str, dict[int, Segment]] = {}
        for segment in counted:
            groups.setdefault(segment.sampling_label, {})[segment.id] = segment
        if len(groups) == 1:
            return dict.fromkeys(groups, self)
        parts = {label: self.part(segments) for label, segments in groups.items()}
        return dict(sorted(parts.items(), key=lambda item: -item[1].tally.drafted))

    def add_segment(self, segment: Segment, spool: Spool) -> None:
        # Most settings have one segment, and need no pool.
        if not isinstance(self.whole, SegmentPool):
            self.whole = SegmentPool(self.segments, spool)
        self.segments[segment.id] = segment
        self.whole.admit(segment)

    def fork(self, forked_segments: Mapping[int, Segment]) -> "SettingTraffic":
        fork = copy.copy(self)
        fork.segments = {number: forked_segments[number] for number in self.segments}
        if isinstance(self.whole, SegmentPool):
            fork.whole = self.whole.fork_over(fork.segments)
        else:
            fork.whole = forked_segments[self.whole.id]
        return fork

    def part(self, segments: dict[int, Segment]) -> "SettingTraffic":
        """The traffic of some of its segments, as it stands now."""
        part = SettingTraffic(self.setting, next(iter(segments.values())))
        if len(segments) > 1:
            part.segments = segments
            # No event reaches this pool, so its parts must not move on without it.
            part.whole = SegmentPool(
                {number: segment.fork() for number, segment in segments.items()}
            )
        return part
