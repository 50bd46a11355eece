"""Sorts what several files hold into runs, each with what it must share to be compared."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from specview.sessions.analysis.speedup import Conditions, Measured, measurements
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.settings import Drafting
from specview.sessions.tally import Tally

# fair: timed as deployed. indicative: timed with the probe. none: acceptance is all that is known.
Evidence = Literal["fair", "indicative", "none"]
_FEWEST_TIMED_ROUNDS = 10


class Setup(NamedTuple):
    evidence: Evidence
    engine: str
    devices: tuple[str, ...]
    conditions: Conditions

    @property
    def facts(self) -> dict[str, str]:
        """By the names that a warning uses."""
        model, workload, concurrency, sampling = self.conditions
        return {
            "model": model,
            "concurrency": str(concurrency or ""),
            "prompts": workload,
            "sampling": sampling.label if sampling else "",
            "engine": self.engine,
            "GPU": ", ".join(dict.fromkeys(self.devices)),
            "timing": self.evidence,
        }


@dataclass(frozen=True)
class Run:
    file: str
    setup: Setup
    drafting: Drafting
    tally: Tally
    measured: Measured | None = None  # of a fair run
    crashed: bool = False  # its engine died half-way, so it is nothing to deploy
    rounds: int = 0  # of an indicative run: all of them, and the decode time that they took
    seconds: float = 0.0


def runs_of(files: Iterable[tuple[str, Session]]) -> Iterator[Run]:
    for number, (name, session) in enumerate(files):
        for found in measurements(session):
            setup = _setup(session, session.segments[found.segments[0]], "fair")
            # Launches and repeats are numbered in each file, and files are pooled.
            timings = tuple(
                timing._replace(
                    launch=None if timing.launch is None else hash((number, timing.launch)),
                    repeat=(number, timing.repeat),
                )
                for timing in found.timings
            )
            measured = Measured(found.drafting, found.conditions, timings)
            setup = setup._replace(conditions=found.conditions)
            last = session.launch_of(session.segments[found.segments[-1]])
            crashed = bool(last and last.ended and last.ended.reason in ("failed", "died"))
            yield Run(name, setup, found.drafting, found.tally, measured, crashed)
        for segment in session.segments.values():
            if not segment.trials and (run := _untimed_run(name, session, segment)):
                yield run


def _untimed_run(name: str, session: Session, segment: Segment) -> Run | None:
    """A k of 0 is no baseline, since the drafter still runs."""
    drafting, speed, per_round = segment.drafting, segment.stream_speed, segment.tokens_per_round
    if drafting.method != "none" and not segment.tally.drafted:
        return None
    if segment.all_rounds >= _FEWEST_TIMED_ROUNDS and per_round and speed.per_second:
        setup, rounds = _setup(session, segment, "indicative"), segment.all_rounds
        seconds = rounds * per_round / speed.per_second
        return Run(name, setup, drafting, segment.tally, rounds=rounds, seconds=seconds)
    if drafting.method == "none":
        return None
    return Run(name, _setup(session, segment, "none"), drafting, segment.tally)


def _setup(session: Session, segment: Segment, evidence: Evidence) -> Setup:
    launch, started = session.launch_of(segment), segment.started
    model, engine = (launch.started.model, launch.started.engine) if launch else ("", "")
    devices = launch.ready.devices if launch and launch.ready else ()
    conditions = Conditions(started.model or model, "", started.concurrency, started.sampling)
    return Setup(evidence, engine, devices, conditions)
