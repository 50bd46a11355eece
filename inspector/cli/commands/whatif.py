"""specview whatif: other drafters and ks, replayed over a recording."""

import argparse
import difflib
from dataclasses import replace
from pathlib import Path

from specview.engine.builtin.defaults import require_torch
from specview.engine.builtin.drafting import settle
from specview.engine.drafters.methods import FORWARD_METHODS, METHODS, canonical_name
from specview.inspector.terminal.streams import (
    load_with_warnings,
    print_document,
    print_json,
    say,
    tell,
)
from specview.inspector.terminal.whatif import loading_shown, progress_shown
from specview.inspector.values import add_encoding, text, whole_list
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.report.document import Document
from specview.sessions.report.whatif import what_if_document
from specview.sessions.whatif.answers import Answers, answers_of
from specview.sessions.whatif.guesses import LONGEST_DRAFT
from specview.sessions.whatif.settings import LONGEST_MATCH, Family, ngram_families, suffix_family
from specview.sessions.whatif.table import WhatIf, samplings_of, what_if

_RECORD = (
    "Record some traffic with `specview run --save FILE` or `specview attach --probe`, without "
    "--no-text."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", type=Path, help="a recording; a log gives only lower ks")
    add(
        "--method",
        action="append",
        type=text,
        default=[],
        metavar="M[=DRAFTER]",
        help="default: ngram, suffix, and lower ks of what ran; may repeat",
    )
    add("-k", type=whole_list(1, LONGEST_DRAFT), default=[], metavar="LIST", help="as in 1,3,7")
    add(
        "--match-length",
        type=_match_length,
        action="append",
        default=[],
        metavar="N",
        help="the n of ngram, or a range such as 2-5; for suffix, the longest match; may repeat",
    )
    add("--by-sampling", action="store_true", help="add a table for each sampling of the traffic")
    add("--json", action="store_true", help="print JSON; rates are fractions")
    add_encoding(parser)
    add = parser.add_argument_group("model drafters, which need torch").add_argument
    add("--drafter", type=text, metavar="ID", help="hub id, folder or `bundled`")
    add("--model", type=text, metavar="M", help="the target (default: the recording's)")
    add("--dtype", help="such as float32 or bfloat16")
    add("--trust-remote-code", action="store_true", help="let the models' own code run")


def run(args: argparse.Namespace) -> int:
    """What cannot be tried is an error, after the table of what can."""
    wanted = _wanted(args)
    session = load_with_warnings(args.file, args.encoding)
    with progress_shown() as progress:
        answers = answers_of(session, progress)
    answers = replace(answers, model=args.model or answers.model)
    ran = {one.drafting.method for one in session.segments.values() if one.tally.drafted}
    models = [one for one in wanted if one.drafter or not (one.copies or one.method in ran)]
    answers, families, errors = _model_families(args, models, answers)
    families += _copying(args, wanted, session, answers)

    def estimated(drafting: Drafting) -> bool:
        return not wanted or any(one.method == drafting.method for one in wanted)

    with progress_shown() as progress:
        found = what_if(session, answers, families, args.k, estimated, progress)
        missing = {one.method for one in wanted} - {row.drafting.method for row in found.rows}
        if not errors and (missing or not found.rows):
            errors.append(_not_known(args.file, missing, found))
        if wanted and not found.rows:
            found = what_if(session, answers, ks=args.k, progress=progress)
        parts = [
            what_if(session, answers, families, args.k, estimated, progress, sampling)
            for sampling in (samplings_of(session) if args.by_sampling else ())
        ]
    if found.rows:
        _print(found, [part for part in parts if part.rows], args)
    for error in errors:
        tell(error)
    return max((error.exit_status for error in errors), default=0)


def _print(found: WhatIf, parts: list[WhatIf], args: argparse.Namespace) -> None:
    recording = str(args.file) if found.answers.answers and args.file != Path("-") else None
    if args.json:
        data = found.as_json(recording)
        if args.by_sampling:
            data["by_sampling"] = {part.sampling: part.as_json(recording) for part in parts}
        print_json(data)
    else:
        documents = [what_if_document(table, recording) for table in (found, *parts)]
        print_document(Document([block for document in documents for block in document.blocks]))


def _match_length(typed: str) -> tuple[int, int]:
    if "," in typed:
        raise argparse.ArgumentTypeError("give one length or range, and repeat the option for more")
    lengths = whole_list(1, LONGEST_MATCH)(typed)
    return lengths[0], lengths[-1]


def _wanted(args: argparse.Namespace) -> list[Drafting]:
    wanted = []
    for typed in dict.fromkeys(args.method):
        name, _, drafter = typed.partition("=")
        name = canonical_name(name.strip().lower())
        known = [method for method in METHODS if method not in ("none", *FORWARD_METHODS)]
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
            raise UsageError(f"The method '{name}' cannot be replayed.", advice)
        if drafter and METHODS[name].drafter == "never":
            raise UsageError(f"{name} takes no drafter.", "Leave it out, or pick another method.")
        wanted.append(Drafting(name, None if Drafting(name).copies else drafter or args.drafter))
    if args.drafter and not any(one.drafter == args.drafter for one in wanted):
        raise UsageError(
            "No method takes that --drafter.", "Name its method, as in --method eagle3."
        )
    if args.match_length and wanted and not any(one.copies for one in wanted):
        raise UsageError("--match-length is for ngram and suffix.", "Add --method ngram.")
    return wanted


def _copying(
    args: argparse.Namespace, wanted: list[Drafting], session: Session, answers: Answers
) -> list[Family]:
    methods, families = {one.method for one in wanted} or {"ngram", "suffix"}, []
    if "ngram" in methods:
        families += ngram_families(session, answers.launch, args.match_length)
    if "suffix" in methods:
        depths = {longest for _, longest in args.match_length if wanted}
        families += [suffix_family(session, answers.launch, n) for n in sorted(depths) or [None]]
    return families


def _model_families(
    args: argparse.Namespace, wanted: list[Drafting], answers: Answers
) -> tuple[Answers, list[Family], list[SpecviewError]]:
    """With the answers that those can read, and why any drafter was refused."""
    if not (wanted and answers.answers):
        return answers, [], []
    families, errors = [], []
    try:
        if not answers.model:
            raise UsageError("The recording does not name its model.", "Give it with --model.")
        wanted = [settle(one, answers.model) for one in wanted]
        require_torch()
        heads = any(one.method != "draft_model" for one in wanted)
        what = "the target" if heads else "the config and tokenizer of the target"
        say(f"A model drafter also loads {what}, {answers.model}. --model names another.")
        from specview.engine.builtin.replaying import Replayer

        replayer = Replayer(answers, args.dtype, args.trust_remote_code, loading_shown())
    except SpecviewError as error:
        return answers, [], [error]
    for drafting in wanted:
        try:
            families.append(replayer.family(drafting))
        except SpecviewError as error:
            errors.append(error)
    return replayer.answers, families, errors


def _not_known(file: Path, methods: set[str | None], found: WhatIf) -> SpecviewError:
    what = " or ".join(sorted(map(str, methods))) or "another drafter or k"
    if found.answers.answers:
        next_step = "Replay the drafter itself: --method M=DRAFTER."
        return SpecviewError(f"{file} has no rounds of {what} above that k.", next_step)
    why = " ".join([*found.answers.notes(), "There are no rounds to estimate from either."])
    return SpecviewError(f"{file} tells nothing of {what}. {why}", _RECORD)
