from specview.inspector.screens.watching.pacer import Pacer


def test_a_frame_runs_one_job_and_none_is_forgotten():
    ran = []
    pacer = Pacer({lambda: ran.append("slow"): 3600, lambda: ran.append("quick"): 0})
    for _ in range(3):
        pacer.run_one()
    assert ran == ["slow", "quick"] and not pacer.behind

    pacer.invalidate()
    pacer.run_one()
    assert ran[2:] == ["quick"] and pacer.behind
    pacer.run_all()
    assert ran[3:] == ["slow", "quick"] and not pacer.behind


def test_a_job_that_yields_goes_on_before_any_other_starts():
    ran = []

    def long():
        ran.append(1)
        yield
        ran.append(2)

    pacer = Pacer({long: 3600, lambda: ran.append("other"): 3600})
    pacer.run_one()
    assert ran == [1]
    pacer.run_one()
    pacer.run_one()
    assert ran == [1, 2, "other"] and not pacer.behind


def test_running_everything_replaces_a_job_that_is_half_done():
    ran = []

    def long():
        ran.append(1)
        yield
        ran.append(2)

    pacer = Pacer({long: 3600})
    pacer.run_one()
    pacer.run_all()
    pacer.run_one()
    assert ran == [1, 1, 2] and not pacer.behind
