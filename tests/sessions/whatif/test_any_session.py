import json

from hypothesis import given
from hypothesis import strategies as st

from specview.inspector.terminal.capabilities import preferred_palette
from specview.sessions.model.events import Round
from specview.sessions.model.session import Session
from specview.sessions.report.terminal import document_lines
from specview.sessions.report.whatif import what_if_document
from specview.sessions.whatif.rounds import imagined
from specview.sessions.whatif.table import what_if
from tests.support.strategies import streams


@given(streams, st.sampled_from([(), (1, 2, 7)]))
def test_a_disorderly_recording_gives_a_table_and_each_answers_own_text(events, ks):
    found = what_if(Session(events), ks=ks)
    json.dumps(found.as_json(None), allow_nan=False)
    if found.rows:
        assert document_lines(what_if_document(found, None), 80, preferred_palette())
    for row in found.rows:
        for answer in found.answers.answers:
            if session := imagined(row, found.answers, answer.request):
                assert session.requests[answer.request.id].token_ids == answer.request.token_ids


def test_an_answer_that_ends_on_an_accepted_draft_keeps_its_last_token():
    plain = Round(0, 1, 0, drafted=0, accepted=0, token_id=7)
    found = what_if(Session([plain, plain]), ks=(1,))
    request = found.answers.answers[0].request
    replayed = imagined(found.rows[0], found.answers, request).requests[1]
    assert (replayed.rounds[-1].accepted, replayed.rounds[-1].cut) == (1, 1)
    assert replayed.token_ids == [7, 7]
