"""A variant as people write it: variables, vLLM's flags and keys of the speculative config."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from specview.engine.backends import BACKENDS
from specview.engine.drafters.methods import method_named
from specview.engine.live.source import EngineOptions
from specview.engine.sweep.plan import Variant
from specview.engine.vllm.reading import changed
from specview.engine.vllm_arguments import SPECULATIVE_CONFIG, Arguments
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.store.redact import command_without_secrets

_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.]*)=(.*)", re.ASCII | re.DOTALL)
_VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*=")  # which a flag of many values would swallow
_EXAMPLE = "Write it as aiter='VLLM_ROCM_USE_AITER=1 --attention-backend ROCM_AITER_FA'."


def variant_of(
    name: str, text: str, options: EngineOptions, draftings: Sequence[Drafting]
) -> Variant:
    backend = BACKENDS[options.engine]
    try:
        env, words = _split(text)
        plain = changed(replace(options, drafting=NO_DRAFTER), env, words)
        if plain.vllm_args and not backend.serves:
            raise UsageError(f"The {backend.title} takes no flags.", "Add --engine vllm.")
        own: list[Drafting] = []
        for given in draftings:
            drafting = changed(replace(options, drafting=given), env, words).drafting
            other_method = drafting.method != given.method and drafting.drafter == given.drafter
            if other_method and method_named(drafting.method or "").drafter != "needed":
                drafting = structs.replace(drafting, drafter=None)
            backend.check_drafting(drafting)
            if drafting.k and (drafting := backend.settle(drafting, options.model)) not in own:
                own.append(drafting)
    except UsageError as error:
        raise UsageError(f"--variant {name}: {error.message}", error.next_step) from None
    return Variant(name, plain, own)


def _split(text: str) -> tuple[dict[str, str], list[str]]:
    """NAME=VALUE is a variable, or in lower case a speculative key, wherever it stands."""
    try:
        typed = [SPECULATIVE_CONFIG, text] if text.lstrip().startswith("{") else shlex.split(text)
    except ValueError as error:
        raise UsageError(f"It cannot be split into words: {error}.", _EXAMPLE) from None
    env: dict[str, str] = {}
    words: list[str] = []
    for argument in Arguments.parse(typed):
        loose = [word for word in argument.values[1:] if _VARIABLE.match(word)]
        words += [word for word in argument.words if argument.flag and word not in loose]
        for word in loose if argument.flag else argument.words:
            if not (found := _ASSIGNMENT.fullmatch(word)):
                shown = command_without_secrets([word])[0][:80]
                raise UsageError(f"'{shown}' is neither NAME=VALUE nor a flag.", _EXAMPLE)
            if found[1].islower() and not found[1].endswith("_proxy"):
                words.append(f"{SPECULATIVE_CONFIG}.{word}")
            else:
                env[found[1]] = found[2]
    return env, words
