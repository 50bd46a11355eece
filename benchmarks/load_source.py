"""The live app over made-up load, until SIGUSR1: python -m benchmarks.load_source FILE TOKENS/S"""

import random
import signal
import sys
import threading
from pathlib import Path

from msgspec.structs import replace

from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions, Source
from specview.inspector.cli.main import favour_latency
from specview.inspector.cli.watch import watch
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.store.writer import Recorder
from tests.support.made_up import EVERYTHING, made_up_round

REQUESTS = 64
K = 7
ANSWER_TOKENS = 1000
DRAFTING = Drafting("eagle3", "drafter", K)


class LoadSource(Source):
    """Emits made-up rounds for a full batch, at `rate` tokens a second."""

    def __init__(self, feed, rate):
        super().__init__(feed)
        self.emitted = 0
        self._rate = rate
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def start(self):
        self.feed.emit(
            ev.LaunchStarted(0, 1, "vllm", "load", drafting=DRAFTING),
            ev.LaunchReady(0, 1, EVERYTHING, K),
            ev.SegmentStarted(0, 1, 1, DRAFTING, Sampling(), REQUESTS),
        )
        self._thread.start()

    def submit(self, prompt, sampling, max_tokens=None):
        raise NotImplementedError("the load makes its own requests")

    def cancel(self, request=None):
        self._stop.set()

    def close(self):
        self._stop.set()
        self._thread.join()

    def _run(self):
        feed = self.feed
        rng = random.Random(0)
        running = {}  # the tokens so far, by request
        shapes = [made_up_round(rng, 0, 0, 1, K, 0.7) for _ in range(5000)]
        began = before = feed.now()
        while not self._stop.wait(max(began + self.emitted / self._rate - feed.now(), 0)):
            now = feed.now()
            events = []
            while len(running) < REQUESTS:
                number = feed.new_request()
                running[number] = rng.randrange(ANSWER_TOKENS // 2)
                events.append(ev.RequestStarted(now, number, Prompt.of(f"Question {number}")))
            for number in list(running):
                round_ = replace(rng.choice(shapes), t=now, request=number, seconds=now - before)
                events.append(round_)
                running[number] += round_.kept
                self.emitted += round_.kept
                if running[number] >= ANSWER_TOKENS:
                    del running[number]
                    events.append(ev.RequestEnded(now, number))
            feed.emit(*events)
            before = now
        feed.emit(*(ev.RequestEnded(feed.now(), number) for number in running))
        feed.notice("info", f"The load is over after {feed.now() - began:.1f} s.")


if __name__ == "__main__":
    favour_latency()
    source = LoadSource(Feed(Recorder.create(Path(sys.argv[1]))), float(sys.argv[2]))
    signal.signal(signal.SIGUSR1, lambda *_: source.cancel())
    conductor = Conductor(source, RunPlan(EngineOptions("vllm", "load", concurrency=REQUESTS)))
    watch(conductor, headless=False)
    print(f"emitted {source.emitted} shown {conductor.session.tokens} .")
