"""The document of `specview audit`."""

import json

from specview.sessions.audit.result import AuditFault, AuditResult, SuspectToken
from specview.sessions.model.session import Launch
from specview.sessions.report.document import (
    Block,
    Callout,
    Document,
    FactList,
    Heading,
    Headline,
    Phrase,
    Sentence,
    ShellCommand,
    Tone,
    Words,
    section,
)
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import clock, counted, joined, plural
from specview.sessions.text.shell import shell_command

_HEADLINES: dict[str, tuple[str, Tone]] = {
    "sound": ("Sound: it is still your model.", "good"),
    "faulty": ("Faulty: these are not the target's own answers.", "bad"),
    "undecided": ("Undecided.", "caution"),
}
_LOSSY = ("synthetic", "fly")  # vLLM's ways to accept drafts that do not keep the distribution
_FEWEST_BEFORE_ONSET = 100  # sound tokens; with fewer, a fault may have been there all along
_CHARACTERS_QUOTED = 48
_DETAILS = ("dtype", "attention", "drafter attention", "graphs", "async scheduling")
_OTHER_BACKEND = "try another attention back end, as with --attention-backend TRITON_ATTN"


def audit_document(result: AuditResult, launch: Launch, recording: str) -> Document:
    answer, tone = _HEADLINES[result.verdict]
    blocks: list[Block] = [Headline(answer, _reason(result), tone)]
    blocks += [_fault_callout(fault) for fault in result.faults]
    if result.could_have_seen:
        blocks.append(Sentence("At that length, it would have seen a fault as small as:"))
        blocks += [Sentence(size, bullet=True) for size in result.could_have_seen]
    tokens = [fault.token for fault in result.faults if fault.token]
    token = tokens[0] if tokens else result.suspect
    if token:
        blocks += _token_blocks(token, recording)
    blocks += section("Next", _next_steps(result, launch))
    blocks += section("What was tested", [FactList(_coverage(result))])
    if result.faults:
        blocks += section("For a bug report", [FactList(_bug_report(result, launch))])
    return Document(blocks)


def _reason(result: AuditResult) -> str:
    if not result.faults:
        return result.reason
    if _shared_by_plain_tokens(result):
        return "Tokens that no draft touched show the fault too, so it is not speculation's."
    if any(fault.plain_tokens_share_it is False for fault in result.faults):
        return "Tokens that no draft touched pass, so speculation is the likely cause."
    if result.faults[0].test == "drafts_kept":
        return "The fault is in how drafts are judged."
    return "There are too few tokens without a draft to tell whether speculation is the cause."


def _shared_by_plain_tokens(result: AuditResult) -> bool:
    return any(fault.plain_tokens_share_it for fault in result.faults)


def _began_late(fault: AuditFault) -> bool:
    return fault.onset.tokens_before >= _FEWEST_BEFORE_ONSET


def _fault_callout(fault: AuditFault) -> Block:
    when = "from the start"
    if _began_late(fault):
        passed = plural(fault.onset.tokens_before, "token")
        when = f"from {clock(fault.onset.t)} on, after {passed} that passed"
    facts: list[tuple[str, Words]] = [("Where", fault.lies_in), ("When", when)]
    if fault.goes_with:
        facts.append(("Goes with", joined(fault.goes_with)))
    return Callout(fault.message, "bad", facts=facts)


def _token_blocks(token: SuspectToken, recording: str) -> list[Block]:
    before = one_line(token.before)[-_CHARACTERS_QUOTED:]
    margin = f"  {token.margin:.1f} higher in log-probability"
    rows: list[tuple[str, Words]] = [
        ("The answer", [Phrase(before, "quiet"), Phrase(one_line(token.text), "bad")]),
        ("It has", [Phrase(_quoted(token.text), "bad"), Phrase(f"  {token.fate}", "quiet")]),
        ("The target wanted", [Phrase(_quoted(token.wanted), "good"), Phrase(margin, "quiet")]),
    ]
    place = f"request {token.request}, token {token.index + 1}, at {clock(token.t)}"
    replay = ["specview", "replay", recording, "--request", str(token.request)]
    replay += ["--token", str(token.index + 1)]
    return [
        Heading("The first token that is out of place", place),
        FactList(rows),
        ShellCommand(shell_command({}, replay)),
    ]


def _next_steps(result: AuditResult, launch: Launch) -> list[Block]:
    if result.verdict == "sound":
        return []
    if result.verdict == "undecided":
        return [Sentence(result.next_step)]
    sampler = launch.started.drafting.options.get("rejection_sample_method")
    if sampler in _LOSSY:
        step = f"Take rejection_sample_method out of the speculative config: {sampler} is lossy."
    elif all(map(_began_late, result.faults)):
        step = f"It began part-way, so restart the server. If it comes back, {_OTHER_BACKEND}."
    elif _shared_by_plain_tokens(result):
        step = (
            "Check that the scorer has the server's weights, quantisation and KV cache type. If it "
            f"has, {_OTHER_BACKEND}."
        )
    else:
        step = f"Serve without the drafter for now, and {_OTHER_BACKEND}."
    return [
        Sentence(step),
        Sentence("Then record and audit again. If it stays, report it to vLLM."),
    ]


def _coverage(result: AuditResult) -> list[tuple[str, Words]]:
    tested = plural(result.tokens, "token")
    if result.only_allowed:
        tested += (
            f"; {result.only_allowed:,} of them not for their frequency, because of a shared seed "
            "or a temperature near 0"
        )
    rows: list[tuple[str, Words]] = [("Tested", tested)]
    if result.left_out:
        reasons = [f"{count:,} for {reason}" for reason, count in result.left_out.items()]
        rows.append(("Left out", joined(reasons)))
    if result.not_scored:
        more = "--keep-going and --limit score more" if result.faults else "--limit scores more"
        rows.append(("Not scored", f"{plural(result.not_scored, 'token')}; {more}"))
    rows.append(("A near-tie", f"up to {result.near_tie:.2g} in log-probability"))
    return rows


def _bug_report(result: AuditResult, launch: Launch) -> list[tuple[str, Words]]:
    """What to paste into a vLLM issue. It quotes no prompt and no answer."""
    started, ready = launch.started, launch.ready
    rows = [("Model", started.model), ("Drafter", started.drafting.label)]
    if ready:
        versions = [f"{name} {version}" for name, version in ready.versions.items()]
        details = [f"{name} {ready.details[name]}" for name in _DETAILS if name in ready.details]
        rows.append(("Versions", ", ".join(versions)))
        rows.append(("Devices", ", ".join(counted(ready.devices))))
        rows.append(("Engine", ", ".join(details)))
    rows.append(("Failed", ", ".join(fault.test for fault in result.faults)))
    return [(name, one_line(value)) for name, value in rows if value]


def _quoted(text: str) -> str:
    return json.dumps(one_line(text), ensure_ascii=False)
