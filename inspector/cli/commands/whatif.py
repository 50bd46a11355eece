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
from specview.sessions.report.document import Block, Document
from specview.sessions.report.race import race_blocks, race_next
from specview.sessions.report.whatif import what_if_document
from specview.sessions.whatif.answers import RecordedAnswers, answers_of
from specview.sessions.whatif.guesses import LONGEST_DRAFT
from specview.sessions.whatif.ngram import LONGEST_MATCH
from specview.sessions.whatif.race import race_ranking
from specview.sessions.whatif.raced import raced_families
from specview.sessions.whatif.settings import (
    DrafterFamily,
    ngram_families,
    suffix_family,
)
from specview.sessions.whatif.table import samplings_of, what_if
from specview.sessions.whatif.verdict import WhatIf

_RECORD = (
    "Record some traffic with `specview run --save FILE` or `specview attach --probe`, without "
    "--no-text."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        type=Path,
        help="a recording, or a log, from which only lower values of k can be estimated",
    )
    add(
        "--method",
        action="append",
        type=text,
        default=[],
        metavar="M[=DRAFTER]",
        help="a method to try; may repeat (default: ngram, suffix, and what ran, at lower k)",
    )
    add(
        "-k",
        type=whole_list(1, LONGEST_DRAFT),
        default=[],
        metavar="LIST",
        help="draft lengths, as in 1,3,7",
    )
    add(
        "--match-length",
        type=_match_length,
        action="append",
        default=[],
        metavar="N",
        help="the n of ngram, or a range such as 2-5; for suffix, the longest match; may repeat",
    )
    add(
        "--by-sampling",
        action="store_true",
        help="add a table for each temperature and top-p in the traffic",
    )
    add("--json", action="store_true", help="print JSON; rates are fractions")
    add_encoding(parser)
    add = parser.add_argument_group("model drafters, which need torch").add_argument
    add(
        "--drafter",
        type=text,
        metavar="ID",
        help="the drafter: a Hugging Face id, a folder or `bundled`",
    )
    add("--model", type=text, metavar="M", help="the target (default: the recording's)")
    add("--dtype", help="the models' data type, such as float32 or bfloat16")
    add("--trust-remote-code", action="store_true", help="let the models' own code run")


def run(args: argparse.Namespace) -> int:
    """Prints the table of what could be tried, then an error for each drafter that could not."""
    wanted = _wanted(args)
    wanted_methods = {drafting.method for drafting in wanted}
    session = load_with_warnings(args.file, args.encoding)
    with progress_shown() as progress:
        answers = answers_of(session, progress)
    answers = replace(answers, model=args.model or answers.model)
    if session.race and session.race.answers and not answers.answers:
        _print_race(session, args)  # without token ids, it is all that the recording can tell
        return 0
    raced = raced_families(session, answers)
    if wanted:
        raced = [family for family in raced if any(_names(name, family) for name in wanted)]
    unraced = [name for name in wanted if not any(_names(name, family) for family in raced)]
    answers, families, errors = _model_families(args, _needing_a_model(unraced, session), answers)
    families += raced + _copying(args, wanted, session, answers)

    def estimated(drafting: Drafting) -> bool:
        return not wanted or drafting.method in wanted_methods

    with progress_shown() as progress:
        table = what_if(session, answers, families, args.k, estimated, progress)
        missing = wanted_methods - {row.drafting.method for row in table.rows}
        if not errors and (missing or not table.rows):
            errors.append(_not_known(args.file, missing, table))
        if wanted and not table.rows:
            table = what_if(session, answers, ks=args.k, progress=progress)
        parts = []
        if args.by_sampling:
            for sampling in samplings_of(session):
                part = what_if(session, answers, families, args.k, estimated, progress, sampling)
                if part.rows:
                    parts.append(part)
    if table.rows:
        _print(table, parts, args)
    for error in errors:
        tell(error)
    return max((error.exit_status for error in errors), default=0)


def _names(wanted: Drafting, family: DrafterFamily) -> bool:
    drafting = family.drafting
    return wanted.method == drafting.method and wanted.drafter in (None, drafting.drafter)


def _print_race(session: Session, args: argparse.Namespace) -> None:
    assert session.race
    launched = session.race.k
    if args.method or args.match_length or args.by_sampling or max(args.k, default=0) > launched:
        raise SpecviewError(
            f"{args.file} has no token ids, so it tells only of its race, up to k={launched}.",
            "Give no option but -k, with values up to that.",
        )
    rankings = []
    for k in args.k or [launched]:
        if ranking := race_ranking(session, k):
            rankings.append(ranking)
    if args.json:
        last = rankings[-1]
        settings = [row.as_json() for ranking in rankings for row in ranking.rows]
        own = {"answers": last.race.answers, "settings": settings, "command": last.command(None)}
        print_json(last.table.as_json(None) | own)
        return
    blocks: list[Block] = []
    for ranking in rankings:
        blocks += race_blocks(ranking, with_chart=False)
    print_document(Document(blocks + race_next(None, rankings[-1], None, None)))


def _needing_a_model(wanted: list[Drafting], session: Session) -> list[Drafting]:
    """The draftings that neither copy text nor can be estimated from the recorded rounds."""
    recorded_methods = {
        segment.drafting.method for segment in session.segments.values() if segment.tally.drafted
    }
    return [
        drafting
        for drafting in wanted
        if drafting.drafter
        or not (drafting.copies_from_text or drafting.method in recorded_methods)
    ]


def _print(whole: WhatIf, parts: list[WhatIf], args: argparse.Namespace) -> None:
    recording = None
    if whole.answers.answers and args.file != Path("-"):
        recording = str(args.file)
    if args.json:
        data = whole.as_json(recording)
        if args.by_sampling:
            data["by_sampling"] = {part.sampling: part.as_json(recording) for part in parts}
        print_json(data)
    else:
        blocks: list[Block] = []
        for table in (whole, *parts):
            blocks += what_if_document(table, recording).blocks
        print_document(Document(blocks))


def _match_length(typed: str) -> tuple[int, int]:
    if "," in typed:
        raise argparse.ArgumentTypeError("give one length or range, and repeat the option for more")
    lengths = whole_list(1, LONGEST_MATCH)(typed)
    return lengths[0], lengths[-1]


def _wanted(args: argparse.Namespace) -> list[Drafting]:
    """The drafting that each --method names, without k."""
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
        if Drafting(name).copies_from_text:
            wanted.append(Drafting(name))
        else:
            wanted.append(Drafting(name, drafter or args.drafter))
    if args.drafter and not any(drafting.drafter == args.drafter for drafting in wanted):
        raise UsageError(
            "No method takes that --drafter.", "Name its method, as in --method eagle3."
        )
    if args.match_length and wanted and not any(drafting.copies_from_text for drafting in wanted):
        raise UsageError("--match-length is for ngram and suffix.", "Add --method ngram.")
    return wanted


def _copying(
    args: argparse.Namespace, wanted: list[Drafting], session: Session, answers: RecordedAnswers
) -> list[DrafterFamily]:
    """The families of ngram and suffix, which draft by copying text and need no model."""
    methods = {drafting.method for drafting in wanted} or {"ngram", "suffix"}
    families = []
    if "ngram" in methods:
        families += ngram_families(session, answers.launch, args.match_length)
    if "suffix" in methods:
        if wanted and args.match_length:
            for depth in sorted({longest for _, longest in args.match_length}):
                families.append(suffix_family(session, answers.launch, depth))
        else:
            families.append(suffix_family(session, answers.launch, None))
    return families


def _model_families(
    args: argparse.Namespace, wanted: list[Drafting], answers: RecordedAnswers
) -> tuple[RecordedAnswers, list[DrafterFamily], list[SpecviewError]]:
    """Loads the model drafters. Returns the answers they can read, their families and refusals."""
    if not (wanted and answers.answers):
        return answers, [], []
    families, errors = [], []
    try:
        if not answers.model:
            raise UsageError("The recording does not name its model.", "Give it with --model.")
        wanted = [settle(drafting, answers.model) for drafting in wanted]
        require_torch()
        needs_target = any(drafting.method != "draft_model" for drafting in wanted)
        what = "the target" if needs_target else "the config and tokenizer of the target"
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


def _not_known(file: Path, methods: set[str | None], table: WhatIf) -> SpecviewError:
    what = " or ".join(sorted(map(str, methods))) or "another drafter or k"
    if table.answers.answers:
        next_step = "Replay the drafter itself: --method M=DRAFTER."
        return SpecviewError(f"{file} has no rounds of {what} above that k.", next_step)
    why = " ".join([*table.answers.notes(), "There are no rounds to estimate from either."])
    return SpecviewError(f"{file} tells nothing of {what}. {why}", _RECORD)
