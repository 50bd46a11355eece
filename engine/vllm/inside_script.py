"""Runs in vLLM's Python, and prints what it finds there as lines of JSON.

It imports nothing of specview. torch comes last, so that the rest survives if it hangs or crashes,
and only with --torch, since it takes seconds to import.
"""

import importlib.metadata
import importlib.util
import json
import os
import platform
import sys


def say(**facts: object) -> None:
    print("\n" + json.dumps(facts), flush=True)


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def main() -> None:
    sys.path = [entry for entry in sys.path if entry != os.path.dirname(__file__)]  # shadow nothing
    spec = importlib.util.find_spec("vllm")
    say(
        python=platform.python_version(),
        version=version("vllm"),
        package=next(iter(spec.submodule_search_locations or ()), None) if spec else None,
        aiter=importlib.util.find_spec("aiter") is not None,
    )
    if "--torch" not in sys.argv:
        return
    import torch

    say(torch=str(torch.__version__), hip=torch.version.hip, cuda=torch.version.cuda)
    say(torch_gpus=torch.cuda.device_count() if torch.cuda.is_available() else 0)
    say(torch_targets=torch.cuda.get_arch_list())


if __name__ == "__main__":
    main()
