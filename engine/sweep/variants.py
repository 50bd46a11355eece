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
from specview.engine.vllm_arguments import SPECULATIVE_CONFIG, VllmArguments
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.store.redact import command_without_secrets

_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.]*)=(.*)", re.ASCII | re.DOTALL)
_VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*=")  # a flag that takes many values would swallow this
_EXAMPLE = "Write it as aiter='VLLM_ROCM_USE_AITER=1 --attention-backend ROCM_AITER_FA'."


def variant_of(
    name: str, text: str, options: EngineOptions, draftings: Sequence[Drafting]
) -> Variant:
    """Applies the text of --variant NAME=TEXT to the options and to each drafting."""
    backend = BACKENDS[options.engine]
    try:
        env, words = _split(text)
        varied_options = changed(replace(options, drafting=NO_DRAFTER), env, words)
        if varied_options.vllm_args and not backend.serves:
            raise UsageError(f"The {backend.title} takes no flags.", "Add --engine vllm.")
        varied_draftings: list[Drafting] = []
        for given in draftings:
            drafting = changed(replace(options, drafting=given), env, words).drafting
            # A variant that changes only the method drops the old method's drafter, if it can.
            other_method = drafting.method != given.method and drafting.drafter == given.drafter
            if other_method and method_named(drafting.method or "").drafter != "needed":
                drafting = structs.replace(drafting, drafter=None)
            backend.check_drafting(drafting)
            if drafting.k:
                drafting = backend.settle(drafting, options.model)
                if drafting not in varied_draftings:
                    varied_draftings.append(drafting)
    except UsageError as error:
        raise UsageError(f"--variant {name}: {error.message}", error.next_step) from None
    return Variant(name, varied_options, varied_draftings)


def _split(text: str) -> tuple[dict[str, str], list[str]]:
    """Returns the variables and vLLM's arguments.

    NAME=VALUE is a variable, or in lower case a speculative key, wherever it stands.
    """
    try:
        typed = [SPECULATIVE_CONFIG, text] if text.lstrip().startswith("{") else shlex.split(text)
    except ValueError as error:
        raise UsageError(f"It cannot be split into words: {error}.", _EXAMPLE) from None
    env: dict[str, str] = {}
    words: list[str] = []
    for argument in VllmArguments.parse(typed):
        assignments = list(argument.words)
        if argument.flag:
            assignments = [word for word in argument.values[1:] if _VARIABLE.match(word)]
            words += [word for word in argument.words if word not in assignments]
        for word in assignments:
            assignment = _ASSIGNMENT.fullmatch(word)
            if not assignment:
                shown = command_without_secrets([word])[0][:80]
                raise UsageError(f"'{shown}' is neither NAME=VALUE nor a flag.", _EXAMPLE)
            name, value = assignment.groups()
            if name.islower() and not name.endswith("_proxy"):
                words.append(f"{SPECULATIVE_CONFIG}.{word}")
            else:
                env[name] = value
    return env, words
