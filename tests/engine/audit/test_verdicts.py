"""Audits of a toy server whose faults are known."""

import pytest
from msgspec.structs import replace

from specview.engine.audit.runner import AuditRun
from specview.sessions.audit.answers import AnswerSelection, fold_with_gaps
from specview.sessions.audit.noise import NEAR_TIE
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Prompt, Sampling
from specview.sessions.store.reader import RecordingReader
from tests.support.made_up import record
from tests.support.toy_target import SAMPLED, ToyScorer, ToyServer

GREEDY = Sampling()


def audited(server, limit=10**6, session=None, gaps=None):
    session = session or Session(server.events)
    answers = AnswerSelection(session, session.requests.ids, limit, gaps)
    audit = AuditRun(ToyScorer(server.rounding), answers, NEAR_TIE)
    audit.learn_from_decoding()
    audit.run(lambda tokens: None)
    return audit.result


def failed(result):
    return {fault.test: fault for fault in result.faults}


@pytest.mark.parametrize("rounding", [0.05, 0.25])
@pytest.mark.parametrize(
    "sampling",
    [GREEDY, SAMPLED, Sampling(1.0), Sampling(1.3, top_k=40), Sampling(0.6, 0.95, None, 5)],
)
def test_a_sound_server_is_sound_however_coarsely_it_rounds(sampling, rounding):
    result = audited(ToyServer(rounding=rounding).answer(12, sampling))
    assert result.verdict == "sound" and result.tokens >= 1200
    assert (result.near_tie > 2 * NEAR_TIE) == (rounding > 0.1)
    assert f"1 token in {result.tokens // 3}" in result.could_have_seen[0]


def test_too_few_tokens_are_undecided():
    assert audited(ToyServer().answer(1)).verdict == "undecided"


def test_a_scorer_that_disagrees_with_itself_is_undecided():
    result = audited(ToyServer(rounding=1.0).answer(5, GREEDY))
    assert result.verdict == "undecided" and "Two scorings" in result.reason


def test_an_ignored_temperature_is_found_in_300_tokens():
    server = ToyServer()
    server.serves = GREEDY
    assert "too likely" in failed(audited(server.answer(3)))["likelihood"].message


def test_a_temperature_that_is_too_high_is_found():
    server = ToyServer()
    server.serves = Sampling(1.0)
    assert "too unlikely" in failed(audited(server.answer(20, Sampling(0.6))))["likelihood"].message


def test_a_resample_that_keeps_the_rejected_draft_lies_in_the_corrections():
    server = ToyServer()
    server.resamples_the_draft = True
    assert failed(audited(server.answer(30)))["drafts_kept"].lies_in.startswith("corrections")


def test_drafts_that_the_server_sampled_are_not_held_to_the_targets_chance():
    server = ToyServer()
    server.resamples_the_draft = True
    server.events[1] = replace(server.events[1], details={"draft sampling": "probabilistic"})
    assert "drafts_kept" not in failed(audited(server.answer(15)))


def test_a_fault_that_begins_late_is_dated_and_shown_in_its_text():
    server = ToyServer().answer(40, GREEDY)
    planted_at = server.t
    server.unchecked = 0.3
    result = audited(server.answer(40, GREEDY))
    [fault] = result.faults
    assert planted_at < fault.onset.t < planted_at + 1
    assert fault.lies_in.endswith("accepted drafts") and fault.plain_tokens_share_it is not True
    request = Session(server.events).requests[fault.token.request]
    assert request.id == 41 and f" w{request.token_ids[fault.token.index]}" == fault.token.text
    assert fault.token.before + fault.token.text in request.text
    assert fault.token.wanted != fault.token.text
    assert result.not_scored > 2000  # it stopped once it was sure


def test_long_prompts_lower_the_default_limit():
    def limit(prompt_tokens):
        session = Session(ToyServer().answer(1, GREEDY, prompt_tokens=prompt_tokens).events)
        return AnswerSelection(session, session.requests.ids, None).limit

    assert limit(8) == 50_000 and limit(50_000) == 3000


def test_a_limit_is_spread_over_the_whole_recording():
    server = ToyServer().answer(45, GREEDY)
    server.unchecked = 0.5
    result = audited(server.answer(15, GREEDY), limit=1000)
    assert result.verdict == "faulty" and 900 < result.tokens <= 1000


@pytest.mark.parametrize("sampling", [GREEDY, SAMPLED])
def test_a_clear_fault_that_plain_tokens_share_is_a_fault_but_not_speculations(sampling):
    server = ToyServer(drafting=NO_DRAFTER)
    server.serves = Sampling(1.5)
    result = audited(server.answer(5, sampling))
    assert result.faults and all(fault.plain_tokens_share_it for fault in result.faults)


def test_small_misses_of_plain_tokens_widen_the_near_tie():
    server = ToyServer(rounding=0.25, drafting=NO_DRAFTER).answer(10, GREEDY)
    session = Session(server.events)
    audit = AuditRun(
        ToyScorer(0.25), AnswerSelection(session, session.requests.ids, 9999), NEAR_TIE
    )
    audit.run(lambda tokens: None)
    assert audit.result.verdict == "sound" and audit.result.near_tie > 2 * NEAR_TIE


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        ({"kind": "tool_call"}, "requests of the kind tool_call"),
        ({"prompt_tokens": 600}, "a context of 512 tokens or more"),
    ],
)
def test_a_fault_is_tied_to_the_requests_that_show_it(faulty, words):
    server = ToyServer()
    for _ in range(6):
        server.unchecked = 0
        server.answer(2, GREEDY)
        server.unchecked = 0.4
        server.answer(1, GREEDY, **faulty)
    assert audited(server).faults[0].goes_with == [words]


def test_a_fault_is_tied_to_a_large_batch():
    server = ToyServer().answer(6, GREEDY)
    others = range(100, 108)
    server.events += [ev.RequestStarted(server.t, number) for number in others]
    server.unchecked = 0.4
    assert audited(server.answer(6, GREEDY)).faults[0].goes_with == [
        "a batch of 8 requests or more"
    ]


@pytest.mark.parametrize(
    ("started", "reason"),
    [
        ({"prompt": Prompt(body={"presence_penalty": 0.5})}, "a penalty"),
        ({"prompt": Prompt(body={"structured_outputs": {"regex": "a+"}})}, "a grammar"),
        ({"prompt": Prompt(body={"logit_bias": {"7": 5}})}, "a bias"),
        ({"prompt": Prompt(body={"top_k": "few"})}, "unknown sampling"),
        ({"prompt": Prompt(body={"min_tokens": 500})}, "min_tokens"),
        ({"lacks": ("images",)}, "images"),
        ({"prompt_ids": ()}, "missing text"),
    ],
)
def test_what_cannot_be_tested_is_left_out_and_counted(started, reason):
    server = ToyServer().answer(3, GREEDY)
    server.unchecked = 1
    result = audited(server.answer(1, GREEDY, **started))
    assert result.verdict == "sound"
    assert result.left_out == {reason: Session(server.events).requests[4].tokens}


def test_answers_with_one_seed_count_once_as_evidence():
    server = ToyServer()
    for _ in range(40):
        server.rng.seed(3)
        server.answer(1, Sampling(1.0, seed=3), tokens=30)
    result = audited(server)
    assert result.verdict == "undecided" and "no fixed seed" in result.next_step


@pytest.mark.parametrize("loss", ["dropped", "damaged"])
def test_the_tokens_after_a_lost_round_are_left_out(loss, tmp_path):
    server = ToyServer().answer(4, GREEDY)
    lost = server.events[10]
    server.events[10] = ev.Dropped(lost.t, 1)
    path = record(tmp_path / "lost.jsonl", server.events)
    if loss == "damaged":
        path.write_text(path.read_text().replace('{"event":"dropped"', "{{"))
    with RecordingReader(path) as reader:
        session, gaps = fold_with_gaps(reader)
    assert audited(server, session=session).verdict == "faulty"
    result = audited(server, session=session, gaps=gaps)
    assert result.verdict == "sound" and result.left_out["missing text"] > 50
