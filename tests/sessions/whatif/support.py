"""Recordings with no drafter, of texts that a test chooses."""

from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Prompt, Sampling

GREEDY = Sampling()


def plain_run(texts, version="0.35.0", sampling=GREEDY, model="made-up/model"):
    """`texts` holds the ids of each prompt and of its answer."""
    t = 0
    yield ev.LaunchStarted(t, 1, "vllm", model, drafting=NO_DRAFTER)
    yield ev.LaunchReady(t, 1, versions={"vllm": version})
    yield ev.SegmentStarted(t, 1, 1, NO_DRAFTER, sampling)
    for number, (prompt, answer) in enumerate(texts, 1):
        yield ev.RequestStarted(t, number, Prompt.of(f"Prompt {number}"), prompt_ids=tuple(prompt))
        for token in answer:
            t += 0.01
            yield ev.Round(t, number, 1, token_id=token, token_text=f" w{token}")
        yield ev.RequestEnded(t, number, "length")
