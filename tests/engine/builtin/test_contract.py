import pytest

from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import Drafting
from tests.engine.contract import SourceContract
from tests.support.driver import Driver


@pytest.mark.engine
class TestBuiltinSource(SourceContract):
    @pytest.fixture(scope="class")
    def driver(self):
        drafting = Drafting("draft_model", DEFAULT_DRAFTER, 3)
        with Driver(EngineOptions("torch", DEFAULT_TARGET, drafting, dtype="float32")) as driver:
            yield driver
