import pytest
from msgspec.structs import replace

from specview.sessions.compare.comparison import SideBySide
from specview.sessions.compare.sides import Side, load_sides
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.report.comparison import difference_tables
from specview.sessions.speed.decision import decisions
from specview.sessions.store.redact import without_text
from tests.sessions.speed.test_decision import launch, swept
from tests.support.made_up import made_up_run, record


def run(kind=None, changes=None, **options):
    """Every event of that kind gets those changes."""
    for event in made_up_run(**{"answers": 6, **options}):
        if isinstance(event, ev.LaunchReady):
            event = replace(event, devices=("MI300X",))
        yield replace(event, **changes) if type(event) is kind else event


def compared(*runs):
    sessions = map(Session, runs)
    return SideBySide([Side(n, n, s, s.segments[1]) for n, s in zip("AB", sessions, strict=True)])


def codes(comparison):
    return [caveat.code for caveat in comparison.caveats]


def test_runs_that_differ_only_in_k_are_comparable():
    comparison = compared(run(ks=(2,)), run(ks=(4,)))
    assert codes(comparison) == []
    assert comparison.differing == {"k": ["2", "4"]}
    assert len(comparison.differences[0].per_position) == 2


@pytest.mark.parametrize(
    ("code", "kind", "changes"),
    [
        ("model", ev.LaunchStarted, {"model": "other"}),
        ("launch_kind", ev.LaunchStarted, {"kind": "observe"}),
        ("engine", ev.LaunchReady, {"versions": {"vllm": "0.1"}}),
        ("hardware", ev.LaunchReady, {"devices": ("MI300X", "MI300X")}),
        ("sampling", ev.SegmentStarted, {"sampling": Sampling(0.7)}),
        ("concurrency", ev.SegmentStarted, {"concurrency": 8}),
        ("prompts", ev.RequestStarted, {"prompt": Prompt.of("other")}),
        ("unknown", ev.LaunchReady, {"devices": ()}),
    ],
)
def test_each_mismatch_gets_its_own_warning(code, kind, changes):
    comparison = compared(run(), run(kind, changes))
    assert codes(comparison) == [code]
    assert (comparison.differences[0].speed_kind == "unlike runs") == (code != "unknown")


def test_redacted_prompts_are_said_to_be_unchecked_and_do_not_race():
    comparison = compared(map(without_text, run()), map(without_text, run()))
    assert codes(comparison) == ["unknown"] and "prompts" in comparison.caveats[0].message
    assert comparison.races == []


def test_what_changes_with_every_launch_is_no_difference():
    def launched(folder, *flags):
        command = (f"{folder}/vllm", "serve", "m", "--uds", f"{folder}/socket", *flags)
        return run(ev.LaunchStarted, {"command": command, "env": {"PYTHONPATH": folder}})

    assert compared(launched("/a"), launched("/b")).differing == {}
    assert compared(launched("/a"), launched("/b", "-tp", "2")).differing == {
        "flags": [None, "-tp 2"]
    }


def test_intervals_cover_a_known_difference_about_95_times_in_100():
    def true_length(chance):
        return sum(chance**n for n in range(5))

    covered = found = 0
    for seed in range(100):
        comparison = compared(run(chance=0.5, seed=seed), run(chance=0.75, seed=seed + 1000))
        change = comparison.differences[0].accepted_length
        covered += change.low <= true_length(0.75) - true_length(0.5) <= change.high
        found += change.beyond_noise
    assert covered >= 92 and found >= 90


def test_timed_repeats_give_a_fair_speed_ratio_with_an_interval():
    def timed(*seconds):
        yield ev.LaunchStarted(0, 1, "vllm", "m", "measure")
        yield from (ev.Trial(0, 1, 1000, s, repeat) for repeat, s in enumerate(seconds))

    (found,) = compared(timed(10, 10.2, 9.8), timed(5, 5.1, 4.9)).differences
    assert found.speed_kind == "fair"
    assert 1.7 < found.speed_ratio.low < found.speed_ratio.value == 2 < found.speed_ratio.high
    assert compared(timed(10), timed(5)).differences[0].speed_ratio.beyond_noise is None


def test_the_race_runs_on_each_answers_own_decode_time():
    first = compared(run(chance=0.2), run(chance=0.9)).races[0]
    slow, quick = first.lanes
    assert first.prompt.text == "Question 1" and not first.same_text
    assert first.seconds == slow.seconds > quick.seconds
    assert slow.rounds_at(0) == 1 and slow.rounds_at(0.055) == 6
    assert quick.rounds_at(quick.seconds) == len(quick.request.rounds)


def test_parts_of_one_answer_do_not_race_and_are_warned_of():
    comparison = SideBySide(load_sides(["tour"])[0])
    assert comparison.races == [] and "partial_answers" in codes(comparison)


def test_segments_are_picked_by_number_even_beside_a_name_with_a_colon(tmp_path):
    path = record(tmp_path / "run-12:30", made_up_run(ks=(1, 2, 3)))
    sides, _ = load_sides([f"{path}:3,1", str(path)])
    assert [side.segment.drafting.k for side in sides] == [3, 1, 1, 2, 3]
    with pytest.raises(UsageError, match="no segment 7") as refusal:
        load_sides([f"{path}:7", str(path)])
    assert f"{path}:2  eagle3 k=2" in refusal.value.next_step


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (made_up_run(), "needs two"),
        (made_up_run(answers=1, tokens=5, ks=(2,) * 27), "at most 26"),
        ([], "no drafts and no timing"),
    ],
)
def test_too_little_or_too_much_is_refused(tmp_path, events, cause):
    with pytest.raises(SpecviewError, match=cause):
        load_sides([str(record(tmp_path / "run", events))])


def test_a_relaunched_setting_has_the_pooled_ratio_of_the_decision_in_one_row():
    session = launch(launch(swept({2: 150}), 0, 104), 2, 130)
    sides = [
        Side(n, "f", session, s) for n, s in zip("ABCD", session.segments.values(), strict=True)
    ]
    [decision] = decisions(session)
    comparison = SideBySide(sides)
    first, relaunched_baseline, second = comparison.differences
    for difference in (first, second):
        assert difference.speed_ratio[:3] == (decision.speedup, *decision.interval)
    assert (first.side.letter, second.side.letter) == ("B", "D")
    assert relaunched_baseline.speed_ratio.value == pytest.approx(1.04)
    [table] = difference_tables(comparison)
    assert len(table.rows) == 1 and "some_launches" not in codes(comparison)
    assert "some_launches" in codes(SideBySide(sides[:2]))
