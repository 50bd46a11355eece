"""Per-request metrics, in the shape of vLLM's `--per-request-spec-decode-metrics`."""

import io
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from specview.engine.vllm.attach.recount import recount
from specview.engine.vllm.client.completions import estimate_rounds
from specview.inspector.terminal.headless import StreamPrinter
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.store.writer import Recorder
from tests.engine.vllm.attach.fake_vllm import chunk


def metrics(*accepted, detailed=True):
    told = {"acceptance_histogram": [accepted.count(count) for count in range(4)]}
    if detailed:
        told |= {"per_step_accepted": list(accepted), "per_step_drafted": [3] * len(accepted)}
    return {"speculative_decoding": told}


def streamed(*sizes):
    ids, rounds = itertools.count(), []
    for t, size in enumerate(sizes):
        some = list(itertools.islice(ids, size))
        rounds += estimate_rounds(t, 1, 1, some, [f"<{n}>" for n in some], 3, 0.1 if t else None)
    return rounds


def shapes(rounds):
    return [None if one.estimated else (one.accepted, one.drafted) for one in rounds]


@pytest.mark.parametrize(
    ("sizes", "accepted", "expected"),
    [
        ((1, 3, 4), (0, 1, 3), [(0, 0), (0, 3), (1, 3), (3, 3)]),  # merged, though it could be one
        ((8,), (2, 3), [(0, 0), (2, 3), (3, 3)]),
        ((1, 1, 2), (0, 3), [(0, 0), (0, 3), (3, 3)]),  # cut by max_tokens
        ((1, 1, 3, 1, 2), (2, 0, 1), [(0, 0), (0, 0), (2, 3), (0, 3), (1, 3)]),
        ((1, 1, 1, 3), (0, 2), [(0, 0), None, None, (2, 3)]),  # which of the two had the draft?
    ],
)
def test_listed_steps_give_the_exact_rounds(sizes, accepted, expected):
    rounds = recount(streamed(*sizes), metrics(*accepted))
    assert shapes(rounds) == expected
    assert [token for one in rounds for token in one.kept_ids] == list(range(sum(sizes)))


def test_a_histogram_alone_takes_the_colour_from_chunks_that_no_round_made():
    rounds = recount(streamed(1, 2, 4, 1), metrics(1, 1, 1, 0, detailed=False))
    assert [one.accepted for one in rounds] == [0, 1, 0, 0, 0, 0, 0]


@given(st.lists(st.integers(1, 6), max_size=6), st.lists(st.integers(0, 4), max_size=6))
def test_any_metrics_leave_the_answer_as_it_was(sizes, accepted):
    estimates = streamed(*sizes)
    rounds = recount(estimates, metrics(*accepted)) or estimates
    assert "".join(one.kept_text for one in rounds) == "".join(one.kept_text for one in estimates)


@pytest.mark.parametrize("redact", [False, True])
def test_attach_records_the_exact_rounds_and_counts_them_once(serve, attach, tmp_path, redact):
    server = serve()

    def route(request):
        server.engines[0].step(0).step(1)
        merged = chunk((2, " cat"), (3, " sat"), (4, "."), finish="stop")
        request.stream(chunk((1, "The")), merged, {"choices": [], "metrics": metrics(0, 1)})

    server.routes["/v1/chat/completions"] = route
    recorder = Recorder.create(tmp_path / "a.jsonl", redact=redact)
    driver = attach(server.url, interval=3600, recorder=recorder)
    assert driver.ask("hello", 20).text == "The cat sat."
    driver.close()
    session = load_file(recorder.path).session
    (request,), (segment,) = session.requests.values(), session.segments.values()
    assert shapes(request.rounds) == [(0, 0), (0, 3), (1, 3)]
    assert (segment.tally.rounds, segment.tally.accepted) == (2, 1)
    assert (" cat" in recorder.path.read_text()) is not redact


@pytest.mark.parametrize(("terminal", "times"), [(True, 2), (False, 1)])
def test_a_terminal_gets_the_corrected_answer_again_and_a_file_gets_it_alone(terminal, times):
    console = Console(
        file=io.StringIO(),
        force_terminal=terminal,
        color_system="256" if terminal else None,
        no_color=False,
    )
    printer, estimates = StreamPrinter(console, DARK), streamed(1, 3)
    session = Session([ev.RequestStarted(0, 1), *estimates])
    printer.catch_up(session)
    session.apply(ev.Recounted(2, 1, recount(estimates, metrics(0, 1))))
    session.apply(ev.RequestEnded(2, 1))
    printer.catch_up(session)
    assert console.file.getvalue().count("<3>") == times
