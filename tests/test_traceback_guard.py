"""The guard that every test of the command line relies on."""

import subprocess
import sys

import pytest

from tests.support.cli import own_traceback

QUOTED = """\
(EngineCore pid=7) Traceback (most recent call last):
(EngineCore pid=7)   File "/opt/site-packages/vllm/v1/engine/core.py", line 9, in run
(EngineCore pid=7)   File "/opt/site-packages/torch/nn/module.py", line 3, in forward
(EngineCore pid=7) RuntimeError: HIP error
specview: vLLM did not start.
"""
CRASHES = [
    "from specview.engine.vllm_arguments import Arguments; Arguments.parse(3)",
    "from specview.sessions.store.examples import example; example('vllm')",
    "import threading; threading.Thread(target=int, args=['vllm']).start()",
]


def test_a_quoted_traceback_of_vllm_is_allowed():
    assert not own_traceback(QUOTED)


@pytest.mark.parametrize("program", CRASHES)
def test_our_own_traceback_is_caught_whatever_else_the_output_holds(program):
    crash = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert own_traceback(QUOTED + crash.stderr).strip() in crash.stderr
    assert own_traceback(QUOTED + crash.stderr)
    assert own_traceback(crash.stderr + QUOTED)
