"""What the probe learns of how its server was started."""

import json
import os
import subprocess
import sys

from specview.engine.vllm.probe import startup

SERVER = """
import json, multiprocessing, os, startup

def engine_core():
    print(json.dumps([startup.serve_arguments(), startup.variables()]))

if __name__ == "__main__":
    os.environ["VLLM_SET_BY_VLLM"] = "1"
    process = multiprocessing.get_context("spawn").Process(target=engine_core)
    process.start()
    process.join()
"""


def test_a_spawned_engine_knows_the_servers_own_arguments_and_variables(tmp_path):
    (tmp_path / "vllm.py").write_text(SERVER)
    env = {"PYTHONPATH": os.path.dirname(startup.__file__), "VLLM_ROCM_USE_AITER": "1"}
    env |= {"HF_TOKEN": "hunter22", "DATABASE_PASSWORD": "hunter22"}
    command = [sys.executable, tmp_path / "vllm.py", "serve", "org/model", "-tp", "2"]
    arguments, variables = json.loads(subprocess.check_output(command, env=env))
    assert arguments == ["org/model", "-tp", "2"]
    assert variables == {"VLLM_ROCM_USE_AITER": "1", "HF_TOKEN": ""}
