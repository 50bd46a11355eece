"""A whole comparison, and the same as plain data."""

from collections.abc import Sequence
from typing import Any

from specview.sessions.compare.comparability import caveats_for
from specview.sessions.compare.configuration import split_settings
from specview.sessions.compare.differences import Change, Difference, difference
from specview.sessions.compare.race import Race, races_between
from specview.sessions.compare.sides import Side


class Comparison:
    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.reference = sides[0]
        self.shared, self.differing = split_settings([side.settings for side in sides])
        self.caveats = caveats_for(sides)
        self.races = races_between(sides)

    @property
    def differences(self) -> list[Difference]:
        return [difference(s, self.reference) for s in self.sides if s is not self.reference]

    def as_data(self) -> dict[str, Any]:
        return {
            "sides": [
                {"side": side.letter, "file": side.file} | side.figures.as_json()
                for side in self.sides
            ],
            "configuration": {"shared": self.shared, "differing": self.differing},
            "differences": list(map(_difference, self.differences)),
            "warnings": [caveat._asdict() for caveat in self.caveats],
            "races": list(map(_race, self.races)),
        }


def _difference(found: Difference) -> dict[str, Any]:
    return {
        "side": found.side.letter,
        "against": found.reference.letter,
        "mean_accepted_length": _change(found.accepted_length),
        "per_position": list(map(_change, found.per_position)),
        "speed_ratio": _change(found.speed_ratio),
        "speed_kind": found.speed_kind if found.speed_ratio else None,
    }


def _change(change: Change | None) -> dict[str, Any] | None:
    if change is None:
        return None
    interval = None if change.low is None else [change.low, change.high]
    return {"value": change.value, "interval": interval, "beyond_noise": change.beyond_noise}


def _race(race: Race) -> dict[str, Any]:
    lanes = [
        {
            "side": lane.side.letter,
            "tokens": lane.request.tokens,
            "rounds": len(lane.request.rounds),
            "estimated": lane.estimated,
            "seconds": lane.seconds,
        }
        for lane in race.lanes
    ]
    return {"prompt": race.prompt.text, "same_text": race.same_text, "lanes": lanes}
