"""specview whatif: other drafters and ks, replayed over a recording."""

import argparse
import difflib
from pathlib import Path
from typing import TYPE_CHECKING

from specview.engine.methods import METHODS, canonical_name
from specview.inspector.values import add_encoding, text, whole_list
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.settings import Drafting

if TYPE_CHECKING:
    from specview.sessions.session import Session
    from specview.sessions.whatif.answers import Answers
    from specview.sessions.whatif.settings import Family

_LONGEST_DRAFT, _LONGEST_MATCH = 255, 64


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
    add("-k", type=whole_list(1, _LONGEST_DRAFT), default=[], metavar="LIST", help="as in 1,3,7")
    add(
        "--match-length",
        type=_match_length,
        action="append",
        default=[],
        metavar="N",
        help="the n of ngram, or a range such as 2-5; for suffix, the longest match; may repeat",
    )
    add("--json", action="store_true", help="print JSON; rates are fractions")
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    from specview.inspector.printing.streams import load_with_warnings, print_json, stdout
    from specview.inspector.printing.whatif import print_what_if, progress_shown
    from specview.sessions.whatif.answers import answers_of
    from specview.sessions.whatif.table import what_if

    wanted = _wanted(args)
    session = load_with_warnings(args.file, args.encoding)
    answers = answers_of(session)
    families = _copying(args, wanted, session, answers)

    def estimated(drafting: Drafting) -> bool:
        return not wanted or any(one.method == drafting.method for one in wanted)

    with progress_shown() as progress:
        found = what_if(session, answers, families, args.k, estimated, progress)
    if not found.rows:
        raise _nothing_known(args, answers)
    sendable = answers.answers and args.file != Path("-")
    recording = str(args.file) if sendable else None
    if args.json:
        print_json(found.as_json(recording))
    else:
        print_what_if(stdout(), found, recording)
    return 0


def _match_length(typed: str) -> tuple[int, int]:
    if "," in typed:
        raise argparse.ArgumentTypeError("give one length or range, and repeat the option for more")
    lengths = whole_list(1, _LONGEST_MATCH)(typed)
    return lengths[0], lengths[-1]


def _wanted(args: argparse.Namespace) -> list[Drafting]:
    wanted = []
    for typed in dict.fromkeys(args.method):
        name, _, drafter = typed.partition("=")
        name = canonical_name(name.strip().lower())
        known = [method for method in METHODS if method != "none"]
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
            raise UsageError(f"The method '{name}' cannot be replayed.", advice)
        if drafter and METHODS[name].drafter == "never":
            raise UsageError(f"{name} takes no drafter.", "Leave it out, or pick another method.")
        wanted.append(Drafting(name, drafter or None))
    if args.match_length and wanted and not any(one.copies for one in wanted):
        raise UsageError("--match-length is for ngram and suffix.", "Add --method ngram.")
    return wanted


def _copying(
    args: argparse.Namespace, wanted: list[Drafting], session: "Session", answers: "Answers"
) -> list["Family"]:
    from specview.sessions.whatif.settings import ngram_families, suffix_family

    methods, families = {one.method for one in wanted} or {"ngram", "suffix"}, []
    if "ngram" in methods:
        families += ngram_families(session, answers.launch, args.match_length)
    if "suffix" in methods:
        depths = {longest for _, longest in args.match_length if wanted}
        families += [suffix_family(session, answers.launch, n) for n in sorted(depths) or [None]]
    return families


def _nothing_known(args: argparse.Namespace, answers: "Answers") -> SpecviewError:
    why = " ".join(answers.notes())
    return SpecviewError(
        f"No such what-if can be worked out from {args.file}. {why} Nor does it have the "
        "acceptance by position of that drafter at a higher k, from which to estimate.",
        "Record some traffic with `specview run --save FILE` or `specview attach --probe`, "
        "without --no-text.",
    )
