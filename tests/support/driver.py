"""Drives any source from a test, folding its events as the app would."""

import time

from specview.engine.backends import create_source
from specview.engine.live.feed import Feed
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt, Sampling

GREEDY = Sampling()


class Driver:
    def __init__(self, options, recorder=None, build=create_source):
        self.options = options
        self.feed = Feed(recorder)
        self.session = Session()
        self.events = []
        self.source = build(options, self.feed)
        self.source.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.source.close()
        self.fold()
        self.feed.close()

    def fold(self, wait=0):
        for event in self.feed.drain(wait):
            self.events.append(event)
            self.session.apply(event)

    def wait_for(self, condition, timeout=600):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"timed out\n{self.story()}"
            self.fold(0.05)

    def wait_until_ready(self):
        self.wait_for(lambda: self.session.launch and not self.session.launch.starting)
        assert self.session.launch.ready, self.story()

    def submit(self, text, max_tokens, sampling=GREEDY):
        return self.source.submit(Prompt.of(text), sampling, max_tokens)

    def finish(self, number):
        requests = self.session.requests
        self.wait_for(lambda: number in requests and requests[number].ended)
        return requests[number]

    def ask(self, text, max_tokens, sampling=GREEDY):
        return self.finish(self.submit(text, max_tokens, sampling))

    def story(self):
        return "\n".join([*list(self.session.log)[-30:], *map(str, self.session.notices)])
