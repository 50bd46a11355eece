"""An audit's own work beside the scoring, and its memory as the recording grows.

python -m benchmarks.audit_cost [ANSWERS]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from specview.engine.audit.runner import AuditRun
from specview.engine.live.source import EngineOptions
from specview.sessions.audit.answers import AnswerSelection, fold_with_gaps
from specview.sessions.audit.noise import NEAR_TIE
from specview.sessions.model.settings import Drafting
from specview.sessions.store.reader import RecordingReader
from tests.rig import SMALL
from tests.support.driver import Driver
from tests.support.made_up import record
from tests.support.toy_target import SAMPLED, ToyScorer, ToyServer


def audit(path, scorer, limit):
    with RecordingReader(path) as reader:
        session, gaps = fold_with_gaps(reader)
    run = AuditRun(scorer, AnswerSelection(session, session.requests.ids, limit, gaps), NEAR_TIE)
    run.run(lambda tokens: None, stop_early=False)
    return run.result


def engine_seconds():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def own_work(folder):
    with Driver(EngineOptions("torch", SMALL, Drafting("ngram", None, 3))) as driver:
        for topic in ("how rain forms", "why bread rises", "what a compiler does"):
            driver.ask(f"Explain {topic}.", 128, SAMPLED)
        path = record(folder / "real.jsonl", driver.events)
        own, scoring = time.process_time(), engine_seconds()
        tokens = audit(path, driver.source, 10**6).tokens
        own, scoring = time.process_time() - own, engine_seconds() - scoring
    print(f"Own work: {own / tokens * 1e6:.0f} µs a sampled token, {own / scoring:.3f}× the CPU of")
    print("scoring with the built-in engine and a model of 135M parameters. Goal: under 0.1×.")


def toy_events(answers):
    server = ToyServer()
    for _ in range(answers):
        yield from server.answer(1).events
        server.events.clear()


def memory(folder, answers):
    for count in (answers // 10, answers):
        path = record(folder / f"{count}.jsonl", toy_events(count))
        command = [sys.executable, "-m", "benchmarks.audit_cost", "--peak", str(path)]
        peak = int(subprocess.check_output(command))
        print(f"A recording of {count * 100:,} tokens: a peak of {peak / 1024:.0f} MB.")


def main():
    if sys.argv[1:2] == ["--peak"]:
        audit(Path(sys.argv[2]), ToyScorer(), 20_000)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        return
    with tempfile.TemporaryDirectory() as folder:
        memory(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 5000)
        own_work(Path(folder))


if __name__ == "__main__":
    main()
