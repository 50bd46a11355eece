"""llama.cpp, SGLang and Ray Serve. The pages follow their source."""

import pytest

from specview.engine.live.feed import Feed
from specview.engine.vllm.attach.identity import MetricsReading
from specview.engine.vllm.attach.ledger import ReplicaLedger
from specview.inspector.screens.watching.facts import ScreenFacts
from specview.inspector.terminal.headless import progress
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.inputs.metrics import parse_metrics
from specview.sessions.model.events import Load
from specview.sessions.model.session import Session
from specview.sessions.report.summary import summary
from tests.engine.vllm.attach.fake_vllm import Engine, page


def llama_cpp(rounds=0, drafted=0, positions=(), seconds=0):
    counts = {
        "tokens_predicted_total": rounds + sum(positions),
        "tokens_predicted_seconds_total": seconds,
        "spec_decode_num_drafts_total": rounds,
        "spec_decode_num_draft_tokens_total": drafted,
        "spec_decode_num_accepted_tokens_total": sum(positions),
    }
    lines = [f"llamacpp:{name} {value:g}\n" for name, value in counts.items()]
    name = "llamacpp:spec_decode_num_accepted_tokens_per_pos_total"
    return "".join(lines + [f'{name}{{position="{at}"}} {n}\n' for at, n in enumerate(positions)])


def sglang(length=0.0, rate=0.0, pace=0.0, width=None):
    gauges = {"spec_accept_length": length, "spec_accept_rate": rate, "gen_throughput": pace}
    gauges |= {"spec_num_draft_tokens": width} if width else {}
    return "".join(
        f'sglang:{name}{{model_name="org/m",tp_rank="{rank}"}} {value}\n'
        for name, value in gauges.items()
        for rank in (0, 1)
    )


def ray(rounds, positions):
    """Ray leaves out a counter that is still zero."""
    labels = 'ReplicaId="a",engine="0",model_name="org/m"'
    counts = {"drafts": rounds, "draft_tokens": 3 * rounds, "accepted_tokens": sum(positions)}
    name = "ray_vllm_spec_decode_num"
    lines = [f"{name}_{kind}_total{{{labels}}} {n}\n" for kind, n in counts.items() if n]
    lines += [
        f'{name}_accepted_tokens_per_pos_total{{{labels},position="{at}"}} {n}\n'
        for at, n in enumerate(positions)
    ]
    return "".join(lines)


def saved(tmp_path, page):
    (tmp_path / "page").write_text(page)
    (segment,) = summary(load_file(tmp_path / "page").session)["segments"]
    return segment


def watched(*pages):
    feed = Feed()
    ledger = ReplicaLedger(feed, 1, "replica", next(iter(parse_metrics(pages[0]))))
    for second, text in enumerate(pages):
        ledger.take(MetricsReading(parse_metrics(text), second))
    return Session(feed.drain())


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            llama_cpp(100, 300, (80, 60, 40), seconds=4),
            {"k": 3, "per_position": [0.8, 0.6, 0.4], "tokens_per_second": 70},
        ),
        (llama_cpp(1234567, 3703701, (1111111, 1, 1)), {"k": 3, "accepted": 1111113}),
        (ray(100, (50,)), {"k": 3, "per_position": [0.5, 0, 0], "model": "org/m"}),
        (ray(100, ()), {"k": 3, "accepted": 0}),
        (
            sglang(2.5, 0.5, 90, width=4),
            {"k": 3, "mean_accepted_length": 2.5, "acceptance_rate": 0.5, "tokens_per_second": 90},
        ),
        (sglang(2.2, 0.55), {"k": 3, "drafted": None, "rounds": None, "per_position": None}),
    ],
)
def test_a_saved_page_gives_what_its_server_counts(tmp_path, page, expected):
    assert expected.items() <= saved(tmp_path, page).items()


@pytest.mark.parametrize(
    ("page", "step"),
    [
        (llama_cpp(), "--spec-type"),
        ("llamacpp:tokens_predicted_total 5\n", "pass their log"),
        (sglang(pace=50), "--speculative-algorithm"),
    ],
)
def test_a_page_with_no_draft_names_that_servers_own_flag(tmp_path, page, step):
    with pytest.raises(SpecviewError) as raised:
        saved(tmp_path, page)
    assert step in raised.value.next_step


def test_the_series_of_two_kinds_of_server_stay_apart_under_one_models_name():
    models = parse_metrics(sglang(2.5, 0.5, 90) + ray(100, (50,)))
    assert [(one.server, one.rounds) for one in models.values()] == [("SGLang", 0), ("vLLM", 100)]


def test_positions_that_appear_with_the_first_answer_are_no_restart():
    session = watched(
        llama_cpp(), llama_cpp(50, 150, (40, 30), 1), llama_cpp(100, 300, (80, 60, 5), 2)
    )
    (segment,) = summary(session)["segments"]
    assert (segment["k"], segment["accepted_per_position"]) == (3, [80, 60, 5])
    assert not session.notices


def test_a_gauge_counts_once_however_often_it_is_read():
    first, second = sglang(2.0, 0.33, 100, width=4), sglang(3.0, 0.67, 200, width=4)
    session = watched(sglang(), first, first, first, second, sglang(3.0, 0.67, 0, width=4))
    (segment,) = summary(session)["segments"]
    assert (segment["mean_accepted_length"], segment["tokens_per_second"]) == (2.5, 150)
    assert progress(session).startswith("lately: accepted length 2.50")


def test_attach_names_the_server(serve, attach):
    server = serve()
    server.routes["/metrics"] = lambda request: request.reply(sglang(2.5, 0.5, 90, width=4))
    session = attach(server.url).session
    assert session.launch.ready.details["server"] == "SGLang"
    assert (
        ScreenFacts().for_verdict(session, ("", ""), None).missing
        == "SGLang gives only these figures."
    )


@pytest.mark.parametrize("status", [404, 501])
def test_a_server_whose_metrics_are_off_is_told_the_flag(serve, refusal, status):
    server = serve()
    server.routes["/metrics"] = lambda request: request.reply("off", status=status)
    assert "--enable-metrics, and llama.cpp --metrics" in refusal(server.url).next_step


def test_the_load_is_told_when_it_changes():
    def loaded(running):
        gauges = {"num_requests_running": running, "kv_cache_usage_perc": 0.5}
        gauges |= {"gpu_cache_usage_perc": 0.5}
        lines = (f'vllm:{name}{{model_name="org/model"}} {n}\n' for name, n in gauges.items())
        return page(Engine()) + "".join(lines)

    feed = Feed()
    ledger = ReplicaLedger(feed, 1, "replica", "org/model")
    for second, running in enumerate((2, 2, 5)):
        ledger.take(MetricsReading(parse_metrics(loaded(running)), second))
    told = [(one.running, one.kv_used) for one in feed.drain() if isinstance(one, Load)]
    assert told == [(2, 0.5), (5, 0.5)]
