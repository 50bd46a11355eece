import pytest

from specview.engine.live.feed import Feed
from specview.engine.sweep.resume import latest_recording, read_earlier, recording_name, reopen
from specview.engine.sweep.runner import Sweep
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.speed.results import comparisons
from specview.sessions.store.writer import Recorder
from tests.engine.sweep.scripted import Script, plan_of
from tests.support.made_up import made_up_run, record


def recorded(plan, script):
    feed = Feed(Recorder.create(None, recording_name(plan)))
    script.run(plan, feed)
    feed.close()
    return feed.path


def resume(path, plan, script):
    earlier = read_earlier(path, plan, lambda warning: None)
    feed = reopen(path, earlier)
    sweep = script.run(plan, feed, earlier)
    feed.close()
    assert sweep.error is None
    return sweep.outcome


def test_a_stopped_sweep_goes_on_from_its_last_whole_pass():
    plan, script = plan_of(), Script(faults={1: "hangs"})
    feed = Feed(Recorder.create(None, recording_name(plan)))
    sweep = Sweep(plan, feed, build=script)
    sweep.start()
    assert script.hanging.wait(30)
    sweep.stop()
    assert sweep.wait(30)
    feed.close()
    outcome = resume(latest_recording(plan), plan, again := Script())
    assert again.started == [(1, 1), (3, 1)]
    assert outcome.complete and [row.measured.repeats for row in outcome.rows] == [3, 3, 3]


@pytest.mark.parametrize("share", [0.001, 0.2, 0.5, 0.9])
def test_a_recording_cut_anywhere_resumes_to_the_same_verdict(share):
    plan = plan_of(check_output=True)
    path = recorded(plan, Script())
    kept = path.read_bytes()[: max(int(path.stat().st_size * share), 200)]
    path.write_bytes(kept)
    outcome = resume(path, plan, Script())
    assert path.read_bytes().startswith(kept[: kept.rindex(b"\n")])
    assert [comparison.speedup for comparison in outcome.comparisons] == pytest.approx(
        [1.27, 1.30], abs=0.02
    )
    assert [(row.outputs.checked, row.outputs.differences) for row in outcome.rows[1:]] == [
        (4, ())
    ] * 2
    session = load_file(path).session
    assert [c.ratio for c in comparisons(session)] == [c.ratio for c in outcome.comparisons]
    assert not session.requests.running and all(
        launch.ended for launch in session.launches.values()
    )


def test_a_pass_that_lost_some_of_its_trials_is_timed_again():
    plan = plan_of(ks=(3,))
    path = recorded(plan, Script())
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b'{"event":"trial"')])
    [comparison] = resume(path, plan, again := Script()).comparisons
    assert again.started == [(3, 1)] and comparison.measured.repeats == 3
    assert comparison.speedup == pytest.approx(1.30, abs=0.02)


def test_resuming_tries_failed_settings_again_and_takes_new_ones():
    path = recorded(plan_of(), Script(faults={1: "refuses"}))
    resume(path, plan_of(ks=(1, 3, 5)), again := Script())
    assert again.started == [(1, 1), (5, 1)]


def test_a_finished_sweep_launches_nothing_unless_its_output_is_now_checked():
    path = recorded(plan_of(ks=(3,)), Script())
    assert resume(path, plan_of(ks=(3,)), idle := Script()).winners and idle.started == []
    row = resume(path, plan_of(ks=(3,), check_output=True), Script()).rows[1]
    assert (row.outputs.checked, row.measured.repeats) == (4, 3)


def test_a_new_version_that_shows_only_at_the_launch_ends_the_resumed_sweep():
    before, after = Script(), Script()
    before.versions, after.versions = {"vllm": "0.35.0"}, {"vllm": "0.36.0"}
    path, plan = recorded(plan_of(ks=(1,)), before), plan_of(ks=(1, 3, 5))
    earlier = read_earlier(path, plan, print)
    feed = reopen(path, earlier)
    sweep = after.run(plan, feed, earlier)
    feed.close()
    assert "vllm was 0.35.0 and is now 0.36.0" in sweep.error.message
    assert len(after.started) == 1 and len(sweep.outcome.comparisons) == 1


def test_a_recording_of_other_work_is_refused_and_left_alone(tmp_path):
    sweep = recorded(plan_of(ks=(1,)), Script())
    run = record(tmp_path / "run.jsonl", made_up_run())
    for path, cause in ((sweep, "another model, prompts"), (run, "not the recording of a sweep")):
        before = path.read_bytes()
        with pytest.raises(SpecviewError, match=cause):
            read_earlier(path, plan_of(max_tokens=9), print)
        assert path.read_bytes() == before
    with pytest.raises(SpecviewError, match="No saved sweep"):
        latest_recording(plan_of(max_tokens=9))


def test_added_loads_share_one_launch_and_the_old_ones_are_not_timed_again():
    path = recorded(plan_of(ks=(3,)), Script())
    outcome = resume(path, plan_of(ks=(3,), concurrencies=(1, 2, 4)), again := Script())
    assert [k for k, _ in again.started] == [0, 3]
    assert outcome.complete and [row.measured.repeats for row in outcome.rows] == [3] * 6
