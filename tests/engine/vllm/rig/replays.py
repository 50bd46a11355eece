"""Holds a what-if against the rounds that vLLM really made."""

from specview.sessions.whatif.answers import UNKNOWN_TOKEN, answers_of, as_string
from specview.sessions.whatif.rounds import replayed_rounds
from specview.sessions.whatif.settings import match_lengths, ngram_families, suffix_family
from specview.sessions.whatif.table import what_if


def family_of(session, answers, drafting):
    if drafting.method == "ngram":
        lengths = match_lengths(drafting, answers.launch)
        return ngram_families(session, answers.launch, [lengths])[0]
    if drafting.method == "suffix":
        return suffix_family(session, answers.launch)
    from specview.engine.builtin.replaying import Replayer  # needs torch

    return Replayer(answers, "float32", False, lambda _: None).family(drafting)


def assert_what_if_gives(real, drafting, session, source=None):
    """`real` ran at that k. The what-if is over the session's `source`: by default, the same."""
    answers = answers_of(session, requests=list(source or real))
    family = family_of(session, answers, drafting)
    [row] = what_if(session, answers, [family], [drafting.k], lambda _: False).rows
    assert row.exact and row.figures.accepted
    for answer, request in zip(answers.answers, real, strict=True):
        assert answer.tokens == as_string(request.token_ids)
        ours, theirs = replayed_rounds(row, answers, answer.request), request.rounds[1:]
        assert len(ours) == len(theirs)
        for one, other in zip(ours[:-1], theirs, strict=False):
            assert (len(one.draft), one.accepted) == (other.drafted, other.accepted)
            assert as_string(other.draft_ids).startswith(one.draft.rstrip(UNKNOWN_TOKEN))
            assert UNKNOWN_TOKEN not in one.draft[: one.accepted + 1]
    return row


def assert_what_if_drafts(request, drafting, session):
    """For a drafter that copies, whatever k each round of the session's first answer had."""
    answers = answers_of(session, requests=[request])
    family, at = family_of(session, answers, drafting), 1
    assert not family.doubt
    drafts = family.guesser()(answers.answers[0], [drafting.k])[drafting.k].drafts
    for round_ in request.rounds[1:]:
        assert drafts[at].startswith(as_string(round_.draft_ids))
        assert bool(drafts[at]) == bool(round_.drafted)
        at += round_.kept
