"""How often `compare` tells a changed mix of traffic from a drafter that got worse, and how
small --sample and --max-size keep a recording.

python -m benchmarks.mix [RUNS]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from specview.sessions.compare.evidence import Evidence
from specview.sessions.compare.mix import TrafficMix
from specview.sessions.compare.pairing import EvidencePair
from specview.sessions.compare.sides import Side
from specview.sessions.model.session import Session
from specview.sessions.store.thinning import Thinner, sampler
from specview.sessions.store.writer import Recorder
from tests.support.mixed_traffic import agent_capture, capture

CHANGES = {
    "nothing": {},
    "tool calls fall from 50% to 20% of requests": {"tool_share": 0.2},
    "each draft token is 5 points less likely": {"chances": (0.8, 0.45)},
}
AGENT_CHANGES = {"nothing": 0.7, "each draft token is 10 points less likely": 0.6}


def evidence(events) -> Evidence:
    session = Session(Thinner(lambda started: False).thin(events))
    return Evidence([Side("", "", session, segment) for segment in session.segments.values()])


def bytes_a_request(share: float, requests: int = 100) -> float:
    is_sampled = sampler(share)
    events = capture(requests=requests, rounds=(50, 150))
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder.create(Path(folder, "capture.jsonl"))
        recorder.write(Thinner(lambda started: is_sampled()).thin(events))
        recorder.close()
        return recorder.path.stat().st_size / requests


def agent_verdicts(runs: int) -> dict[str, Counter]:
    verdicts = {name: Counter() for name in AGENT_CHANGES}
    for seed in range(runs):
        old = evidence(agent_capture(seed, 20, 20, rounds=10))
        for name, chance in AGENT_CHANGES.items():
            new = evidence(agent_capture(runs + seed, 20, 20, chance, rounds=10))
            verdicts[name][TrafficMix(EvidencePair(old, new)).verdict] += 1
    return verdicts


def print_shares(name: str, counts: Counter) -> None:
    shares = (f"{verdict} {count / counts.total():.1%}" for verdict, count in counts.most_common())
    print(f"{name}: {', '.join(shares)}")


def main(runs: int = 200) -> None:
    for share in (1, 0.1, 0):
        print(f"--sample {share:.0%}: {bytes_a_request(share):,.0f} bytes a request of 100 rounds")
    print(f"Verdicts on {runs} pairs of captures with 200 requests each, where this changes:")
    verdicts = {name: Counter() for name in CHANGES}
    for seed in range(runs):
        old = evidence(capture(seed, 200))
        for name, change in CHANGES.items():
            new = evidence(capture(runs + seed, 200, **change))
            verdicts[name][TrafficMix(EvidencePair(old, new)).verdict] += 1
    for name, counts in verdicts.items():
        print_shares(name, counts)
    print(f"The same on {runs} pairs of agents' captures, of 20 conversations with 20 turns:")
    for name, counts in agent_verdicts(runs).items():
        print_shares(name, counts)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
