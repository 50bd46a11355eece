"""Records the bundled examples: python -m scripts.make_examples [NAME...]

Examples of the same models share one run, and each file is that example's stretch of it. Those
named after a method come from vLLM on the test rig. Use a quiet machine, because the tour and the
race play at the recorded speed.
"""

import argparse
import gzip
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from specview.engine.backends import create_source
from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.drafters import bundled
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.sessions.inputs.prompts import bundled_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Sampling
from specview.sessions.store.examples import EXAMPLES, example
from specview.sessions.store.reader import RecordingHeader
from tests.rig import bundled_options

GREEDY = Sampling()
NGRAM = Drafting("ngram", None, 6)
LABELS = {
    "torch": "a real run of the built-in engine",
    "vllm": "real vLLM on a CPU with a tiny drafter, so acceptance is real and times mean little",
}
ON_VLLM = {"eagle3": 3, "mtp": 3, "dflash": 4, "dspark": 4}  # each method's k


def draft_model(k: int) -> Drafting:
    return Drafting("draft_model", DEFAULT_DRAFTER, k)


class Run:
    """One launch of an engine, and the events that it has given since they were last cleared."""

    def __init__(self, options: EngineOptions) -> None:
        self.session = Session()
        self.events: list[ev.Event] = []
        self.feed = Feed()
        self.source = create_source(options, self.feed)

    def __enter__(self) -> "Run":
        self.source.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()

    def warm_up(self) -> None:
        """Asks with a sampling that no example has, so that the next opens its own segment."""
        self.ask(Prompt.of("Warm up."), 6, Sampling(temperature=0.5))

    def wait(self, done: Callable[[], object]) -> None:
        while not done():
            for event in self.feed.drain(0.02):
                self.session.apply(event)
                self.events.append(event)
            for notice in self.session.notices:
                if notice.level == "error":
                    sys.exit(f"{notice.detail}\n{notice.message} {notice.next_step}")

    def ask(
        self,
        prompt: Prompt,
        max_tokens: int,
        sampling: Sampling = GREEDY,
        changes: dict[int, Drafting] | None = None,
    ) -> None:
        """Waits for an answer. Each of `changes` is made once it has that many tokens."""
        number = self.source.submit(prompt, sampling, max_tokens)
        self.wait(lambda: number in self.session.requests)
        request = self.session.requests[number]
        for tokens, drafting in (changes or {}).items():
            self.wait(lambda tokens=tokens: request.tokens >= tokens or request.ended)
            self.source.configure(drafting)
        self.wait(lambda: request.ended)

    def switch(self, drafting: Drafting) -> None:
        self.source.configure(drafting)
        self.wait(lambda: self.session.drafting.label == drafting.label)


def tour(run: Run) -> None:
    prompt = (
        "Name the planets in order. For each, write one sentence that says its place from the Sun."
    )
    run.ask(Prompt.of(prompt, "facts"), 175, changes={36: draft_model(5), 96: NGRAM})


def positions(run: Run) -> None:
    for category, prompt in (
        ("prose", "Why is the sky blue?"),
        ("code", "Write a Python function that reverses a linked list."),
        ("math", "A train goes 60 km in 45 minutes. Work out its speed in km/h, step by step."),
        ("advice", "List five tips for sleeping well."),
    ):
        run.ask(Prompt.of(prompt, category), 64)


def sampled(run: Run) -> None:
    # At temperature 1 the recorded probabilities are the very ones that were sampled from.
    prompt = Prompt.of("Tell a short story about a lighthouse keeper.", "prose")
    run.ask(prompt, 60, Sampling(temperature=1.0, seed=1))


def code_edit(run: Run) -> None:
    prompt = Prompt.of(bundled_prompts()[0].text, "code")
    run.ask(prompt, 80)
    for drafting in (NGRAM, draft_model(4)):
        run.switch(drafting)
        run.ask(prompt, 80)


def one_method(run: Run) -> None:
    run.ask(Prompt.of("In what ways did the telegraph change newspapers?", "prose"), 96)


def methods(run: Run) -> None:
    """The tour compares these times, so every drafter has run once before it is timed."""
    for drafting in (*bundled.DRAFTINGS.values(), NO_DRAFTER):
        run.switch(drafting)
        run.warm_up()
    run.events.clear()
    one_method(run)
    for k, drafting in itertools.product((1, 4), bundled.DRAFTINGS.values()):
        run.switch(replace(drafting, k=k))
        one_method(run)


def race(run: Run) -> None:
    for category, prompt in (
        ("prose", "Why is the sky blue?"),
        ("advice", "List five tips for sleeping well."),
        ("code", "Write a Python function that tells whether a number is prime."),
        ("facts", "What does a compiler do?"),
        ("prose", "Tell a short story about a lighthouse keeper."),
        ("prose", "In what ways did the telegraph change newspapers?"),
    ):
        run.ask(Prompt.of(prompt, category), 96)


SCRIPTS = {
    "tour": (draft_model(3), tour),
    "positions": (draft_model(6), positions),
    "sampled": (draft_model(3), sampled),
    "code-edit": (NO_DRAFTER, code_edit),
    "methods": (NO_DRAFTER, methods),
    "race": (NO_DRAFTER, race),
    **{name: (Drafting(name, bundled.NAME, k), one_method) for name, k in ON_VLLM.items()},
}


def stretch(run: Run, drafting: Drafting) -> Iterator[ev.Event]:
    """The launch, then the events since the last example: timed from 0 and numbered from 1."""
    launch = run.session.launch
    assert launch and launch.ready
    label = f"Bundled example, made by scripts/make_examples.py: {LABELS[launch.started.engine]}."
    yield ev.Notice(0, "info", label)
    yield replace(launch.started, t=0, drafting=drafting, command=(), env={})  # these name folders
    yield replace(launch.ready, t=0)
    if run.session.race:
        yield ev.RaceStarted(0, launch.started.launch, run.session.race.drafters)
    events = [event for event in run.events if not isinstance(event, ev.LogLine)]
    numbers: dict[str, dict[int, int]] = {"request": {}, "segment": {}}
    for event in events:
        renumbered = {}
        for name, new_numbers in numbers.items():
            if hasattr(event, name):
                old_number = getattr(event, name)
                renumbered[name] = new_numbers.setdefault(old_number, len(new_numbers) + 1)
        yield replace(event, t=max(round(event.t - events[0].t, 6), 0), **renumbered)
    yield ev.LaunchEnded(round(events[-1].t - events[0].t, 6), launch.started.launch)


def make(name: str, run: Run) -> None:
    drafting, script = SCRIPTS[name]
    if name not in ON_VLLM:
        run.switch(drafting)
    run.events.clear()
    script(run)
    recording = msgspec.json.Encoder().encode_lines(
        [RecordingHeader.now(), *stretch(run, drafting)]
    )
    for private in (Path.home(), Path.cwd(), Path(sys.prefix)):
        if private != private.parent and f"{private}/".encode() in recording:
            sys.exit(f"{name} names {private}, so it was not saved.")
    example(name).write_bytes(gzip.compress(recording, mtime=0))
    print(f"saved {name}, {run.session.t:.0f} s in", file=sys.stderr)


def launch_for(name: str) -> EngineOptions:
    if name in ON_VLLM:
        return bundled_options(name, ON_VLLM[name])
    if name == "race":
        racers = (*bundled.DRAFTINGS.values(), Drafting("ngram"))
        return EngineOptions(
            "torch", bundled.TARGET, probabilities=False, residents=racers, race=True
        )
    if name == "methods":  # recording probabilities would cost the drafters time
        drafting = bundled.DRAFTINGS["eagle3"]
        return EngineOptions("torch", bundled.TARGET, drafting, probabilities=False)
    return EngineOptions("torch", DEFAULT_TARGET, draft_model(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(EXAMPLES)}")
    names = parser.parse_args().names or list(EXAMPLES)
    if unknown := set(names) - set(EXAMPLES):
        parser.error(f"no such example: {', '.join(sorted(unknown))}")
    for options, alike in itertools.groupby(dict.fromkeys(names), launch_for):
        with Run(options) as run:
            run.warm_up()
            for name in alike:
                make(name, run)


if __name__ == "__main__":
    main()
