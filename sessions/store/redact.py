"""Takes text and secrets out of events."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Setting

HIDDEN = "<hidden>"
_SECRET_WORD = (
    r"(?:(?:api|access|account|private|secret)[-_]?key(?:[-_]?id)?"
    r"|token|secret|password|passwd|credentials?|connection[-_]?string)"
)
_SECRET_NAME = re.compile(
    rf"(?:^|[-_.])(?:{_SECRET_WORD}|key|headers|authorization)$|secret|password"
    r"|^--(?:api[-_]ke?|hf[-_]t(?:oke?|o)?)$",  # vLLM takes any beginning that no other flag has
    re.I,
)
# Endings that mark a secret only in a variable's name. A compiler's "pass" is none.
_SECRET_VARIABLE = re.compile(
    r"(?:^|_)(?:PAT|SAS|AUTH|COOKIE|PASSPHRASE|KEYS|(?:KEY|TOKEN)_?(?:\d+|B64|BASE64|JSON))$"
    r"|_PWD$|^(?!VLLM_|TORCH|TRITON_)\w+_PASS$"
)
# A model's special tokens, and vLLM's flags that only sound secret.
_SPECIAL = ("per", "bos", "eos", "pad", "unk", "sep", "mask", "start", "end", "stop", "pard")
_PLAIN_NAME = re.compile(
    rf"(?:^|[-_.])(?:{'|'.join(_SPECIAL)})_token$|^--(?:no[-_])?(?:allow|enable|disable)", re.I
)
_NOT_SPECIAL = "".join(rf"(?<![^a-z]{name}_)" for name in _SPECIAL)
_SIGNED = r"[\w-]{0,20}(?:sig|signature|credential|token|key|keyid)="
_SECRET_IN_TEXT = re.compile(
    rf"""(?P<url>://[^\s?'"]{{1,2000}}\?)(?=(?:[^\s'"]{{0,4000}}?&)?{_SIGNED})[^\s'"]+"""
    rf"""|(?P<lead>(?<![a-z]){_NOT_SPECIAL}{_SECRET_WORD}["']?\s?[:=]\s?)"""
    r"""(?!None\b|null\b|True\b|False\b)"""
    r"""(?:\[[^\]]*\]|(?P<quote>")(?:[^"\\]|\\.)*"|'[^']*'|[^\s,&}"]+)"""
    r"""|(?P<bearer>Bearer )[^\s'"]+"""
    r"""|(?P<scheme>://)[^/\s"]+(?=@)"""
    r"|\bhf_[A-Za-z0-9]{20,}",
    re.I,
)
_FLAG = re.compile(r"(--?[A-Za-z][^\s=]*)(=|$)")
# In running text, a variable is in capitals or follows a container's -e.
_ASSIGNMENT = re.compile(
    r"(?:(?P<option>(?<!\S)(?:-e|--env)[\s=]{0,9})|(?<![A-Z\d_]))"
    r"""(?P<quote>["']?)(?P<name>(?(option)\w+|[A-Z_][A-Z\d_]*))="""
)
_SHELL_WORD = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"])+"""
_VALUE_INSIDE = {  # by the quote that opened before the variable's name
    "": re.compile(_SHELL_WORD),
    "'": re.compile(r"[^']+"),
    '"': re.compile(r'(?:[^"\\]|\\.)+'),
}
_REFERENCE = re.compile(r'"?\$\{?[A-Z_][A-Z\d_]*(?::\?)?\}?"?')  # it only names the secret
_FLAG_AND_VALUE = re.compile(rf"(?<!\S)(?P<flag>--[\w.-]+)(?P<gap>=|\s+(?!-)){_SHELL_WORD}")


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
        case ev.Recounted():
            return replace(event, rounds=tuple(map(without_text, event.rounds)))
        case ev.RequestStarted():
            # A sweep's mixed temperatures show only in its prompts' own.
            body = event.prompt.body
            numbers = (
                key for key in ("temperature", "top_p") if type(body.get(key)) in (int, float)
            )
            prompt = Prompt((), event.prompt.category, {key: body[key] for key in numbers})
            return replace(event, prompt=prompt, prompt_ids=())
        case ev.OutputCheck():
            return replace(event, baseline_text="", text="")
        case ev.Notice() | ev.SettingFailed():  # an engine's own words can quote a prompt
            return replace(event, detail="")
        case ev.Trial() if event.waits:
            return replace(event, waits=replace(event.waits, refusal=""))
        case ev.LogLine():
            return replace(event, text="")
    return event


def without_secrets(event: ev.Event) -> ev.Event:
    """For what is exported: our own sentences too, at the risk of hiding a harmless word."""
    match event := with_secrets_hidden_anew(event):
        case ev.Stage():
            return replace(event, detail=hide_secrets(event.detail))
        case ev.Notice() | ev.SettingFailed():
            message, next_step = hide_secrets(event.message), hide_secrets(event.next_step)
            return replace(event, message=message, next_step=next_step)
    return event


def with_secrets_hidden_anew(event: ev.Event) -> ev.Event:
    """An older recording may hold what was not yet taken for a secret."""
    match event:
        case ev.Round() | ev.Counts():  # nearly all events
            return event
        case ev.LaunchStarted():
            return replace(
                event,
                model=hide_secrets(event.model),
                drafting=drafting_without_secrets(event.drafting),
                command=command_without_secrets(event.command),
                env=env_without_secrets(event.env),
            )
        case ev.LaunchReady() if "launcher" in event.details:
            details = env_without_secrets(event.details)  # the image's variables are among them
            launcher = launcher_without_secrets(event.details["launcher"])
            return replace(event, details=details | {"launcher": launcher})
        case ev.SegmentStarted():
            model = event.model and hide_secrets(event.model)
            return replace(event, drafting=drafting_without_secrets(event.drafting), model=model)
        case ev.Configured():
            return replace(event, drafting=drafting_without_secrets(event.drafting))
        case ev.Notice():
            return replace(event, detail=hide_secrets(event.detail))
        case ev.SettingFailed():
            setting = setting_without_secrets(event.setting)
            return replace(event, setting=setting, detail=hide_secrets(event.detail))
        case ev.SweepPlanned():
            settings = tuple(
                replace(planned, setting=setting_without_secrets(planned.setting))
                for planned in event.settings
            )
            return replace(event, settings=settings)
    return event


def hide_secrets(text: str) -> str:
    def hidden(found: re.Match[str]) -> str:
        kept = found["url"] or found["lead"] or found["bearer"] or found["scheme"] or ""
        return f'{kept}"{HIDDEN}"' if found["quote"] else kept + HIDDEN

    return _SECRET_IN_TEXT.sub(hidden, _with_variables_hidden(text))


def launcher_without_secrets(prefix: str) -> str:
    """A launcher is a line for a shell, so it has flags as well as variables."""

    def hidden(found: re.Match[str]) -> str:
        return found["flag"] + found["gap"] + HIDDEN if _is_secret(found["flag"]) else found[0]

    return hide_secrets(_FLAG_AND_VALUE.sub(hidden, prefix))


def command_without_secrets(command: Iterable[str]) -> tuple[str, ...]:
    """Word for word. A value that was JSON still is."""
    words, hiding, takes_one = [], False, False
    for word in command:
        if found := _FLAG.match(word):
            flag, equals = found.groups()
            secret, takes_one = _is_secret(flag), flag.startswith("--hf")
            hiding = secret and not equals  # until the next flag: --api-key takes several
            value = word[found.end() :]
            words.append(found[0] + (HIDDEN if secret and equals else _hidden_word(value)))
        else:
            words.append(HIDDEN if hiding else _hidden_word(word))
            hiding = hiding and not takes_one
    return tuple(words)


def env_without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: _hidden_word(env[name]) for name in env if not _is_secret(name)}


def drafting_without_secrets(drafting: Drafting) -> Drafting:
    drafter = drafting.drafter and hide_secrets(drafting.drafter)
    return replace(drafting, drafter=drafter, options=_hidden(drafting.options))


def setting_without_secrets(setting: Setting) -> Setting:
    """The setting as a recording holds it."""
    drafting = drafting_without_secrets(setting.drafting)
    return replace(setting, model=hide_secrets(setting.model), drafting=drafting)


def with_secrets_of(known: Drafting, drafting: Drafting) -> Drafting:
    """A new setting is often a copy of one that was shown: puts its secrets back."""
    visible = drafting_without_secrets(known)
    options = {
        key: known.options[key] if visible.options.get(key, ...) == value else value
        for key, value in drafting.options.items()
    }
    drafter = known.drafter if drafting.drafter == visible.drafter else drafting.drafter
    return replace(drafting, drafter=drafter, options=options)


def _is_secret(name: str) -> bool:
    if _PLAIN_NAME.search(name):
        return False
    return bool(_SECRET_NAME.search(name) or _SECRET_VARIABLE.search(name))


def _with_variables_hidden(text: str) -> str:
    """Hides the value of each NAME=VALUE that `env_without_secrets` would leave out."""
    pieces, done = [], 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() < done or not _is_secret(found["name"]):
            continue
        value = _VALUE_INSIDE[found["quote"]].match(text, found.end())
        if value and not _REFERENCE.fullmatch(value[0]):
            pieces += [text[done : found.end()], HIDDEN]
            done = value.end()
    return "".join(pieces) + text[done:]


def _hidden_word(word: str) -> str:
    if word.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            hidden = _hidden(value := json.loads(word))
            return word if hidden == value else json.dumps(hidden)
    name, _, assigned = word.partition("=")
    if assigned and name.isidentifier() and _is_secret(name):
        return f"{name}={HIDDEN}"
    return hide_secrets(word)


def _hidden(value: Any, secret: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _hidden(v, secret or _is_secret(str(key))) for key, v in value.items()}
    if isinstance(value, list):
        return [_hidden(inner, secret) for inner in value]
    if isinstance(value, str):
        return HIDDEN if secret else _hidden_word(value)
    return value
