"""N-gram at every k from 1 to 16, over long answers behind long prompts.

python -m benchmarks.whatif [ANSWERS]
"""

import random
import resource
import sys
import threading
import time

from specview.inspector.cli.main import favour_latency
from specview.sessions.model.session import Session
from specview.sessions.whatif.answers import answers_of
from specview.sessions.whatif.settings import ngram_families, suffix_family
from specview.sessions.whatif.table import what_if
from tests.sessions.whatif.support import plain_run

GOAL_SECONDS, GOAL_MEGABYTES = 10, 500
_PROMPT, _ANSWER, _VOCABULARY = 20_000, 5000, 150_000
_FRAME = 1 / 100
_KS = range(1, 17)


def _texts(count):
    """No two prompts share a beginning. About a third of each text is copied from earlier in it."""
    rng = random.Random(0)
    for _ in range(count):
        text = []
        while len(text) < _PROMPT + _ANSWER:
            text += (int(_VOCABULARY ** rng.random()) for _ in range(rng.randrange(1, 40)))
            start = rng.randrange(len(text))
            text += text[start : start + rng.randrange(20)]
        yield text[:_PROMPT], text[_PROMPT : _PROMPT + _ANSWER]


def _seconds(session, families):
    started = time.process_time()
    answers = answers_of(session)
    rows = what_if(session, answers, families(session, answers.launch), _KS).rows
    if len(rows) != len(_KS) or not rows[0].figures.accepted:
        sys.exit("the replay gave no figures")
    return time.process_time() - started


def _waits_meanwhile(session):
    """How late another thread wakes, as the screen's does, while the app's table is worked out."""
    favour_latency()
    worker, waits = threading.Thread(target=what_if, args=(session,)), []
    worker.start()
    while worker.is_alive():
        due = time.monotonic() + _FRAME
        time.sleep(_FRAME)
        waits.append(time.monotonic() - due)
    return sorted(waits)


def _megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _ngram(shortest, longest):
    return lambda session, launch: ngram_families(session, launch, [(shortest, longest)])


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    few = Session(plain_run(_texts(count // 10)))
    half = _seconds(Session(plain_run(_texts(count // 2))), _ngram(5, 5))
    started = time.process_time()
    session = Session(plain_run(_texts(count)))
    folding, loaded = time.process_time() - started, _megabytes()
    whole = _seconds(session, _ngram(5, 5))
    print(f"{count} answers, match length 5: {whole:.1f} s (goal {GOAL_SECONDS} s for 200)")
    print(f"{whole / folding:.2f}× making and folding them; {whole / half:.1f}× half of them")
    print(f"match lengths 2 to 5: {_seconds(session, _ngram(2, 5)):.1f} s")
    print(f"{_megabytes():.0f} MB (goal {GOAL_MEGABYTES}), {loaded:.0f} MB of it before the replay")
    suffix = _seconds(few, lambda session, launch: [suffix_family(session, launch)])
    print(f"suffix, on a tenth of them: {suffix:.1f} s")
    waits = _waits_meanwhile(few)
    late = 1000 * waits[len(waits) * 99 // 100]
    print(f"meanwhile the screen's thread wakes {late:.0f} ms late at p99")


if __name__ == "__main__":
    main()
