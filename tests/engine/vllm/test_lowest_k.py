"""Before vLLM 0.32, k = 0 corrupts a hybrid model's answers. On the fake vLLM."""

import pytest
from msgspec.structs import replace

from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.engine.vllm.served import Served
from tests.engine.vllm.truth import after_rounds

AT_ZERO = replace(DRAFTING, k=0)


def answer_while_k_goes_to_zero(driver):
    with after_rounds(driver, {2: lambda: driver.source.configure(AT_ZERO)}):
        return driver.ask("Go", 200)


def ks_of(driver, answer):
    return [driver.session.segments[segment].drafting.k for segment in answer.segments]


def reasons(driver):
    return [notice for notice in driver.session.notices if "k stops at 1" in notice.message]


def assert_stops_at_one(driver):
    answer = answer_while_k_goes_to_zero(driver)
    assert ks_of(driver, answer) == [3, 1] and driver.session.drafting.k == 1
    assert all(round_.drafted for round_ in answer.rounds[1:])
    [reason] = reasons(driver)
    assert "recurrent layers" in reason.message and "0.32" in reason.message


def test_our_launch_stops_at_one_and_says_why(fake):
    assert_stops_at_one(fake("old-release", "hybrid"))


def test_an_attached_server_stops_at_one_and_says_why(tmp_path):
    options = fake_options(tmp_path, "old-release hybrid")
    with Served(options, tmp_path / "probe") as server, server.attach() as driver:
        assert_stops_at_one(driver)
        assert any("from 1 to 3" in notice.message for notice in driver.session.notices)


def test_a_launch_at_zero_is_labelled_with_the_k_that_it_runs_at(fake):
    driver = fake("old-release", "hybrid", drafting=AT_ZERO)
    assert ks_of(driver, driver.ask("Go", 20)) == [1] and driver.session.drafting.k == 1
    assert len(reasons(driver)) == 1


@pytest.mark.parametrize("server", ["old-release", "hybrid"])
def test_any_other_model_or_a_newer_release_goes_to_zero(fake, server):
    driver = fake(server)
    assert ks_of(driver, answer_while_k_goes_to_zero(driver)) == [3, 0] and not reasons(driver)
