"""Time and memory of `specview report` on large server logs.

python -m benchmarks.log_reading [MEGABYTES]   (default 200; the goal is for 1000)
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.support import vllm_files as made

GOAL_SECONDS_PER_GB, GOAL_MEGABYTES = 30, 200
_DISTINCT_LINES = 5000
_REQUEST = 'INFO:     10.0.0.7:51234 - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'

Lines = Iterator[tuple[str, int]]  # some text, and the tokens that it says were drafted


def _windows(k: int, around: Callable[[str, int], str]) -> Lines:
    rng, windows = random.Random(0), []
    for at in range(_DISTINCT_LINES):
        rounds = rng.randrange(200, 3000)
        message = made.metrics_message(rounds, made.falling(rng.uniform(0.7, 0.8), k))
        windows.append((around(message, 10 * at), rounds * k))
    return itertools.cycle(windows)


def _busy_server(message: str, t: int) -> str:
    return _REQUEST * 50 + made.logged(made.throughput_message(900), t) + made.logged(message, t)


def _in_compose(message: str, t: int) -> str:
    lines = (made.throughput_message(900), message)
    return "".join(f"llm-1  | {made.logged(line, t)}" for line in lines)


def _running_totals() -> Lines:
    for window in itertools.count(1):
        yield made.logged(made.totals_message(900 * window, 1500 * window), window), 1500


def _refusing_server(message: str, t: int) -> str:
    frame = '  File "/vllm/entrypoints/serving.py", line 9, in create_chat_completion\n    step()'
    lines = f"Traceback (most recent call last):\n{frame * 6}\nValueError: too long".splitlines()
    errors = "".join(made.logged(line, t).replace("INFO", "ERROR") for line in lines)
    return errors + _busy_server(message, t)


def _newest_first() -> Lines:
    for at, (message, tokens) in enumerate(_windows(7, lambda message, _: message)):
        yield made.logged(message, 10**9 - at), tokens


def _llama_cpp() -> Lines:
    timing = "eval time =    2296.72 ms /   256 tokens (    8.97 ms per token,   111.46 tokens/s)"
    lines = [f"prompt {timing}", timing, "total time =    2596.83 ms /   276 tokens"]
    lines += ["draft acceptance = 0.64479 (  167 accepted /   259 generated), mean len =  2.92"]
    lines += ["processing task, is_child = 0", "stop processing: n_tokens = 275, truncated = 0"]
    for task in itertools.count():
        slot = f"{task}.06.896.015 I slot print_timing: id  1 | task {task} |"
        yield "".join(f"{slot} {line}\n" for line in lines), 259


def _sglang() -> Lines:
    batch = "Decode batch, #running-req: 3, #token: 186, token usage: 0.00, accept len: 2.20, "
    batch += "accept rate: 0.40, cuda graph: True, gen throughput (token/s): 90.50, #queue-req: 0"
    for second in itertools.count():
        yield f"[{time.strftime('%F %T', time.gmtime(second))} TP0] {batch}\n", 0


LOGS: dict[str, Callable[[], Lines]] = {
    "a busy server": lambda: _windows(7, _busy_server),
    "only metrics lines, k=3": lambda: _windows(3, made.logged),
    "only metrics lines, k=15": lambda: _windows(15, made.logged),
    "metrics and throughput, prefixed": lambda: _windows(7, _in_compose),
    "JSON lines": lambda: _windows(7, lambda m, t: json.dumps({"message": m, "t": t}) + "\n"),
    "old running totals": _running_totals,
    "a server that refuses requests": lambda: _windows(7, _refusing_server),
    "newest first": _newest_first,
    "llama.cpp": _llama_cpp,
    "SGLang": _sglang,
}


def _write(path: Path, lines: Lines, size: int) -> int:
    drafted = 0
    with path.open("w") as file:
        while size > 0:
            text, tokens = next(lines)
            size -= file.write(text)
            drafted += tokens
    return drafted


def _report(path: Path) -> tuple[int, float, float]:
    command = [sys.executable, "-m", "specview.inspector", "report", "--json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        segments = json.load(process.stdout)["segments"]
        usage = os.wait4(process.pid, 0)[2]
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return sum(s["drafted"] or 0 for s in segments), usage.ru_utime + usage.ru_stime, megabytes


def _plain_loop(path: Path) -> float:
    started = time.process_time()
    with path.open() as file:
        sum("metrics:" in line for line in file)
    return time.process_time() - started


def main() -> None:
    size = int(sys.argv[1] if sys.argv[1:] else 200) * 10**6
    print(f"{size / 1e6:.0f} MB each. Goal: {GOAL_SECONDS_PER_GB} s a GB, {GOAL_MEGABYTES} MB.")
    print("The ratio is to a Python loop that only looks for one word in each line.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "server.log"
        for name, lines in LOGS.items():
            written = _write(path, lines(), size)
            drafted, seconds, megabytes = _report(path)
            assert drafted == written, f"{name}: read {drafted} drafted tokens of {written}"
            ratio = seconds / _plain_loop(path)
            print(f"{name:34} {seconds * 1e9 / size:5.1f} s a GB {megabytes:5.0f} MB {ratio:5.1f}×")


if __name__ == "__main__":
    main()
