from scripts import make_demo, make_examples
from specview.engine.live.source import EngineOptions
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt


def test_the_demo_runs_its_own_engine_and_keeps_only_the_tour(target, monkeypatch):
    drafting = Drafting("ngram", None, 3)
    options = EngineOptions("torch", target, Drafting("ngram", None, 2), raw=True)
    monkeypatch.setattr(make_examples, "launch_for", lambda name: options)
    monkeypatch.setitem(
        make_examples.SCRIPTS, "tour", (drafting, lambda run: run.ask(Prompt.of("a b a b"), 4))
    )

    events = make_demo.run_tour()

    assert isinstance(events[0], ev.LaunchStarted) and events[0].drafting == drafting
    prompts = [event.prompt.text for event in events if isinstance(event, ev.RequestStarted)]
    assert prompts == ["a b a b"]
    assert any(isinstance(event, ev.Round) for event in events)
