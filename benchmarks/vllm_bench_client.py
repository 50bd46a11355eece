"""Runs `vllm bench serve` in vLLM's Python, and notes its schedule and its CPU time.

load_generator.py starts it as: python vllm_bench_client.py RESULT_FILE ARGUMENTS...
The time from the first request on counts, with the statistics, as it does for a sweep.
"""

import json
import sys
import time
from pathlib import Path

from vllm.benchmarks import serve
from vllm.utils.argparse_utils import FlexibleArgumentParser

result = {}
get_request = serve.get_request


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


serve.get_request = get_request_noting_schedule
parser = FlexibleArgumentParser()
serve.add_cli_args(parser)
result["completed"] = serve.main(parser.parse_args(sys.argv[2:]))["completed"]
result["cpu_after"] = time.process_time()
Path(sys.argv[1]).write_text(json.dumps(result))
