"""Runs in the rig's Python, and puts commands to vLLM's own parser and graph planner.

    python ask_vllm.py QUESTIONS.json ANSWERS.json
    python ask_vllm.py --flags > engine/vllm_flags.csv      after a new release

It loads no model, and needs no GPU.
"""

import json
import sys
import types
from pathlib import Path

import torch
from vllm.config import CUDAGraphMode
from vllm.config.speculative import _METHOD_SPECIFIC_OPTIONS
from vllm.engine import arg_utils
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.attention.backends.mamba2_attn import Mamba2AttentionMetadataBuilder
from vllm.v1.worker.gpu import cudagraph_utils
from vllm.v1.worker.gpu.spec_decode import speculator_config
from vllm.v1.worker.gpu.spec_decode.xpress.config import XPressSpeculatorConfig

PARSER = FlexibleArgumentParser()
SERVE = ServeSubcommand().subparser_init(PARSER.add_subparsers(dest="subparser"))
GRAPH_SIZES = (
    *("cudagraph_capture_sizes", "max_cudagraph_capture_size"),
    *("prefill_cudagraph_capture_token_sizes", "max_prefill_cudagraph_capture_tokens"),
    *("decode_cudagraph_capture_request_sizes", "max_decode_cudagraph_capture_requests"),
)


def flag_table():
    rows = []
    for action in SERVE._actions:
        if names := sorted(action.option_strings, key=lambda name: not name.startswith("--")):
            opposites = [n for n in names[1:] if n.startswith(("--no-", "--enable-", "--disable-"))]
            values = "switch" if opposites else 1 if action.nargs is None else action.nargs
            rows.append(
                f"{names[0]},{values},{' '.join(n for n in names[1:] if n not in opposites)}"
            )
    return "\n".join(["flag,values,other_names", *sorted(rows), ""])


def flag_meant(typed):
    """Its long name, or None where vLLM refuses it as unknown or ambiguous."""
    exact = SERVE._option_string_actions.get(typed)
    found = [exact] if exact else [match[0] for match in SERVE._get_option_tuples(typed)]
    if len(found) != 1:
        return None
    return next(name for name in found[0].option_strings if name.startswith("--"))


def parsed(words):
    args = PARSER.parse_args(["serve", *words])
    args.model = args.model_tag or args.model
    return args


def reading(words):
    """Every setting that differs from its default, with the speculative config in one piece."""
    try:
        args = parsed(words)
        engine = arg_utils.EngineArgs.from_cli_args(args)
        real, arg_utils.SpeculativeConfig = arg_utils.SpeculativeConfig, dict
        try:
            config = engine.create_speculative_config(None, None)
        finally:
            arg_utils.SpeculativeConfig = real
    except (SystemExit, ValueError):
        return None
    usual = vars(parsed(["no/model"]))
    told = {name: repr(value) for name, value in vars(args).items() if value != usual[name]}
    told = {
        name: told[name] for name in told if not name.startswith(("spec", "model_tag", "config"))
    }
    return told | {"drafting": {k: v for k, v in (config or {}).items() if v is not None}}


def graphs(words):
    """What a GPU would capture. The CPU platform turns graphs off, so that is undone first."""
    config = arg_utils.EngineArgs.from_cli_args(parsed(words)).create_engine_config()
    spec, mode = config.speculative_config, CUDAGraphMode.FULL_AND_PIECEWISE
    config.model_config.enforce_eager, config.compilation_config.cudagraph_mode = False, mode
    for name in GRAPH_SIZES:
        setattr(config.compilation_config, name, None)
    config._set_cudagraph_sizes()
    ranks = types.SimpleNamespace(is_first_rank=True, is_last_rank=True)
    cudagraph_utils.get_pp_group = lambda: ranks
    type(cudagraph_utils.current_platform).get_global_graph_pool = lambda _: None
    lengths = config.get_decode_cudagraph_query_lens(spec.num_speculative_tokens + 1)
    manager = cudagraph_utils.CudaGraphManager(config, torch.device("cpu"), mode, lengths)
    full = manager._capture_descs[CUDAGraphMode.FULL]
    return {
        "model": config.model_config.model,
        "method": spec.method,
        "full": list(map(repr, full)),
        "piecewise": list(map(repr, manager._capture_descs[CUDAGraphMode.PIECEWISE])),
        "drafter": list(config.get_draft_decode_cudagraph_request_sizes()),
        "refused_by_mamba2": sum(refused_by_mamba2(config, shape) for shape in full),
    }


def refused_by_mamba2(config, shape):
    builder = types.SimpleNamespace(
        num_spec_tokens=config.speculative_config.num_speculative_tokens,
        decode_cudagraph_max_bs=config.scheduler_config.max_num_seqs,
        build=lambda *_, **__: None,
    )
    batch = types.SimpleNamespace(
        max_query_len=shape.uniform_token_count,
        num_reqs=shape.num_reqs,
        query_start_loc=torch.arange(2),
    )
    try:
        Mamba2AttentionMetadataBuilder.build_for_cudagraph_capture(builder, batch)
    except AssertionError:
        return True
    return False


def refused_keys(method):
    """Of the keys that only some methods take. A checkpoint can add to those of DFlash."""
    config = resolve_obj_by_qualname(speculator_config._CONFIG_BY_METHOD[method])
    taken = config.supported_options
    if method == "dflash":
        taken |= XPressSpeculatorConfig.supported_options
    refused = {key: key not in taken for key in _METHOD_SPECIFIC_OPTIONS}
    return refused | {"prefill_context_kv_only": not config.projects_context_kv}


if sys.argv[1] == "--flags":
    print(flag_table(), end="")
else:
    questions = json.loads(Path(sys.argv[1]).read_text())
    answers = {
        name: list(map(globals()[name], questions[name]))
        for name in ("flag_meant", "reading", "graphs", "refused_keys")
    }
    Path(sys.argv[2]).write_text(json.dumps(answers | {"flag_table": flag_table()}))
