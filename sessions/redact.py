"""Takes text and secrets out of events."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from specview.sessions import events as ev
from specview.sessions.settings import Drafting, Prompt

HIDDEN = "<hidden>"
_SECRET_WORD = r"(?:api[-_]?key|access[-_]?key|token|secret|password|passwd|credentials?)"
_SECRET_NAME = re.compile(rf"(?:^|[-_.])(?:{_SECRET_WORD}|key|headers)$|secret|password", re.I)
_SECRET_IN_TEXT = re.compile(
    rf"""(?P<lead>(?<![a-z])(?<!_per_){_SECRET_WORD}["']?\s?[:=]\s?)"""
    r"""(?!None\b|null\b|True\b|False\b)(?:\[[^\]]*\]|"[^"]*"|'[^']*'|[^\s,&}]+)"""
    r"|(?P<bearer>Bearer )\S+"
    r"|(?P<scheme>://)[^/\s]+(?=@)"
    r"|\bhf_[A-Za-z0-9]{20,}",
    re.I,
)


def without_text(event: ev.Event) -> ev.Event:
    """Drops prompts, output and token ids, and keeps every figure."""
    match event:
        case ev.Round():
            return replace(
                event,
                draft_ids=(),
                draft_text=(),
                token_id=None,
                token_text="",
                special=(),
                target_top=(),
                drafter_top=(),
            )
        case ev.RequestStarted():
            return replace(event, prompt=Prompt((), event.prompt.category), prompt_ids=())
        case ev.OutputCheck():
            return replace(event, baseline_text="", text="")
        case ev.Notice():  # an engine's own words can quote a prompt
            return replace(event, detail="")
        case ev.Trial() if event.waits:
            return replace(event, waits=replace(event.waits, refusal=""))
        case ev.LogLine():
            return replace(event, text="")
    return event


def hide_secrets(text: str) -> str:
    return _SECRET_IN_TEXT.sub(
        lambda found: (found["lead"] or found["bearer"] or found["scheme"] or "") + HIDDEN, text
    )


def command_without_secrets(command: Iterable[str]) -> tuple[str, ...]:
    words, hiding = [], False
    for word in command:
        if word.startswith("--"):
            flag, equals, _ = word.partition("=")
            hiding = bool(_SECRET_NAME.search(flag))  # until the next flag: --api-key takes several
            words.append(f"{flag}={HIDDEN}" if hiding and equals else hide_secrets(word))
        else:
            hiding = hiding and not re.fullmatch(r"-[A-Za-z]{1,3}", word)
            words.append(HIDDEN if hiding else hide_secrets(word))
    return tuple(words)


def env_without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: hide_secrets(env[name]) for name in env if not _SECRET_NAME.search(name)}


def drafting_without_secrets(drafting: Drafting) -> Drafting:
    drafter = drafting.drafter and hide_secrets(drafting.drafter)
    return replace(drafting, drafter=drafter, options=_hidden(drafting.options))


def with_secrets_of(known: Drafting, drafting: Drafting) -> Drafting:
    """A new setting is often a copy of one that was shown: puts its secrets back."""
    visible = drafting_without_secrets(known)
    options = {
        key: known.options[key] if visible.options.get(key, ...) == value else value
        for key, value in drafting.options.items()
    }
    drafter = known.drafter if drafting.drafter == visible.drafter else drafting.drafter
    return replace(drafting, drafter=drafter, options=options)


def _hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: HIDDEN
            if isinstance(inner, str) and _SECRET_NAME.search(str(key))
            else _hidden(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_hidden(inner) for inner in value]
    return hide_secrets(value) if isinstance(value, str) else value
