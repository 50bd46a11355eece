"""The prompts of `run` and `sweep`. An option that was typed beats a request's own field."""

import argparse

from specview.engine.conductor import with_system
from specview.inspector.terminal.streams import warn
from specview.sessions.errors import UsageError
from specview.sessions.inputs.prompts import bundled_prompts, read_prompts, recorded_prompts
from specview.sessions.inputs.prompts.body import TEMPLATE_FIELDS, with_sampling, without
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.store.examples import recording_named
from specview.sessions.text.figures import plural

_FIELDS_OF = {
    "--temperature": ("temperature",),
    "--top-p": ("top_p",),
    "--seed": ("seed",),
    "--max-tokens": ("max_tokens",),
    "--raw": (*TEMPLATE_FIELDS, "tool_choice"),
}


def prompts_from(
    args: argparse.Namespace, model: str, sweep: bool
) -> tuple[list[Prompt], Sampling]:
    if not all(text.strip() for text in args.prompt):
        raise UsageError("--prompt is empty.", "Give it some text.")
    prompts = [Prompt.of(text) for text in args.prompt]
    made_for = None if args.force else model  # --force sends another model's token ids too
    limit = args.limit if sweep else None
    if args.prompts:
        path = recording_named(args.prompts)
        from_file = read_prompts(path, args.prompt_field, warn, args.encoding, made_for, limit)
        prompts += _under_the_options(from_file, args)
    elif args.recording and not (sweep and prompts):  # a sweep's own --prompt replaces them
        path, session = args.recording
        from_file = recorded_prompts(path, session, warn, made_for, limit)
        prompts += _under_the_options(from_file, args)
    elif args.encoding:
        warn("--encoding is not used, since there is no --prompts FILE.")
    if sweep and not prompts:
        prompts = bundled_prompts()
    prompts = [with_system(prompt, args.system) for prompt in prompts]
    sampling = Sampling(args.temperature, args.top_p, args.seed)
    if sweep:
        return with_sampling(prompts, sampling)
    return prompts, sampling


def _under_the_options(prompts: list[Prompt], args: argparse.Namespace) -> list[Prompt]:
    """Removes the request fields that a typed option overrules, and warns of each."""
    for flag, keys in _FIELDS_OF.items():
        if flag not in args.given.options:
            continue
        affected = [prompt for prompt in prompts if prompt.body.keys() & keys]
        if affected:
            overruled = [key for key in keys if any(key in prompt.body for prompt in affected)]
            names = ", ".join(sorted(overruled))
            warn(f"{flag} overrules the {names} of {plural(len(affected), 'request')}.")
        prompts = [without(prompt, keys) for prompt in prompts]
    tokenized = sum(bool(prompt.ids) for prompt in prompts)
    if tokenized:
        for flag in sorted(args.given.options.keys() & {"--system", "--thinking", "--raw"}):
            warn(f"{flag} does not apply to the {plural(tokenized, 'request')} sent as token ids.")
    return prompts
