import threading

import pytest

from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.engine.live.source import Source
from specview.engine.live.steering import ScheduledChange
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.request import Request
from specview.sessions.model.settings import Drafting, Prompt

EAGLE = Drafting("eagle3", "e", 3)
TWO_TOKENS = ev.Round(0, 1, 1, drafted=1, accepted=1)
ERROR = ev.Notice(0, "error", "Something failed.")


class Listening(Source):
    """Notes what it is asked, and leaves the answer to the test."""

    start = submit = cancel = close = None

    def __init__(self, feed):
        super().__init__(feed)
        self.asked = []

    def configure(self, drafting):
        if drafting.k == 99:
            raise SpecviewError("Too long.")
        self.asked.append(drafting)


def started(*changes):
    conductor = Conductor(Listening(Feed()), RunPlan(changes=changes))
    conductor.feed.emit(ev.LaunchStarted(0, 1, "vllm", drafting=EAGLE), ev.Configured(0, EAGLE))
    return conductor


def test_changes_are_made_in_order_once_their_tokens_are_out():
    conductor, seen = started(ScheduledChange(6, k=1), ScheduledChange(3, k=2)), []
    for _ in range(3):
        conductor.feed.emit(TWO_TOKENS)
        seen.append([drafting.k for drafting in conductor.source.asked])
    assert seen == [[], [2], [2, 1]]


def test_a_scripted_change_lands_at_its_token_without_the_screens_session():
    conductor = started(ScheduledChange(2, k=1))
    conductor.session = None  # the screen's thread owns it, and has folded nothing yet
    before = dict(vars(conductor))
    engine = threading.Thread(target=conductor.feed.emit, args=[TWO_TOKENS])
    engine.start()
    engine.join()
    assert conductor.source.asked == [Drafting("eagle3", "e", 1)] == [conductor.drafting]
    assert vars(conductor) == before


def test_a_scripted_change_builds_on_one_that_a_key_has_just_asked_for():
    conductor = started(ScheduledChange(2, "ngram"))
    conductor.configure(Drafting("eagle3", "e", 5))
    conductor.feed.emit(TWO_TOKENS)
    assert conductor.source.asked[-1] == Drafting("ngram", None, 5)


def test_a_refused_scripted_change_is_told_after_the_round_that_was_due():
    conductor = started(ScheduledChange(2, k=99))
    conductor.feed.emit(TWO_TOKENS)
    round_, notice = conductor.pump()[-2:]
    assert (round_, notice.message, conductor.drafting) == (TWO_TOKENS, "Too long.", EAGLE)


def test_an_error_about_something_else_keeps_a_pending_k():
    conductor = started()
    conductor.configure(Drafting("eagle3", "e", 4))
    conductor.feed.emit(ERROR)
    conductor.pump()
    assert conductor.drafting.k == 4


def test_an_earlier_change_that_comes_into_force_keeps_the_later_one_pending():
    conductor = started()
    for k in (4, 5):
        conductor.configure(Drafting("eagle3", "e", k))
    conductor.feed.emit(ev.Configured(0, Drafting("eagle3", "e", 4)))
    assert conductor.drafting.k == 5


@pytest.mark.parametrize(
    "going_back", [ev.Configured(0, EAGLE), ev.LaunchStarted(0, 2, "vllm", drafting=EAGLE)]
)
def test_a_change_that_failed_is_forgotten_once_the_source_goes_back(going_back):
    conductor = started()
    conductor.configure(Drafting("dflash", "broken", 4))
    conductor.feed.emit(ERROR, going_back)
    assert conductor.drafting == EAGLE


def test_a_measurement_takes_other_clients_requests_and_names_those_that_it_cannot():
    conductor = started()
    assert "8 bundled prompts" in conductor.workload().name
    asked = Prompt(body={"max_tokens": 900, "temperature": 0.5})
    for number, lacks in enumerate([(), ("LoRA",)], 1):
        request = ev.RequestStarted(0, number, asked, external=True, prompt_ids=(7,), lacks=lacks)
        conductor.feed.emit(request)
    conductor.pump()
    conductor.asked[3], conductor.max_tokens = Prompt.of("Mine"), 5
    (mine, theirs), sampling, name, notes = conductor.workload()
    assert (mine.text, mine.max_tokens, mine.sampling(sampling).temperature) == ("Mine", 5, 0)
    assert (theirs.ids, theirs.max_tokens, sampling.temperature) == ((7,), 900, 0.5)
    assert name == "this run's 2 requests" and "LoRA" in notes[0]


def test_a_measurement_reads_back_only_the_requests_that_it_sends(monkeypatch):
    conductor = started()
    for number in range(1, 201):
        lacks = ("LoRA",) if number in (5, 190) else ()
        conductor.feed.emit(
            ev.RequestStarted(number, number, external=True, prompt_ids=(number,), lacks=lacks)
        )
    conductor.pump()
    read_back = []
    monkeypatch.setattr(
        Request, "prompt_ids", property(lambda self: read_back.append(self.id) or (self.id,))
    )
    prompts, _, name, notes = conductor.workload()
    sent = [number for number in range(136, 201) if number != 190]
    assert [prompt.ids for prompt in prompts] == [(number,) for number in sent]
    assert read_back == sent
    assert name == "the last 64 of this run's 199 requests"
    assert notes == ["Left out 1 request that the recording holds without LoRA."]
