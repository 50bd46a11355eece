"""The probe leaves vLLM's choice of frontend alone, and works behind the Rust one."""

import pytest

from tests.engine.vllm.rig.test_methods import check_counts_while_k_changes
from tests.rig import rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig


def test_a_server_that_would_choose_the_rust_frontend_still_does_with_the_probe():
    env = {"VLLM_USE_RUST_FRONTEND": "auto"}
    with Driver(rig_options("ngram", k=3, max_k=3, raw=True, env=env)) as driver:
        driver.wait_until_ready()
        [choice] = [line for line in driver.session.log if "Frontend selection" in line]
        assert "frontend=rust mode=auto" in choice
        check_counts_while_k_changes(driver)
