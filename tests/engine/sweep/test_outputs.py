import pytest
from msgspec.structs import replace

from specview.engine.live.source import EngineOptions
from specview.engine.sweep.outputs import check_outputs
from specview.sessions.model.events import Trial
from specview.sessions.model.settings import Sampling
from specview.sessions.speed.outputs import summarise_outputs
from tests.rig import SMALL
from tests.support.driver import Driver


@pytest.mark.engine
def test_a_real_model_that_strays_from_greedy_is_called_a_fault():
    with Driver(EngineOptions("torch", SMALL, kind="measure")) as driver:
        session = driver.session
        greedy = driver.ask("Name a colour.", 4)
        session.apply(Trial(session.t, greedy.segments[0], 3, 1.0))
        strayed = driver.ask("Name a colour.", 4, Sampling(temperature=5, seed=1))
        segment = session.segments[strayed.segments[0]]
        segment.started = replace(segment.started, sampling=Sampling())  # as if greedy were asked
        audit, check = check_outputs(driver.source, session, greedy.segments, [strayed])
    assert audit.verdict == "faulty"
    session.apply(check)
    [difference] = summarise_outputs(session, strayed.segments).differences
    assert greedy.text.startswith(difference.before + check.baseline_text)
    assert check.margin > 1 and difference.kind == "fault"
