"""Other clients' long prompts pass through the tracker and leave memory."""

import gc
import tracemalloc

from specview.engine.live.feed import Feed
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm.rounds import vocabulary
from specview.engine.vllm.rounds.tracker import RoundTracker
from specview.sessions.model.events import RequestStarted


def test_the_tracker_keeps_no_prompt_once_its_request_has_ended(monkeypatch):
    monkeypatch.setattr(vocabulary, "_TURN_BYTES_KEPT", 50_000)
    feed = Feed()
    tracker = RoundTracker(feed, lambda k, sampling: 1)
    pieces = [f"Ġword{number}" for number in range(3000)]
    tracker.take([probe.SchedulerReady(probe.EngineFacts("model"), False, 0.0, pieces, [], [])])

    def send(first):
        prompt = list(range(first, first + 2000))
        tracker.take(
            [
                probe.RequestAdded("id", len(prompt), prompt),
                probe.SchedulerStep(0.0, {"id": "stop"}),
            ]
        )
        (started,) = [event for event in feed.drain() if isinstance(event, RequestStarted)]
        assert started.prompt_ids == tuple(prompt)
        assert started.prompt.messages[0].content.split() == [f"word{n}" for n in prompt]

    tracemalloc.start()
    for first in (*range(300, 340), 339, 300):  # the last two are a kept and a forgotten turn
        send(first)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 200_000  # their ids alone are 3 MB
