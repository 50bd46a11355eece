"""Takes text and secrets out of events."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Setting

AnEvent = TypeVar("AnEvent", bound=ev.Event)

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
_NOT_A_SECRET_NAME = re.compile(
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


def without_text(event: AnEvent) -> AnEvent:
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
        case ev.RaceDrafts():
            drafts = tuple(replace(draft, wrong_text=()) for draft in event.drafts)
            return replace(event, drafts=drafts)
        case ev.RequestStarted():
            # A sweep's mixed temperatures show only in its prompts' own.
            sampling = {}
            for key in ("temperature", "top_p"):
                if type(event.prompt.body.get(key)) in (int, float):
                    sampling[key] = event.prompt.body[key]
            prompt = Prompt((), event.prompt.category, sampling)
            # The id goes too, since a client can choose it.
            return replace(event, prompt=prompt, prompt_ids=(), shared=None, id="")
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
    """Hides secrets for an export: also in specview's own messages, at the risk of hiding a
    harmless word.
    """
    event = with_secrets_hidden_anew(event)
    match event:
        case ev.Stage():
            return replace(event, detail=hide_secrets(event.detail))
        case ev.Notice() | ev.SettingFailed():
            message, next_step = hide_secrets(event.message), hide_secrets(event.next_step)
            return replace(event, message=message, next_step=next_step)
    return event


def with_secrets_hidden_anew(event: ev.Event) -> ev.Event:
    """Hides secrets by today's rules, which an older recording was not written under."""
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
        case ev.RaceStarted():
            return replace(event, drafters=tuple(map(drafting_without_secrets, event.drafters)))
        case ev.Configured():
            return replace(event, drafting=drafting_without_secrets(event.drafting))
        case ev.Notice():
            return replace(event, detail=hide_secrets(event.detail))
        case ev.SettingFailed():
            setting = setting_without_secrets(event.setting)
            return replace(event, setting=setting, detail=hide_secrets(event.detail))
        case ev.SweepPlanned():
            settings = tuple(map(_planned_without_secrets, event.settings))
            schedule = tuple(map(_planned_without_secrets, event.schedule))
            current = event.current and setting_without_secrets(event.current)
            return replace(event, settings=settings, schedule=schedule, current=current)
    return event


def _planned_without_secrets(planned: ev.PlannedSetting) -> ev.PlannedSetting:
    return replace(planned, setting=setting_without_secrets(planned.setting))


def hide_secrets(text: str) -> str:
    """Hides keys, tokens, passwords and signed URLs in running text."""

    def hidden(match: re.Match[str]) -> str:
        prefix = match["url"] or match["lead"] or match["bearer"] or match["scheme"] or ""
        return f'{prefix}"{HIDDEN}"' if match["quote"] else prefix + HIDDEN

    return _SECRET_IN_TEXT.sub(hidden, _with_variables_hidden(text))


def launcher_without_secrets(prefix: str) -> str:
    """Hides the secrets of a launcher, a shell line with flags as well as variables."""

    def hidden(match: re.Match[str]) -> str:
        if _is_secret(match["flag"]):
            return match["flag"] + match["gap"] + HIDDEN
        return match[0]

    return hide_secrets(_FLAG_AND_VALUE.sub(hidden, prefix))


def command_without_secrets(command: Iterable[str]) -> tuple[str, ...]:
    """Hides the secrets of a command, word for word. A value that was JSON stays valid JSON."""
    words = []
    hiding = False  # the words that follow are the values of a secret flag
    takes_one_value = False
    for word in command:
        if match := _FLAG.match(word):
            flag, equals = match.groups()
            value = word[match.end() :]
            secret = _is_secret(flag)
            takes_one_value = flag.startswith("--hf")  # --api-key takes several
            hiding = secret and not equals
            if secret and equals:
                words.append(match[0] + HIDDEN)
            else:
                words.append(match[0] + _hidden_word(value))
        elif hiding:
            words.append(HIDDEN)
            hiding = not takes_one_value
        else:
            words.append(_hidden_word(word))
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
    """Puts the secrets of `known` back into a setting that was copied from how it is shown."""
    shown = drafting_without_secrets(known)
    options = dict(drafting.options)
    for key, value in drafting.options.items():
        if key in shown.options and shown.options[key] == value:
            options[key] = known.options[key]
    drafter = known.drafter if drafting.drafter == shown.drafter else drafting.drafter
    return replace(drafting, drafter=drafter, options=options)


def _is_secret(name: str) -> bool:
    if _NOT_A_SECRET_NAME.search(name):
        return False
    return bool(_SECRET_NAME.search(name) or _SECRET_VARIABLE.search(name))


def _with_variables_hidden(text: str) -> str:
    """Hides the value of each NAME=VALUE that `env_without_secrets` would leave out."""
    pieces, done = [], 0
    for assignment in _ASSIGNMENT.finditer(text):
        if assignment.start() < done or not _is_secret(assignment["name"]):
            continue
        value = _VALUE_INSIDE[assignment["quote"]].match(text, assignment.end())
        if value and not _REFERENCE.fullmatch(value[0]):
            pieces += [text[done : assignment.end()], HIDDEN]
            done = value.end()
    return "".join(pieces) + text[done:]


def _hidden_word(word: str) -> str:
    if word.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(word)
            hidden = _hidden(value)
            return word if hidden == value else json.dumps(hidden)
    name, _, assigned = word.partition("=")
    if assigned and name.isidentifier() and _is_secret(name):
        return f"{name}={HIDDEN}"
    return hide_secrets(word)


def _hidden(value: Any, secret: bool = False) -> Any:
    """Hides the secrets in a JSON value: every string under a secret key, and any in text."""
    if isinstance(value, dict):
        return {key: _hidden(inner, secret or _is_secret(str(key))) for key, inner in value.items()}
    if isinstance(value, list):
        return [_hidden(inner, secret) for inner in value]
    if isinstance(value, str):
        return HIDDEN if secret else _hidden_word(value)
    return value
