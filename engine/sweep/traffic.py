"""When a pass's requests arrive, and prompts of a given length."""

import itertools
import random
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from specview.sessions.model.settings import Message, Prompt, RequestRate

_CHARACTERS_A_TOKEN = 4.0  # a first guess
_MOST_CHARACTERS_A_TOKEN = 8
_TOLERANCE = 0.01
_NEAR_ENOUGH = 0.9
_ATTEMPTS = 8
_FRAME = "Background, which you may not need:\n\n{}\n\nThat was the background.\n\n"
_NO_FRAME = "{}\n\n"

CountTokens = Callable[[Prompt], int | None]


def arrivals(prompts: Sequence[Prompt], rate: RequestRate, seed: int) -> list[tuple[float, Prompt]]:
    """Returns each prompt with its seconds since the first. Every pass gets the same schedule."""
    if isinstance(rate, str):
        ordered = sorted(prompts, key=lambda prompt: prompt.arrival or 0)
        first = min((prompt.arrival or 0 for prompt in prompts), default=0)
        return [((prompt.arrival or 0) - first, prompt) for prompt in ordered]
    rng = random.Random(seed)
    times = [0.0, *itertools.accumulate(rng.expovariate(1) for _ in prompts[1:])]
    # Scaled to the very rate that was asked for, which a short sample would miss by far.
    scale = (len(prompts) - 1) / rate / (times[-1] or 1)
    return [(t * scale, prompt) for t, prompt in zip(times, prompts, strict=True)]


def filled(prompts: Sequence[Prompt], context: int, count: CountTokens) -> list[Prompt | None]:
    """Grows each prompt to within 1% under `context` tokens, or gives None if it cannot be.

    No paragraph comes twice in a prompt, since a drafter would copy it. Each prompt's background
    starts elsewhere, or the prefix cache would spare the prefill.
    """
    every_paragraph = []
    for prompt in prompts:
        every_paragraph += prompt.untemplated.split("\n\n")
    from_prompts = list(dict.fromkeys(every_paragraph))
    bundled = list(_bundled_paragraphs(context * _MOST_CHARACTERS_A_TOKEN))
    # Each prompt is filled with the others' paragraphs, so one client's text reaches them all.
    from_client = any(prompt.from_client for prompt in prompts)
    results = []
    for number, prompt in enumerate(prompts):
        own = set(prompt.untemplated.split("\n\n"))
        share = number / len(prompts)
        paragraphs = itertools.chain(_rotated(from_prompts, share), _rotated(bundled, share))
        text = _joined((paragraph for paragraph in paragraphs if paragraph not in own), context)
        results.append(_fit(replace(prompt, from_client=from_client), text, context, count))
    return results


def _fit(prompt: Prompt, text: str, context: int, count: CountTokens) -> Prompt | None:
    """Searches for the length of `text` that brings the prompt to `context` tokens."""
    bare = count(prompt)
    if bare is None or bare > context or not prompt.messages:
        return None
    best, best_tokens = prompt, bare
    for frame in (_FRAME, _NO_FRAME):  # a short context may have no room for the frame
        fixed = count(_with_background(frame.format(""), prompt)) or context
        if fixed < context:
            break
    characters = (context - fixed) * _CHARACTERS_A_TOKEN
    for _ in range(_ATTEMPTS):
        if best_tokens >= context * (1 - _TOLERANCE):
            break
        candidate = _with_background(frame.format(text[: max(round(characters), 0)]), prompt)
        tokens = count(candidate)
        if tokens is None:  # a server may refuse what is past its context
            characters *= _NEAR_ENOUGH
            continue
        if best_tokens < tokens <= context:
            best, best_tokens = candidate, tokens
        characters *= (context * (1 - _TOLERANCE / 2) - fixed) / max(tokens - fixed, 1)
    return best if best_tokens >= context * _NEAR_ENOUGH else None


def _with_background(background: str, prompt: Prompt) -> Prompt:
    """Puts the background before the user's first words."""
    messages: list[Message] = list(prompt.messages)
    at = next((at for at, message in enumerate(messages) if message.role == "user"), 0)
    messages[at] = replace(messages[at], content=background + messages[at].content)
    return replace(prompt, messages=tuple(messages), ids=())


def _rotated(paragraphs: Sequence[str], share: float) -> Iterator[str]:
    start = int(len(paragraphs) * share)
    return itertools.chain(paragraphs[start:], paragraphs[:start])


def _joined(paragraphs: Iterator[str], context: int) -> str:
    """Joins enough paragraphs to fill `context` tokens."""
    taken = []
    characters_left = context * _MOST_CHARACTERS_A_TOKEN
    for paragraph in paragraphs:
        if characters_left <= 0:
            break
        taken.append(paragraph)
        characters_left -= len(paragraph)
    return "\n\n".join(taken)


def _bundled_paragraphs(characters: int) -> Iterator[str]:
    """Yields prose and code that every Python has: its language reference, then its library."""
    from pydoc_data.topics import topics  # half a megabyte

    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    texts = itertools.chain(
        topics.values(), (path.read_text("utf-8", "replace") for path in modules)
    )
    seen: set[str] = set()
    for text in texts:
        for part in text.split("\n\n"):
            if characters <= 0:
                return
            paragraph = part.strip("\n")
            if paragraph.strip() and paragraph not in seen:
                seen.add(paragraph)
                characters -= len(paragraph)
                yield paragraph
