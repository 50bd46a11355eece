import itertools
from collections import defaultdict
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.acceptance.catalogue import amd_sweeps
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.store.examples import EXAMPLES, example
from specview.sessions.whatif.lower_k import ERROR_IN_TURN, ERROR_OF_A_BLOCK
from specview.sessions.whatif.rounds import imagined
from specview.sessions.whatif.table import what_if
from tests.support.made_up import made_up_run


def from_totals(row, ks):
    at = tuple(round(2000 * rate) for rate in row.per_position)
    segment = ev.SegmentStarted(0, 1, 1, Drafting(row.method, None, row.k))
    return what_if(Session([segment, ev.Counts(1, 1, 2000, 2000 * row.k, sum(at), at)]), ks=ks).rows


def test_on_amds_sweeps_the_estimate_from_the_largest_k_is_within_its_stated_error():
    panels, misses, covered = defaultdict(dict), defaultdict(list), []
    for row in amd_sweeps():
        panels[row.target, row.method, row.workload][row.k] = row
    for (_, method, _), by_k in panels.items():
        for row in from_totals(by_k[max(by_k)], list(by_k)):
            real = by_k[row.drafting.k].mean_accepted_length
            miss = abs(row.figures.mean_accepted_length - real)
            misses[method in ("dflash", "dspark")].append(miss / real)
            covered.append(miss <= row.error)
    assert len(covered) > 100 and fmean(covered) >= 0.95
    assert max(misses[False]) < ERROR_IN_TURN and max(misses[True]) < ERROR_OF_A_BLOCK


@given(st.integers(0, 1000), st.integers(1, 5))
def test_a_lower_k_covers_the_same_tokens(seed, k):
    session = Session(made_up_run(answers=2, tokens=40, ks=(6,), seed=seed))
    [row] = what_if(session, families=[], ks=[k, 6, 7]).rows
    figures = row.figures
    assert not row.exact and figures.k == k and len(figures.per_position) == k
    assert 0 <= figures.all_rounds + figures.accepted - session.tokens <= 2


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_row_draws_the_very_text_of_each_answer_that_it_knows(name):
    found = what_if(load_file(example(name)).session)
    for row, answer in itertools.product(found.rows, found.answers.answers):
        request = answer.request
        if session := imagined(row, found.answers, request):
            assert session.requests[request.id].text == request.text
        else:
            assert not row.source.served(request.segments)
