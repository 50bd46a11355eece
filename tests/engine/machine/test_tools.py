import psutil

from specview.engine.machine.tools import ask, json_in


def test_a_program_that_hangs_is_ended_with_its_children():
    answer = ask(["sh", "-c", "sleep 600 & echo $!; wait"], 0.5)
    assert answer.failure == "it gave no answer in 0.5 s"
    try:
        child = psutil.Process(int(answer.output))
        while child.status() != psutil.STATUS_ZOMBIE:
            psutil.wait_procs([child], 0.05)
    except psutil.NoSuchProcess:
        pass


def test_a_failure_is_the_programs_last_line():
    answer = ask(["sh", "-c", "echo part; echo first >&2; echo last >&2; exit 3"], 30)
    assert (answer.output, answer.failure) == ("part\n", "last")


def test_json_that_is_nested_too_deeply_is_none():
    assert json_in("[" * 100_000) is None
