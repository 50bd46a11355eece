"""What the hooks read from vLLM's objects. Any of it may be missing in a fork."""

import contextlib
import dataclasses
import platform
from typing import Any

from msgspec import to_builtins

from . import startup
from .messages import EngineFacts, RequestAdded, SchedulerLoad

# Of SamplingParams, under the names that /v1/completions takes.
_BODY = """
    temperature top_p top_k min_p repetition_penalty presence_penalty frequency_penalty seed
    max_tokens min_tokens ignore_eos stop stop_token_ids include_stop_str_in_output logit_bias
    allowed_token_ids bad_words thinking_token_budget
""".split()  # noqa: SIM905
_BEYOND_TOKENS = {"mm_features": "images", "lora_request": "LoRA", "prompt_embeds": "embeddings"}


def engine(vllm_config: Any) -> EngineFacts:
    running = EngineFacts(str(vllm_config.model_config.model))
    running.replicas = vllm_config.parallel_config.data_parallel_size
    running.arguments = startup.serve_arguments()
    running.variables = startup.variables()
    speculative = vllm_config.speculative_config
    if speculative:
        running.method = getattr(speculative, "custom_method", None) or speculative.method
        running.k = speculative.num_speculative_tokens or 0
        running.sampler = str(getattr(speculative, "rejection_sample_method", ""))
        if drafter := getattr(speculative.draft_model_config, "model", None):
            running.drafter = str(drafter)
    return running


def added(request: Any, earlier: list[int], with_prompt: bool) -> RequestAdded:
    sampling = request.sampling_params
    values = {name: getattr(sampling, name, None) for name in _BODY}
    body = {name: value for name, value in values.items() if value not in (None, [], {})}
    if grammar := getattr(sampling, "structured_outputs", None):
        fields = dataclasses.asdict(grammar).items()
        body["structured_outputs"] = {k: v for k, v in fields if v and not k.startswith("_")}
    lacks = []
    for attribute, label in _BEYOND_TOKENS.items():
        value = getattr(request, attribute, None)
        if value is not None and not _is_empty(value):
            lacks.append(label)
    return RequestAdded(
        request.request_id,
        request.num_prompt_tokens,
        list(request.prompt_token_ids or ()) if with_prompt else [],
        to_builtins(body, str_keys=True, enc_hook=str),
        request.arrival_time,
        lacks,
        earlier,
    )


def _is_empty(value: object) -> bool:
    return isinstance(value, list) and not value  # a tensor has no truth value


def load(scheduler: Any) -> SchedulerLoad:
    with contextlib.suppress(Exception):
        running, waiting = scheduler.get_request_counts()
        return SchedulerLoad(running, waiting, round(scheduler.kv_cache_manager.usage, 3))
    return SchedulerLoad()


def vocabulary(vllm_config: Any) -> tuple[list[str], list[int], list[int]]:
    """Returns each token's piece, the added ids and the special ids, from vLLM's own tokenizer."""
    with contextlib.suppress(Exception):
        from vllm.tokenizers import cached_tokenizer_from_config

        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        size = max(len(tokenizer), getattr(tokenizer, "max_token_id", 0) + 1)
        pieces = tokenizer.convert_ids_to_tokens(list(range(size)), skip_special_tokens=False)
        described = getattr(tokenizer, "added_tokens_decoder", {})
        special = {token_id for token_id, token in described.items() if token.special}
        special.update(tokenizer.all_special_ids)
        plain = list(tokenizer.get_added_vocab().values())
        return [_as_text(piece) for piece in pieces], plain, sorted(special)
    return [], [], []


def _as_text(piece: str | bytes | None) -> str:
    if isinstance(piece, bytes):  # Mistral's tokenizer, for part of a character
        return "".join(f"<0x{byte:02X}>" for byte in piece)
    return piece or ""


def versions() -> dict[str, str]:
    import torch  # the scheduler needs none

    by_name = {
        "torch": torch.__version__,
        "rocm": torch.version.hip,
        "cuda": torch.version.cuda,
        "python": platform.python_version(),
    }
    return {name: str(version) for name, version in by_name.items() if version}


def devices(runner: Any) -> list[str]:
    """Names this worker's device, once for each rank."""
    import torch

    with contextlib.suppress(Exception):
        name = str(runner.device.type)
        if name == "cuda":
            properties = torch.cuda.get_device_properties(runner.device)
            gfx = properties.gcnArchName.partition(":")[0] if torch.version.hip else ""
            name = f"{properties.name} ({gfx})" if gfx else properties.name
        return [name] * int(runner.vllm_config.parallel_config.world_size)
    return []


def details(runner: Any) -> dict[str, str]:
    settings = {}
    with contextlib.suppress(Exception):
        config = runner.vllm_config
        settings["dtype"] = str(config.model_config.dtype).removeprefix("torch.")
        settings["async scheduling"] = "on" if config.scheduler_config.async_scheduling else "off"
        settings["graphs"] = config.compilation_config.cudagraph_mode.name
    with contextlib.suppress(Exception):
        settings |= _attention(runner)
    with contextlib.suppress(Exception):  # an audit must know how often a draft should be kept
        speculative = runner.vllm_config.speculative_config
        settings["draft sampling"] = str(speculative.draft_sample_method)
        if speculative.rejection_sample_method == "block":
            settings["draft sampling"] += ", verified in blocks"
    return settings


def _attention(runner: Any) -> dict[str, str]:
    """The forward context has every attention layer: the target's, and so the drafter's."""
    target = {id(module) for module in runner.get_model().modules()}
    backends: dict[str, set[str]] = {}
    for layer in runner.vllm_config.compilation_config.static_forward_context.values():
        with contextlib.suppress(Exception):
            name = layer.get_attn_backend().get_name()
            owner = "attention" if id(layer) in target else "drafter attention"
            backends.setdefault(owner, set()).add(name)
    return {owner: ", ".join(sorted(names)) for owner, names in backends.items()}
