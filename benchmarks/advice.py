"""How long advice and findings take over a million rounds, once they are loaded.

python -m benchmarks.advice [ROUNDS]
"""

import random
import sys
import time

from msgspec.structs import replace

from specview.sessions.acceptance.breakdown import breakdown
from specview.sessions.advice.advisor import advise
from specview.sessions.findings import find
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt
from tests.support.made_up import made_up_round

GOAL_SECONDS = 1.0
_KS = (0, 1, 4, 8)
_ROUNDS_AN_ANSWER = 500


def _events(rounds):
    rng, t, request = random.Random(0), 0.0, 0
    yield ev.LaunchStarted(t, 1, "vllm", "made-up/model")
    for segment, k in enumerate(_KS, 1):
        yield ev.SegmentStarted(t, segment, 1, Drafting("eagle3", "d", k) if k else NO_DRAFTER)
        seconds = 0.01 + 0.002 * k
        pool = [made_up_round(rng, 0, 0, segment, k, 0.7, seconds) for _ in range(5000)]
        for _ in range(rounds // len(_KS) // _ROUNDS_AN_ANSWER):
            request += 1
            yield ev.RequestStarted(t, request, Prompt.of(f"Question {request}"), 200)
            for round_ in rng.choices(pool, k=_ROUNDS_AN_ANSWER):
                t += seconds
                yield replace(round_, t=t, request=request)
            yield ev.RequestEnded(t, request)


def _timed(work):
    started = time.process_time()
    result = work()
    return result, time.process_time() - started


def main():
    rounds = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    small = Session(_events(rounds // 10))
    session, folding = _timed(lambda: Session(_events(rounds)))
    advice, seconds = _timed(lambda: advise([("run", session)]).as_json())
    print(f"{session.rounds:,} rounds, folded in {folding:.1f} s; best k {advice['best_k']}")
    print(f"advice: {seconds:.4f} s (goal {GOAL_SECONDS} s), {seconds / folding:.5f}× the fold")
    for call in ("first", "later"):
        tenth, whole = (_timed(lambda one=one: find(one))[1] for one in (small, session))
        print(f"findings, {call} call: {1000 * whole:.0f} ms, {whole / tenth:.1f}× a tenth as long")
    found, seconds = _timed(lambda: breakdown(session, session.traffic[-1]))
    print(f"breakdown of {found.rounds:,} rounds: {seconds:.1f} s")


if __name__ == "__main__":
    main()
