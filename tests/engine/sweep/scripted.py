"""An engine with known costs and faults, on a clock of its own, so that the truth is known."""

import random
import threading
import zlib

from specview.engine.live.feed import Feed, Segmenter
from specview.engine.live.source import EngineOptions, Source
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.runner import Sweep
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Sampling

STEP_SECONDS = 0.01
PROMPTS = [Prompt.of(f"{kind} {n}", kind) for kind in ("code", "prose") for n in (1, 2)]


def plan_of(ks=(1, 3), concurrencies=(1,), methods=("ngram",), **changes):
    draftings = [Drafting(method, None, k) for method in methods for k in ks]
    fields = {"prompts": PROMPTS, "sampling": Sampling(), "max_tokens": 48} | changes
    return SweepPlan(EngineOptions("torch", "made-up/model"), draftings, concurrencies, **fields)


class Script:
    """Accepts two tokens a round of code, and none of prose. A round costs `cost` decode steps."""

    def __init__(self, cost=lambda k, concurrency: 1 + 0.05 * k, faults=None, margin=0.1):
        self.cost, self.margin = cost, margin
        self.prefill = lambda k: 5.0
        self.slowdown = lambda options, prompt: 1
        self.most_accepted = 2
        self.versions = {}
        self.on_answer = lambda source: None
        self.faults = faults or {}  # by k: one of the words that ScriptedSource looks for
        self.started, self.running, self.most_running = [], 0, 0
        self.hanging = threading.Event()
        self.rng = random.Random(0)

    def __call__(self, options, feed):
        return ScriptedSource(self, options, feed)

    def run(self, plan, feed=None, earlier=None, left_out=None):
        sweep = Sweep(plan, feed or Feed(), earlier, self, left_out)
        sweep.start()
        assert sweep.wait(30)
        return sweep


class ScriptedSource(Source):
    def __init__(self, script, options, feed):
        super().__init__(feed)
        self.script, self.options, self.k = script, options, options.drafting.k
        self.fault = script.faults.get(self.k)
        self.launch, self.answers = None, 0
        self.concurrency = options.concurrency

    def start(self):
        script, feed, options = self.script, self.feed, self.options
        script.started.append((self.k, options.concurrency))
        script.running += 1
        script.most_running = max(script.most_running, script.running)
        self.launch, self.segmenter = feed.new_launch(), Segmenter(feed, options.concurrency)
        feed.emit(
            ev.LaunchStarted(
                feed.now(), self.launch, "torch", options.model, options.kind, options.drafting
            )
        )
        if self.fault == "refuses":
            self.end("failed", "Out of memory [bold]\x1b[2J.")
            return
        feed.emit(ev.LaunchReady(feed.now(), self.launch, versions=script.versions))

    def limit_concurrency(self, concurrency):
        self.concurrency = concurrency

    def tokenize(self, prompt):
        return tuple(map(len, prompt.untemplated.split()))

    def submit(self, prompt, sampling, max_tokens=None):
        feed, request = self.feed, self.feed.new_request()
        self.answers += 1
        self.segment = self.segmenter.segment(self.launch, self.options.drafting, sampling)
        prompt_ids = (zlib.crc32(prompt.text.encode()),)
        feed.emit(ev.RequestStarted(feed.now(), request, prompt, prompt_ids=prompt_ids))
        if self.fault == "refuses prose" and prompt.category == "prose":
            feed.notice("error", "Too long.")
            feed.emit(ev.RequestEnded(feed.now(), request, "error"))
            return request
        if self.answers > 6 and self.fault in ("hangs", "dies"):  # in its second pass
            self.script.hanging.set()
            if self.fault == "dies":
                self.end("died", "The engine died.")
            return request
        self.script.on_answer(self)
        if self.launch is None:
            return request
        cost = self.script.cost(self.k, self.concurrency) if self.k else 1
        cost *= self.script.slowdown(self.options, prompt)
        cost *= self.script.rng.uniform(0.99, 1.01) * (50 if self.answers == 1 else 1)
        accepted = min(self.k, self.script.most_accepted) if prompt.category == "code" else 0
        drafted = self.k or int(self.fault == "drafts")
        self.pass_time(self.script.prefill(self.k))
        feed.emit(self.round(request, 0, 0, 0, None))
        for done in range(1, max_tokens + 1, accepted + 1) if max_tokens > 1 else ():
            self.pass_time(cost * STEP_SECONDS)
            feed.emit(self.round(request, done, drafted, accepted, cost * STEP_SECONDS))
        feed.emit(ev.RequestEnded(feed.now(), request, "length"))
        return request

    def round(self, request, done, drafted, accepted, seconds):
        ids = [999 if self.fault == "differs" and n == 10 else n for n in range(done, done + 20)]
        return ev.Round(
            self.feed.now(),
            request,
            self.segment,
            drafted,
            accepted,
            seconds=seconds,
            draft_ids=tuple(ids[:drafted]),
            draft_text=tuple(f" w{n}" for n in ids[:drafted]),
            token_id=ids[accepted],
            token_text=f" w{ids[accepted]}",
        )

    def pass_time(self, seconds):
        self.feed._origin -= seconds

    def score(self, ids, start, top):
        """The target wants the answer's nth token to be n."""
        if self.script.margin is None:
            raise SpecviewError("It gives no scores.")
        scores = []
        for at, token in enumerate(ids[start:], start):
            wanted = at - 1  # a prompt is one token
            logprobs = {wanted: -1.0, 999: -1.0 - self.script.margin}
            scores.append(TokenScore.of(token, logprobs[token], logprobs, {}))
        return scores

    def cancel(self, request=None):
        raise AssertionError("a sweep closes its engine instead")

    def close(self):
        self.end("stopped")

    def end(self, reason, error=None):
        if self.launch is not None:
            self.script.running -= 1
            self.feed.emit(ev.LaunchEnded(self.feed.now(), self.launch, reason))
            self.launch = None
            if error:
                self.feed.notice("error", error, "Try less.")
