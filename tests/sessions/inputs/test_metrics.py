import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.inputs.metrics import MAX_SERIES, is_metrics, parse_metrics
from tests.engine.vllm.attach.fake_vllm import REAL_PAGE, Engine, page

REAL = gzip.decompress(REAL_PAGE.read_bytes()).decode()


def counters(*engines):
    (found,) = parse_metrics(page(*engines)).values()
    return found


def saved(tmp_path, content):
    path = tmp_path / "dump"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_file(path)


def test_a_real_page_reads_as_the_parser_reads_it_whole():
    whole = {
        sample.name: sample.value
        for family in text_string_to_metric_families(REAL)
        for sample in family.samples
    }
    found = parse_metrics(REAL)["HuggingFaceTB/SmolLM2-135M-Instruct"]
    assert found.rounds == whole["vllm:spec_decode_num_drafts_total"] == 6
    assert found.accepted == whole["vllm:spec_decode_num_accepted_tokens_total"] == 10
    assert found.wait_seconds == whole["vllm:inter_token_latency_seconds_sum"]
    assert (found.accepted_at, found.verified, found.verified_at) == ((3, 3, 3, 1), 24, (6,) * 4)
    assert is_metrics(REAL.encode()[:200])


@pytest.mark.parametrize(
    "content",
    [
        REAL_PAGE.read_bytes(),
        REAL.replace("\n", "\r\n").encode("utf-16"),
        REAL.replace("\n", "\r"),
        "$ curl -i localhost:8000/metrics\nHTTP/1.1 200 OK\n\n" + REAL,
        "\n".join(line for line in REAL.splitlines() if "spec_decode" in line and line[0] != "#"),
        REAL.replace("vllm:", "vllm_"),
        REAL + REAL,
    ],
    ids=["gzip", "powershell", "cr", "titled", "grepped", "underscores", "appended"],
)
def test_a_dump_as_people_save_it_gives_the_same_figures(tmp_path, content):
    (segment,) = saved(tmp_path, content).session.segments.values()
    assert segment.tally.per_position == pytest.approx([0.5, 0.5, 0.5, 1 / 6])
    assert (segment.drafting.k, segment.tokens_per_second) == (4, None)


def test_a_dump_cut_among_its_positions_warns_and_leaves_them_out(tmp_path):
    session = saved(tmp_path, REAL[: REAL.index('position="2"')]).session
    (segment,) = session.segments.values()
    assert (segment.tally.accepted, segment.tally.per_position) == (10, None)
    assert "cut" in session.notices[0].message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (page(Engine(0)), "without a drafter"),
        ("# TYPE up gauge\nup 1\n", "without vLLM's counters"),
        (REAL.replace('position="3"', 'position="4000000000"'), "impossible"),
        (REAL.replace("} 10.0", "} -10.0"), "impossible"),
        (REAL.replace("} 10.0", "} 99.0"), "impossible"),
        (REAL.replace("} 10.0", "} +Inf"), "impossible"),
        (page(*(Engine(0, index=i) for i in range(MAX_SERIES // 4 + 1))), "limit"),
    ],
    ids=lambda value: value[:20].strip(),
)
def test_a_dump_that_cannot_be_used_gives_the_cause(tmp_path, content, cause):
    with pytest.raises(SpecviewError, match=cause):
        saved(tmp_path, content)


def test_positions_that_were_never_drafted_are_not_shown_as_rejected(tmp_path):
    (segment,) = saved(
        tmp_path, page(Engine(8).step(2, 1, k=2, times=50))
    ).session.segments.values()
    assert (segment.drafting.k, segment.tally.per_position) == (2, [1.0, 0.5])


def test_drafts_that_were_not_all_verified_give_no_conditional_acceptance(tmp_path):
    adaptive = re.sub(r"(verified_tokens_total.*) 24.0", r"\1 20.0", REAL)
    (whole,), (partly,) = (saved(tmp_path, t).session.segments.values() for t in (REAL, adaptive))
    assert (whole.tally.conditional[1], partly.tally.conditional) == (1.0, None)


def test_an_offline_servers_model_is_named_by_its_id():
    folder = "/cache/hub/models--org--some-model/snapshots/12fd25f7"
    assert list(parse_metrics(page(Engine(model=folder)))) == ["org/some-model"]


@pytest.mark.parametrize(
    ("engines", "speed"),
    [
        ([Engine().step(1, times=20)], 200),  # a fifth of the second: the rest was idle
        ([Engine().step(*[1] * 8, times=20)], 1600),
        ([Engine().step(*[1] * 8, times=100)], 1600),
        ([Engine(index=i).step(1, times=100) for i in range(2)], 400),
        ([Engine(index=i).step(1, times=20) for i in range(2)], None),
    ],
)
def test_speed_is_over_decode_time_with_overlaps_counted_once(engines, speed):
    counts = counters(*engines).as_counts(1, 1, elapsed=1.0)
    assert (counts.seconds and counts.tokens / counts.seconds) == pytest.approx(speed)


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1), st.integers(0, 3))
def test_any_model_name_is_read_back(model, accepted):
    found = parse_metrics(page(Engine(model=model).step(accepted)))
    assert {name: each.accepted for name, each in found.items()} == {model: accepted}


@given(st.text('{}=",\\ .-+e19a\n', max_size=30))
def test_any_damage_gives_counters_or_a_message(damage):
    try:
        found = parse_metrics(f"vllm:spec_decode_num_drafts_total{damage}")
    except SpecviewError:
        return
    assert all(each.rounds >= 0 for each in found.values())
