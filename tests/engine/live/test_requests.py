"""The queue that every source shares."""

from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from specview.engine.live.feed import Feed
from specview.engine.live.requests import Job, RequestQueue
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt, Sampling

ACTIONS = ["add", "take", "announce", "end", "put back", "cancel", "cancel all", "gone", "open"]


def job(number):
    return Job(number, Prompt.of("Go"), Sampling(), None)


def queue_of(concurrency, jobs=0):
    feed = Feed()
    queue = RequestQueue(feed, concurrency, lambda: None)
    for number in range(jobs):
        queue.add(job(number))
    return queue, feed


def endings(feed):
    return {e.request: e.reason for e in feed.drain() if isinstance(e, ev.RequestEnded)}


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 5)), max_size=60))
def test_whatever_happens_a_request_has_one_start_and_then_one_end(actions):
    (queue, feed), running, added = queue_of(2), [], 0
    for action, number in actions:
        if action == "add":
            queue.add(job(added))
            added += 1
        elif action == "take":
            running += filter(None, [queue.take()])
            assert len(running) <= 2
        elif action.startswith("cancel"):
            queue.cancel(number if action == "cancel" else None)
        elif action == "gone":
            queue.engine_gone("error")
            running.clear()
        elif action == "open":
            queue.open()
        elif running and action == "announce":
            queue.announce(running[0])
        elif running:
            queue.end(running.pop(), "stop") if action == "end" else queue.put_back(running.pop())
    queue.close()
    kinds = defaultdict(list)
    for event in feed.drain():
        if not isinstance(event, ev.Notice):
            kinds[event.request].append(type(event))
    assert kinds == {number: [ev.RequestStarted, ev.RequestEnded] for number in range(added)}


def test_interrupted_requests_go_on_in_their_old_order_unless_cancelled():
    queue, feed = queue_of(3, jobs=4)
    running = [queue.take() for _ in range(3)]
    queue.cancel(1)
    for each in reversed(running):
        queue.put_back(each)
    assert [queue.take().request for _ in range(3)] == [0, 2, 3]
    assert endings(feed) == {1: "cancelled"}


def test_the_cause_of_an_engines_death_comes_before_the_requests_that_it_ends():
    queue, feed = queue_of(1, jobs=1)
    queue.engine_gone("error", SpecviewError("It died."))
    assert [type(event) for event in feed.drain()] == [
        ev.Notice,
        ev.RequestStarted,
        ev.RequestEnded,
    ]


def test_a_request_fails_with_no_engine_waits_for_a_new_one_and_is_cancelled_after_close():
    queue, feed = queue_of(1)
    queue.engine_gone("error")
    queue.add(job(0))
    queue.open()
    queue.add(job(1))
    assert endings(feed) == {0: "error"}
    queue.close()
    queue.add(job(2))
    assert endings(feed) == {1: "cancelled", 2: "cancelled"}
