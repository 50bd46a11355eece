"""The options of `run` and `sweep`.

They stand apart from those commands, whose imports are slow, so that --help stays quick.
"""

import argparse
import shlex
from pathlib import Path

from specview.engine.backends import BACKENDS
from specview.engine.drafters.methods import METHODS
from specview.engine.sweep.plan import DEFAULT_REPEATS, MAX_CONCURRENCY
from specview.inspector import values
from specview.inspector.values import text, whole, whole_list
from specview.sessions.model.settings import MAX_K


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    values.add_capture_limits(parser.add_argument_group("a long capture"))
    add = parser.add_argument_group("while it runs").add_argument
    add(
        "--at",
        action="append",
        default=[],
        metavar="N:CHANGE",
        help="change the setting after N output tokens, as in 40:k=2 or "
        "40:method=eagle3,drafter=ID,k=3; may repeat",
    )
    add(
        "--resident",
        action="store_true",
        help="load every --method at launch, so that a change between them needs no restart",
    )
    add(
        "--race",
        action="store_true",
        help="load every --method, use none, and score them all on the same answers",
    )
    add("--port", type=whole(1, 65535), help="also serve vLLM's OpenAI API on this port")
    add("--host", help="the address for --port (default: 127.0.0.1)")
    add(
        "--no-probabilities",
        action="store_true",
        help="record no token probabilities, for the least overhead",
    )
    add(
        "--dry-run",
        action="store_true",
        help="print the launch command and the pre-flight check, and start nothing",
    )


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser, sweep=True)
    _add_grid(parser.add_argument_group("load and variants"))
    parser.usage = "%(prog)s [MODEL | FILE] [OPTIONS] [-- [vllm serve] [MODEL] VLLM_ARGS...]"
    add = parser.add_argument_group("sweep").add_argument
    add(
        "--from",
        dest="file",
        type=Path,
        metavar="FILE",
        help="a capture or an earlier sweep, which gives the model, flags, requests, load and "
        "settings; the same as FILE in place of MODEL",
    )
    add(
        "--repeats",
        type=whole(1, 1000),
        default=DEFAULT_REPEATS,
        metavar="N",
        help=f"timed passes over the prompts in each launch (default: {DEFAULT_REPEATS})",
    )
    add(
        "--launches",
        type=whole(1, 100),
        metavar="N",
        help="launches of each setting (default: 1, and more where the decision is close)",
    )
    add(
        "--limit",
        type=whole(1, 10**9),
        metavar="N",
        help="use at most N prompts, spread across categories",
    )
    add(
        "--fast",
        action="store_true",
        help="measure only enough values of k to predict the best, then measure that one",
    )
    add("--check-output", action="store_true", help="audit the answers, and compare greedy ones")
    add(
        "--resume",
        nargs="?",
        const=True,
        type=Path,
        metavar="FILE",
        help="continue an interrupted sweep (default: the newest that has these options)",
    )
    add("--dry-run", action="store_true", help="list the prompts and launches, and start nothing")
    add("--json", action="store_true", help="print JSON; implies --headless")


def _add_grid(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--request-rate",
        action="append",
        type=values.request_rates,
        default=[],
        metavar="LIST",
        help="requests a second, with Poisson arrivals or the recorded ones, as in 1,4,recorded",
    )
    add(
        "--context",
        action="append",
        type=values.contexts,
        default=[],
        metavar="LIST",
        help="prompt lengths in tokens, as in 1k,8k,32k",
    )
    add(
        "--slo",
        action="append",
        type=values.slo,
        default=[],
        metavar="LIST",
        help="latency limits that the winner must meet, as in ttft.p99=500ms,tpot.p50=20ms",
    )
    add(
        "--variant",
        action="append",
        type=values.variant,
        default=[],
        metavar="NAME=CHANGE",
        help="also measure with other environment variables, vLLM flags or speculative config "
        "keys, as in a='VAR=1 --flag x'; may repeat",
    )
    add(
        "--url",
        action="append",
        type=values.url,
        default=[],
        metavar="NAME=URL",
        help="measure a running server, launching none; may repeat; the first is the baseline",
    )


def add_shared_arguments(parser: argparse.ArgumentParser, sweep: bool = False) -> None:
    parser.set_defaults(recording=None)  # a path and its session, if a recording gives the launch
    parser.usage = "%(prog)s [MODEL] [OPTIONS] [-- [vllm serve] [MODEL] VLLM_ARGS...]"
    parser.add_argument(
        "model",
        nargs="?",
        type=text,
        metavar="MODEL",
        help="the target model: a Hugging Face id or a folder; left out, that of a recording "
        "given as --prompts",
    )
    _add_engine(parser.add_argument_group("engine"))
    _add_drafting(parser.add_argument_group("drafting"), sweep)
    _add_prompts(parser.add_argument_group("prompts"), sweep)
    add = parser.add_argument_group("output").add_argument
    add("--save", type=Path, metavar="FILE", help="where to record (default: the data folder)")
    add(
        "--no-text",
        action="store_true",
        help="record only figures: no prompts, output or token ids",
    )
    add("--headless", action="store_true", help="open no app; run the prompts and print the report")
    add("--profile", metavar="NAME", help="start from saved options; those given here win")
    add("--save-profile", metavar="NAME", help="save these options under a name, then run")


def _add_engine(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--engine",
        choices=tuple(BACKENDS),
        help="what runs the model (default: vLLM if one is found, else torch)",
    )
    add("--vllm", metavar="PATH", help="the vllm program to launch (default: the one on PATH)")
    add(
        "--launcher",
        type=shell_prefix,
        metavar="'PREFIX'",
        help="start vLLM behind this command, as in a container; {folder} is the folder to share",
    )
    add("--dtype", help="the model's data type, such as float32 or bfloat16")
    add("--trust-remote-code", action="store_true", help="let the model's own code run")
    add("--force", action="store_true", help="launch even if the pre-flight check refuses")


def shell_prefix(value: str) -> str:
    """Checks --launcher: the start of a shell command, to which vLLM's own is appended."""
    prefix = text(value).strip().removesuffix("\\").strip()
    try:
        words = shlex.split(prefix)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"a shell cannot read it: {str(error).lower()}") from None
    if not words:
        raise argparse.ArgumentTypeError("it is empty")
    if "vllm serve" in prefix:
        raise argparse.ArgumentTypeError("end it before `vllm serve`, and put that after --")
    return prefix


def _add_drafting(group: argparse._ArgumentGroup, sweep: bool) -> None:
    add = group.add_argument
    add(
        "--method",
        action="append",
        type=text,
        default=[],
        metavar="M[=DRAFTER]",
        help=f"the drafting method: {', '.join(METHODS)}, or another of your vLLM's; may repeat",
    )
    add(
        "--drafter",
        type=text,
        metavar="ID",
        help="the drafter: a Hugging Face id, a folder, or `bundled` for specview's tiny ones",
    )
    if sweep:
        add("-k", type=whole_list(0, MAX_K), metavar="LIST", help="draft lengths, as in 1,3,7")
        max_k_help = "the largest k to measure, where -k is not given"
    else:
        add("-k", type=whole(0, MAX_K), metavar="N", help="the draft length, in tokens")
        max_k_help = "the largest k that needs no restart"
    add("--max-k", type=whole(1, MAX_K), metavar="N", help=max_k_help)
    add(
        "--speculative-config",
        metavar="JSON",
        help="vLLM's speculative config; the options above override it",
    )


def _add_prompts(group: argparse._ArgumentGroup, sweep: bool) -> None:
    add = group.add_argument
    add(
        "--prompt",
        action="append",
        type=text,
        default=[],
        metavar="TEXT",
        help="a prompt to send; may repeat",
    )
    add(
        "--prompts",
        type=Path,
        metavar="FILE",
        help="a file of prompts: a recording, text, JSON, CSV or Parquet",
    )
    add("--prompt-field", metavar="NAME", help="the field of FILE that holds the prompt")
    values.add_encoding(group)
    add("--system", type=text, metavar="TEXT", help="a system prompt")
    add("--thinking", choices=("on", "off"), help="the chat template's thinking switch")
    add("--raw", action="store_true", help="send the prompts without a chat template")
    add(
        "--max-tokens",
        type=values.max_tokens,
        metavar="N",
        help="the longest answer, in tokens (default: 512, or what is left of the context)",
    )
    add(
        "--temperature",
        type=values.temperature,
        default=0.0,
        metavar="T",
        help="the sampling temperature (default: 0, which is greedy)",
    )
    add(
        "--top-p",
        type=values.top_p,
        default=1.0,
        metavar="P",
        help="top-p for sampling (default: 1)",
    )
    add("--seed", type=values.seed, metavar="N", help="the random seed for sampling")
    if sweep:
        add(
            "--concurrency",
            type=whole_list(1, MAX_CONCURRENCY),
            metavar="LIST",
            help="numbers of requests at once, as in 1,8,32",
        )
    else:
        add(
            "--concurrency",
            type=whole(1, MAX_CONCURRENCY),
            metavar="N",
            help="the number of requests at once",
        )
