import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.report.summary import summary

METRICS = {
    "acceptance_histogram": [2, 3, 1, 4],
    "num_spec_steps": 10,
    "num_accepted_draft_tokens": 17,
    "num_draft_tokens": 30,
}
WHOLE = {"id": "a", "model": "org/m", "choices": [{"text": "{"}]}
WHOLE |= {"metrics": {"speculative_decoding": METRICS}}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("responses") / "out"

    def read(text, *keys):
        path.write_text(text)
        return [
            tuple(one[key] for key in keys) for one in summary(load_file(path).session)["segments"]
        ]

    return read


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([WHOLE, WHOLE], indent=1),
        f"{json.dumps(METRICS)}\n" * 2,
        f"{WHOLE}\n" * 2,
        json.dumps([json.loads(json.dumps(METRICS), parse_int=kind) for kind in (float, str)]),
        ('data: {"choices": []}\n\n' * 5000 + f"data: {json.dumps(WHOLE)}\n\ndata: [DONE]\n") * 2,
    ],
    ids=["list", "jq", "python", "retyped", "stream"],
)
def test_responses_add_up_however_they_were_saved(read, text):
    assert read(text, "k", "rounds", "accepted_per_position") == [(3, 20, [16, 10, 8])]


def test_unverified_tokens_and_a_shorter_draft_are_seen(read):
    changed = {"acceptance_histogram": [2, 3, 1, 4, 0, 0], "num_verified_draft_tokens": 25}
    assert read(json.dumps(METRICS | changed), "k", "conditional") == [(3, None)]


def test_llama_cpps_running_timings_count_once_for_each_answer(read):
    chunks = [("a", 3, 1), ("a", 9, 5), ("b", 4, 2)]
    lines = [
        {"id": name, "timings": {"draft_n": n, "draft_n_accepted": a}} for name, n, a in chunks
    ]
    assert read("\n".join(map(json.dumps, lines)), "drafted", "accepted", "rounds") == [
        (13, 7, None)
    ]


def test_sglangs_histogram_gives_positions(read):
    info = {"finish_reason": {"type": "stop"}, "spec_num_correct_drafts": 5}
    info |= {"spec_num_proposed_drafts": 30, "spec_correct_drafts_histogram": [5, 5]}
    assert read(json.dumps({"meta_info": info}), "k", "per_position") == [(3, [0.5, 0, 0])]


def test_counts_that_do_not_add_up_are_refused(read):
    with pytest.raises(SpecviewError, match="do not add up"):
        read(json.dumps(METRICS | {"num_accepted_draft_tokens": 3}))


@given(st.sampled_from(list(METRICS)), st.none() | st.integers() | st.lists(st.integers(0, 2**53)))
def test_any_value_gives_a_report_or_a_clear_error(read, key, value):
    try:
        ((drafted, accepted),) = read(json.dumps(METRICS | {key: value}), "drafted", "accepted")
    except SpecviewError as error:
        assert error.next_step
    else:
        assert accepted <= drafted
