import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.live.steering import ScheduledChange, parse_change
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import NO_DRAFTER, Drafting

EAGLE = Drafting("eagle3", "e", 5)
names = st.text("abc/-_.", min_size=1)


@given(st.integers(0, 10**9), names, names, st.integers(0, 256))
def test_a_change_is_read_as_written(tokens, method, drafter, k):
    text = f"{tokens}:method={method},drafter={drafter},k={k}"
    assert parse_change(text) == ScheduledChange(tokens, method, drafter, k)


@given(st.text("0123456789:=,k-² "))
def test_any_text_is_a_change_or_a_usage_error(text):
    with contextlib.suppress(UsageError):
        assert 0 <= parse_change(text).k <= 256


@pytest.mark.parametrize("text", ["k=2", "10", "10:k=-1", "10:k=999", "x:k=1", "10:speed=3"])
def test_a_wrong_change_is_refused(text):
    with pytest.raises(UsageError, match="--at"):
        parse_change(text)


def test_a_change_keeps_what_it_does_not_name():
    assert ScheduledChange(0, k=2).applied_to(EAGLE) == Drafting("eagle3", "e", 2)
    assert ScheduledChange(0, "ngram").applied_to(EAGLE) == Drafting("ngram", None, 5)
    assert ScheduledChange(0, "none").applied_to(EAGLE) == NO_DRAFTER
    assert ScheduledChange(0, "eagle3", k=1).applied_to(NO_DRAFTER, [EAGLE]) == Drafting(
        "eagle3", "e", 1
    )
