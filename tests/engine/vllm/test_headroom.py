"""The headroom above k: what it costs, and the launch that it breaks. On the fake vLLM."""

from msgspec.structs import replace

from specview.sessions.findings import find
from specview.sessions.model.settings import NO_DRAFTER
from specview.sessions.speed.measurement import drafted_baselines
from tests.engine.vllm.fake.options import DRAFTING

NARROW = replace(DRAFTING, drafter="narrow")  # starts at k = 3, and no higher


def launched(driver):
    return [one.ready and one.ready.max_k for one in driver.session.launches.values()]


def said(driver):
    return " ".join(f"{one.level}: {one.message} {one.detail}" for one in driver.session.notices)


def test_headroom_says_what_it_costs(fake):
    driver = fake(max_k=None)
    driver.ask("Go", 5)
    assert launched(driver) == [8] and "launched at k = 8" in said(driver)


def test_the_users_own_config_is_launched_at_its_k_and_a_higher_one_restarts(fake):
    driver = fake(max_k=None, headroom=False)
    driver.ask("Go", 5)
    assert not driver.source.needs_restart(replace(DRAFTING, k=2)) and not said(driver)
    driver.source.configure(replace(DRAFTING, k=4))
    driver.wait_for(lambda: launched(driver) == [3, 4])


def test_a_launch_that_fails_with_headroom_starts_once_more_without_and_is_no_error(fake):
    driver = fake(max_k=None, drafting=NARROW)
    assert driver.ask("Go", 5).ended.reason == "length"
    assert launched(driver) == [None, 3] and "error:" not in said(driver)
    assert "once more at k = 3" in said(driver) and "max_num_batched_tokens" in said(driver)
    [finding] = [one for one in find(driver.session) if one.code == "failed_start"]
    assert "With LoRA" in finding.message and "max_num_batched_tokens" in finding.evidence
    driver.source.configure(replace(NARROW, k=4))
    driver.wait_for(lambda: launched(driver) == [None, 3, None, 3])


def test_there_is_one_retry_and_none_for_headroom_that_was_asked_for(fake):
    broken = fake(max_k=None, drafting=replace(DRAFTING, drafter="broken"))
    asked = fake(max_k=5, drafting=NARROW)
    assert [driver.ask("Go", 5).ended.reason for driver in (broken, asked)] == ["error"] * 2
    assert (launched(broken), launched(asked)) == ([None, None], [None])


def test_a_baseline_that_a_script_gives_a_drafter_is_found(fake):
    config = '{"method": "eagle3", "model": "d", "num_speculative_tokens": 2}'
    driver = fake(drafting=NO_DRAFTER, kind="measure", env={"FAKE_SPECULATIVE": config})
    driver.ask("Go", 20)
    [finding] = [one for one in find(driver.session) if one.code == "baseline_drafts"]
    assert "eagle3 k=2" in finding.evidence and drafted_baselines(driver.session)
