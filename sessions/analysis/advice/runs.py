"""Sorts what several files hold into runs, each with what it must share to be compared."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from specview.sessions.analysis.configuration import build_of
from specview.sessions.analysis.latency import Latency, Limit
from specview.sessions.analysis.speedup import (
    Conditions,
    Measured,
    measurements,
)
from specview.sessions.events import Trial
from specview.sessions.segment import Segment
from specview.sessions.served import Workloads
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
    build: tuple[tuple[str, str], ...] = ()  # versions, flags and variables

    @property
    def of_baseline(self) -> "Setup":
        return self._replace(conditions=self.conditions.of_baseline)

    @property
    def facts(self) -> dict[str, str]:
        """By the names that a warning uses."""
        conditions = self.conditions
        return {
            "model": conditions.model,
            "concurrency": str(conditions.concurrency or ""),
            "request rate": str(conditions.request_rate or ""),
            "context": str(conditions.context or ""),
            "variant": conditions.variant or "",
            "prompts" if self.engine == "bench" else "prompts or flags": conditions.workload,
            "sampling": conditions.sampling.label if conditions.sampling else "",
            "engine": self.engine,
            "GPU": ", ".join(dict.fromkeys(self.devices)),
            "timing": self.evidence,
            **dict(self.build),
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
    misses_slo: bool = False  # that its sweep was given
    fell_behind: bool = False  # its arrivals

    @property
    def name(self) -> str:
        return f"{self.file} at k={self.drafting.k}" if self.drafting.k else self.file

    @property
    def trials(self) -> list[Trial]:
        return [timing.trial for timing in self.measured.timings] if self.measured else []

    @property
    def drafter(self) -> str:
        """All of its drafting but the k."""
        options = (f"{name}={value}" for name, value in sorted(self.drafting.options.items()))
        return " ".join(filter(None, (self.drafting.method, self.drafting.drafter, *options)))


def runs_of(files: Iterable[tuple[str, Session]]) -> Iterator[Run]:
    workloads = Workloads()
    for number, (name, session) in enumerate(files):
        slo = [Limit(*limit) for limit in session.conclusion.slo] if session.conclusion else []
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
            conditions = found.conditions
            if served := timings[0].trial.served:
                conditions = conditions._replace(workload=workloads.name(served))
            measured, setup = (
                Measured(found.drafting, conditions, timings),
                setup._replace(conditions=conditions),
            )
            if conditions.against:  # running servers differ on purpose, and compare in one sweep
                setup = setup._replace(devices=(), build=(("sweep of running servers", name),))
            last = session.launch_of(session.segments[found.segments[-1]])
            crashed = bool(last and last.ended and last.ended.reason in ("failed", "died"))
            run = Run(name, setup, found.drafting, found.tally, measured, crashed)
            if latency := Latency.of(session, found):
                missed, behind = bool(latency.misses(slo)), bool(latency.fell_behind)
                run = replace(run, misses_slo=missed, fell_behind=behind)
            yield run
        for segment in session.segments.values():
            if not segment.trials and (untimed := _untimed_run(name, session, segment)):
                yield untimed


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
    build = build_of(launch) if launch and evidence != "none" else {}
    conditions = Conditions.of(started, started.model or model, "")
    return Setup(evidence, engine, devices, conditions, tuple(sorted(build.items())))
