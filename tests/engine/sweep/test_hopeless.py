"""The scripted engine answers 0, 1, 2 and so on, whatever it is asked."""

import pytest
from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.sessions.model import events as ev
from specview.sessions.speed.cautions import limits
from tests.engine.sweep.scripted import Script, plan_of

NOTHING_TO_COPY, THE_ANSWER = range(100, 160), range(60)


def swept(prompt_ids, methods, fast=True):
    class Capturing(Feed):
        def emit(self, event, *more):
            if isinstance(event, ev.RequestStarted):
                event = replace(event, prompt_ids=tuple(prompt_ids))
            super().emit(event, *more)

    script = Script()
    outcome = script.run(plan_of((1, 2), methods=methods, fast=fast), Capturing()).outcome
    assert outcome.complete and outcome.winners
    names = [row.setting.drafting.label for row in outcome.rows]
    assert len(script.started) == len(names)
    return names[1:], " ".join(limits(outcome))


def test_fast_skips_a_drafter_that_would_find_nothing_to_copy_and_says_so():
    names, said = swept(NOTHING_TO_COPY, ("ngram", "eagle3"))
    assert names == ["eagle3 k=1", "eagle3 k=2"] and "--fast skipped ngram k=2" in said


def test_one_rival_is_always_measured():
    names, said = swept(NOTHING_TO_COPY, ("ngram",))
    assert names == ["ngram k=1"] and "--fast skipped ngram k=2" in said


@pytest.mark.parametrize(
    ("ids", "fast"), [(THE_ANSWER, True), ((), True), (NOTHING_TO_COPY, False)]
)
def test_nothing_is_skipped_that_may_pay_or_is_in_doubt_or_without_fast(ids, fast):
    names, said = swept(ids, ("ngram",), fast)
    assert names == ["ngram k=1", "ngram k=2"] and "skipped" not in said
