"""The launches that `--fast` can save, by a what-if over the baseline's answers."""

from weakref import WeakKeyDictionary

from specview.engine.drafters.methods import METHODS
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.whatif.answers import answers_of
from specview.sessions.whatif.guesses import LONGEST_DRAFT
from specview.sessions.whatif.rows import OVERLAPPED, SAMPLED, FamilyReplay
from specview.sessions.whatif.settings import match_lengths, ngram_families, suffix_family

HOPELESS = 1.02  # tokens a round: even a free drafter would then gain less than two starts differ

# The sweep's state is worked out anew after every pass, and a what-if is too slow to repeat.
_known = WeakKeyDictionary[Session, dict[tuple[Setting, frozenset[int]], bool]]()


def is_hopeless(session: Session, setting: Setting, baseline_segments: set[int]) -> bool:
    """Whether a what-if shows that the setting accepts next to nothing.

    A lower k gives no more tokens a round, so the largest decides for them all.
    """
    known = _known.setdefault(session, {})
    key = (setting, frozenset(baseline_segments))
    if key not in known:
        tokens = _tokens_a_round(session, setting.drafting, baseline_segments)
        known[key] = tokens is not None and tokens < HOPELESS
    return known[key]


def _tokens_a_round(session: Session, drafting: Drafting, segments: set[int]) -> float | None:
    """Predicts the accepted length. None where a replay would need a model, or be in doubt."""
    if drafting.method not in ("ngram", "suffix") or not drafting.k or drafting.k > LONGEST_DRAFT:
        return None
    prefixes = METHODS[drafting.method].option_prefixes
    if not all(key.startswith(prefixes) for key in drafting.options):
        return None
    recorded = answers_of(session, requests=_longest_answers(session, segments))
    if recorded.left_out or not recorded.answers:
        return None
    family = suffix_family(session, recorded.launch)
    if drafting.method == "ngram":
        [family] = ngram_families(
            session, recorded.launch, [match_lengths(drafting, recorded.launch)]
        )
    replay = FamilyReplay(family, recorded, [drafting.k])
    for answer in recorded.answers:
        replay.add(answer)
    [row] = replay.rows()
    if any(doubt not in (SAMPLED, OVERLAPPED) for doubt in row.doubts):
        return None
    return row.per_round


def _longest_answers(session: Session, segments: set[int]) -> list[Request]:
    """One request for each prompt. A sweep repeats its prompts, and cuts the warm-up's short."""
    longest: dict[int, Request] = {}
    for request in session.requests.values():
        if segments.intersection(request.segments):
            prompt = hash(request.packed_prompt_ids.tobytes())
            if prompt not in longest or request.tokens > longest[prompt].tokens:
                longest[prompt] = request
    return list(longest.values())
