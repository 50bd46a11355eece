"""What every source that launches an engine must do.

A subclass gives a class-scoped `driver` fixture: started in float32 with a drafter and a k of 2 or
more, at concurrency 1. The tests share that engine and run in order; the last one closes it.
"""

import psutil
import pytest
from msgspec.structs import replace

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Sampling

PROMPT = "Repeat this: one two three four five six, one two three four five six, one two three"
TOKENS = 12


def events_of(driver, request):
    return [event for event in driver.events if getattr(event, "request", None) == request]


def assert_whole(driver, request):
    """One start, then only rounds, then one end."""
    kinds = [type(event) for event in events_of(driver, request)]
    assert kinds == [ev.RequestStarted, *[ev.Round] * (len(kinds) - 2), ev.RequestEnded]


def configure(driver, drafting):
    seen = len(driver.events)
    driver.source.configure(drafting)
    driver.wait_for(
        lambda: any(
            isinstance(event, ev.Configured) and event.drafting.k == drafting.k
            for event in driver.events[seen:]
        )
    )


class SourceContract:
    @pytest.fixture(scope="class")
    def answer(self, driver):
        """A greedy answer, asked for without waiting for the engine."""
        request = driver.ask(PROMPT, TOKENS)
        assert request.ended.reason == "length", driver.story()
        return request

    def test_a_launch_is_started_and_ready_before_its_first_round(self, driver, answer):
        kinds = [type(event) for event in driver.events]
        order = (ev.LaunchStarted, ev.LaunchReady, ev.SegmentStarted, ev.Round)
        places = [kinds.index(kind) for kind in order]
        assert places == sorted(places)
        launch = driver.session.launch
        assert launch.started.engine == driver.options.engine
        assert launch.started.model == driver.options.model
        assert launch.ready.max_k >= driver.options.drafting.k
        assert launch.ready.context_length > TOKENS
        assert launch.capabilities.draft_text and launch.capabilities.live_k

    def test_an_answer_has_one_start_one_end_and_the_tokens_asked_for(self, driver, answer):
        assert_whole(driver, answer.id)
        assert answer.prompt.text == PROMPT
        assert answer.started.prompt_tokens > 10
        assert len(answer.token_ids) == answer.tokens == TOKENS
        assert answer.text.strip()

    def test_the_prefill_is_one_plain_round_with_no_time(self, answer):
        prefill, *rest = answer.rounds
        assert (prefill.drafted, prefill.kept, prefill.seconds) == (0, 1, None)
        assert all(round_.seconds is not None for round_ in rest)
        assert sum(round_.seconds for round_ in rest) == pytest.approx(
            rest[-1].t - prefill.t, rel=0.2, abs=0.05
        )

    def test_rounds_carry_their_draft_within_their_segments_k(self, driver, answer):
        assert any(round_.drafted for round_ in answer.rounds)
        for round_ in answer.rounds:
            segment = driver.session.segments[round_.segment]
            assert segment.drafting.method == driver.options.drafting.method
            assert len(round_.draft_ids) == len(round_.draft_text) == round_.drafted
            assert round_.drafted <= segment.drafting.k
            assert not round_.estimated

    def test_a_greedy_correction_differs_from_the_rejected_token(self, answer):
        for round_ in answer.rounds:
            if round_.has_rejection:
                assert round_.token_id != round_.draft_ids[round_.accepted]

    def test_only_the_last_round_is_cut(self, answer):
        assert not any(round_.cut for round_ in list(answer.rounds)[:-1])

    def test_changing_k_in_mid_answer_starts_a_segment_and_keeps_the_text(self, driver, answer):
        launches, first = len(driver.session.launches), driver.session.drafting
        lower = replace(first, k=0)
        assert not driver.source.needs_restart(lower)
        asked = []

        def lower_k_at_the_first_round(events):
            if not asked and any(isinstance(event, ev.Round) for event in events):
                asked.append(True)
                driver.source.configure(lower)

        stop_listening = driver.feed.listen(lower_k_at_the_first_round)
        changed = driver.ask(PROMPT, 2 * TOKENS)
        stop_listening()
        configure(driver, first)

        assert changed.token_ids[:TOKENS] == answer.token_ids
        last = changed.rounds[-1]
        assert (driver.session.segments[last.segment].drafting.k, last.drafted) == (0, 0)
        assert len(driver.session.launches) == launches

    def test_a_seed_repeats_a_sampled_answer_in_a_segment_of_its_own(self, driver, answer):
        sampling = Sampling(temperature=1.5, top_p=0.99, seed=7)
        first, again = (driver.ask("Name a colour.", 5, sampling) for _ in range(2))
        assert first.token_ids == again.token_ids != []
        assert driver.session.segments[first.segments[-1]].started.sampling == sampling
        assert not set(first.segments) & set(answer.segments)

    def test_cancel_ends_running_and_queued_requests_and_the_engine_goes_on(self, driver, answer):
        numbers = [driver.submit("Count from 1 to 200, one by one.", 200) for _ in range(2)]
        requests = driver.session.requests
        driver.wait_for(lambda: numbers[0] in requests and requests[numbers[0]].tokens)
        driver.source.cancel()
        assert [driver.finish(number).ended.reason for number in numbers] == ["cancelled"] * 2
        assert driver.ask(PROMPT, 2).token_ids == answer.token_ids[:2]
        for number in numbers:
            assert_whole(driver, number)

    def test_cancelling_one_request_leaves_the_other(self, driver, answer):
        kept, dropped = driver.submit(PROMPT, 3), driver.submit(PROMPT, 200)
        driver.source.cancel(dropped)
        assert driver.finish(dropped).ended.reason == "cancelled"
        assert driver.finish(kept).token_ids == answer.token_ids[:3]

    def test_a_prompt_past_the_context_fails_alone_and_says_why(self, driver, answer):
        request = driver.ask("word " * (driver.session.launch.ready.context_length + 1), 2)
        assert (request.ended.reason, request.tokens) == ("error", 0)
        assert_whole(driver, request.id)
        driver.wait_for(lambda: any(notice.level == "error" for notice in driver.session.notices))
        notice = [notice for notice in driver.session.notices if notice.level == "error"][-1]
        assert "context" in notice.message.lower() and notice.next_step
        assert driver.ask(PROMPT, 1).token_ids == answer.token_ids[:1]

    def test_close_ends_open_requests_and_the_launch_and_leaves_no_process(self, driver, answer):
        number = driver.submit("Count from 1 to 200, one by one.", 200)
        children = psutil.Process().children(recursive=True)
        driver.source.close()
        driver.fold()
        assert driver.session.requests[number].ended.reason == "cancelled"
        assert_whole(driver, number)
        assert driver.session.launch.ended.reason == "stopped"
        assert children and not [child for child in children if _is_alive(child)]


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
