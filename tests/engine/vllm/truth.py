"""vLLM's own counters, and ours in the same form."""

import contextlib
import os
import re
import time
from collections import Counter

import httpx

from specview.engine.vllm_arguments import VllmArguments
from specview.sessions.inputs.metrics import parse_metrics
from specview.sessions.model import events as ev


def client_for(driver):
    """Another client of the newest launch."""
    command = VllmArguments.parse(driver.session.launch.started.command)
    transport = httpx.HTTPTransport(uds=command.value("--uds"))
    url = f"http://127.0.0.1:{command.value('--port') or 80}"
    key = driver.options.arguments.value("--api-key") or os.environ.get("VLLM_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else None
    return httpx.Client(
        transport=transport, base_url=url, headers=headers, timeout=600, trust_env=False
    )


def vllm_totals(driver):
    with client_for(driver) as client:
        return totals_on(client)


def totals_on(client):
    (counters,) = parse_metrics(client.get("/metrics").text).values()
    totals = Counter(rounds=counters.rounds, drafted=counters.drafted, accepted=counters.accepted)
    totals["unverified"] = counters.verified is not None and counters.drafted - counters.verified
    totals.update({f"accepted at {at}": count for at, count in enumerate(counters.accepted_at)})
    return +totals


def our_totals(driver):
    """Of the newest launch, from the fold that the screen and the reports read."""
    session, totals = driver.session, Counter()
    launch = session.launch.started.launch
    segments = {key for key, each in session.segments.items() if each.started.launch == launch}
    for tally in (session.segments[key].tally for key in segments):
        totals.update(rounds=tally.rounds, drafted=tally.drafted, accepted=tally.accepted)
        totals.update({f"accepted at {at}": count for at, count in enumerate(tally.accepted_at)})
    for event in driver.events:
        if isinstance(event, ev.Round | ev.Counts) and event.segment in segments:
            totals["unverified"] += getattr(event, "unverified", 0)
    return +totals


def settled_totals(driver, timeout=20):
    """Ours and vLLM's, once they agree or the time is up: its counters can lag an answer."""
    deadline = time.monotonic() + timeout
    while True:
        driver.fold(0.05)
        ours, theirs = our_totals(driver), vllm_totals(driver)
        if ours == theirs or time.monotonic() > deadline:
            return ours, theirs


def assert_counts_equal_vllms(driver):
    ours, theirs = settled_totals(driver)
    assert ours == theirs, f"{ours} != {theirs}\n{driver.story()}"
    assert theirs["rounds"] > 0


def assert_nothing_amiss(driver):
    """The source compares each answer's tokens with the API's, and warns where they differ."""
    notices = [notice for notice in driver.session.notices if notice.level != "info"]
    expected = re.compile("synthetic|drafts differently")
    assert [each for each in notices if not expected.search(each.message)] == [], driver.story()
    assert driver.session.dropped == 0


@contextlib.contextmanager
def after_rounds(driver, actions):
    """Runs `actions[n]` at the n-th round from now, on the source's thread, as --at does."""
    seen = 0

    def listen(events):
        nonlocal seen
        for event in events:
            if isinstance(event, ev.Round):
                seen += 1
                if seen in actions:
                    actions[seen]()

    stop = driver.feed.listen(listen)
    try:
        yield
    finally:
        stop()
