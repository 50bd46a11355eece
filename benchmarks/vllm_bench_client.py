"""Runs `vllm bench serve` in vLLM's Python, and notes its schedule and its CPU time.

load_generator.py starts it as: python vllm_bench_client.py RESULT_FILE ARGUMENTS...
Only the time from the first request to the last answer counts, not imports or statistics.
"""

import json
import sys
import time
from pathlib import Path

from vllm.benchmarks import serve
from vllm.utils.argparse_utils import FlexibleArgumentParser

result = {}
get_request = serve.get_request
calculate_metrics = serve.calculate_metrics


async def get_request_noting_schedule(*args, **kwargs):
    cpu_before = time.process_time()
    requests = get_request(*args, **kwargs)
    async for request in requests:
        if not result:
            variables = requests.ag_frame.f_locals
            start = variables["start_ts"] - time.time() + time.monotonic()
            result["due"] = [start + delay for delay in variables["delay_ts"]]
            result["cpu_before"] = cpu_before
        yield request


def calculate_metrics_noting_cpu(*args, **kwargs):
    result["cpu_after"] = time.process_time()
    return calculate_metrics(*args, **kwargs)


serve.get_request = get_request_noting_schedule
serve.calculate_metrics = calculate_metrics_noting_cpu
parser = FlexibleArgumentParser()
serve.add_cli_args(parser)
result["completed"] = serve.main(parser.parse_args(sys.argv[2:]))["completed"]
Path(sys.argv[1]).write_text(json.dumps(result))
