"""What is being compared: segments, picked by FILE or FILE:N."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from specview.sessions.acceptance.configuration import Settings, settings_of, title_of
from specview.sessions.acceptance.figures import Figures, figures_of
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.inputs import load_file
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.store.examples import recording_named

LETTERS = string.ascii_uppercase
_WITH_SEGMENTS = re.compile(r"(?P<file>.+):(?P<numbers>\d{1,16}(?:,\d{1,16})*)", re.S)
_SEGMENTS_LISTED = 40


@dataclass(frozen=True)
class Side:
    """One segment of one file, with the letter that names it in a comparison."""

    letter: str
    file: str
    session: Session
    segment: Segment

    @property
    def source(self) -> str:
        """What picks this side on the command line."""
        return f"{self.file}:{self.segment.id}"

    @cached_property
    def figures(self) -> Figures:
        return figures_of(self.session, self.segment)

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.session, self.segment)

    @cached_property
    def requests(self) -> list[Request]:
        """The requests with at least one round in this segment."""
        requests = self.session.requests.values()
        return [request for request in requests if self.segment.id in request.segments]


class TooManySides(UsageError):
    """The files have more segments than there are letters. `sides` has them all, unlettered."""

    def __init__(self, sides: list[Side], warnings: list[str]) -> None:
        listing = _listing([(side.file, side.segment) for side in sides])
        super().__init__(
            f"That is {len(sides):,} segments, and a comparison takes at most {len(LETTERS)}.",
            f"Pick some, as FILE:1,2. The first are:\n{listing}",
        )
        self.sides = sides
        self.warnings = warnings


def sides_of(argument: str, encoding: str | None = None) -> tuple[list[Side], list[str]]:
    """The sides of one FILE or FILE:N, without letters, and the warnings about the file."""
    file, numbers = _file_and_numbers(argument)
    loaded = load_file(recording_named(file), encoding)
    picked = _pick_segments(file, loaded.session, numbers)
    return [Side("", file, loaded.session, segment) for segment in picked], loaded.warnings


def load_sides(
    arguments: Sequence[str], encoding: str | None = None
) -> tuple[list[Side], list[str]]:
    """The lettered sides of all arguments, and the warnings about their files."""
    sessions: dict[str, Session] = {}
    warnings: list[str] = []
    picked: list[tuple[str, Segment]] = []
    for argument in arguments:
        file, numbers = _file_and_numbers(argument)
        if file not in sessions:
            loaded = load_file(recording_named(file), encoding)
            sessions[file] = loaded.session
            warnings += loaded.warnings
        picked += [(file, segment) for segment in _pick_segments(file, sessions[file], numbers)]
    if len(picked) < 2:
        raise UsageError(
            f"{arguments[0]} gives one segment, and a comparison needs two.",
            "Name another file or segment too, or use `specview report` on this one.",
        )
    if len(picked) > len(LETTERS):
        unlettered = [Side("", file, sessions[file], segment) for file, segment in picked]
        raise TooManySides(unlettered, warnings)
    sides = []
    for letter, (file, segment) in zip(LETTERS, picked, strict=False):
        sides.append(Side(letter, file, sessions[file], segment))
    return sides, warnings


def _file_and_numbers(argument: str) -> tuple[str, list[int]]:
    match = _WITH_SEGMENTS.fullmatch(argument)
    if match is None or Path(argument).exists():  # a file's own name may end in :30
        return argument, []
    return match["file"], [int(number) for number in match["numbers"].split(",")]


def _pick_segments(file: str, session: Session, numbers: Sequence[int]) -> list[Segment]:
    """The segments with these numbers. With no numbers, every segment that has figures."""
    usable = {
        number: segment
        for number, segment in session.segments.items()
        if segment.tally.drafted or segment.tokens_per_second is not None
    }
    if not usable:
        raise SpecviewError(
            f"{file} has no drafts and no timing to compare.",
            "See why with `specview report`, or compare another file.",
        )
    for number in numbers:
        if number not in usable:
            listing = _listing([(file, segment) for segment in usable.values()])
            raise UsageError(f"{file} has no segment {number} with figures.", f"It has:\n{listing}")
    if not numbers:
        return list(usable.values())
    return [usable[number] for number in numbers]


def _listing(picked: Sequence[tuple[str, Segment]]) -> str:
    shown = picked[:_SEGMENTS_LISTED]
    return "\n".join(f"  {file}:{segment.id}  {title_of(segment)}" for file, segment in shown)
