"""Requests at two temperatures and a change of k, against vLLM's own /metrics page."""

import pytest
from msgspec.structs import replace

from specview.sessions import load
from specview.sessions.model.settings import Sampling
from specview.sessions.report.summary import summary
from tests.engine.vllm.truth import assert_counts_equal_vllms, client_for
from tests.rig import rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

SAMPLINGS = (Sampling(), Sampling(0.7), Sampling(), Sampling(0.7, seed=1))


def ask_four(driver):
    numbers = [driver.submit(f"Question {n}", 40, each) for n, each in enumerate(SAMPLINGS)]
    for number in numbers:
        driver.finish(number)
    assert_counts_equal_vllms(driver)


def test_a_settings_traffic_has_the_figures_and_findings_of_vllms_own_page(tmp_path):
    # A real drafter, since a page does not show that acceptance is synthetic.
    options = rig_options("draft_model", k=3, concurrency=4)
    with Driver(options) as driver:
        driver.wait_until_ready()
        ask_four(driver)
        with client_for(driver) as client:
            (tmp_path / "metrics").write_text(client.get("/metrics").text)
        ours, theirs = summary(driver.session), load(tmp_path / "metrics").summary
        for key in ("rounds", "accepted_per_position", "health"):
            assert [setting[key] for setting in ours["settings"]] == [theirs["settings"][0][key]]
        assert [found["code"] for found in ours["findings"]] == [
            found["code"] for found in theirs["findings"]
        ]
        driver.source.configure(replace(options.drafting, k=1))
        driver.wait_for(lambda: driver.session.drafting.k == 1)
        ask_four(driver)
        assert [traffic.setting.k for traffic in driver.session.traffic] == [options.drafting.k, 1]
        assert len(driver.session.segments) == 6
