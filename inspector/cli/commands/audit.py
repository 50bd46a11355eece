"""specview audit: could the target alone have written a recording's answers?"""

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from specview.engine.audit.runner import AuditRun
from specview.engine.audit.scorers import (
    RunningScorer,
    Scorer,
    launched_scorer,
    options_without_drafter,
)
from specview.engine.backends import BACKENDS
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.address import ADDRESS_FLAGS
from specview.engine.vllm.client.address import server_addresses
from specview.engine.vllm.container import behind_wrapper, variables_of
from specview.engine.vllm.reading import PastedCommand, with_config_file
from specview.engine.vllm.recorded_launch import FOR_CLIENTS, RecordedLaunch, recorded_launch
from specview.inspector.cli.commands.options import shell_prefix
from specview.inspector.terminal.streams import print_document, print_json, say, tell, warn
from specview.inspector.terminal.whatif import loading_shown, progress_shown
from specview.inspector.values import add_encoding, text, whole
from specview.sessions.audit.answers import (
    DEFAULT_LIMIT,
    AnswerSelection,
    busiest_segment,
    fold_with_gaps,
)
from specview.sessions.audit.noise import NEAR_TIE, least_near_tie
from specview.sessions.audit.result import AuditResult
from specview.sessions.errors import INTERRUPTED, SpecviewError, UsageError
from specview.sessions.model.session import Launch
from specview.sessions.report.audit import audit_document
from specview.sessions.store.examples import recording_named
from specview.sessions.store.reader import RecordingReader
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import joined, plural

_EXIT_STATUS = {"sound": 0, "undecided": 1, "faulty": 3}
_RECORD = (
    "An audit needs each token's id. Record with `specview run --save FILE` or "
    "`specview attach --probe`, without --no-text."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "After -- come vLLM's flags, or your whole `vllm serve` or `docker run` command. The exit "
        "status is 0 for sound, 3 for faulty and 1 for undecided."
    )
    parser.set_defaults(vllm_args=[])
    add = parser.add_argument
    add("file", metavar="FILE", help="a recording that holds its text")
    add("--url", type=text, help="score on this running vLLM, in place of a launch")
    add("--vllm", metavar="PATH", help="the vllm program to launch (default: the one on PATH)")
    add(
        "--launcher",
        type=shell_prefix,
        metavar="'PREFIX'",
        help="start vLLM behind this command, as in a container; {folder} is the folder to share",
    )
    add("--model", type=text, metavar="M", help="where the target is now (default: as recorded)")
    add("--trust-remote-code", action="store_true", help="let the model's own code run")
    add(
        "--limit",
        type=whole(1, 10**12),
        metavar="TOKENS",
        help=f"test at most so many, from all over the recording (default: {DEFAULT_LIMIT:,}, "
        "or fewer if the prompts are long)",
    )
    add("--keep-going", action="store_true", help="go on to the limit once a fault is proved")
    add("--json", action="store_true", help="print JSON")
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    if args.url and (args.vllm or args.launcher or args.vllm_args):
        message = "--url scores on a server that already runs, so nothing is launched."
        raise UsageError(message, "Leave out --vllm, --launcher and the flags after --.")
    args.pasted = PastedCommand.parse([text(word) for word in args.vllm_args])
    if args.pasted.wrapper and args.launcher:
        message = "Both --launcher and the command after -- say what starts vLLM."
        raise UsageError(message, "Leave one of them out.")
    args.model = args.model or args.pasted.model
    answers, launch, model = _read(recording_named(args.file), args)
    near_tie = NEAR_TIE if args.url or args.vllm_args else least_near_tie(launch)
    with _scorer(args, answers, launch, model) as scorer:
        audit = AuditRun(scorer, answers, near_tie)
        try:
            _score_with_progress(audit, min(answers.testable, answers.limit), not args.keep_going)
        except (KeyboardInterrupt, SpecviewError) as stop:
            if not audit.result.tokens:
                raise
            _print(_unfinished(audit.result), launch, args)
            if isinstance(stop, KeyboardInterrupt):
                return INTERRUPTED
            tell(stop)
            return _EXIT_STATUS["faulty" if audit.result.faults else "undecided"]
    result = audit.result
    _print(result, launch, args)
    return _EXIT_STATUS[result.verdict]


def _read(path: Path, args: argparse.Namespace) -> tuple[AnswerSelection, Launch, str]:
    """Returns the answers to test, the launch that gave most of them, and its model."""
    try:
        reader = RecordingReader(path, args.encoding)
    except SpecviewError as error:
        if path.is_file():
            error.next_step = f"{error.next_step} {_RECORD}".strip()
        raise
    with reader:
        if reader.header.redacted:
            raise SpecviewError(f"{path} is redacted, so it has no text to score.", _RECORD)
        session, gaps = fold_with_gaps(reader)
    warn(*reader.warnings)
    segment = busiest_segment(session)
    launch = session.launch_of(segment) if segment else None
    if segment is None or launch is None:
        raise SpecviewError(f"{path} holds no answers, or not the launch that gave them.", _RECORD)
    server = session.setting_of(segment)
    answers = AnswerSelection(session, session.requests.ids, args.limit, gaps, server)
    if not answers.testable:
        reasons = [f"{count:,} for {reason}" for reason, count in answers.left_out.items()]
        raise SpecviewError(
            f"No token of {path} can be tested. Left out: {joined(reasons)}.",
            f"{_RECORD} Its requests must have no penalty, grammar or bias.",
        )
    model = args.model or server.model
    if not model:
        raise SpecviewError(f"{path} does not name its model.", "Give it with --model.")
    return answers, launch, model


@contextmanager
def _scorer(
    args: argparse.Namespace, answers: AnswerSelection, launch: Launch, model: str
) -> Iterator[Scorer]:
    if args.url:
        addresses = server_addresses([args.url])
        if len(addresses) != 1:
            raise UsageError("An audit scores on one server.", "Give --url one address.")
        with closing(RunningScorer(addresses[0])) as running:
            running.require_model(model)
            say(_cost(answers, addresses[0].name))
            yield running
        return
    recorded = recorded_launch(launch)
    if model != (args.model or recorded.model):
        raise SpecviewError(
            "The recorded model's name cannot be launched.", "Give it with --model."
        )
    options = _options(args, launch, recorded, model)
    backend = BACKENDS[options.engine]
    if backend.serves:
        named = {*os.environ, *options.env, *(argument.flag for argument in options.arguments)}
        named.update(FOR_CLIENTS)  # nothing is deployed after an audit
        if args.trust_remote_code:
            named.add("--trust-remote-code")
        if options.launcher:
            named.update(["--launcher", *re.findall(r"\w+", options.launcher)])
        warn(*recorded.notes(named))
        if missing := recorded.missing_secrets(named):
            warn(f"The recorded server had {one_line(joined(missing), 200)}; this one has not.")
    if not options.launcher:
        backend.require(options.vllm)
    say(f"Starting {one_line(options.model)} with no drafter ({backend.title}).")
    with launched_scorer(options, loading_shown()) as launched:
        yield launched


def _options(
    args: argparse.Namespace, launch: Launch, recorded: RecordedLaunch, model: str
) -> EngineOptions:
    """The recorded server with no drafter, under what follows `--`."""
    pasted: PastedCommand = args.pasted
    wrapper = pasted.wrapper
    given = with_config_file(pasted.arguments, (), warn, wrapper).without("--model", *ADDRESS_FLAGS)
    vllm = args.vllm or pasted.program
    options = options_without_drafter(
        launch, recorded, model, given, vllm, args.launcher, wants_vllm=bool(args.vllm_args)
    )
    variables = dict(options.env)
    if wrapper and wrapper.image:  # the container's own -e wins, and our environment stays out
        own = variables_of(wrapper)
        variables = {name: value for name, value in recorded.variables.items() if name not in own}
    variables |= pasted.variables
    options = replace(options, env=variables, trust_remote_code=args.trust_remote_code)
    return behind_wrapper(options, wrapper, None, warn) if wrapper else options


def _cost(answers: AnswerSelection, server: str) -> str:
    share = min(answers.limit / answers.testable, 1)
    requests = max(round(answers.answers * share), 1)
    tokens = round((answers.prompt_tokens + answers.testable) * share)
    return (
        f"This sends {server} about {plural(requests, 'request')}, one at a time: a prefill of "
        f"{tokens:,} tokens in all, with no prefix cache; the longest has {answers.longest:,}. "
        "Each needs GPU memory that vLLM has not set aside, and vLLM dies without it: up to 0.6 GB "
        "for a vocabulary of 150,000, or several GB under its older model runner. Ctrl+C stops the "
        "audit, and --limit bounds it."
    )


def _score_with_progress(audit: AuditRun, total: int, stop_early: bool) -> None:
    with progress_shown() as progress:
        progress("measuring the rounding noise", 0)
        audit.learn_from_decoding()
        what = f"scoring {plural(total, 'token')}"
        progress(what, 0)
        audit.run(lambda tokens: progress(what, tokens / total), stop_early=stop_early)


def _unfinished(result: AuditResult) -> AuditResult:
    """A fault may lie in what was not reached, so an audit that was cut short is never sound."""
    if result.faults:
        return result
    return replace(
        result,
        verdict="undecided",
        reason=f"The audit stopped after {plural(result.tokens, 'token')}, with no fault proved.",
        next_step="Run it again. --limit makes it shorter.",
        could_have_seen=[],
    )


def _print(result: AuditResult, launch: Launch, args: argparse.Namespace) -> None:
    if args.json:
        print_json(result.as_json())
    else:
        print_document(audit_document(result, launch, args.file))
