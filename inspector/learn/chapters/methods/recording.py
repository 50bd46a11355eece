"""What the `methods` example holds: one prompt, answered by each method at a short and a long k."""

from collections import defaultdict
from functools import cache
from statistics import median

from specview.inspector.learn.drawing import is_whole_word
from specview.inspector.learn.slide import made_by
from specview.sessions.compare.race import Lane, races_between
from specview.sessions.compare.sides import load_sides
from specview.sessions.model.events import Round

SHORT, LONG = 1, 4
PLAIN = "none"
NAMES = {"mtp": "MTP", "eagle3": "EAGLE-3", "dflash": "DFlash", "dspark": "DSpark"}
Meeting = dict[str, int]  # for each method, the index of a round


@cache
def _lanes() -> dict[tuple[str | None, int | None], Lane]:
    """Each answer, by its method and k."""
    sides, _ = load_sides(["methods"])
    (race,) = races_between(sides)
    lanes = {}
    for lane in race.lanes:
        drafting = lane.side.segment.drafting
        lanes[drafting.method, drafting.k] = lane
    return lanes


def lane_of(method: str, k: int = LONG) -> Lane:
    return _lanes()[method, 0 if method == PLAIN else k]


def credit(remark: str) -> str:
    return f"{made_by(lane_of(PLAIN).side.session)} {remark}"


@cache
def draft_seconds(method: str, k: int = LONG) -> float:
    """Returns the median time of a draft, since one round's time is mostly noise."""
    rounds = lane_of(method, k).request.rounds
    return median(round_.draft_seconds for round_ in rounds if round_.draft_seconds)


def tokens_a_pass(method: str, k: int = LONG) -> float:
    return lane_of(method, k).side.segment.tally.mean_accepted_length or 1.0


@cache
def meetings() -> list[Meeting]:
    """Finds the points at which every method began a long draft after the very same text.

    Those that read best come first: whole words, and methods that fared differently.
    """
    after: dict[tuple[int, ...], Meeting] = defaultdict(dict)
    for method in NAMES:
        text: tuple[int, ...] = ()
        for index, round_ in enumerate(lane_of(method).request.rounds):
            if round_.drafted == LONG and not round_.cut:
                after[text][method] = index
            text += round_.kept_ids

    def merit(meeting: Meeting) -> tuple[bool, bool, int]:
        rounds = [round_at(method, meeting) for method in NAMES]
        accepted = {round_.accepted for round_ in rounds}
        words = sum(sum(map(is_whole_word, round_.draft_text)) for round_ in rounds)
        return min(accepted) > 0, len(accepted) > 1, words

    shared = [meeting for meeting in after.values() if len(meeting) == len(NAMES)]
    return sorted(shared, key=merit, reverse=True)


def round_at(method: str, meeting: Meeting) -> Round:
    return lane_of(method).request.rounds[meeting[method]]
